"""Super kernels: a run of small kernels, recorded as one task."""

from __future__ import annotations

import os
import struct
from typing import TYPE_CHECKING

from ge.model.ge_model import GeModel
from ge.rt import Driver
from ge_native.loader.binder import Binder

if TYPE_CHECKING:
    from ge.loader.task_info.kernel import KernelTaskInfo

_ENTRY = struct.Struct("<QQ")  # geSuperKernelEntry
_LAUNCH = struct.Struct("<IIQ")  # geSuperKernelLaunch
_ARGS = struct.Struct("<QQQ")  # geSuperKernelArgs
_FORCED_OFF = 100


def super_kernels_wanted(model: GeModel) -> bool:
    text = os.environ.get("SKT_ENABLE", "").strip()
    setting = int(text) if text.isdecimal() else 0
    return setting != _FORCED_OFF and bool(setting or model.attrs.get("_enable_l1_fusion"))


class SuperKernelGroup:
    """The launches that a model holds back, in case the next ones can join them."""

    def __init__(self, driver: Driver, binder: Binder) -> None:
        self._driver = driver
        self._binder = binder
        self.enabled = False
        self.members: list[KernelTaskInfo] = []

    def accepts(self, task: KernelTaskInfo) -> bool:
        if not self.members:
            return True
        last = self.members[-1]
        same_launch = (task.stream, task.block_dim) == (last.stream, last.block_dim)
        return same_launch and task.group_key == last.group_key

    def launch(self) -> None:
        """Record the pending launches, and empty the group."""
        members, self.members = self.members, []
        if len(members) == 1:
            members[0].launch()
        elif members:
            self._launch_together(members)

    def _launch_together(self, members: list[KernelTaskInfo]) -> None:
        driver, pool = self._driver, self._binder.pool
        table = pool.allocate(_ENTRY.size * len(members))
        launches = pool.allocate(_LAUNCH.size * len(members))
        for index, task in enumerate(members):
            assert task.args is not None
            entry = _ENTRY.pack(driver.function_address(task.stub) // 4, task.args.address)
            table.write(_ENTRY.size * index, entry)
            launch = _LAUNCH.pack(task.block_dim, task.args.size, task.sm_desc)
            launches.write(_LAUNCH.size * index, launch)
            if task.tiled_launch is not None:
                self._binder.launched_within(task.tiled_launch, launches, _LAUNCH.size * index)
        args = pool.store(_ARGS.pack(table.address, table.size, launches.address))
        pool.flush()
        blocks, stream = members[0].block_dim, members[0].stream
        driver.kernel_launch(driver.super_kernel(), blocks, args.address, args.size, stream)
        for task in members:
            task.read_ids()
