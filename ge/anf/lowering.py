"""Turns a KernelGraph into a ge.Graph, looking through its virtual nodes and calls."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import MutableMapping
from typing import Any

import numpy as np

from ge.anf import primitives
from ge.anf.abstracts import UNKNOWN_DIM, UNKNOWN_RANK, AbstractTensor, AbstractTuple
from ge.anf.errors import AnfError, entry, expect
from ge.anf.nodes import (
    AnfNode,
    CNode,
    FuncGraph,
    Monad,
    Parameter,
    ValueNode,
    in_dependency_order,
    primitive_name,
)
from ge.anf.selection import declared_output, lower_kernel, store_output
from ge.anf.storage import PLAIN, Stored
from ge.anf.structure import (
    SUMMARIES,
    get_all_output_with_index,
    is_real_kernel,
    item_index,
    operand,
)
from ge.anf.values import Value
from ge.errors import GeError, UnsupportedError, quote
from ge.frontend.graphs import Graph, Tensor
from ge.frontend.graphs.construct import make_node
from ge.frontend.graphs.schema import find_schema
from ge.passes.rewrite import STREAM_LABEL

_MAX_CALL_DEPTH = 64

Values = MutableMapping[AnfNode, Value]


def to_graph(graph: FuncGraph) -> Graph:
    """The same computation as a `ge.Graph`. The KernelGraph stays as it is."""
    try:
        return _Lowering(expect(graph, FuncGraph)).finish()
    except RecursionError:
        where = f"graph {quote(graph.name)}"
        raise AnfError("its tuples nest too deeply", where=where) from None


def _nodes_of(graph: FuncGraph) -> list[AnfNode]:
    if not isinstance(graph.output, AnfNode):
        raise AnfError(f"the graph {quote(graph.name)} has no output", remedy="set graph.output")
    return in_dependency_order(graph.output)


def _written(nodes: list[AnfNode]) -> set[AnfNode]:
    """The nodes that a write may reach, also through the arguments and results of calls."""
    sources: dict[AnfNode, list[AnfNode]] = defaultdict(list)
    callees: set[FuncGraph] = set()
    unseen, pending = list(nodes), []
    while unseen:
        node = unseen.pop()
        if primitives.writes(primitive_name(node)):
            pending.append(operand(node, 0))
        elif isinstance(node, CNode) and isinstance(callee := node.callee, FuncGraph):
            if callee not in callees:
                callees.add(callee)
                unseen += _nodes_of(callee)
            sources[node].append(expect(callee.output, AnfNode))
            for parameter, argument in zip(callee.parameters, node.operands, strict=False):
                sources[parameter].append(argument)
    written: set[AnfNode] = set()
    while pending:
        for node, _ in get_all_output_with_index(pending.pop()):
            written.add(node)
            pending += sources.pop(node, ())
    return written


def _stream_id(node: AnfNode) -> int:
    return node.kernel_info.stream_id if node.kernel_info else 0


class _Lowering:
    def __init__(self, graph: FuncGraph) -> None:
        self._graph, self._nodes = graph, _nodes_of(graph)
        self._has_streams = any(map(_stream_id, self._nodes))
        self._written = _written(self._nodes)
        self._inputs: list[Tensor] = []
        self._calls = [graph]
        self._scopes: list[tuple[set[AnfNode], Values]] = []  # for each call, outermost first
        self._common: dict[str, Any] = {}  # the keywords of every op that one ANF node becomes

    def finish(self) -> Graph:
        values: Values = {}
        parameters = [expect(parameter, Parameter) for parameter in self._graph.parameters]
        for name, count in Counter(x.name for x in parameters if x in self._written).items():
            if count > 1:  # variables of one name would be one variable
                raise AnfError(f"{count} parameters that it writes are named {quote(name)}")
        for parameter in parameters:
            try:
                values[parameter] = Value(self._parameter(parameter))
            except GeError as error:
                raise _blamed(error, parameter) from None
        output = self._lower(self._nodes, values)
        self._common = {}
        results = (
            x.content for x in output.leaves() if not isinstance(x.content, Monad | list | None)
        )
        outputs = {f"output_{i}": self._on_host(result) for i, result in enumerate(results)}
        return Graph(outputs, inputs=self._inputs, targets=output.waits(), name=self._graph.name)

    def _make(self, op_type: str, /, *inputs: Any, **attrs: Any) -> Any:
        node, is_tuple = make_node(find_schema(op_type), inputs, self._common | attrs, "")
        if is_tuple or len(node.outputs) > 1:
            return node.outputs
        return node.outputs[0] if node.outputs else node

    def _on_host(self, result: Any) -> Tensor:
        stored = result if isinstance(result, Stored) else Stored.plain(self._make("Const", result))
        return stored.converted(self._make, PLAIN, None).tensor

    def _lower(self, nodes: list[AnfNode], values: Values) -> Value:
        self._scopes.append((set(nodes), values))
        for node in nodes:
            if node not in values:
                # What a callee captures from a caller is the caller's, and runs once.
                scope = next(scope for own, scope in self._scopes if node in own)
                self._common = {"name": node.name}
                if self._has_streams and isinstance(node, CNode):
                    self._common[STREAM_LABEL] = str(_stream_id(node))
                try:
                    scope[node] = self._node(node, values)
                except GeError as error:
                    raise _blamed(error, node) from None
        self._scopes.pop()
        return values[nodes[-1]]

    def _node(self, node: AnfNode, values: Values) -> Value:
        if isinstance(node, ValueNode):
            return self._constant(node)
        if not isinstance(node, CNode):
            raise AnfError("it is not a parameter of this graph")
        operands = [values[x] for x in node.operands]
        if isinstance(node.callee, FuncGraph):
            return self._call(node.callee, operands, values)
        if node.callee is None:
            raise UnsupportedError("its callee is computed", remedy="branch in a ge.Graph")
        if is_real_kernel(node):
            return lower_kernel(self._make, node, operands)
        return self._virtual(node, operands)

    def _parameter(self, node: Parameter) -> Stored:
        self._common = {"name": node.name}
        declared = None if isinstance(node.abstract, AbstractTuple) else declared_output(node, 0)
        if node.default is not None:
            op_type = "Variable" if node in self._written else "Const"
            tensor = self._make(op_type, node.default, dtype=declared and declared.dtype)
        elif declared is None or declared.shape == UNKNOWN_RANK:
            raise AnfError(
                "its type is not known", remedy="give it an AbstractTensor of known rank"
            )
        else:
            shape = [None if dim == UNKNOWN_DIM else dim for dim in declared.shape]
            op_type = "RefData" if node in self._written else "Data"
            self._inputs.append(tensor := self._make(op_type, shape=shape, dtype=declared.dtype))
        return store_output(self._make, node, 0, Stored.plain(tensor))

    def _constant(self, node: ValueNode) -> Value:
        """Python's numbers stay as they are, so that they take the dtype of the other operands."""
        dtype = node.abstract.dtype if isinstance(node.abstract, AbstractTensor) else None
        if dtype is not None or isinstance(node.value, np.ndarray | np.generic):
            tensor = self._make("Const", node.value, dtype=dtype)
            return Value(store_output(self._make, node, 0, Stored.plain(tensor)))
        if isinstance(node.value, tuple | list):
            items = (item.item() if isinstance(item, np.integer) else item for item in node.value)
            return Value([self._constant(ValueNode(item)) for item in items])
        return Value(node.value)

    def _call(self, callee: FuncGraph, arguments: list[Value], values: Values) -> Value:
        if callee in self._calls or len(self._calls) > _MAX_CALL_DEPTH:
            raise UnsupportedError(f"the calls of {quote(callee.name)} recurse or nest too deeply")
        if len(arguments) != len(callee.parameters):
            raise AnfError(
                f"it passes {len(arguments)} arguments to {len(callee.parameters)} parameters"
            )
        nodes = _nodes_of(callee)
        self._has_streams = self._has_streams or any(map(_stream_id, nodes))
        self._calls.append(callee)
        bound: Values = dict(zip(callee.parameters, arguments, strict=True))
        result = self._lower(nodes, ChainMap(bound, values))
        self._calls.pop()
        return result

    def _virtual(self, node: CNode, operands: list[Value]) -> Value:
        name = primitive_name(node)
        if name == "MakeTuple":
            return Value(operands)
        if name in SUMMARIES:
            return Value(None).waiting_for(Value(operands).waits())
        first, others = entry(operands, 0, "operand"), Value(operands[1:]).done()
        if name == "TupleGetItem":
            items = first.content if isinstance(first.content, list) else [first]
            item: Value = entry(items, item_index(node), "item")
            return item.waiting_for(first.after)
        if name == "UpdateState":
            # A node that has waited for the old state stands for it, so long chains stay linear.
            user = operand(node, 1)
            has_waited = isinstance(user, CNode) and node.operands[0] in user.operands
            is_implied = has_waited and primitive_name(user) != ""
            return Value(Monad(), () if is_implied else first.after).waiting_for(others)
        if name == "Load":
            return self._load(first.waiting_for(others))
        if name in ("Depend", "Return"):
            return first.waiting_for(others)
        raise UnsupportedError(f"the primitive {name} cannot be compiled")

    def _load(self, value: Value) -> Value:
        """What the variables in a value hold now, which later writes do not change."""
        content, after = value
        if isinstance(content, list):
            return Value([self._load(item.waiting_for(after)) for item in content], after)
        if isinstance(content, Stored) and content.tensor.storage:
            read = self._make("Identity", content.tensor, control_inputs=after)
            return Value(content._replace(tensor=read))
        return value


def _blamed(error: GeError, node: AnfNode) -> GeError:
    """An op has the name of the node that it comes from, so its own errors already say where."""
    return error if quote(node.name) in error.where else error.at(str(node))
