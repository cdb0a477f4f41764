"""The TASK_INFO partition. The task records mirror their messages field for field."""

from __future__ import annotations

from typing import Any

from ge import limits
from ge.model import tasks
from ge.model.om.schema import ModelTaskDef
from ge.model.om.values import Fields, read_text, write_text
from ge.model.tasks import TaskDef

_RECORDS: dict[str, type] = {
    "context": tasks.KernelContext,
    "kernel": tasks.KernelDef,
    "kernel_with_handle": tasks.KernelDefWithHandle,
    "kernel_ex": tasks.KernelExDef,
    "kernel_hccl": tasks.KernelHcclDef,
    "log_timestamp": tasks.LogTimeStampDef,
    "memcpy_async": tasks.MemcpyAsyncDef,
    "stream_switch": tasks.StreamSwitchDef,
    "stream_active": tasks.StreamActiveDef,
    "stream_switch_n": tasks.StreamSwitchNDef,
    "label_set": tasks.LabelDef,
    "label_goto_ex": tasks.LabelDef,
    "label_switch_by_index": tasks.LabelSwitchByIndexDef,
}
# Messages repeat the length of these fields, and the records do not.
_LENGTHS = {"kernel_ext_info": "kernel_ext_info_size", "task_info": "task_info_size"}
_DERIVED = frozenset(_LENGTHS.values())
_PLAIN = (int, bytes, bool)


def write_tasks(task_defs: list[TaskDef]) -> bytes:
    message = ModelTaskDef()
    for task in task_defs:
        message.task.add(**_write_record(task))
    data: bytes = message.SerializeToString(deterministic=True)
    return data


def read_tasks(data: memoryview) -> list[TaskDef]:
    limits.MESSAGE_BYTES.check(len(data), "the task list")
    messages = ModelTaskDef.FromString(bytes(data)).task
    limits.TASKS.check(len(messages), "the model")
    defaults: Fields = {"type": tasks.TaskType.KERNEL}
    return [TaskDef(**defaults | _read_fields(message)) for message in messages]


def _write_record(record: Any) -> Fields:
    fields: Fields = {}
    for name in record.__slots__:
        if value := getattr(record, name):
            if name in _RECORDS:
                value = _write_record(value)
            elif name in _LENGTHS:
                fields[_LENGTHS[name]] = len(value)
            elif isinstance(value, str):
                value = write_text(value)
            fields[name] = value
    return fields


def _read_fields(message: Any) -> Fields:
    fields: Fields = {}
    for descriptor, value in message.ListFields():
        name = descriptor.name
        if type(value) in _PLAIN:
            if name not in _DERIVED:
                fields[name] = value
        elif name in _RECORDS:
            fields[name] = _RECORDS[name](**_read_fields(value))
        else:
            fields[name] = read_text(value) if isinstance(value, str) else value[:]
    return fields
