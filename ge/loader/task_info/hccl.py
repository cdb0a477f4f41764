"""Collectives, which the loader prepares and a collective library records."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ge.dtypes import DataType
from ge.errors import ModelError, Status, UnsupportedError
from ge.loader import attrs
from ge.loader.task_info.base import ADDRESS_SIZE, TaskInfo
from ge.model.descs import OpDesc
from ge.model.shapes import Reg
from ge.model.tasks import KernelHcclDef, TaskDef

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
    task_id = 0

    def _args_size(self, task_def: TaskDef, model: DavinciModel) -> int:
        op = model.op_list.get((task_def.kernel_hccl or KernelHcclDef()).op_index)
        count = len(op.input_descs) + len(op.output_descs) + len(op.workspace_bytes) if op else 0
        return ADDRESS_SIZE * count

    def _init(self, task_def: TaskDef) -> None:
        model, hccl = self.model, task_def.kernel_hccl or KernelHcclDef()
        op = self._find_op(hccl.op_index, Status.PARAM_INVALID)
        descs = op.input_descs or op.output_descs
        if not descs:
            raise ModelError("a collective needs an input or an output")
        count = 0
        for desc in descs:
            elements = 1
            for dim in desc.shape:
                if isinstance(dim, Reg):
                    raise UnsupportedError("a collective needs fixed shapes")
                elements *= dim
            count += elements
        operands = model.memory.operands(op)
        self.args = self._new_args(ADDRESS_SIZE * operands.total)
        model.binder.add_addresses(self.args, 0, operands.first, operands.total)
        streams = range(attrs.get_count(op.attrs, "used_stream_num"))
        self.collective = Collective(
            op,
            hccl.hccl_type or op.type,
            self.args.address,
            count,
            descs[0].dtype,
            attrs.get(op.attrs, "reduction", ""),
            attrs.get(op.attrs, "root_rank", 0),
            self.stream,
            tuple(model.streams.new_secondary_stream() for _ in streams),
            task_def.private_def,
        )

    def _distribute(self) -> None:
        if self.model.collectives is None:
            raise UnsupportedError(
                f"{self.collective.hccl_type} needs a collective library, and the model has none",
                status=Status.INTERNAL_ERROR,
            )
        self.model.collectives(self.collective)
