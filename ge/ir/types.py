"""Tensor types."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ge.ir.dims import Dim, Shape, product

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
NARROW_INTEGERS: tuple[DType, ...] = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16")))


class TensorType(NamedTuple):
    """A dense row-major tensor of known rank."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def strides_of(shape: Shape) -> Shape:
    """The strides of a dense tensor, in elements."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))
