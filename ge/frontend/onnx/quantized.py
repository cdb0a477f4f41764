"""Converters of quantised operators. Their sums are exact, however they are computed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.errors import UnsupportedError
from ge.frontend.onnx import integers
from ge.frontend.onnx.casts import convert, is_integer, is_small_float, limits
from ge.frontend.onnx.converter import Blocks, Ints, Levels, OnnxBuilder, Quantized, composes
from ge.frontend.onnx.integers import centered, fixed_zero, suits_kernels
from ge.frontend.onnx.networks import filter_size, slides_for
from ge.frontend.onnx.reader import element_type
from ge.frontend.onnx.requantizing import fixed_step, in_steps, moved_levels
from ge.ir import dims
from ge.ir.types import FLOAT32, FLOAT64, INT32, DType
from ge.ops.activations import RoundClipD
from ge.ops.checks import normalize_axis
from ge.ops.compose.integers import exact_product
from ge.ops.compose.terms import Term, positions
from ge.ops.compose.windows import Slide, convolve, convolve_patches


def _saturated(b: OnnxBuilder, scaled: Term, zero: Term | None, dtype: DType) -> Term:
    if not is_integer(dtype) or dtype.itemsize > 2:
        raise UnsupportedError(f"quantising to {dtype} is not supported")
    lowest, highest = limits(dtype).min, limits(dtype).max
    scaled = scaled if scaled.dtype == FLOAT32 else scaled.round().cast(FLOAT32)
    if (offset := fixed_zero(zero)) is not None:
        levels = Levels(
            scaled.apply(RoundClipD(low=lowest - offset, high=highest - offset)), offset
        )
    else:
        assert zero is not None
        floats = (scaled.round() + centered(b, zero)).apply(RoundClipD(low=lowest, high=highest))
        levels = Levels(floats, 0, (scaled, zero.value) if dtype.kind in "iu" else None)
    return _stored(b, levels, dtype)


def _stored(b: OnnxBuilder, levels: Levels, dtype: DType) -> Term:
    y = convert(b, levels.floats + levels.offset if levels.offset else levels.floats, dtype)
    b.levels[y.value] = levels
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
    step = fixed_step(scale)
    if step and (levels := moved_levels(b, x.value, step, zero, dtype)):
        return _stored(b, levels, dtype)
    scaled = (in_steps(b, x.value, step) if step else None) or x.cast(scale.dtype) / scale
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
    offset = zero and _spread(zero, x, axis, block_size)
    factor = _spread(scale, x, axis, block_size).cast(FLOAT32)
    y = centered(b, x, offset) * factor
    b.dequantized[y.value] = Quantized(x, offset, factor)
    default = FLOAT32 if is_small_float(scale.dtype) else scale.dtype
    y = y.cast(element_type(output_dtype) if output_dtype else default)
    if block_size > 0 and scale.size != 1 and scale.rank == x.rank:
        b.blocked[y.value] = Blocks(x, scale, zero, normalize_axis(axis, x.rank), block_size)
    return y


def _by_row(parameter: Term) -> Term:
    return parameter.unsqueeze(1) if parameter.rank == 1 and parameter.size != 1 else parameter


@composes("MatMulInteger")
def matmul_integer(
    b: OnnxBuilder, x: Term, y: Term, x_zero: Term | None = None, y_zero: Term | None = None
) -> Term:
    if not (is_integer(x.dtype) and is_integer(y.dtype)):
        raise UnsupportedError(f"products of {x.dtype} and {y.dtype} are not supported")
    operands = Quantized(x, x_zero), Quantized(y, y_zero)
    if y.rank == 2 and suits_kernels(*operands, 1):
        return integers.multiply(b, *operands)
    left, right = centered(b, x, x_zero and _by_row(x_zero)), centered(b, y, y_zero)
    left = left.unsqueeze(0) if x.rank == 1 else left
    product = exact_product(left, right.unsqueeze(1) if y.rank == 1 else right)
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


def _sums_fit_floats(weights: Term, bias: Term | None) -> bool:
    if bias is not None and (bias.value.const is None or bias.dtype != INT32):
        return False
    largest = 0 if bias is None else np.abs(np.asarray(bias.value.const, np.int64)).max(initial=0)
    return dims.provably_le(dims.product(weights.shape[1:]) * 255**2 + int(largest), 2**24)


def _convolved(
    b: OnnxBuilder,
    image: Quantized,
    filters: Quantized,
    bias: Term | None,
    slides: Sequence[Slide],
    group: int,
) -> Term:
    """The exact sums, as int32 or as float32."""
    image = Quantized(image.x, image.zero and image.zero.reshape())
    filters = Quantized(filters.x, filters.zero and _spread(filters.zero, filters.x, 0))
    if group == 1 and len(slides) <= 2 and suits_kernels(image, filters, 0):
        sums = integers.convolve_integers(b, image, filters, None, slides)
    else:
        x, weights = centered(b, *image[:2]), centered(b, *filters[:2])
        # Under fp16, CUDA keeps float32 for constant whole weights, or for a cast to integers.
        if group > 1 and weights.value.const is not None and _sums_fit_floats(weights, bias):
            sums = convolve(x, weights, None, slides, group)
            sums = sums if bias is None else sums + _spread(bias.cast(FLOAT32), sums, 1)
            return sums.round()  # which keeps a later scale out of the weights
        if group > 1 and _sums_fit_floats(weights, None):
            sums = convolve(x, weights, None, slides, group).cast(INT32)
        else:
            sums = convolve_patches(x, weights, slides, group, exact_product)
    return sums if bias is None else sums + _spread(bias, sums, 1)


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
    operands = Quantized(x, x_zero), Quantized(weights, weight_zero)
    return _convolved(b, *operands, None, slides, group).cast(INT32)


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
    size = filter_size(weights, kernel_shape)
    slides = slides_for(x.shape[2:], size, strides, dilations, pads, auto_pad)
    sums = _convolved(b, Quantized(x, x_zero), Quantized(weights, weight_zero), bias, slides, group)
    factor = x_scale.reshape() * _spread(weight_scale, sums, 1) / scale.reshape()
    return _saturated(b, sums.cast(FLOAT32) * factor, zero.reshape(), zero.dtype)
