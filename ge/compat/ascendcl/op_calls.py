"""Reads a geAclOpCall."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import Any

from ge.compat.ascendcl import native
from ge.errors import ArgumentError
from ge.model.interface import Operand, SingleOp
from ge_native.acl_bridge import ffi, lib

_UNDEFINED = -1
_FORMAT_NAMES = {number: name for name, number in native.FORMATS.items()}
_PLAIN_FORMATS = ("ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "NC", "NCL")
_NUMBER_CODES = {lib.GE_ACL_BOOLS: "?", lib.GE_ACL_INTS: "q", lib.GE_ACL_FLOATS: "f"}


def listed(array: Any, count: int, what: str) -> list[Any]:
    if count < 0 or (count and not array):
        raise ArgumentError(f"the array of {count} {what} is null, or its length is negative")
    return [array[index] for index in range(count)]


def descs_of(operands: Any, role: str) -> list[Any]:
    descs = listed(operands.descs, operands.count, f"{role} descriptions")
    for index, desc in enumerate(descs):
        if not desc:
            raise ArgumentError(f"the description of {role} {index} is null")
    return descs


def read_op(call: Any) -> SingleOp:
    if not call.type:
        raise ArgumentError("the op's type is null")
    inputs = [
        None if desc.tensor.dtype == _UNDEFINED else _operand(desc)
        for desc in descs_of(call.inputs, "input")
    ]
    outputs = map(_operand, descs_of(call.outputs, "output"))
    attrs = dict(sorted(_attributes(call.attr))) if call.attr else {}
    return SingleOp(native.text(call.type), tuple(inputs), tuple(outputs), attrs)


def _operand(desc: Any) -> Operand:
    """Memory that is dense is read in its logical shape, which may have been stated apart."""
    tensor = desc.tensor
    is_dense = _FORMAT_NAMES.get(tensor.format, "ND") in _PLAIN_FORMATS
    flat = is_dense and tensor.rank == 1 < desc.origin.rank
    if flat and tensor.dims[0] == math.prod(native.dims_of(desc.origin)):
        tensor = desc.origin
    ranges = tuple((low, high) for low, high in desc.ranges[0 : desc.range_count])
    constant = ffi.buffer(desc.constant, desc.constant_size)[:].hex() if desc.constant else None
    format = _FORMAT_NAMES.get(tensor.format, "ND")
    return Operand(desc.tensor.dtype, native.dims_of(tensor), format, ranges, constant)


def _attributes(attr: Any) -> Iterator[tuple[str, Any]]:
    record = attr.first
    while record:
        data = ffi.buffer(record.data, record.size)[:]
        values: list[Any]
        if record.kind == lib.GE_ACL_STRINGS:
            values = [text.decode(errors="replace") for text in data.split(b"\0")[:-1]]
        else:
            code = _NUMBER_CODES.get(record.kind, "q")
            values = [value for (value,) in struct.iter_unpack(code, data)]
        if record.kind == lib.GE_ACL_ROWS:
            words = iter(values)
            values = [[next(words) for _ in range(length)] for length in words]
        yield native.text(record.name), values if record.is_list else values[0]
        record = record.next
