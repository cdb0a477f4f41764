"""Writes a planned schedule as the op descriptors, tasks and weights of a GeModel."""

from __future__ import annotations

import struct
from dataclasses import replace
from functools import cache
from typing import Any

from ge.compiler.memory import MemoryPlan
from ge.compiler.options import Limits
from ge.compiler.schedule import Block, Schedule, Step
from ge.compiler.sizes import Sizes
from ge.compiler.source_names import locate_source_tensors
from ge.compiler.storage import Region
from ge.compiler.stream_allocator import StreamAllocator
from ge.compiler.tasks import check_limits, tasks_of
from ge.compiler.weights import Weights
from ge.dtypes import DataType, from_numpy
from ge.engines.base import Engine, Launch, Operand, Reference
from ge.engines.layouts import PLAIN, Layout
from ge.ir.dims import Expr
from ge.ir.graph import Node, Value
from ge.ir.types import TensorType
from ge.model.descs import NO_STREAM, SOURCE_NAMES, Attrs, Edge, GraphDesc, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Size
from ge.model.source_names import write_source_names
from ge.model.tasks import KernelContext, KernelDef, KernelType
from ge.ops.base import Op
from ge.ops.collectives import Hcom
from ge.ops.control import Owner
from ge.ops.structure import Data, NetOutput

_ADDRESS_SIZE = 8
_DOUBLE, _INT64 = struct.Struct("<d"), struct.Struct("<q")
_AT_START = bytes(2)  # of args, as an args offset
VARIABLE_BASE = 1 << 62  # the logical address of the variables, above any feature map


def build_model(
    schedule: Schedule, plan: MemoryPlan, sizes: Sizes, engine: Engine, limits: Limits
) -> GeModel:
    emitter = _Emitter(schedule, plan, sizes)
    allocator = StreamAllocator(
        emitter.graphs, tasks_per_stream=limits.tasks_per_stream, dependencies=emitter.dependencies
    )
    ops = allocator.allocate()
    tasks = [task for op in ops for task in tasks_of(op, emitter.kernels.get(id(op)))]
    check_limits(tasks, allocator.stream_num, allocator.event_num, limits)
    weights = emitter.weights.pack()
    attrs = {
        "memory_size": plan.memory_size,
        "zero_copy_memory_size": plan.boundary_size,
        "weight_size": len(weights),
        "stream_num": allocator.stream_num,
        "event_num": allocator.event_num,
        "label_num": schedule.label_count,
        "_engine": engine.name,
        "_kernel_version": engine.kernel_version,
    }
    if emitter.variable_size:
        attrs |= {"variable_size": emitter.variable_size, "task_gen_variable_addr": VARIABLE_BASE}
    model = GeModel(schedule.root.graph.name, emitter.graphs, tasks, weights, sizes.program, attrs)
    model.libraries = {name: image for image, name in emitter.libraries.items()}
    write_source_names(model, locate_source_tensors(schedule.root.graph, emitter.nodes, sizes))
    return model


@cache
def _blank_args(addresses: int) -> bytes:
    return bytes(_ADDRESS_SIZE * addresses)


