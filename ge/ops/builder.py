"""Adds type-checked nodes to a graph, folding whatever is known at compile time."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ge import limits
from ge.dtypes import from_numpy
from ge.errors import ModelError, describe_node
from ge.ir.dims import Dim, Expr
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import INT64, Array, DType, TensorType, is_half
from ge.ops.base import Op, key_of, run_reference
from ge.ops.checks import Checks
from ge.ops.control import Owner, has_effects
from ge.ops.elementwise import Cast
from ge.ops.movement import Reshape, StridedSliceD, TransposeD
from ge.ops.structure import Const, Data, DimValues, NetOutput

NO_FOLDING = "no_need_constant_folding"  # a node attribute
EXPLICIT = "_explicit"  # another, of a Cast to or from 16-bit floats that the user wrote
MAX_FOLDED_BYTES = 1 << 30  # a larger result is computed at run time, unless its inputs are too
FOLDING_ALLOWANCE = 1 << 31  # bytes that a graph may fold in all, beyond what its weights explain
MAX_GROWTH = 64  # what they explain: dequantising takes several steps, each wider than its source
MAX_FOLDED_DIMS = 64  # elements of a tensor that is followed symbolically
_SMALL_BYTES = 1 << 12  # shapes and axes, which later nodes need to know, always fold


class Builder:
    """New nodes take the name in `name`: that of the user's node that they come from."""

    def __init__(self, graph: ComputeGraph) -> None:
        self.graph = graph
        self.name = ""
        self.added: list[Node] = []
        self._inferred: dict[Hashable, tuple[Op, list[TensorType]]] = {}

    def __call__(self, op: Op, *inputs: Value | None) -> Value:
        """Apply an operator that has one output."""
        (value,) = self.apply(op, inputs)
        return value

    def apply(self, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
        inputs = _fill_ports(op, inputs)
        op, types = self._infer(op, inputs)
        return self.fold(op, inputs, types) or self._add(op, inputs, types).outputs

    def node(self, op: Op, inputs: Sequence[Value | None]) -> Node:
        """Add a node without folding it."""
        inputs = _fill_ports(op, inputs)
        op, types = self._infer(op, inputs)
        return self._add(op, inputs, types)

    def restate(self, node: Node, op: Op) -> bool:
        """Change a node's operator, if that keeps its types. It then counts as just added."""
        inputs = _fill_ports(op, node.inputs)
        op, types = self._infer(op, inputs)
        if same := types == [value.type for value in node.outputs]:
            self.graph.restate(node, op, len(inputs))
            self.added.append(node)
        return same

    def call(self, op: Owner, inputs: Sequence[Value], subgraphs: Sequence[ComputeGraph]) -> Node:
        """Add an operator with its finished subgraphs, which it then owns."""
        op, check = op.replace(stateful=any(map(has_effects, subgraphs))), Checks()
        _fill_ports(op, inputs)
        types = op.infer(check, *(value.type for value in inputs), subgraphs=subgraphs)
        self.keep_guards(check, op.type)
        _check_limits(types)
        node = self._add(op, inputs, types)
        node.subgraphs = tuple(subgraphs)
        return node

    def finish_subgraph(self, results: Sequence[Value]) -> ComputeGraph:
        self.node(NetOutput(names=("",) * len(results)), results)
        return self.graph

    def data(self, name: str, index: int, type: TensorType) -> Value:
        _check_limits([type])
        value = self.graph.add(name, Data(index=index), (), [type]).output
        value.name = name
        return value

    def const(self, values: Any, dtype: DType | None = None) -> Value:
        array = np.asarray(values, dtype)
        self.graph.given_bytes += array.nbytes
        return self._const(array)

    def _const(self, array: Array) -> Value:
        type = _static_type(array.dtype, array.shape)
        (value,) = self._add(Const(value=array), (), (type,)).outputs
        value.known = array
        return value

    def dims(self, values: Array | Sequence[Dim], dtype: DType = INT64) -> Value:
        """An integer tensor whose elements may be symbolic."""
        array = np.asarray(values, object)
        if not any(isinstance(dim, Expr) for dim in array.flat):
            wrapped = [int(dim) % 2**64 for dim in array.flat]
            return self.const(np.array(wrapped, np.uint64).astype(dtype).reshape(array.shape))
        op = DimValues(values=tuple(array.flat), shape=array.shape, dtype=from_numpy(dtype))
        value = self.node(op, ()).output
        value.known = np.array(op.values, object).reshape(array.shape)
        return value

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self(Reshape(shape=tuple(shape)), x)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == list(range(x.rank)) else self(TransposeD(perm=tuple(perm)), x)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self(Cast(dst_type=from_numpy(dtype)), x)

    def explicit_cast(self, x: Value, dtype: DType) -> Value:
        """One that the user wrote. Those in a decomposition only restore a tensor's type."""
        y = self.cast(x, dtype)
        if y is not x and y.known is None and (is_half(x.dtype) or is_half(y.dtype)):
            y.producer.attrs[EXPLICIT] = True
        return y

    def slice(self, x: Value, spans: Mapping[int, tuple[Dim, Dim, int]]) -> Value:
        """Take range(begin, end, stride) of the given axes, and all of the others."""
        if not spans:
            return x
        full = (spans.get(axis, (0, dim, 1)) for axis, dim in enumerate(x.shape))
        begin, end, strides = zip(*full, strict=True)
        return self(StridedSliceD(begin=begin, end=end, strides=strides), x)

    def fold(
        self, op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType]
    ) -> list[Value] | None:
        """The results as constants or symbolic dims, if the inputs decide them."""
        for value in inputs:
            if value is not None and value.known is None:
                return None
        operands = [value for value in inputs if value is not None]
        if not (op.pure and op.foldable) or _has_symbols(op):
            return None
        if any(isinstance(dim, Expr) for type in types for dim in type.shape):
            return None
        if all(value.const is not None for value in operands):
            if not self._affords(operands, types):
                return None
            results = run_reference(op, [value.const if value else None for value in inputs])
            return [self._const(result) for result in results]
        small = (t.dtype.kind in "ib" and t.size <= MAX_FOLDED_DIMS for t in types)  # type: ignore[operator]
        if len(types) != 1 or not all(small):
            return None
        result = op.compute_dims(*(value and _as_dims(value) for value in inputs))
        return None if result is None else [self.dims(result, types[0].dtype)]

    def _affords(self, operands: Sequence[Value], types: Sequence[TensorType]) -> bool:
        """Whether to fold or to compute at run time. A few bytes can ask for any size."""
        given = sum(value.const.nbytes for value in operands if value.const is not None)
        sizes = [_fixed_bytes(type) for type in types]
        if (largest := max(sizes, default=0)) > MAX_GROWTH * given:
            limits.COMPUTED_CONSTANT_BYTES.check(largest, "the constant that it computes")
        graph, total = self.graph, self.graph.folded_bytes + sum(sizes)
        allowed = FOLDING_ALLOWANCE + MAX_GROWTH * graph.given_bytes
        if largest > max(MAX_FOLDED_BYTES, given) or (total > allowed and largest > _SMALL_BYTES):
            return False
        graph.folded_bytes = total
        return True

    def keep_guards(self, check: Checks, op_type: str) -> None:
        """Move the conditions that wait for run time to the graph."""
        for natural, cause in check.guards:
            self.graph.add_guard(natural, describe_node(self.name, op_type), cause)
        check.guards.clear()

    def _infer(self, op: Op, inputs: Sequence[Value | None]) -> tuple[Op, list[TensorType]]:
        """The output types, and an operator equal to `op`.

        Layers repeat. Nodes that are alike share one inference: its operator, types and guards.
        """
        given = [value and value.type for value in inputs]
        if found := self._inferred.get(key := (key_of(op), *given)):
            return found
        check = Checks()
        types = op.infer(check, *given)
        self.keep_guards(check, op.type)
        found = op, types if isinstance(types, list) else [types]
        _check_limits(found[1])
        if op.pure:
            self._inferred[key] = found
        return found

    def _add(self, op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType]) -> Node:
        node = self.graph.add(self.name, op, inputs, types)
        self.added.append(node)
        if len(self.graph) > limits.NODES.most:
            limits.NODES.check(len(self.graph), "the graph")
        return node


