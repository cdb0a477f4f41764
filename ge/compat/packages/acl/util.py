"""Addresses of Python's buffers, buffers at addresses, and threads."""

from __future__ import annotations

import ctypes
import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _buffers
from ._threads import start_thread as start_thread
from ._threads import stop_thread as stop_thread

_BY_NUMBER = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdFD"}


def bytes_to_ptr(data: Any, /) -> int:
    return _buffers.keep(data, np.frombuffer(data, np.uint8).ctypes.data)


def ptr_to_bytes(address: int, size: int, /) -> bytes:
    return bytes(_memory(address, size))


def numpy_to_ptr(array: NDArray[Any], /) -> int:
    if not array.flags.c_contiguous:
        message = "the array is not contiguous, so its memory is not in the order of its elements"
        warnings.warn(f"{message}; use numpy_contiguous_to_ptr", RuntimeWarning, stacklevel=2)
    return _buffers.keep(array, array.ctypes.data)


def numpy_contiguous_to_ptr(array: NDArray[Any], /) -> tuple[int, NDArray[Any]]:
    array = np.asarray(array, order="C")
    return numpy_to_ptr(array), array


def ptr_to_numpy(address: int, shape: Sequence[int], type_number: int, /) -> NDArray[Any]:
    """A view of the memory. The type is NumPy's number for it, and not AscendCL's."""
    if type_number not in _BY_NUMBER:
        raise ValueError(f"{type_number!r} is not NumPy's number for a numeric type")
    dtype = _BY_NUMBER[type_number]
    return np.frombuffer(_memory(address, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _memory(address: int, size: int) -> Any:
    if size and not address:
        raise ValueError("the address is null")
    return (ctypes.c_char * operator.index(size)).from_address(operator.index(address))