class _Emitter:
    """Describes each step as an op on its logical stream, with ids in launch order."""

    def __init__(self, schedule: Schedule, plan: MemoryPlan, sizes: Sizes) -> None:
        self.schedule, self.plan, self.sizes = schedule, plan, sizes
        self.weights = Weights()
        self.variable_size = 0
        self.graphs = [GraphDesc(schedule.root.graph.name)]
        self.kernels: dict[int, KernelDef] = {}  # by the identity of the op, whose id will change
        self.libraries: dict[bytes, str] = {}
        self._count = 0
        self._graph_of = {schedule.root: self.graphs[0]}
        self._owner_of: dict[Block, Owner] = {}
        self.nodes: dict[Node, OpDesc] = {}
        self._constants: dict[tuple[Value, Layout], OpDesc] = {}
        self._attrs: dict[Op, Attrs] = {}  # nodes that are alike share their operator
        self._types: dict[TensorType, tuple[DataType, tuple[Size, ...]]] = {}
        self._size = cache(sizes.of)
        ops = [self._add(step) for step in schedule.steps]
        ids = [op.id for op in ops]
        self.dependencies = {
            ids[step.position]: tuple(map(ids.__getitem__, step.after)) for step in schedule.steps
        }
        for step in schedule.steps:  # a stream cannot be cut between a jump and its label
            for op in ops[step.position : step.end + 1] if step.blocks else ():
                if op.stream_id == step.stream:
                    op.attrs.setdefault("_continuous_stream_label", str(step.position))

    def _add(self, step: Step) -> OpDesc:
        node, choice = step.node, step.choice
        assert isinstance(node.op, Op)
        op = OpDesc(node.name, node.op.type, 0, step.stream if step.is_placed else NO_STREAM)
        if node.attrs:
            op.attrs = self._stored(node.attrs)
        if node.op not in self._attrs:
            self._attrs[node.op] = self._stored(node.op.to_stored())
        op.attrs |= self._attrs[node.op]
        if node.sources != (node.name,):
            op.attrs[SOURCE_NAMES] = list(node.sources)
        if isinstance(choice, Launch) and choice.operands:
            for operand in choice.operands:
                given, layout = operand or (None, PLAIN)
                self._connect(op, given, layout, step.block)
        else:
            for given in node.inputs:
                self._connect(op, given, PLAIN, step.block)
        if node.control_inputs:
            op.control_inputs = [self.nodes[n].id for n in node.control_inputs if n in self.nodes]
        for value in node.outputs:
            op.output_descs.append(self._describe(value))
            op.output_offsets.append(self._offset(value))
        self.nodes[node] = self._append(op, step.block)
        if choice is None:
            self._link_graphs(op, step)
        elif isinstance(choice, Launch):
            self.kernels[id(op)] = self._native_kernel(op, choice)
        elif isinstance(node.op, Hcom):
            pass  # its task names only the op
        elif isinstance(choice, Reference):
            context = KernelContext(KernelType.CUST_AI_CPU if choice.custom else KernelType.AI_CPU)
            self.kernels[id(op)] = KernelDef(
                context, block_dim=1, so_name="ge.ops", kernel_name=op.type
            )
        else:
            op.attrs["_no_task"] = True
        return op

    def _link_graphs(self, op: OpDesc, step: Step) -> None:
        """What ties a graph's inputs and outputs to the user, or to the op that owns it."""
        own, owner = step.node.op, self._owner_of.get(step.block)
        if isinstance(own, Owner):
            for block in step.blocks:
                self.graphs.append(GraphDesc(f"{self.graphs[0].name}/subgraph_{len(self.graphs)}"))
                self._graph_of[block], self._owner_of[block] = self.graphs[-1], own
                op.subgraph_names.append(self.graphs[-1].name)
        elif isinstance(own, Data) and owner:
            op.attrs["_parent_node_index"] = own.index + owner.selectors
        elif isinstance(own, NetOutput):
            op.input_descs = [
                replace(desc, name=name, attrs={"_parent_node_index": port} if owner else {})
                for port, (desc, name) in enumerate(zip(op.input_descs, own.names, strict=True))
            ]

    def _append(self, op: OpDesc, block: Block) -> OpDesc:
        op.id, self._count = self._count, self._count + 1
        self._graph_of[block].ops.append(op)
        return op

    def _connect(self, op: OpDesc, value: Value | None, layout: Layout, block: Block) -> None:
        """Describe the op's next port."""
        if value is None:
            op.absent_inputs.append(len(op.inputs) + len(op.absent_inputs))
            return
        is_const, port = value.const is not None, value.port
        producer = self._constant(value, layout, block) if is_const else self.nodes[value.producer]
        op.inputs.append(Edge(producer.id, port))
        op.input_descs.append(producer.output_descs[port])
        op.input_offsets.append(producer.output_offsets[port])
        op.is_input_const.append(is_const)

    def _constant(self, value: Value, layout: Layout, block: Block) -> OpDesc:
        if (op := self._constants.get((value, layout))) is None:
            desc = self.weights.add(Operand(value, layout))
            op = OpDesc(value.producer.name, "Const", 0, NO_STREAM)
            op.attrs["value"] = desc
            op.output_descs.append(desc)
            op.output_offsets.append(desc.data_offset)
            self._constants[value, layout] = self._append(op, block)
        return op

    def _describe(self, value: Value) -> TensorDesc:
        if (stored := self._types.get(value.type)) is None:
            stored = from_numpy(value.dtype), tuple(map(self.sizes.of, value.shape))
            self._types[value.type] = stored
        return TensorDesc(*stored, "ND", value.name)

    def _offset(self, value: Value) -> Size:
        buffer, offset, _ = self.schedule.places[value].resolved()
        if buffer.region is not Region.VARIABLE:
            start = self.plan.offsets[buffer]
            return self.sizes.add(start, offset) if offset else start
        end = buffer.variable_offset + self.sizes.typical(buffer.nbytes)
        self.variable_size = max(self.variable_size, end, 1)
        return VARIABLE_BASE + buffer.variable_offset + offset

    def _native_kernel(self, op: OpDesc, launch: Launch) -> KernelDef:
        """The loader fills in the args, and gets flowtable and block count from the tiling."""
        op.attrs["_kernelname"] = launch.kernel
        op.attrs["_kernel_params"] = [
            _INT64.unpack(_DOUBLE.pack(param))[0] if isinstance(param, float) else self._size(param)
            for param in launch.params
        ]
        if launch.library:
            op.attrs["_kernel_library"] = self.libraries.setdefault(
                launch.library, f"lib{len(self.libraries)}.so"
            )
        args = _blank_args(len(op.inputs) + len(op.output_descs) + 1)
        context = KernelContext(KernelType.TE)
        context.is_flowtable, context.args_offset, context.args_count = True, _AT_START, 1
        kernel = KernelDef(context, launch.kernel)
        kernel.block_dim, kernel.args_size, kernel.args = 1, len(args), args
        return kernel

    def _stored(self, attribute: Any) -> Any:
        match attribute:
            case int() | str():
                return attribute
            case Expr():
                return self.sizes.of(attribute)
            case tuple() | list():
                return [self._stored(item) for item in attribute]
            case dict():
                return {key: self._stored(item) for key, item in attribute.items()}
        return attribute
