"""Turns a function of libascendcl into one with pyACL's conventions.

Handles and addresses are ints, and what C returns through pointers comes back in a tuple, with the
status last. ctypes releases the GIL around every call, which waiting for callbacks relies on.
"""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

INVALID_PARAM = 100000

Function = Callable[..., Any]


@cache
def _library(name: str) -> ctypes.CDLL:
    """This package is `python/site-packages/acl` in the toolkit's folder, by way of a link."""
    toolkit = os.path.normpath(os.path.join(os.path.dirname(__file__), "..", "..", ".."))
    try:
        return ctypes.CDLL(os.path.join(toolkit, "lib64", f"lib{name}.so"))
    except OSError as error:
        raise ImportError(f'{error}; import acl after running eval "$(ge env)"') from None


class Out(NamedTuple):
    """A pointer through which C gives a result."""

    type: Any
    read: Callable[[Any], Any] = lambda cell: 0 if cell.value is None else cell.value


In = Callable[[Any], tuple[Any, ...]]  # from one Python argument to the C arguments that it fills


def _integer(c_type: Any) -> In:
    return lambda value: (c_type(operator.index(value)),)


def _address(value: Any) -> int:
    return 0 if value is None else operator.index(value)


def encode(text: Any) -> bytes | None:
    if b"\0" in (data := b"" if text is None else os.fsencode(text)):
        raise ValueError("embedded null character")
    return None if text is None else data


def decode(text: bytes | None) -> str | None:
    return None if text is None else os.fsdecode(text)


def array(c_type: Any, values: Iterable[Any], convert: Function = operator.index) -> Any:
    items = list(map(convert, values))
    return (c_type * len(items))(*items)


def counted(c_type: Any, convert: Function = operator.index) -> In:
    """A list, as its length and its address."""
    return lambda values: (ctypes.c_int(len(values)), array(c_type, values, convert))


def pointer(value: Any) -> tuple[Any, ...]:
    return (ctypes.c_void_p(_address(value)),)


def pointers(values: Any) -> tuple[Any, ...]:
    """A second list, as long as the one before it."""
    return (array(ctypes.c_void_p, values, _address),)


def text(value: Any) -> tuple[Any, ...]:
    return (ctypes.c_char_p(encode(value)),)


def real(value: Any) -> tuple[Any, ...]:
    return (ctypes.c_float(value),)


def flag(value: Any) -> tuple[Any, ...]:
    return (ctypes.c_uint8(bool(value)),)


u16, i32, u32 = map(_integer, (ctypes.c_uint16, ctypes.c_int32, ctypes.c_uint32))
i64, u64, size = map(_integer, (ctypes.c_int64, ctypes.c_uint64, ctypes.c_size_t))
handles, shape = counted(ctypes.c_void_p, _address), counted(ctypes.c_int64)
_C_TYPES: dict[In | Out, Any] = {
    pointer: ctypes.c_void_p,
    i32: ctypes.c_int32,
    u32: ctypes.c_uint32,
    u64: ctypes.c_uint64,
    size: ctypes.c_size_t,
}

OUT_POINTER = Out(ctypes.c_void_p)
OUT_I32, OUT_U32, OUT_SIZE = Out(ctypes.c_int32), Out(ctypes.c_uint32), Out(ctypes.c_size_t)
POINTER, SIZE, TEXT = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_char_p  # as results


def bind(
    name: str, *parameters: In | Out, gives: Any = ctypes.c_int32, library: str = "ascendcl"
) -> Function:
    function = _library(library)[name]
    function.restype = gives
    inputs = [parameter for parameter in parameters if not isinstance(parameter, Out)]
    seconds = [index for index, parameter in enumerate(inputs) if parameter is pointers]

    def call(*values: Any) -> Any:
        if len(values) != len(inputs):
            raise TypeError(f"{name} takes {len(inputs)} arguments in Python, not {len(values)}")
        if seconds and any(len(values[index]) != len(values[index - 1]) for index in seconds):
            return INVALID_PARAM  # C would read past the end of the shorter list
        given, arguments, cells = iter(values), [], []
        for parameter in parameters:
            if isinstance(parameter, Out):
                cells.append((parameter, parameter.type()))
                arguments.append(ctypes.byref(cells[-1][1]))
            else:
                arguments += parameter(next(given))
        result = function(*arguments)
        if cells:
            return *(out.read(cell) for out, cell in cells), result
        return decode(result) if gives is TEXT else result

    chosen = call
    if gives is not TEXT and all(parameter in _C_TYPES for parameter in parameters):
        chosen = _for_plain_ints(name, library, gives, [_C_TYPES[x] for x in inputs], call)
    chosen.__name__ = chosen.__qualname__ = name
    return chosen


def _for_plain_ints(
    name: str, library: str, gives: Any, types: list[Any], general: Function
) -> Function:
    """Most calls pass only ints, which ctypes converts several times faster than `general` does."""
    function = _library(library)[name]
    function.restype, function.argtypes = gives, types
    ints = [int] * len(types)

    def call(*values: Any) -> Any:
        return function(*values) if [*map(type, values)] == ints else general(*values)

    return call
