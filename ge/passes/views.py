"""What a user's pass sees of a graph. These names are public, and the IR behind them is not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.dtypes import from_numpy
from ge.errors import ArgumentError, GeError, ShapeError, quote
from ge.ir.dims import Expr
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import Array, DType
from ge.ops.base import Op, find_op
from ge.ops.builder import EXPLICIT, Builder
from ge.ops.control import Dataflow
from ge.ops.elementwise import Cast
from ge.ops.host import HostOp
from ge.ops.structure import Const, DimValues
from ge.passes.cleanup import remove_dead_nodes
from ge.passes.rewrite import STREAM_LABEL
from ge.passes.variables import next_writers


class _DynamicDim(str):
    """The text of a symbolic dim, which remembers the dim in case it comes back as an attribute."""

    dim: Expr


def _shown(item: Any) -> Any:
    match item:
        case Expr():
            text = _DynamicDim(item.spelled_out())
            text.dim = item
            return text
        case tuple() | list():
            return tuple(map(_shown, item))
        case np.ndarray():
            return np.broadcast_to(item, item.shape)  # a read-only view
    return item


def _taken(item: Any) -> Any:
    if isinstance(item, tuple | list):
        return tuple(map(_taken, item))
    return item.dim if isinstance(item, _DynamicDim) else item


@dataclass(frozen=True, repr=False)
class TensorView:
    _value: Value

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[int | str, ...]:
        return tuple(map(_shown, self._value.shape))

    @property
    def value(self) -> Array | None:
        """The elements of a constant."""
        array: Array | None = _shown(self._value.const)
        return array

    @property
    def producer(self) -> NodeView:
        return NodeView(self._value.producer)

    @property
    def users(self) -> tuple[NodeView, ...]:
        return tuple(map(NodeView, dict.fromkeys(use.node for use in self._value.uses)))

    def __repr__(self) -> str:
        return repr(self._value)


@dataclass(frozen=True, repr=False)
class NodeView:
    _node: Node

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def type(self) -> str:
        return self._node.op.type

    @property
    def attrs(self) -> dict[str, Any]:
        assert isinstance(self._node.op, Op)
        return {name: _shown(value) for name, value in self._node.op.attrs.items()}

    @property
    def inputs(self) -> tuple[TensorView | None, ...]:
        return tuple(None if value is None else TensorView(value) for value in self._node.inputs)

    @property
    def outputs(self) -> tuple[TensorView, ...]:
        return tuple(map(TensorView, self._node.outputs))

    def __repr__(self) -> str:
        return repr(self._node)


class GraphView:
    """A graph that stays well typed and keeps its order of effects, whatever a pass does."""

    def __init__(self, graph: ComputeGraph, pass_name: str) -> None:
        self._graph: ComputeGraph | None = graph
        self._pass_name = pass_name
        self._added: set[Node] = set()
        self._changed = False

    @property
    def name(self) -> str:
        return self._open().name

    @property
    def nodes(self) -> list[NodeView]:
        """A snapshot, with every node after those that it needs."""
        return list(map(NodeView, self._open().nodes()))

    def constant(self, value: Any, dtype: Any = None) -> TensorView:
        array = np.array(value, dtype)
        try:
            from_numpy(array.dtype)
        except KeyError:
            raise ArgumentError(f"a constant cannot have the dtype {array.dtype}") from None
        return TensorView(self._builder().const(array, array.dtype.newbyteorder("=")))

    def add(
        self, op_type: str, /, *inputs: TensorView | None, **attrs: Any
    ) -> TensorView | tuple[TensorView, ...]:
        cls = find_op(op_type, remedy="use one of the stored operators")
        if cls.pure is not True or issubclass(cls, Const | DimValues | Dataflow | HostOp):
            raise ArgumentError(f"a pass cannot add a {op_type}")
        b = self._builder()
        op = cls(**{name: _taken(value) for name, value in attrs.items()})
        outputs = b.apply(op, [None if x is None else self._own(x) for x in inputs])
        for node in b.added:
            self._added.add(node)
            if isinstance(node.op, Cast):
                node.attrs[EXPLICIT] = True
            for writer in (n for x in node.operands if x.is_mutable for n in next_writers(x)):
                b.graph.add_control_edge(node, writer)
        return TensorView(outputs[0]) if len(outputs) == 1 else tuple(map(TensorView, outputs))

    def replace(self, old: TensorView, new: TensorView) -> None:
        """Give `new` to the users of `old`, except those that were added to compute `new`."""
        graph, before, after = self._open(), self._own(old), self._own(new)
        if before.type != after.type:
            raise ShapeError(f"{after.type} cannot replace {before.type}")
        if before.is_mutable or after.is_mutable:
            raise ArgumentError("a variable can neither be replaced nor replace a tensor")
        heirs, original = self._added_for(after), before.producer
        inserted = any(use.node in heirs for use in before.uses)
        users = [use for use in before.uses if use.node not in heirs]
        for node, port in users:
            graph.set_input(node, port, after)
        after.name = after.name or before.name
        if not inserted:
            for node in heirs or [use.node for use in users]:
                for earlier in original.control_inputs:
                    graph.add_control_edge(earlier, node)
        for node in heirs:
            for later in original.control_outputs:
                graph.add_control_edge(node, later)
            if STREAM_LABEL in original.attrs:
                node.attrs[STREAM_LABEL] = original.attrs[STREAM_LABEL]
        self._added.difference_update(heirs)
        self._changed = True

    def _added_for(self, value: Value) -> dict[Node, None]:
        found: dict[Node, None] = {}
        pending = [value.producer]
        while pending:
            node = pending.pop()
            if node in self._added and node not in found:
                found[node] = None
                pending += (x.producer for x in node.operands)
        return found

    def _open(self) -> ComputeGraph:
        if self._graph is None:
            raise ArgumentError("a graph can be used only until its pass returns")
        return self._graph

    def _builder(self) -> Builder:
        b = Builder(self._open())
        b.name = self._pass_name
        return b

    def _own(self, tensor: object) -> Value:
        if not isinstance(tensor, TensorView) or tensor._value.producer not in self._open():
            raise ArgumentError(f"{tensor!r} is not a tensor of this graph")
        return tensor._value


def run_user_pass(name: str, function: Callable[[GraphView], object], graph: ComputeGraph) -> bool:
    view, where = GraphView(graph, name), f"the pass {quote(name)}"
    try:
        function(view)
        remove_dead_nodes(graph)  # which also finds a cycle
    except GeError as error:
        raise error.at(where) from error.__cause__
    except Exception as error:
        raise GeError(f"it raised {error!r}", where=where) from error
    finally:
        view._graph = None
    return view._changed
