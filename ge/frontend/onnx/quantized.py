"""Converters of quantised operators.

They compute on whole numbers held in float32, for which the kernels are fast, and keep every sum
within the range where that is exact.
"""

from __future__ import annotations

import numpy as np

from ge.errors import ShapeError, UnsupportedError
from ge.frontend.onnx.casts import convert, is_integer, is_small_float, limits
from ge.frontend.onnx.converter import Ints, OnnxBuilder, composes
from ge.frontend.onnx.networks import filter_size, slides_for
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ir.types import FLOAT32, FLOAT64, INT32, DType
from ge.ops.checks import normalize_axis
from ge.ops.compose.terms import MAX_SUMMANDS, Term, positions, total
from ge.ops.compose.windows import convolve_patches

EXACT_DEPTH = 256  # this many products of two 8-bit differences stay below 2**24


def _levels(b: OnnxBuilder, x: Term) -> Term:
    """As float32. Where this graph has just quantised x, the integers are never stored."""
    return Term(b, b.levels[x.value]) if x.value in b.levels else x.cast(FLOAT32)


def _centered(b: OnnxBuilder, x: Term, zero: Term | None) -> Term:
    if not (is_integer(x.dtype) or is_small_float(x.dtype)):
        raise ShapeError(f"it needs a quantised input, not {x.dtype}")
    return _levels(b, x) if zero is None else _levels(b, x) - _levels(b, zero)


def _saturated(b: OnnxBuilder, scaled: Term, zero: Term | None, dtype: DType) -> Term:
    if not is_integer(dtype) or dtype.itemsize > 2:
        raise UnsupportedError(f"quantising to {dtype} is not supported")
    levels = scaled.round().cast(FLOAT32)
    levels = levels if zero is None else levels + _levels(b, zero)
    lowest, highest = limits(dtype).min, limits(dtype).max
    levels = levels.where(levels > lowest, lowest).minimum(highest)  # NaN gives the lowest too
    y = convert(b, levels, dtype)
    b.levels[y.value] = levels.value
    return y


def _spread(parameter: Term, x: Term, axis: int, block_size: int = 0) -> Term:
    """A scale or zero point in a shape that broadcasts against x."""
    if parameter.size == 1:
        return parameter.reshape()
    axis = normalize_axis(axis, x.rank)
    if block_size > 0:
        blocks = dims.ceil_div(x.shape[axis], block_size)
        x.require_equal(parameter.shape[axis], blocks, "the numbers of scales and of blocks")
        return parameter.take(positions(x.b, x.shape[axis]) / block_size, axis)
    return parameter.reshape(x.shape[axis]).along(axis, x.rank)


@composes("QuantizeLinear")
def quantize(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Term:
    default = zero.dtype if zero else np.dtype(np.uint8)
    dtype = element_type(output_dtype) if output_dtype else default
    scale = _spread(scale, x, axis, block_size)
    scale = scale.cast(element_type(precision)) if precision else scale
    scale = scale.cast(FLOAT64) if scale.dtype == INT32 else scale
    scale = scale.cast(FLOAT32) if is_small_float(scale.dtype) else scale
    zero = zero and _spread(zero, x, axis, block_size)
    scaled = x.cast(scale.dtype) / scale
    if is_small_float(dtype):
        shifted = scaled if zero is None else scaled + zero.cast(FLOAT32).cast(scaled.dtype)
        return convert(b, shifted, dtype, saturate)
    return _saturated(b, scaled, zero, dtype)


@composes("DynamicQuantizeLinear")
def quantize_to_fit(b: OnnxBuilder, x: Term) -> list[Term]:
    axes, dtype = range(x.rank), np.dtype(np.uint8)
    low, high = x.min(*axes).minimum(0), x.max(*axes).maximum(0)
    scale = x.like(1).where(high.equals(low), (high - low) / 255)
    zero = _saturated(b, -low / scale, None, dtype)
    return [_saturated(b, x / scale, zero, dtype), scale, zero]


@composes("DequantizeLinear")
def dequantize(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Term:
    y = _centered(b, x, zero and _spread(zero, x, axis, block_size))
    y = y * _spread(scale, x, axis, block_size).cast(FLOAT32)
    default = FLOAT32 if is_small_float(scale.dtype) else scale.dtype
    return y.cast(element_type(output_dtype) if output_dtype else default)


def _exact_product(x: Term, y: Term) -> Term:
    """The int32 product of matrices of 8-bit differences."""
    depth = x.shape[-1] if isinstance(x.shape[-1], int) else y.shape[-2]
    if not isinstance(depth, int) or depth > EXACT_DEPTH * MAX_SUMMANDS:
        return (x.cast(FLOAT64) @ y.cast(FLOAT64)).cast(INT32)
    x.require_equal(x.shape[-1], y.shape[-2], "the inner dims")
    spans = ((i, min(i + EXACT_DEPTH, depth)) for i in range(0, max(depth, 1), EXACT_DEPTH))
    return total((x.slice(-1, *span) @ y.slice(-2, *span)).cast(INT32) for span in spans)


def _by_row(parameter: Term) -> Term:
    return parameter.unsqueeze(1) if parameter.rank == 1 and parameter.size != 1 else parameter


@composes("MatMulInteger")
def matmul_integer(
    b: OnnxBuilder, x: Term, y: Term, x_zero: Term | None = None, y_zero: Term | None = None
) -> Term:
    if not (is_integer(x.dtype) and is_integer(y.dtype)):
        raise UnsupportedError(f"products of {x.dtype} and {y.dtype} are not supported")
    left, right = _centered(b, x, x_zero and _by_row(x_zero)), _centered(b, y, y_zero)
    left = left.unsqueeze(0) if x.rank == 1 else left
    product = _exact_product(left, right.unsqueeze(1) if y.rank == 1 else right)
    *batch, rows, columns = product.shape
    return product.reshape(*batch, *[rows][: x.rank - 1], *[columns][: y.rank - 1])


@composes("QLinearMatMul")
def matmul_quantized(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term,
    y: Term,
    y_scale: Term,
    y_zero: Term,
    scale: Term,
    zero: Term,
) -> Term:
    sums = matmul_integer(b, x, y, x_zero, y_zero)
    factor = _by_row(x_scale).widened() * y_scale.widened() / _by_row(scale).widened()
    levels = _saturated(b, sums.cast(FLOAT32) * factor, _by_row(zero), zero.dtype)
    return levels.reshape(*sums.shape)


@composes("ConvInteger")
def conv_integer(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    x_zero: Term | None = None,
    weight_zero: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    size = filter_size(weights, kernel_shape)
    slides = slides_for(x.shape[2:], size, strides, dilations, pads, auto_pad)
    image = _centered(b, x, x_zero and x_zero.reshape())
    filters = _centered(b, weights, weight_zero and _spread(weight_zero, weights, 0))
    return convolve_patches(image, filters, slides, group, _exact_product)


@composes("QLinearConv")
def conv_quantized(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term,
    weights: Term,
    weight_scale: Term,
    weight_zero: Term,
    scale: Term,
    zero: Term,
    bias: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    sums = conv_integer(
        *(b, x, weights, x_zero, weight_zero),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + _spread(bias, sums, 1)
    factor = x_scale.reshape() * _spread(weight_scale, sums, 1) / scale.reshape()
    return _saturated(b, sums.cast(FLOAT32) * factor, zero.reshape(), zero.dtype)
