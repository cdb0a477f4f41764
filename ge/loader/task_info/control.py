"""Control flow on the device: switching and starting streams, and jumping to labels."""

from __future__ import annotations

from ge import rt
from ge.errors import ModelError, Status
from ge.loader import attrs
from ge.loader.memory import allocate
from ge.loader.task_info.base import ADDRESS_SIZE, TaskInfo
from ge.model.descs import OpDesc
from ge.model.tasks import (
    LabelDef,
    LabelSwitchByIndexDef,
    StreamActiveDef,
    StreamSwitchDef,
    StreamSwitchNDef,
    TaskDef,
)
from ge_native.loader.layout import BY_VALUE, READS

_INTERNAL = Status.INTERNAL_ERROR
_LABEL_INDEX_SIZE = 4


class HeldInput:
    """An input whose address the runtime keeps by value.

    Where the model's operands can move, the task instead reads a copy that never does. An
    indirect copy, whose source follows the operand, refreshes it just before.
    """

    def __init__(self, task: TaskInfo, op: OpDesc, index: int, size: int) -> None:
        self._model = model = task.model
        self._size = size
        self._operand = model.memory.input(
            op, index, READS if model.movable else BY_VALUE, size=size
        )
        if model.movable:
            self._fixed = model.pool.allocate(size).address
            self._pair = model.pool.allocate(2 * ADDRESS_SIZE)
            self._pair.write_address(ADDRESS_SIZE, self._fixed)
            model.binder.add_addresses(self._pair, 0, self._operand, 1)

    def address_on(self, stream: int) -> int:
        """The address that the next task on this stream reads."""
        if not self._model.movable:
            return self._model.layout.address(self._operand)
        source, kind = self._pair.address, rt.RT_MEMCPY_ADDR_DEVICE_TO_DEVICE
        target = source + ADDRESS_SIZE
        self._model.driver.memcpy_async(target, self._size, source, self._size, kind, stream)
        return self._fixed


class _StreamTaskInfo(TaskInfo):
    def _target(self, stream_id: int, status: int = _INTERNAL) -> int:
        streams = self.model.streams.streams
        if not 0 <= stream_id < len(streams):
            cause = f"it starts stream {stream_id}, but the model has {len(streams)} streams"
            raise ModelError(cause, status=status)
        return streams[stream_id]


