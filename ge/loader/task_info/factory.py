"""From a task's type to the class that loads it."""

from __future__ import annotations

from collections.abc import Callable

from ge.errors import Status, UnsupportedError
from ge.loader.task_info import control, markers
from ge.loader.task_info.base import TaskInfo
from ge.loader.task_info.copies import MemcpyAddrAsyncTaskInfo, MemcpyAsyncTaskInfo
from ge.loader.task_info.hccl import HcclTaskInfo
from ge.loader.task_info.kernel import KernelTaskInfo
from ge.loader.task_info.kernel_ex import KernelExTaskInfo
from ge.model.tasks import TaskType

_CLASSES: dict[int, Callable[[], TaskInfo]] = {
    TaskType.KERNEL: KernelTaskInfo,
    TaskType.EVENT_RECORD: markers.EventRecordTaskInfo,
    TaskType.EVENT_WAIT: markers.EventWaitTaskInfo,
    TaskType.FUSION_START: markers.FusionStartTaskInfo,
    TaskType.FUSION_END: markers.FusionEndTaskInfo,
    TaskType.KERNEL_EX: KernelExTaskInfo,
    TaskType.HCCL: HcclTaskInfo,
    TaskType.STREAM_SWITCH: control.StreamSwitchTaskInfo,
    TaskType.STREAM_ACTIVE: control.StreamActiveTaskInfo,
    TaskType.LABEL_SET: control.LabelSetTaskInfo,
    TaskType.PROFILER_TRACE: markers.ProfilerTraceTaskInfo,
    TaskType.MEMCPY_ASYNC: MemcpyAsyncTaskInfo,
    TaskType.MODEL_END_GRAPH: markers.EndGraphTaskInfo,
    TaskType.STREAM_SWITCH_N: control.StreamSwitchNTaskInfo,
    TaskType.MEMCPY_ADDR_ASYNC: MemcpyAddrAsyncTaskInfo,
    TaskType.STREAM_LABEL_SWITCH_BY_INDEX: control.LabelSwitchByIndexTaskInfo,
    TaskType.STREAM_LABEL_GOTO: control.LabelGotoTaskInfo,
    TaskType.MODEL_EXIT: markers.ModelExitTaskInfo,
    TaskType.CMO: markers.CacheHintTaskInfo,
    TaskType.BARRIER: markers.CacheHintTaskInfo,
}


class TaskInfoFactory:
    @staticmethod
    def create(task_type: int) -> TaskInfo:
        if task_type not in _CLASSES:
            name = next((kind.name for kind in TaskType if kind == task_type), "unknown")
            cause = f"GE cannot load a task of type {int(task_type)} ({name})"
            raise UnsupportedError(cause, status=Status.PARAM_INVALID)
        return _CLASSES[task_type]()