_static_type = lru_cache(maxsize=1024)(TensorType)  # constants of one type share it


def _fixed_bytes(type: TensorType) -> int:
    """With each dynamic dim taken as 1."""
    return math.prod([dim for dim in type.shape if not isinstance(dim, Expr)]) * type.dtype.itemsize


def _check_limits(types: Sequence[TensorType]) -> None:
    for type in types:
        limits.RANK.check(type.rank, "a tensor")
        limits.TENSOR_BYTES.check(_fixed_bytes(type), "a tensor")


def _has_symbols(op: Op) -> bool:
    values = (v if isinstance(v, tuple) else (v,) for v in op.attrs.values())
    return any(isinstance(item, Expr) for items in values for item in items)


def _as_dims(value: Value) -> Array:
    assert value.known is not None
    return value.known if value.const is None else value.const.astype(np.int64).astype(object)


@cache
def _ports(signature: str) -> tuple[list[str], int]:
    """The names, and how many it takes to include all that are not optional."""
    ports = signature.split()
    return ports, max((i + 1 for i, port in enumerate(ports) if not port.endswith("?")), default=0)


def _fill_ports(op: Op, inputs: Sequence[Value | None]) -> Sequence[Value | None]:
    """One entry for each port, checked against the operator's signature."""
    ports, needed = _ports(op.inputs)
    if needed <= len(inputs) <= len(ports) and None not in inputs:
        omitted = len(ports) - len(inputs)
        return [*inputs, *[None] * omitted] if omitted else inputs
    if ports and ports[-1].endswith("*"):
        ports = ports[:-1] + ports[-1:] * (len(inputs) - len(ports) + 1)
    if len(inputs) > len(ports):
        raise ModelError(f"{op.type} takes at most {len(ports)} inputs, not {len(inputs)}")
    inputs = [*inputs, *[None] * (len(ports) - len(inputs))]
    for port, value in zip(ports, inputs, strict=True):
        if value is None and not port.endswith("?"):
            raise ModelError(f"the input {port.rstrip('*')} of {op.type} is missing")
    return inputs
