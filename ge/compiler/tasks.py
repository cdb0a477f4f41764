"""The tasks of ops that have their streams and offsets, and the check that they fit a device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ge.collectives import calls
from ge.compiler.options import Limits
from ge.errors import UnsupportedError
from ge.model.descs import OpDesc
from ge.model.tasks import (
    KernelDef,
    KernelHcclDef,
    LabelDef,
    LabelSwitchByIndexDef,
    StreamActiveDef,
    TaskDef,
    TaskType,
)


def tasks_of(op: OpDesc, kernel: KernelDef | None) -> Iterator[TaskDef]:
    stream, attrs = op.stream_id, op.attrs
    if kernel:
        kernel.context.op_index = op.id
        yield TaskDef(TaskType.KERNEL, stream, 0, kernel)
    elif op.type in ("Send", "Recv"):
        type = TaskType.EVENT_RECORD if op.type == "Send" else TaskType.EVENT_WAIT
        yield TaskDef(type, stream, attrs["event_id"])
    elif op.type in calls.TYPES:
        yield TaskDef(TaskType.HCCL, stream, kernel_hccl=KernelHcclDef(op.id, op.type))
    elif op.type == "StreamActive":
        for target in attrs["active_stream_list"]:
            yield TaskDef(
                TaskType.STREAM_ACTIVE, stream, stream_active=StreamActiveDef(op.id, target)
            )
    elif op.type == "LabelSet":
        label = LabelDef(op.id, attrs["_label_switch_index"])
        yield TaskDef(TaskType.LABEL_SET, stream, label_set=label)
    elif op.type == "LabelGotoEx":
        label = LabelDef(op.id, attrs["_label_switch_index"])
        yield TaskDef(TaskType.STREAM_LABEL_GOTO, stream, label_goto_ex=label)
    elif op.type == "LabelSwitchByIndex":
        switch = LabelSwitchByIndexDef(op.id, len(attrs["_label_switch_list"]))
        yield TaskDef(TaskType.STREAM_LABEL_SWITCH_BY_INDEX, stream, label_switch_by_index=switch)


def check_limits(tasks: Sequence[TaskDef], streams: int, events: int, limits: Limits) -> None:
    """Count what the runtime will really be given: a wait also clears its event."""
    wait = TaskType.EVENT_WAIT
    load = Counter([task.stream_id for task in tasks])
    load.update([task.stream_id for task in tasks if task.type == wait])
    for what, needed, limit in (
        ("streams", streams, limits.streams),
        ("events", events, limits.events),
        ("tasks on one stream", max(load.values(), default=0), limits.tasks_per_stream),
    ):
        if needed > limit:
            raise UnsupportedError(
                f"the model needs {needed} {what}, but the device allows {limit}",
                remedy="split the model, or use fewer stream labels or branches",
            )
