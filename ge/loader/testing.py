"""Builders for op descs and hand-made models, for tests of the loader and of drivers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ge.dtypes import from_numpy, item_bits
from ge.loader.task_info.kernel import PYTHON_LIBRARY
from ge.model.descs import Edge, GraphDesc, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Guard, Instruction, Opcode, Reg, Size
from ge.model.tasks import KernelContext, KernelDef, KernelType, TaskDef, TaskType

_ALIGNMENT = 512


class Tensor(NamedTuple):
    desc: TensorDesc
    offset: Size
    is_const: bool = False


def tensor_desc(
    shape: Sequence[Size], dtype: DTypeLike = "float32", format: str = "ND"
) -> TensorDesc:
    return TensorDesc(from_numpy(np.dtype(dtype)), tuple(shape), format)


class ModelBuilder:
    """Lays out tensors one after another, and collects ops and tasks in the order given."""

    def __init__(self, **attrs: Any) -> None:
        """`attrs` are the model's, and win over those that `build` works out."""
        self.model = GeModel("hand-made", [GraphDesc("root")])
        self.ops = self.model.graphs[0].ops
        self._attrs = attrs
        self._end: Size = 0
        self._weights = bytearray()
        self._producers: dict[int, tuple[Tensor, Edge]] = {}
        self._outputs: list[tuple[str, Tensor]] = []

    # Sizes

    def symbol(self, name: str) -> Reg:
        self.model.shapes.symbols.append(name)
        return self._emit(Opcode.SYMBOL, len(self.model.shapes.symbols) - 1)

    def compute(self, opcode: Opcode, a: Size, b: Size) -> Reg:
        regs = [x if isinstance(x, Reg) else self._emit(Opcode.CONST, x) for x in (a, b)]
        return self._emit(opcode, regs[0].index, regs[1].index)

    def guard(self, not_negative: Reg, cause: str) -> None:
        self.model.shapes.guards.append(Guard(not_negative, "a guard", cause))

    def _emit(self, opcode: Opcode, a: int, b: int = 0) -> Reg:
        self.model.shapes.instructions.append(Instruction(opcode, a, b))
        return Reg(len(self.model.shapes.instructions) - 1)

    def _add(self, a: Size, b: Size) -> Size:
        both_fixed = isinstance(a, int) and isinstance(b, int)
        return a + b if both_fixed else self.compute(Opcode.ADD, a, b)  # type: ignore[operator]

    def _mul(self, a: Size, b: Size) -> Size:
        both_fixed = isinstance(a, int) and isinstance(b, int)
        return a * b if both_fixed else self.compute(Opcode.MUL, a, b)  # type: ignore[operator]

    def reserve(self, size: Size) -> Size:
        """The offset of fresh bytes in the feature map."""
        if isinstance(size, int):
            blocks: Size = size // _ALIGNMENT + 1
        else:
            blocks = self._add(self.compute(Opcode.FLOOR_DIV, size, _ALIGNMENT), 1)
        offset, self._end = self._end, self._add(self._end, self._mul(blocks, _ALIGNMENT))
        return offset

    # Tensors

    def tensor(self, shape: Sequence[Size], dtype: DTypeLike = "float32") -> Tensor:
        desc = tensor_desc(shape, dtype)
        size: Size = item_bits(desc.dtype) // 8
        for dim in shape:
            size = self._mul(size, dim)
        return Tensor(desc, self.reserve(size))

    def input(self, name: str, shape: Sequence[Size], dtype: DTypeLike = "float32") -> Tensor:
        tensor = self.tensor(shape, dtype)
        tensor.desc.name = name
        self.op("Data", [], [tensor], name=name, index=len(self.model.data_ops()))
        return tensor

    def const(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        desc = tensor_desc(array.shape, array.dtype)
        self._weights += bytes(-len(self._weights) % _ALIGNMENT)
        desc.data_offset = len(self._weights)
        self._weights += array.tobytes()
        tensor = Tensor(desc, desc.data_offset, is_const=True)
        self.op("Const", [], [tensor], value=desc)
        return tensor

    def output(self, name: str, tensor: Tensor) -> None:
        self._outputs.append((name, tensor))

    # Ops and tasks

    def op(
        self,
        op_type: str,
        inputs: Sequence[Tensor] = (),
        outputs: Sequence[Tensor] = (),
        *,
        name: str | None = None,
        stream: int = 0,
        workspaces: Sequence[Size] = (),
        **attrs: Any,
    ) -> OpDesc:
        """An op without a task. `workspaces` are sizes in bytes."""
        op = OpDesc(f"{op_type}_{len(self.ops)}" if name is None else name, op_type)
        op.stream_id, op.attrs = stream, attrs
        op.workspace_bytes = list(workspaces)
        op.workspace_offsets = [self.reserve(size) for size in workspaces]
        return self.connect(op, inputs, outputs)

    def connect(self, op: OpDesc, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> OpDesc:
        """Give an op further tensors, and add it. An input that nothing makes gets a producer."""
        for tensor in inputs:
            if id(tensor) not in self._producers:
                self.op("", [], [tensor], name="")
            op.inputs.append(self._producers[id(tensor)][1])
            op.input_descs.append(dataclasses.replace(tensor.desc))
            op.input_offsets.append(tensor.offset)
            op.is_input_const.append(tensor.is_const)
        op.id = len(self.ops)
        for tensor in outputs:
            self._producers[id(tensor)] = tensor, Edge(op.id, len(op.output_descs))
            op.output_descs.append(tensor.desc)
            op.output_offsets.append(tensor.offset)
        self.ops.append(op)
        return op

    def task(self, task_type: int, stream: int = 0, **fields: Any) -> TaskDef:
        self.model.tasks.append(task := TaskDef(task_type, stream, **fields))
        return task

    def kernel(
        self, op: OpDesc, kernel_type: int, offsets: Sequence[int] = (0,), **fields: Any
    ) -> KernelDef:
        """A kernel task. By default its args have room for the op's addresses and nothing else."""
        operands = len(op.input_descs) + len(op.output_descs) + len(op.workspace_bytes)
        is_flowtable = fields.pop("is_flowtable", "flowtable" in fields)
        args = fields.pop("args", bytes(8 * max(operands + is_flowtable, 1)))
        context = KernelContext(kernel_type, op.id, op_index=op.id, is_flowtable=is_flowtable)
        context.args_offset = np.array(offsets, "<u2").tobytes()
        context.args_count = len(offsets)
        fields = {"block_dim": 1, "args_size": len(args), "args": args, **fields}
        kernel = KernelDef(context, **fields)
        self.task(TaskType.KERNEL, op.stream_id, kernel=kernel)
        return kernel

    def native(
        self,
        kernel: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        params: Sequence[Size] = (),
        **attrs: Any,
    ) -> OpDesc:
        """An op and its task, for a kernel with a tiling function."""
        op = self.op(
            kernel, inputs, outputs, _kernelname=kernel, _kernel_params=list(params), **attrs
        )
        self.kernel(op, KernelType.TE, is_flowtable=True)
        return op

    def python(
        self, op_type: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **attrs: Any
    ) -> KernelDef:
        """An op and its task, for the op type's NumPy reference."""
        op = self.op(op_type, inputs, outputs, **attrs)
        return self.kernel(op, KernelType.AI_CPU, so_name=PYTHON_LIBRARY, kernel_name=op_type)

    def build(self) -> GeModel:
        """The model, with its NetOutput. Call it once."""
        if self._outputs:
            net_output = self.op("NetOutput", [tensor for _, tensor in self._outputs])
            for desc, (name, _) in zip(net_output.input_descs, self._outputs, strict=True):
                desc.name = name
        model = self.model
        model.weights = np.frombuffer(self._weights, np.uint8)
        events = (TaskType.EVENT_RECORD, TaskType.EVENT_WAIT)
        model.attrs = {
            "memory_size": self._end,
            "weight_size": len(self._weights),
            "stream_num": 1 + max((task.stream_id for task in model.tasks), default=0),
            "event_num": 1 + max((t.event_id for t in model.tasks if t.type in events), default=-1),
            "label_num": sum(op.type == "LabelSet" for op in self.ops),
        } | self._attrs
        return model


class OpDescBuilder:
    """Builds one op, or adds to a given one, with offsets of your choice. Setters chain."""

    def __init__(self, op: OpDesc | None = None) -> None:
        self._op = op or OpDesc("", "")
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._weights: list[ArrayLike] = []

    def set_name(self, name: str) -> Self:
        self._op.name = name
        return self

    def set_type(self, op_type: str) -> Self:
        self._op.type = op_type
        return self

    def set_stream_id(self, stream_id: int) -> Self:
        self._op.stream_id = stream_id
        return self

    def set_attr(self, key: str, value: Any) -> Self:
        self._op.attrs[key] = value
        return self

    def set_event_id(self, event_id: int) -> Self:
        return self.set_attr("event_id", event_id)

    def set_scope_id(self, scope: int) -> Self:
        return self.set_attr("fusion_scope", scope)

    def add_input(self, offset: Size, desc: TensorDesc) -> Self:
        self._inputs.append(Tensor(desc, offset))
        return self

    def add_output(self, offset: Size, desc: TensorDesc) -> Self:
        self._outputs.append(Tensor(desc, offset))
        return self

    def add_workspace(self, offset: Size, size: Size) -> Self:
        self._op.workspace_offsets.append(offset)
        self._op.workspace_bytes.append(size)
        return self

    def add_weight(self, value: ArrayLike) -> Self:
        """A constant input, after the others."""
        self._weights.append(value)
        return self

    def finish(self, model: ModelBuilder | None = None) -> OpDesc:
        """Put the op in a model, or in one of its own, with a producer for each input."""
        model = model or ModelBuilder()
        weights = [model.const(value) for value in self._weights]
        return model.connect(self._op, self._inputs + weights, self._outputs)


def empty_model() -> GeModel:
    """A model without ops or tasks, whose regions have sizes and odd logical bases."""
    model = ModelBuilder(
        memory_size=81_000_000,
        weight_size=4_100_000,
        event_num=1,
        batch_num=1,
        task_gen_base_addr=0x123,
        task_gen_weight_addr=0x456,
    ).build()
    model.weights = np.zeros(model.attrs["weight_size"], np.uint8)
    return model
