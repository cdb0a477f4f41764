"""Reads ONNX files and their tensors."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ge import dtypes, limits
from ge.errors import FileError, ModelError, UnsupportedError, quote
from ge.ir.types import FLOAT32, Array, DType

_EXTERNAL = onnx.TensorProto.EXTERNAL
# Files pack these types densely, while arrays give each element a byte.
_PACKED_BITS = {
    **dict.fromkeys(("int2", "uint2"), 2),
    **dict.fromkeys(("int4", "uint4", "float4_e2m1fn"), 4),
    **dict.fromkeys(("float6_e2m3fn", "float6_e3m2fn"), 6),
}


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def parse_model(data: bytes, where: str) -> onnx.ModelProto:
    if data.startswith(b"IMOD"):
        raise ModelError("this is a compiled .om model", where=where, remedy="open it with ge.load")
    if data.startswith(b"version https://git-lfs"):
        raise ModelError("this is a Git LFS pointer", where=where, remedy="run `git lfs pull`")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        raise ModelError("it is truncated, or not an ONNX model", where=where) from None


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:  # perhaps a pipe, which has no size and may have no end
            size = os.fstat(file.fileno()).st_size
            limits.MESSAGE_BYTES.check(size, f"the file {quote(path)}")
            data = file.read(size or limits.MESSAGE_BYTES.most + 1)
        limits.MESSAGE_BYTES.check(len(data), f"the file {quote(path)}")
        return data
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read {quote(path)}: {reason}") from None


@cache
def element_type(number: int) -> DType:
    try:
        name = onnx.TensorProto.DataType.Name(number).lower()
    except ValueError:
        raise ModelError(f"{number} is not an ONNX element type") from None
    try:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(number)
        dtypes.from_numpy(dtype)
    except KeyError:
        raise UnsupportedError(f"the element type {name} is not supported") from None
    return dtype


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    dtype, shape = element_type(tensor.data_type), tensor.dims[:]
    if shape and min(shape) < 0:
        raise ModelError(f"its shape {shape} has a negative dim")
    try:
        if tensor.data_location == _EXTERNAL:
            return _read_external(tensor, dtype, model_path)
        if dtype == FLOAT32 and (data := tensor.raw_data):  # as nearly all weights are
            if len(data) == dtype.itemsize * math.prod(shape):
                return np.ndarray(shape, dtype, data)
            raise ValueError(f"it has {len(data)} bytes")
        return np.asarray(onnx.numpy_helper.to_array(tensor), dtype)
    except (ValueError, OverflowError) as error:
        raise ModelError(f"its data does not fit the shape {shape}: {error}") from None


def _read_external(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    fields: dict[str, Any] = {entry.key: entry.value for entry in tensor.external_data}
    location = text(fields.get("location", ""))
    if model_path is None:
        raise ModelError(
            f"its data is in the separate file {quote(location)}",
            remedy="pass the model's path, so that the file can be found",
        )
    path = Path(os.path.realpath(model_path.parent / location))
    # Model caches link the model and its data into one store, so that folder counts too.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if not any(path.is_relative_to(folder) for folder in folders):
        raise ModelError(f"its data file {quote(location)} lies outside the model's folder")
    offset, count = int(fields.get("offset", 0)), math.prod(tensor.dims)
    size = -(-count * _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)
    if offset < 0 or int(fields.get("length", size)) != size:
        raise ValueError(f"{size} bytes are needed, but offset and length are {fields}")
    try:
        if path.stat().st_size < offset + size:
            raise ModelError(f"its data file {quote(location)} is truncated")
        if not path.is_file():  # opening a pipe would wait for ever
            raise FileError(f"cannot read {quote(path)}: it is not a regular file")
        if dtype.name in _PACKED_BITS:
            packed = np.fromfile(path, np.uint8, size, offset=offset).tobytes()
            inline = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=packed)
            return onnx.numpy_helper.to_array(inline)
        return np.fromfile(path, dtype, count, offset=offset).reshape(tuple(tensor.dims))
    except OSError as error:
        raise FileError(f"cannot read {quote(path)}: {error.strerror}") from None


def read_sparse_tensor(sparse: onnx.SparseTensorProto, model_path: Path | None) -> Array:
    values, indices = (read_tensor(t, model_path) for t in (sparse.values, sparse.indices))
    limits.COMPUTED_CONSTANT_BYTES.check(math.prod(sparse.dims) * values.itemsize, "its dense form")
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.ravel()[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError) as error:
        raise ModelError(f"its sparse data does not fit: {error}") from None
    return dense
