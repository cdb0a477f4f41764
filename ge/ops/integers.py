"""Products of 8-bit integers, as quantised models have them."""

from __future__ import annotations

import numpy as np

from ge.errors import ShapeError
from ge.ir.types import FLOAT32, INT32, Array, DType, TensorType
from ge.ops.activations import RoundClipD
from ge.ops.base import Dims, Ints
from ge.ops.checks import Checks, require_rank
from ge.ops.products import FusedMatMul, WithEpilogue
from ge.ops.windows import Window

INT8 = np.dtype(np.int8)
MAX_DEPTH = 1 << 15  # this many products of two 8-bit differences stay within an int32
TO_BYTE = RoundClipD(low=0, high=255)


def require_dtype(given: TensorType | None, dtype: DType, what: str) -> None:
    if given and given.dtype != dtype:
        raise ShapeError(f"{what} must be {dtype}, not {given.dtype}")


class IntegerMatMul(WithEpilogue):
    """The exact sums of x[..., K] times (weights[K, N] - weight_zeros[N]), from int8 weights.

    x is float32, and counts as the nearest whole number that fits an unsigned byte once the scalar
    x_zero is added; NaN counts as the lowest. An int32 bias is added to the sums. Without a scale
    they are the int32 result. With one, it is activation(sums * scale + float32 bias + residual).
    """

    inputs = "x weights bias? residual? scale? x_zero weight_zeros?"

    def product_type(self, check: Checks, x: TensorType, weights: TensorType) -> TensorType:
        return FusedMatMul().product_type(check, x, weights)

    def rows(self, x: Array) -> Array:
        """What the weights are multiplied with."""
        return x

    def infer(
        self, check: Checks, x: TensorType, weights: TensorType, *others: TensorType | None
    ) -> TensorType:
        bias, residual, scale, x_zero, weight_zeros = others
        for given, what in (x, "x"), (residual, "residual"), (scale, "scale"), (x_zero, "x_zero"):
            require_dtype(given, FLOAT32, what)
        require_dtype(weights, INT8, "weights")
        require_dtype(weight_zeros, INT32, "weight_zeros")
        if not (scale and bias and bias.dtype == FLOAT32):
            require_dtype(bias, INT32, "bias")
        if not scale and (residual or self.activation):
            raise ShapeError("a residual or an activation needs a scale")
        assert x_zero is not None
        require_rank(x_zero, 0, "x_zero")
        shape = self.product_type(check, x, weights).shape
        check.at_least(weights.shape[0], 1, "the depth")
        check.at_least(MAX_DEPTH, weights.shape[0], "the limit of the depth")
        for vector in filter(None, (bias, scale, weight_zeros)):
            check.equal_shapes(vector.shape, shape[-1:], "a vector's shape and the channels")
        if residual:
            check.equal_shapes(residual.shape, shape, "the shapes of residual and result")
        return TensorType(FLOAT32 if scale else INT32, shape)

    def compute(self, x: Array, weights: Array, *others: Array | None) -> Array:
        bias, residual, scale, x_zero, weight_zeros = others
        assert x_zero is not None
        zero = float(TO_BYTE.compute(x_zero))
        left = self.rows(RoundClipD(low=-zero, high=255 - zero).compute(x))
        right = weights.astype(np.float64) - (0 if weight_zeros is None else weight_zeros)
        y = np.asarray(left @ right).astype(np.int64).astype(INT32)
        if bias is not None and bias.dtype == INT32:
            y, bias = y + bias, None
        if scale is None:
            return y
        scaled: Array = sum(
            (z for z in (bias, residual) if z is not None), y.astype(FLOAT32) * scale
        )
        return self.activation_op.compute(scaled) if self.activation_op else scaled


class IntegerConv2D(IntegerMatMul):
    """The same for the windows of an NHWC image, padded with 0. K is height * width * channels."""

    size: Ints
    strides: Ints
    dilations: Ints
    pads: Dims

    @property
    def window(self) -> Window:
        return Window(self.size, self.strides, self.dilations, self.pads)

    def product_type(self, check: Checks, x: TensorType, weights: TensorType) -> TensorType:
        require_rank(x, 4, "x")
        places = self.window.positions(check, x.shape[1:3])
        windows = x.with_shape((x.shape[0], *places, self.size[0] * self.size[1] * x.shape[3]))
        return super().product_type(check, windows, weights)

    def rows(self, x: Array) -> Array:
        return np.concatenate([pixels for _, _, pixels in self.window.taps(x, 0)], -1)
