"""Rebuilds the graph of a compiled model, so that it can be lowered again."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ge.dtypes import to_numpy
from ge.engines.layouts import find_layout
from ge.errors import GeError, ModelError, describe_node
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import Array, TensorType
from ge.model.descs import OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Opcode, Reg
from ge.ops.base import find_op
from ge.ops.builder import Builder

_ARITHMETIC: dict[Opcode, Callable[[Dim, Dim], Dim]] = {
    Opcode.ADD: operator.add,
    Opcode.MUL: operator.mul,
    Opcode.FLOOR_DIV: dims.floor_div,
    Opcode.MIN: dims.minimum,
    Opcode.MAX: dims.maximum,
}
# What a damaged file can make the records, or an operator, raise.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def restore_graph(model: GeModel) -> ComputeGraph:
    try:
        return _Restorer(model).run()
    except _DAMAGE as error:
        raise ModelError(f"the stored graph is damaged ({error!r})") from error


class _Restorer:
    def __init__(self, model: GeModel) -> None:
        self.model = model
        self.builder = Builder(ComputeGraph(model.name))
        self.values: dict[int, list[Value]] = {}  # by op id; empty for a derived constant
        self.dims: dict[int, Dim] = {}

    def run(self) -> ComputeGraph:
        graph = self.builder.graph
        for reg, where, cause in self.model.shapes.guards:
            if not dims.provably_le(0, natural := self._dim(reg.index)):
                if isinstance(natural, int):
                    raise ModelError(cause, where=where)
                graph.add_guard(natural, where, cause)
        for op in self.model.graphs[0].ops:
            self.builder.name = op.name
            try:
                self.values[op.id] = self._add(op)
            except GeError as error:
                raise error.at(describe_node(op.name, op.type)) from None
        return graph

    def _add(self, op: OpDesc) -> list[Value]:
        if op.type == "Data":
            desc = op.output_descs[0]
            type = TensorType(to_numpy(desc.dtype), tuple(self._live(list(desc.shape))))
            return [self.builder.data(desc.name, op.attrs["index"], type)]
        if op.type == "Const":
            desc = op.attrs["value"]
            return (
                [] if find_layout(desc.format).derived else [self.builder.const(self._read(desc))]
            )
        ports: list[list[Value] | list[None]] = [
            self.values[producer][port : port + 1] for producer, port in op.inputs
        ]
        for port in op.absent_inputs:
            ports.insert(port, [None])
        restored = find_op(op.type).from_stored(self._live(op.attrs))
        node = self.builder.node(restored, [value for port in ports for value in port])
        node.sources = tuple(op.attrs.get("_datadump_original_op_names", node.sources))
        for value, desc in zip(node.outputs, op.output_descs, strict=True):
            value.name = desc.name
        for before in op.control_inputs:
            self.builder.graph.add_control_edge(self.values[before][0].producer, node)
        return list(node.outputs)

    def _read(self, desc: TensorDesc) -> Array:
        dtype = to_numpy(desc.dtype)
        shape = dims.concrete(self._live(list(desc.shape)))
        origin = dims.concrete(self._live(list(desc.origin_shape or ())))
        data = self.model.weights[desc.data_offset :][: math.prod(shape) * dtype.itemsize]
        return find_layout(desc.format).unpack(data.view(dtype).reshape(shape), origin)

    def _live(self, attribute: Any) -> Any:
        """An attribute with its registers as dims, and without what only the old tasks used."""
        match attribute:
            case Reg(index):
                return self._dim(index)
            case list():
                return [self._live(item) for item in attribute]
            case dict():
                return {k: self._live(v) for k, v in attribute.items() if k != "_kernel_params"}
        return attribute

    def _dim(self, index: int) -> Dim:
        if index not in self.dims:
            opcode, a, b = self.model.shapes.instructions[index]
            if opcode == Opcode.CONST:
                self.dims[index] = a
            elif opcode == Opcode.SYMBOL:
                self.dims[index] = dims.symbol(self.model.shapes.symbols[a])
            else:
                self.dims[index] = _ARITHMETIC[opcode](self._dim(a), self._dim(b))
        return self.dims[index]
