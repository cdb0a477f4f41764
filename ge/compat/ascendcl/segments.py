"""Runs a model in segments on the caller's buffers, by way of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ge import rt
from ge.compat.ascendcl import native
from ge.compat.ascendcl.native import Dims, address_of
from ge.compat.ascendcl.plans import note_python_kernels
from ge.dtypes import to_numpy
from ge.loader.ports import Port, Ports


class SegmentRunner:
    """`record` is its geAclRunner. Its caller allows one run at a time."""

    def __init__(self, prepared: Any, record: Any) -> None:
        self._record, self._ports = record, Ports(prepared.ge_model)
        self._instance = prepared.instance(None)
        self.release = self._instance.release
        for segment in prepared.ge_model.segments:
            note_python_kernels(segment)

    def run(self, shapes: Sequence[Dims], buffers: Any, filled: Sequence[int] = ()) -> list[Dims]:
        """Gives the outputs' shapes. Each output is padded to its bytes in `filled`, if it can."""
        inputs = {}
        for index, (port, shape) in enumerate(zip(self._ports.inputs, shapes, strict=True)):
            size = native.byte_count(port.desc.dtype, shape)
            source = self._address(port, False, buffers[index], size)
            inputs[port.name] = array = np.empty(shape, to_numpy(port.desc.dtype))
            native.copy(array.ctypes.data, source, size, rt.RT_MEMCPY_DEVICE_TO_HOST)
        results = self._instance.run(inputs)
        for index, port in enumerate(self._ports.outputs):
            array, buffer = np.asarray(results[port.name], order="C"), buffers[len(shapes) + index]
            target = self._address(port, True, buffer, array.nbytes)
            if filled:
                array = _padded(array, min(filled[index], buffer.size))
            native.copy(target, array.ctypes.data, array.nbytes, rt.RT_MEMCPY_HOST_TO_DEVICE)
        return [np.shape(results[port.name]) for port in self._ports.outputs]

    def _address(self, port: Port, is_output: bool, buffer: Any, size: int) -> int:
        label = native.c_text(port.where)
        native.succeed(native.bridge.check_buffer(self._record, label, is_output, buffer, size))
        return address_of(buffer.data)


def _padded(array: NDArray[Any], size: int) -> NDArray[Any]:
    """-1 is no index and no label, and 0 is the least of scores."""
    if size <= array.nbytes:
        return array
    whole = np.full(size // array.itemsize, -1 if array.dtype.kind == "i" else 0, array.dtype)
    whole[: array.size] = array.ravel()
    return whole
