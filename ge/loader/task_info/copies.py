"""Copies within device memory.

The task gives logical addresses and a size. One that leaves all three 0 copies its op's input to
its op's output instead, which also works where their places and sizes depend on input shapes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ge import rt
from ge.dtypes import item_bits
from ge.errors import ModelError
from ge.loader.task_info.base import ADDRESS_SIZE, TaskInfo
from ge.model.descs import OpDesc, byte_count
from ge.model.shapes import Reg
from ge.model.tasks import MemcpyAsyncDef, TaskDef
from ge_native.loader.copy_kernel import COPY_KERNEL
from ge_native.loader.layout import BY_VALUE, READS, WRITES

if TYPE_CHECKING:
    from ge.loader.card_work import Copies
    from ge.loader.davinci_model import DavinciModel

_PAIR_SIZE = 2 * ADDRESS_SIZE


class MemcpyAsyncTaskInfo(TaskInfo):
    """Holds its addresses by value, unless the model's operands can move."""

    _always_indirect = False
    _launch: int | None = None
    _on_card: Copies | None = None

    def _args_size(self, task_def: TaskDef, model: DavinciModel) -> int:
        return _PAIR_SIZE

    def _init(self, task_def: TaskDef) -> None:
        model, copy = self.model, task_def.memcpy_async or MemcpyAsyncDef()
        op = self._find_op(copy.op_index)
        self._indirect = self._always_indirect or model.movable
        held = 0 if self._indirect else BY_VALUE
        if copy.src or copy.dst or copy.count:
            if copy.count > copy.dst_max:
                raise ModelError(f"it copies {copy.count} bytes into {copy.dst_max}")
            self._count = copy.count
            self._source = model.layout.add_logical(op, copy.src, copy.count, READS | held)
            model.layout.add_logical(op, copy.dst, copy.count, WRITES | held)
        else:
            self._source = model.memory.input(op, 0, READS | held)
            model.memory.output(op, 0, WRITES | held)
            if Reg in map(type, op.input_descs[0].shape + op.output_descs[0].shape):
                self._init_kernel(op)
                return
            self._count = byte_count(op.input_descs[0])
            if self._count > (room := byte_count(op.output_descs[0])):
                raise ModelError(f"it copies {self._count} bytes into {room}")
        if self._indirect:
            self.args = self._new_args(_PAIR_SIZE)
            model.binder.add_addresses(self.args, 0, self._source, 2)

    def _init_kernel(self, op: OpDesc) -> None:
        if self.model.card:
            self._on_card = self.model.card.sized_copy(self._source)
            return
        binder = self.model.binder
        self._stub = self.model.kernels.stub(COPY_KERNEL)
        self.args = self._new_args(_PAIR_SIZE + ADDRESS_SIZE)
        binder.add_addresses(self.args, 0, self._source, 2)
        item_size = (item_bits(op.input_descs[0].dtype) + 7) // 8
        self._launch = binder.add_launch(
            COPY_KERNEL, self.args, (self._source, 1, 1, 0), [item_size]
        )

    def _distribute(self) -> None:
        driver, layout = self.model.driver, self.model.layout
        if self._on_card:
            self._on_card.launch(self.stream)
            return
        if self._launch is not None:
            driver.kernel_launch(self._stub, 1, self.args.address, self.args.size, self.stream)
            return
        if self._indirect:
            source, target = self.args.address, self.args.address + ADDRESS_SIZE
            kind = rt.RT_MEMCPY_ADDR_DEVICE_TO_DEVICE
        else:
            source, target = layout.address(self._source), layout.address(self._source + 1)
            kind = rt.RT_MEMCPY_DEVICE_TO_DEVICE
        if self._count:
            driver.memcpy_async(target, self._count, source, self._count, kind, self.stream)

    def read_ids(self) -> None:
        """An empty copy records nothing."""
        if self._on_card or self._launch is not None or self._count:
            super().read_ids()


class MemcpyAddrAsyncTaskInfo(MemcpyAsyncTaskInfo):
    """Reads its source and target from a pair of cells when it runs, so zero copy works."""

    _always_indirect = True
