"""Operators on the bits of their elements."""

from __future__ import annotations

import numpy as np

from ge.dtypes import to_numpy
from ge.errors import ShapeError
from ge.ir.types import BOOL, Array, DType, TensorType
from ge.ops.checks import common_dtype
from ge.ops.elementwise import Binary, Elementwise


class Bitwise(Binary, abstract=True):
    def result_dtype(self, *inputs: TensorType) -> DType:
        if (dtype := common_dtype(*inputs)).kind not in "iu":
            raise ShapeError(f"it needs integer inputs, not {dtype}")
        return dtype


class BitwiseAnd(Bitwise):
    formula = np.bitwise_and


class BitwiseOr(Bitwise):
    formula = np.bitwise_or


class BitwiseXor(Bitwise):
    formula = np.bitwise_xor


class Invert(Bitwise):
    inputs = "x"
    formula = np.invert


class LeftShift(Bitwise):
    """A count that is negative, or at least the width, shifts every bit out."""

    formula = np.left_shift


class RightShift(Bitwise):
    """Extends the sign. A count that is negative, or at least the width, leaves only the sign."""

    formula = np.right_shift


class Bitcast(Elementwise):
    """The same bits as a type of the same width. Any bit that is set makes a bool true."""

    dst_type: int

    def result_dtype(self, *inputs: TensorType) -> DType:
        source, target = inputs[0].dtype, to_numpy(self.dst_type)
        if source.itemsize != target.itemsize:
            raise ShapeError(f"{source} and {target} differ in width")
        return target

    def compute(self, *inputs: Array) -> Array:
        (x,), target = inputs, to_numpy(self.dst_type)
        return np.asarray(x != 0) if target == BOOL else x.view(target)
