"""Executions on the caller's device buffers: their checks, and the copies around them."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from ge import rt
from ge.dtypes import item_bits
from ge.errors import ArgumentError, Status
from ge.loader.memory import DataBuffer, check_buffer
from ge.loader.ports import Ports
from ge.rt import Driver, address_of, ffi
from ge_native.loader.binder import Binder
from ge_native.loader.layout import Layout

_INVALID = Status.ACL_ERROR_GE_PARAM_INVALID
Copy = tuple[int, int, int, int, int]  # the arguments of rtMemcpy


def input_shapes(
    ports: Ports, inputs: Sequence[DataBuffer], outputs: Sequence[DataBuffer]
) -> list[tuple[int, ...]]:
    if (len(inputs), len(outputs)) != (len(ports.inputs), len(ports.outputs)):
        raise ArgumentError(
            f"the model has {len(ports.inputs)} inputs and {len(ports.outputs)} outputs, "
            f"but got buffers for {len(inputs)} and {len(outputs)}",
            status=_INVALID,
        )
    if not all(isinstance(buffer, DataBuffer) for buffer in (*inputs, *outputs)):
        raise ArgumentError("each buffer must be a DataBuffer", status=_INVALID)
    shapes = []
    for port, buffer in zip(ports.inputs, inputs, strict=True):
        given = port.desc.shape if buffer.shape is None else buffer.shape
        shape = tuple(dim for dim in given if isinstance(dim, int) and 0 <= dim < 1 << 63)
        if len(shape) != len(given):
            cause = "its buffer needs a shape, as a tuple of non-negative ints"
            raise ArgumentError(cause, where=port.where, status=_INVALID)
        shapes.append(shape)
    return shapes


def check(driver: Driver, layout: Layout, ports: Ports, buffers: list[DataBuffer]) -> None:
    """`buffers` are the inputs', then the outputs'."""
    spans: list[tuple[int, int]] = []
    for index, (port, buffer) in enumerate(zip(ports.inputs + ports.outputs, buffers, strict=True)):
        size = layout.byte_count(layout.boundary_place(index)[0])
        bits = item_bits(port.desc.dtype)
        alignment = min(max((bits & -bits) // 8, 1), 8)
        check_buffer(driver, buffer, size, port.where, _INVALID, alignment)
        start, end = buffer.address, buffer.address + size
        if index >= len(ports.inputs):
            for other, (other_start, other_end) in enumerate(spans):
                if max(start, other_start) < min(end, other_end):
                    error = ports.overlap_error(index, other)
                    error.status = _INVALID
                    raise error
        spans.append((start, end))


def copies_in(layout: Layout, buffers: list[DataBuffer], input_count: int) -> Iterator[Copy]:
    for index, place, size in _copied(layout, range(input_count)):
        yield place, size, buffers[index].address, size, rt.RT_MEMCPY_DEVICE_TO_DEVICE


def copies_out(layout: Layout, buffers: list[DataBuffer], input_count: int) -> Iterator[Copy]:
    for index, place, size in _copied(layout, range(input_count, len(buffers))):
        yield buffers[index].address, size, place, size, rt.RT_MEMCPY_DEVICE_TO_DEVICE


def _copied(layout: Layout, boundaries: range) -> Iterator[tuple[int, int, int]]:
    for index in boundaries:
        operand, copied = layout.boundary_place(index)
        if copied and (size := layout.byte_count(operand)):
            yield index, layout.address(operand), size


def patch_on_stream(driver: Driver, binder: Binder, stream: int) -> None:
    """Queue the writes that point the zero-copy slots at the current buffers."""
    for slot, address in binder.slot_values():
        source = ffi.from_buffer(struct.pack("<Q", address))
        kind = rt.RT_MEMCPY_HOST_TO_DEVICE_EX  # which takes its source during the call
        driver.memcpy_async(slot, len(source), address_of(source), len(source), kind, stream)
