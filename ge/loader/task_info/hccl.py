"""Collectives, which the loader prepares and a collective library records."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ge import rt
from ge.dtypes import DataType
from ge.errors import ModelError, Status, UnsupportedError
from ge.loader import attrs
from ge.loader.dump import DumpedTask
from ge.loader.task_info.base import ADDRESS_SIZE, TaskInfo
from ge.loader.task_info.python_kernel import PythonKernel
from ge.model.descs import OpDesc
from ge.model.shapes import Reg
from ge.model.tasks import KernelHcclDef, TaskDef
from ge.rt import TaskError
from ge_native.loader.callbacks import token_for

if TYPE_CHECKING:
    from ge.loader.davinci_model import DavinciModel


class Collective(NamedTuple):
    """What a library needs to record one collective on `stream`."""

    op: OpDesc
    hccl_type: str
    addresses: int  # device table of inputs, outputs and workspaces, to be read at run time
    element_count: int
    dtype: DataType
    reduction: str
    root: int
    stream: int
    secondary_streams: tuple[int, ...]
    private_def: bytes


class HcclTaskInfo(TaskInfo):
    """The library is the one that the model was given, or else GE's own."""

    task_id = 0
    _kernel: PythonKernel | None = None

    def _args_size(self, task_def: TaskDef, model: DavinciModel) -> int:
        op = model.op_list.get((task_def.kernel_hccl or KernelHcclDef()).op_index)
        count = len(op.input_descs) + len(op.output_descs) + len(op.workspace_bytes) if op else 0
        return ADDRESS_SIZE * count

    def _init(self, task_def: TaskDef) -> None:
        model, hccl = self.model, task_def.kernel_hccl or KernelHcclDef()
        op = self._find_op(hccl.op_index, Status.PARAM_INVALID)
        if not (op.input_descs or op.output_descs):
            raise ModelError("a collective needs an input or an output")
        self._type, self._private_def = hccl.hccl_type or op.type, task_def.private_def
        self._operands = operands = model.memory.operands(op)
        self.args = self._new_args(ADDRESS_SIZE * operands.total)
        model.binder.add_addresses(self.args, 0, operands.first, operands.total)
        streams = range(attrs.get_count(op.attrs, "used_stream_num") if model.collectives else 0)
        self._secondary_streams = tuple(model.streams.new_secondary_stream() for _ in streams)

    def _distribute(self) -> None:
        assert self.op is not None
        if self.model.collectives:
            self.model.collectives(self._describe(self.op))
        elif self.model.driver.host_kernels and "group" in self.op.attrs:
            self._launch(self.op)
        else:
            raise UnsupportedError(
                f"{self._type} needs a collective library: GE's own serves only ops that name "
                "their group, on the simulator or CUDA",
                status=Status.INTERNAL_ERROR,
            )

    def _describe(self, op: OpDesc) -> Collective:
        descs, count = op.input_descs or op.output_descs, 0
        for desc in descs:
            elements = 1
            for dim in desc.shape:
                if isinstance(dim, Reg):
                    raise UnsupportedError("a collective library of your own needs fixed shapes")
                elements *= dim
            count += elements
        return Collective(
            op,
            self._type,
            self.args.address,
            count,
            descs[0].dtype,
            attrs.get(op.attrs, "reduction", ""),
            attrs.get(op.attrs, "root_rank", 0),
            self.stream,
            self._secondary_streams,
            self._private_def,
        )

    def _launch(self, op: OpDesc) -> None:
        """The launch's own args hold no address, so that CUDA mirrors no memory for it."""
        from ge.collectives.calls import Call
        from ge.loader.task_info.collective_kernel import CollectiveKernel

        model, operands = self.model, self._operands
        call = Call.of(self._type, op.attrs)
        self._kernel = CollectiveKernel(op, call, model, operands, self.args)
        token = model.pool.store(token_for(self._kernel).to_bytes(ADDRESS_SIZE, "little"))
        dumper = model.dumper if model.dumper and model.dumper.wants(op) else None
        names = *model.kernels.cpu_kernel(), self._type
        flags = rt.RT_KERNEL_DUMPFLAG if dumper else 0
        model.driver.aicpu_kernel_launch(*names, token.address, token.size, self.stream, flags)
        if dumper:
            task_id, stream_id = model.driver.last_task()
            outputs = self.args.address + ADDRESS_SIZE * operands.inputs
            dumper.watch(stream_id, task_id, DumpedTask(op, operands, self.args.address, outputs))

    def explain(self, error: TaskError) -> BaseException:
        return (self._kernel and self._kernel.take_failure()) or super().explain(error)
