"""A framework's AI CPU op, described by a STR_FWK_OP_KERNEL."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ge.errors import ModelError, Status
from ge.loader import attrs
from ge.loader.task_info.base import ADDRESS_SIZE, TaskInfo
from ge.loader.task_info.ext_info import ExtInfo
from ge.model.descs import OpDesc
from ge.model.tasks import KernelExDef, TaskDef
from ge_native.loader.layout import BY_VALUE

if TYPE_CHECKING:
    from ge.loader.davinci_model import DavinciModel

_DESCRIPTOR_SIZE = 112
# Offsets in the descriptor.
_SESSION_ID, _STEP_ADDRESS, _WORKSPACE, _ADDRESSES, _EXT_INFO = 8, 16, 80, 88, 96
_GLOBAL_STEP = "ge_global_step"


class KernelExTaskInfo(TaskInfo):
    """Its kernel is the one registered for the op's type in the runtime's `fwk` library."""

    def _args_size(self, task_def: TaskDef, model: DavinciModel) -> int:
        op = model.op_list.get((task_def.kernel_ex or KernelExDef()).op_index)
        return ADDRESS_SIZE * (len(op.input_descs) + len(op.output_descs)) if op else 0

    def _init(self, task_def: TaskDef) -> None:
        model, kernel = self.model, task_def.kernel_ex or KernelExDef()
        op = self._find_op(kernel.op_index)
        if kernel.args_size > min(_DESCRIPTOR_SIZE, len(kernel.args)):
            cause = f"its descriptor has {len(kernel.args)} bytes and claims {kernel.args_size}"
            raise ModelError(f"{cause}, of at most {_DESCRIPTOR_SIZE}", status=Status.FAILED)
        self._name = attrs.get(op.attrs, "original_type", op.type)
        self.args = model.pool.allocate(_DESCRIPTOR_SIZE)
        self.args.write(0, kernel.args[: kernel.args_size])
        self.args.write_address(_SESSION_ID, model.session_id)

        self._store_definition(op, kernel.task_info)
        operands = model.memory.operands(op, workspaces=False)
        addresses = self._new_args(ADDRESS_SIZE * operands.total)
        self._use_on_host(operands)
        self._add_addresses(addresses, 0, operands.first, operands.total)
        self.args.write_address(_ADDRESSES, addresses.address)

        self._ext_info = ExtInfo(self, op, kernel.kernel_ext_info)
        self.args.write(_EXT_INFO, struct.pack("<QQ", self._ext_info.size, self._ext_info.address))
        self._flags = kernel.flags | self._ext_info.launch_flags

        self.args.write_address(_STEP_ADDRESS, 0)
        if step := model.prepared and model.prepared.ops_by_name.get(_GLOBAL_STEP):
            operand = model.memory.output(step, 0, BY_VALUE)
            model.binder.add_addresses(self.args, _STEP_ADDRESS, operand, 1)

    def _store_definition(self, op: OpDesc, definition: bytes) -> None:
        """The op's definition goes to the start of its first workspace."""
        model = self.model
        size = op.workspace_bytes[0] if op.workspace_bytes and op.workspace_offsets else -1
        if not isinstance(size, int) or size < len(definition):
            cause = f"it needs a workspace for the {len(definition)} bytes of its definition"
            raise ModelError(cause, status=Status.FAILED)
        if model.movable:  # the feature map keeps nothing from one execution to the next
            self.args.write_address(_WORKSPACE, model.pool.store(definition).address)
            return
        driver, layout, operand = model.driver, model.layout, model.memory.workspace(op, 0)
        model.binder.add_addresses(self.args, _WORKSPACE, operand, 1)
        if definition:
            listeners = model.memory.feature_map.listeners
            listeners.append(lambda: driver.write(layout.address(operand), definition))

    def _distribute(self) -> None:
        args = self.args.address, self.args.size
        self.model.driver.kernel_launch_fwk(self._name, *args, self.stream, self._flags)

    def distribute(self) -> None:
        super().distribute()
        self._ext_info.wait_if_blocking()