class StreamSwitchTaskInfo(_StreamTaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        op = self._find_op((task_def.stream_switch or StreamSwitchDef()).op_index)
        self._condition = attrs.require_int(op.attrs, "switch_condition")
        if not rt.RT_EQUAL <= self._condition <= rt.RT_LESS_OR_EQUAL:
            raise ModelError(f"there is no switch condition {self._condition}", status=_INTERNAL)
        if len(op.input_descs) != 2:
            cause = f"a stream switch compares 2 inputs, not {len(op.input_descs)}"
            raise ModelError(cause, status=_INTERNAL)
        if "active_stream_list" not in op.attrs:
            raise ModelError("its op has no active_stream_list", status=_INTERNAL)
        targets = attrs.get_ints(op.attrs, "active_stream_list")
        if len(targets) != 1:
            raise ModelError(f"it lists {len(targets)} streams, not one", status=Status.FAILED)
        self._true_stream = self._target(targets[0])
        self._data_type = attrs.get(op.attrs, "_switch_data_type", rt.RT_SWITCH_INT32)
        self._inputs = [HeldInput(self, op, i, _width(self._data_type)) for i in range(2)]

    def _distribute(self) -> None:
        left, right = (held.address_on(self.stream) for held in self._inputs)
        self.model.driver.stream_switch(
            left, self._condition, right, self._true_stream, self.stream, self._data_type
        )


class StreamSwitchNTaskInfo(_StreamTaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        self._switch = switch = task_def.stream_switch_n or StreamSwitchNDef()
        op = self._find_op(switch.op_index, Status.FAILED)
        cases = attrs.require_int(op.attrs, "_batch_num", Status.FAILED)
        if not switch.target_value or len(switch.target_value) != cases * switch.size:
            cause = f"it has {len(switch.target_value)} target values, not {cases} x {switch.size}"
            raise ModelError(cause, status=Status.FAILED)
        if len(switch.true_stream_id) != cases:
            cause = f"it has {len(switch.true_stream_id)} streams for {cases} cases"
            raise ModelError(cause, status=Status.FAILED)
        self._targets = [self._target(index, Status.FAILED) for index in switch.true_stream_id]
        width = _width(switch.data_type)
        self._values = rt.ffi.new(f"int{8 * width}_t[]", switch.target_value)
        self._key = HeldInput(self, op, 0, width * switch.size)

    def _distribute(self) -> None:
        key = rt.pointer(self._key.address_on(self.stream)), self._switch.size
        cases = self._values, [rt.pointer(stream) for stream in self._targets], len(self._targets)
        stream = rt.pointer(self.stream)
        self.model.driver.call("rtStreamSwitchN", *key, *cases, stream, self._switch.data_type)


class StreamActiveTaskInfo(_StreamTaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        op = self._find_op((task_def.stream_active or StreamActiveDef()).op_index)
        targets = attrs.get_ints(op.attrs, "active_stream_list")
        turn = self.model.streams.next_activation(op)
        if turn >= len(targets):
            cause = f"it is its op's task {turn}, but active_stream_list has {len(targets)} entries"
            raise ModelError(cause, status=_INTERNAL)
        self._active_stream = self._target(targets[turn])

    def _distribute(self) -> None:
        self.model.driver.stream_active(self._active_stream, self.stream)


class _LabelTaskInfo(TaskInfo):
    def _label(self, index: int) -> int:
        streams = self.model.streams
        if not 0 <= index < streams.label_count:
            cause = f"it uses label {index}, but the model has {streams.label_count} labels"
            raise ModelError(cause, status=_INTERNAL)
        if index not in streams.labels:
            raise ModelError(f"it uses label {index}, which no LabelSet op creates")
        return streams.labels[index]

    def _label_of(self, label_def: LabelDef | None) -> int:
        op = self._find_op((label_def or LabelDef()).op_index)
        return self._label(attrs.require_int(op.attrs, "_label_switch_index"))


class LabelSetTaskInfo(_LabelTaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        self.label = self._label_of(task_def.label_set)

    def _distribute(self) -> None:
        self.model.driver.label_set(self.label, self.stream)


class LabelGotoTaskInfo(_LabelTaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        self.label = self._label_of(task_def.label_goto_ex)

    def _distribute(self) -> None:
        self.model.driver.label_goto(self.label, self.stream)


class LabelSwitchByIndexTaskInfo(_LabelTaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        switch = task_def.label_switch_by_index or LabelSwitchByIndexDef()
        op = self._find_op(switch.op_index)
        if len(op.input_descs) != 1:
            cause = f"a label switch has 1 input, not {len(op.input_descs)}"
            raise ModelError(cause, status=_INTERNAL)
        indexes = attrs.get_ints(op.attrs, "_label_switch_list")
        if not indexes or len(indexes) != switch.label_max:
            cause = f"its op lists {len(indexes)} labels, and its label_max is {switch.label_max}"
            raise ModelError(cause, status=_INTERNAL)
        self._labels = [self._label(index) for index in indexes]
        self._index = HeldInput(self, op, 0, _LABEL_INDEX_SIZE)
        driver, size = self.model.driver, rt.ffi.sizeof("rtLabelDevInfo") * len(indexes)
        self._table = allocate(driver, size, "a label table")
        self._on_release(driver.free, self._table)
        driver.label_list_copy(self._labels, self._table, size)

    def _distribute(self) -> None:
        index = self._index.address_on(self.stream)
        self.model.driver.label_switch_by_index(index, len(self._labels), self._table, self.stream)


def _width(data_type: int) -> int:
    if data_type not in (rt.RT_SWITCH_INT32, rt.RT_SWITCH_INT64):
        raise ModelError(f"there is no switch data type {data_type}", status=Status.FAILED)
    return 8 if data_type == rt.RT_SWITCH_INT64 else 4
