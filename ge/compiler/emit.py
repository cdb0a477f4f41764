"""Writes the steps of a planned graph as the op descriptors and tasks of a GeModel."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ge.compiler.memory import MemoryPlan
from ge.compiler.schedule import Step
from ge.compiler.sizes import Sizes
from ge.compiler.weights import Weights
from ge.dtypes import from_numpy
from ge.engines.base import Engine, Launch, Operand, Reference, View
from ge.ir.dims import Dim, Expr
from ge.ir.graph import Node, Value
from ge.model.descs import Edge, GraphDesc, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Size
from ge.model.tasks import KernelContext, KernelDef, KernelType, TaskDef, TaskType
from ge.ops.base import Op
from ge.ops.structure import NetOutput

_ADDRESS_SIZE = 8


def build_model(
    name: str, engine: Engine, steps: Sequence[Step], plan: MemoryPlan, sizes: Sizes
) -> GeModel:
    emitter = _Emitter(plan, sizes)
    for step in steps:
        emitter.add(step)
    weights = emitter.weights.pack()
    attrs = {
        "memory_size": plan.memory_size,
        "zero_copy_memory_size": plan.boundary_size,
        "weight_size": len(weights),
        "stream_num": 1 + max(step.stream for step in steps),
        "event_num": 0,
        "label_num": 0,
        "_engine": engine.name,
        "_kernel_version": engine.kernel_version,
    }
    graphs = [GraphDesc(name, emitter.ops)]
    return GeModel(name, graphs, emitter.tasks, weights, sizes.program, attrs)


class _Emitter:
    def __init__(self, plan: MemoryPlan, sizes: Sizes) -> None:
        self.plan, self.sizes = plan, sizes
        self.weights = Weights()
        self.ops: list[OpDesc] = []
        self.tasks: list[TaskDef] = []
        self._nodes: dict[Node, OpDesc] = {}
        self._constants: dict[Operand, OpDesc] = {}

    def add(self, step: Step) -> None:
        node, choice, stream = step
        assert isinstance(node.op, Op)
        op = OpDesc(node.name, node.op.type, stream_id=stream)
        op.attrs = self._stored(node.attrs | node.op.to_stored())
        if node.sources != (node.name,):
            op.attrs["_datadump_original_op_names"] = list(node.sources)
        operands = choice.operands if isinstance(choice, Launch) else None
        for port, operand in enumerate(
            operands or [Operand(x) if x else None for x in node.inputs]
        ):
            if operand is None:
                op.absent_inputs.append(port)
            else:
                self._connect(op, operand)
        if isinstance(node.op, NetOutput):
            named = zip(op.input_descs, node.op.names, strict=True)
            op.input_descs = [replace(desc, name=name) for desc, name in named]
        op.control_inputs = [self._nodes[n].id for n in node.control_inputs if n in self._nodes]
        op.output_descs = [self._describe(value) for value in node.outputs]
        op.output_offsets = [self.plan.offsets[value] for value in node.outputs]
        self._nodes[node] = self._append(op)
        match choice:
            case Launch():
                self._add_task(op, self._native_kernel(op, choice))
            case Reference():
                context = KernelContext(KernelType.AI_CPU, op_index=op.id)
                self._add_task(
                    op, KernelDef(context, block_dim=1, so_name="ge.ops", kernel_name=op.type)
                )
            case View():
                op.attrs["_no_task"] = True

    def _append(self, op: OpDesc) -> OpDesc:
        op.id = len(self.ops)
        self.ops.append(op)
        return op

    def _add_task(self, op: OpDesc, kernel: KernelDef) -> None:
        self.tasks.append(TaskDef(TaskType.KERNEL, op.stream_id, kernel=kernel))

    def _connect(self, op: OpDesc, operand: Operand) -> None:
        value = operand.value
        is_const = value.const is not None
        producer = self._constant(operand) if is_const else self._nodes[value.producer]
        op.inputs.append(Edge(producer.id, value.port))
        op.input_descs.append(producer.output_descs[value.port])
        op.input_offsets.append(producer.output_offsets[value.port])
        op.is_input_const.append(is_const)

    def _constant(self, operand: Operand) -> OpDesc:
        if operand not in self._constants:
            desc = self.weights.add(operand)
            op = OpDesc(operand.value.producer.name, "Const", attrs={"value": desc})
            op.output_descs, op.output_offsets = [desc], [desc.data_offset]
            self._constants[operand] = self._append(op)
        return self._constants[operand]

    def _describe(self, value: Value) -> TensorDesc:
        shape = tuple(map(self.sizes.of, value.shape))
        return TensorDesc(from_numpy(value.dtype), shape, name=value.name)

    def _native_kernel(self, op: OpDesc, launch: Launch) -> KernelDef:
        """The loader fills in the args, and gets flowtable and block count from the tiling."""
        op.attrs["_kernelname"] = launch.kernel
        op.attrs["_kernel_params"] = [self._param(param) for param in launch.params]
        args = bytes(_ADDRESS_SIZE * (len(op.inputs) + len(op.output_descs) + 1))
        context = KernelContext(
            KernelType.TE, op_index=op.id, is_flowtable=True, args_offset=bytes(2), args_count=1
        )
        return KernelDef(context, launch.kernel, block_dim=1, args_size=len(args), args=args)

    def _param(self, param: Dim | float) -> Size:
        if isinstance(param, float):
            return int.from_bytes(struct.pack("<d", param), "little", signed=True)
        return self.sizes.of(param)

    def _stored(self, attribute: Any) -> Any:
        match attribute:
            case Expr():
                return self.sizes.of(attribute)
            case tuple() | list():
                return [self._stored(item) for item in attribute]
            case dict():
                return {key: self._stored(item) for key, item in attribute.items()}
        return attribute
