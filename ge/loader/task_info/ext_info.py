"""The ext info of an AI CPU task: records that the loader completes for the kernel."""

from __future__ import annotations

import struct
from enum import IntEnum

from ge.errors import ModelError, Status
from ge.loader import attrs
from ge.loader.task_info.base import TaskInfo
from ge.model.descs import OpDesc, TensorDesc
from ge_native.loader.args import ext_info_records


class Record(IntEnum):
    SHAPE_TYPE = 0
    INPUT_SHAPES = 1
    OUTPUT_SHAPES = 2
    UPDATE_ADDRESS = 3
    SESSION = 5
    BITMAP = 6
    TOPIC = 7
    ASYNC_WAIT = 8


_MALFORMED = Status.ACL_ERROR_GE_PARAM_INVALID
_SHAPE_SIZE, _MAX_RANK, _END_OF_DIMS = 68, 8, -(1 << 63)
_TOPIC_FLAGS = (0, 0x10, 0x20, 0x40)
_WAIT_FOR_EVENT = 1


class ExtInfo:
    """A task's ext info on the device, at `address`, which is 0 if the task has none."""

    def __init__(self, task: TaskInfo, op: OpDesc, data: bytes) -> None:
        self._model = task.model
        self._stream = task.stream
        self._op = op
        self._event = 0
        self.size = len(data)
        self.address = 0
        self.launch_flags = 0
        if not data:
            return
        records = self._read(data)
        self._args = self._model.pool.store(data)
        self.address = self._args.address
        for kind, offset in records:
            self._complete(kind, offset, data)
        kinds = {kind for kind, _ in records}
        if op.attrs.get("_AllShape"):
            if op.input_descs and Record.INPUT_SHAPES not in kinds:
                raise ModelError("its ext info has no room for input shapes", status=_MALFORMED)
            if op.output_descs and Record.OUTPUT_SHAPES not in kinds:
                raise ModelError("its ext info has no room for output shapes", status=_MALFORMED)
        if op.attrs.get("_is_blocking_op") and not self._event:
            cause = "its op blocks, but its ext info has no record to wait on"
            raise ModelError(cause, status=Status.FAILED)

    def _read(self, data: bytes) -> list[tuple[Record, int]]:
        """The records of known types, with the offsets of their payloads."""
        sizes = {
            Record.SHAPE_TYPE: 4,
            Record.INPUT_SHAPES: _SHAPE_SIZE * len(self._op.input_descs),
            Record.OUTPUT_SHAPES: _SHAPE_SIZE * len(self._op.output_descs),
            Record.UPDATE_ADDRESS: 4,
            Record.SESSION: 17,
            Record.BITMAP: 8,
            Record.TOPIC: 4,
            Record.ASYNC_WAIT: 17,
        }
        records = []
        for number, offset, size in ext_info_records(data):
            if number not in sizes:
                continue
            kind = Record(number)
            if size != sizes[kind]:
                plain = kind in (Record.UPDATE_ADDRESS, Record.BITMAP)
                raise ModelError(
                    f"its ext info record {kind.name} has {size} bytes, not {sizes[kind]}",
                    status=Status.PARAM_INVALID if plain else _MALFORMED,
                )
            records.append((kind, offset))
        return records

    def _complete(self, kind: Record, offset: int, data: bytes) -> None:
        op, args = self._op, self._args
        number = int.from_bytes(data[offset : offset + 4], "little", signed=True)
        match kind:
            case Record.SHAPE_TYPE if number != attrs.get(op.attrs, "_unknown_shape_type", 0):
                cause = f"its ext info has shape type {number}, which is not its op's"
                raise ModelError(cause, status=_MALFORMED)
            case Record.INPUT_SHAPES if op.attrs.get("_AllShape"):
                self._write_shapes(offset, op.input_descs)
            case Record.OUTPUT_SHAPES if op.attrs.get("_AllShape"):
                self._write_shapes(offset, op.output_descs)
            case Record.SESSION:
                args.write(offset, struct.pack("<Q", self._model.session_id))
                args.write(offset + 16, b"\1")
            case Record.BITMAP:
                args.write(offset, bytes([data[offset] | 1]))  # the task belongs to a model
            case Record.TOPIC:
                if not 0 <= number < len(_TOPIC_FLAGS):
                    raise ModelError(f"its ext info has no topic {number}", status=_MALFORMED)
                self.launch_flags = _TOPIC_FLAGS[number]
            case Record.ASYNC_WAIT if op.attrs.get("_is_blocking_op"):
                self._event = self._model.streams.blocking_event(self._stream)
                event_id = self._model.driver.event_id(self._event)
                args.write(offset, struct.pack("<BI", _WAIT_FOR_EVENT, event_id))

    def _write_shapes(self, start: int, descs: list[TensorDesc]) -> None:
        for index, desc in enumerate(descs):
            if len(desc.shape) > _MAX_RANK:
                cause = f"ext info describes at most {_MAX_RANK} dims, not {len(desc.shape)}"
                raise ModelError(cause, status=_MALFORMED)
            offset = start + _SHAPE_SIZE * index
            self._args.write(offset, struct.pack("<i", desc.dtype))
            for axis, dim in enumerate((*desc.shape, _END_OF_DIMS)[:_MAX_RANK]):
                self._model.binder.add_size(self._args, offset + 4 + 8 * axis, 8, dim)

    def wait_if_blocking(self) -> None:
        """A blocking op returns at once, and signals an event when it has really finished."""
        if not self._event:
            return
        driver = self._model.driver
        if not driver.has_blocking_ops():  # then it is done when it returns, and signals nothing
            driver.event_record(self._event, self._stream)
        driver.stream_wait_event(self._stream, self._event)
        driver.event_reset(self._event, self._stream)
