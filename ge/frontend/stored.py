"""Rebuilds the graph of a compiled model, so that it can be lowered again."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from ge.collectives.calls import KEPT_FORMAT
from ge.dtypes import to_numpy
from ge.engines.layouts import find_layout
from ge.errors import DAMAGE, GeError, ModelError, describe_node
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Alias, ComputeGraph, Node
from ge.ir.types import Array, TensorType
from ge.model.descs import SOURCE_NAMES, Edge, GraphDesc, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Opcode, Reg
from ge.model.source_names import RESHAPE, Move, read_source_names
from ge.ops.base import Op, find_op
from ge.ops.builder import Builder
from ge.ops.control import Owner
from ge.ops.custom import LibraryKernel, stored_library_op
from ge.ops.joined import Joined
from ge.ops.movement import Reshape, TransposeD
from ge.passes.rewrite import STREAM_LABEL

_ARITHMETIC: dict[Opcode, Callable[[Dim, Dim], Dim]] = {
    Opcode.ADD: operator.add,
    Opcode.MUL: operator.mul,
    Opcode.FLOOR_DIV: dims.floor_div,
    Opcode.MIN: dims.minimum,
    Opcode.MAX: dims.maximum,
}
# The compiler adds these, and adds them again.
_STREAM_OPS = ("Send", "Recv", "StreamActive", "LabelSet", "LabelGotoEx", "LabelSwitchByIndex")


def restore_graph(model: GeModel) -> ComputeGraph:
    with damage_as_model_error():
        return _Restorer(model).run()


@contextmanager
def damage_as_model_error() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ModelError(f"the stored graph is damaged ({error!r})") from error


class _Restorer:
    def __init__(self, model: GeModel) -> None:
        self.model = model
        self.graphs = {graph.name: graph for graph in model.graphs[1:]}
        self.nodes: dict[int, Node] = {}  # by op id
        self.dims: dict[int, Dim] = {}
        self.constants: dict[object, Array] = {}

    def run(self) -> ComputeGraph:
        graph = self._graph(self.model.graphs[0])
        for reg, where, cause in self.model.shapes.guards:
            if not dims.provably_le(0, natural := self._dim(reg.index)):
                if isinstance(natural, int):
                    raise ModelError(cause, where=where)
                graph.add_guard(natural, where, cause)
        aliases, graph.source_tensors = read_source_names(self.model)
        for name, op, port, moves in aliases:
            self.nodes[op].outputs[port].add_aliases([Alias(name, (*map(self._move, moves),))])
        return graph

    def _move(self, move: Move) -> Op:
        sizes = self._live(list(move.sizes))
        return Reshape(shape=sizes) if move.type == RESHAPE else TransposeD(perm=sizes)

    def _graph(self, stored: GraphDesc) -> ComputeGraph:
        b = Builder(ComputeGraph(stored.name))
        derived: set[int] = set()
        for op in stored.ops:
            b.name = op.name
            try:
                if op.type == "Const" and find_layout(op.attrs["value"].format).derived:
                    derived.add(op.id)
                elif op.type not in _STREAM_OPS:
                    self.nodes[op.id] = self._node(b, op, derived)
            except GeError as error:
                raise error.at(describe_node(op.name, op.type)) from None
        return b.graph

    def _node(self, b: Builder, op: OpDesc, derived: set[int]) -> Node:
        if op.type == "Data":
            desc = op.output_descs[0]
            return b.data(desc.name, op.attrs["index"], self._type(desc)).producer
        if op.type == "Const":
            desc = op.attrs["value"]
            key = desc.data_offset, desc.format, desc.shape, desc.dtype
            return b.const(self.constants.setdefault(key, self._read(desc))).producer
        edges: list[Edge | None] = list(op.inputs)
        for port in op.absent_inputs:
            edges.insert(port, None)
        inputs = [
            self.nodes[edge.producer].outputs[edge.port] if edge else None
            for edge in edges
            if edge is None or edge.producer not in derived
        ]
        restored = self._op(op)
        if isinstance(restored, Owner):
            subgraphs = [self._graph(self.graphs.pop(name)) for name in op.subgraph_names]
            node = b.call(restored, [value for value in inputs if value], subgraphs)
        elif isinstance(restored, Joined):
            b.added.clear()
            node = restored.split(b, *inputs).producer
            for part in b.added:
                if part is not node:
                    self._placed(b, op, part)
        else:
            node = b.node(restored, inputs)
        for value, desc in zip(node.outputs, op.output_descs, strict=True):
            value.name = desc.name
        return self._placed(b, op, node)

    def _placed(self, b: Builder, op: OpDesc, node: Node) -> Node:
        node.sources = tuple(op.attrs.get(SOURCE_NAMES, node.sources))
        for name in STREAM_LABEL, KEPT_FORMAT:
            if name in op.attrs:
                node.attrs[name] = op.attrs[name]
        for before in op.control_inputs:
            b.graph.add_control_edge(self.nodes[before], node)
        return node

    def _op(self, op: OpDesc) -> Op:
        if "_kernel_library" not in op.attrs:
            return find_op(op.type).from_stored(self._live(op.attrs))
        image = bytes(self.model.libraries[op.attrs["_kernel_library"]])
        kernel, params = LibraryKernel(image, op.attrs["_kernelname"]), op.attrs["_kernel_params"]
        types = [self._type(desc) for desc in op.output_descs]
        return stored_library_op(op.type, kernel, self._live(params), types)

    def _type(self, desc: TensorDesc) -> TensorType:
        return TensorType(to_numpy(desc.dtype), tuple(self._live(list(desc.shape))))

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
        """Only the registers that it needs, as most hold offsets. They nest too deep to recurse."""
        program, pending = self.model.shapes, [index]
        while pending:
            if (current := pending.pop()) in self.dims:
                continue
            opcode, a, b = program.instructions[current]
            if opcode == Opcode.CONST:
                self.dims[current] = a
            elif opcode == Opcode.SYMBOL:
                self.dims[current] = dims.symbol(program.symbols[a])
            elif not (0 <= a < current and 0 <= b < current):
                raise ModelError(f"the stored size {current} does not follow from earlier ones")
            else:
                # As a broadcast it equals the dim that inference finds, and needs no guard.
                parts = program.broadcast_parts(current)
                combine = dims.broadcast if parts else _ARITHMETIC[opcode]
                operands = parts or [a, b]
                if all(operand in self.dims for operand in operands):
                    self.dims[current] = reduce(combine, (self.dims[i] for i in operands))
                else:
                    pending += current, *operands
        return self.dims[index]
