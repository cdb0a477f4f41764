"""Products of quantised tensors.

Activations stay whole numbers in float32 from one operator to the next, so that the passes and
kernels for floats serve everything between two products. Constant weights stay 8 bits wide.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.errors import ShapeError
from ge.frontend.onnx.casts import convert, is_integer, is_small_float, limits
from ge.frontend.onnx.converter import Levels, OnnxBuilder, Quantized
from ge.ir import dims
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, INT32
from ge.ops.compose.terms import Term
from ge.ops.compose.windows import Slide, convolve
from ge.ops.integers import INT8, MAX_DEPTH, IntegerConv2D, IntegerMatMul
from ge.ops.movement import ConcatD, GatherV2D, PadV3D, Reshape, StridedSliceD, TransposeD
from ge.ops.windows import TO_NCHW, TO_NHWC, MaxPoolV3

MIN_DEPTH = 48  # of a product of dequantised tensors; shallower ones are faster in floats
_MOVES = ConcatD, GatherV2D, MaxPoolV3, PadV3D, Reshape, StridedSliceD, TransposeD
_REACH = 6  # of them in a row


def fixed_zero(zero: Term | None) -> int | None:
    """A zero point that is one constant integer."""
    if zero is None:
        return 0
    const = zero.value.const
    fixed = const is not None and const.size == 1 and is_integer(const.dtype)
    return int(np.asarray(const).astype(np.int64).item()) if fixed else None


def levels_of(b: OnnxBuilder, x: Value, reach: int = _REACH) -> Levels | None:
    """Those of a tensor that this graph has quantised, and may since have moved or pooled."""
    op, operands = x.producer.op, x.producer.operands
    if x in b.levels or not (reach and isinstance(op, _MOVES) and x.dtype in (INT8, np.uint8)):
        return b.levels.get(x)
    count = len(operands) if isinstance(op, ConcatD) else 1
    sources: list[Levels] = []
    for operand in operands[:count]:
        found = levels_of(b, operand, reach - 1)
        if not found or (sources and found.offset != sources[0].offset):
            return None
        sources.append(found)
    offset, others = sources[0].offset, operands[count:]
    if isinstance(op, PadV3D):
        others = [(Term(b, others[0]).cast(FLOAT32) - offset).value]
    floats = Term(b, b(op, *(source.floats.value for source in sources), *others))
    if isinstance(op, MaxPoolV3):  # a window may be all padding
        floats = floats.maximum(limits(x.dtype).min - offset)
    return b.levels.setdefault(x, Levels(floats, offset))


def centered(b: OnnxBuilder, x: Term, zero: Term | None = None) -> Term:
    """x - zero as float32. Where this graph has just quantised x, the integers are never stored."""
    if not (is_integer(x.dtype) or is_small_float(x.dtype)):
        raise ShapeError(f"it needs a quantised input, not {x.dtype}")
    floats, offset, _ = levels_of(b, x.value) or Levels(x.cast(FLOAT32))
    if (fixed := fixed_zero(zero)) is not None:
        return floats if fixed == offset else floats - (fixed - offset)
    assert zero is not None
    return (floats + offset if offset else floats) - centered(b, zero)


def _is_by_channel(parameter: Term | None, weights: Term, axis: int) -> bool:
    if parameter is None or parameter.size == 1:
        return parameter is None or parameter.rank <= weights.rank
    shape = (1,) * (weights.rank - parameter.rank) + parameter.shape
    return shape == tuple(dim if i == axis else 1 for i, dim in enumerate(weights.shape))


def suits_kernels(left: Quantized, right: Quantized, axis: int) -> bool:
    """Whether these are bytes on one grid, and constant ones with a grid for each of `axis`."""
    weights = right.x
    if not all(is_integer(x.dtype) and x.dtype.itemsize == 1 for x in (left.x, weights)):
        return False
    if any(x and x.value.const is None for x in right[:2]) or weights.size == 0:
        return False
    if any(zero and zero.dtype != x.dtype for x, zero, _ in (left, right)):
        return False
    return (
        dims.provably_le(weights.size // weights.shape[axis], MAX_DEPTH)
        and all(p is None or (p.size == 1 and p.rank <= left.x.rank) for p in left[1:])
        and all(_is_by_channel(p, weights, axis) for p in right[1:])
    )


def _left_operand(b: OnnxBuilder, x: Term, zero: Term | None) -> tuple[Term, Term]:
    """The inputs x and x_zero of an integer product."""
    known = b.levels.get(x.value)
    if known and known.unrounded and zero and known.unrounded[1] is zero.value:
        floats = known.unrounded[0]  # the product rounds and clips as the quantiser would
    else:
        floats = centered(b, x, zero)
    level = centered(b, zero).reshape() if zero else floats.like(0)
    lowest = limits(x.dtype).min
    return floats, level - lowest if lowest else level


def right_operand(b: OnnxBuilder, matrix: Term, zero: Term | None) -> tuple[Term, Term | None]:
    """The inputs weights and weight_zeros. Zero points are left out where the differences fit."""
    if matrix.dtype == INT8 and fixed_zero(zero) == 0:
        return matrix, None
    levels = np.asarray(matrix.value.const).astype(np.int16)
    zeros = np.zeros(levels.shape[1], np.int16)
    if zero:
        zeros += np.asarray(convert(b, zero, INT32).value.const).ravel()
    if np.all((levels.min(0) - zeros >= -128) & (levels.max(0) - zeros <= 127)):
        return Term(b, b.const((levels - zeros).astype(INT8))), None
    shift = 128 if limits(matrix.dtype).min == 0 else 0
    weights = b.const((levels - shift).astype(INT8))
    return Term(b, weights), Term(b, b.const(zeros - shift, INT32))


def _scale(left: Quantized, right: Quantized, channels: dims.Dim) -> Term | None:
    if left.scale is None or right.scale is None:
        return None
    return (left.scale.reshape() * right.scale.reshape(right.scale.size)).broadcast(channels)


def multiply(b: OnnxBuilder, left: Quantized, right: Quantized, bias: Term | None = None) -> Term:
    """For a matrix that suits the kernels. The result is int32 if there are no scales."""
    x, x_zero = _left_operand(b, left.x, left.zero)
    weights, zeros = right_operand(b, right.x, right.zero)
    scale = _scale(left, right, weights.shape[1])
    return x.apply(IntegerMatMul(), weights, bias, None, scale, x_zero, zeros)


def convolve_integers(
    b: OnnxBuilder, left: Quantized, right: Quantized, bias: Term | None, slides: Sequence[Slide]
) -> Term:
    """The same for one group of filters, over a signal or an image."""
    x, x_zero = _left_operand(b, left.x, left.zero)
    outputs, inputs = right.x.shape[:2]
    x.require_equal(x.shape[1], inputs, "the channels of image and filter")
    matrix = right.x.move_axis(1, -1).reshape(outputs, right.x.size // outputs).transpose(1, 0)
    weights, zeros = right_operand(b, matrix, right.zero)
    is_signal = len(slides) == 1
    size, strides, dilations, before, after = zip(*[Slide()] * is_signal, *slides, strict=True)
    pads = before[0], after[0], before[1], after[1]
    op = IntegerConv2D(size=size, strides=strides, dilations=dilations, pads=pads)
    image = (x.unsqueeze(2) if is_signal else x).transpose(*TO_NHWC)
    y = image.apply(op, weights, bias, None, _scale(left, right, outputs), x_zero, zeros)
    y = y.transpose(*TO_NCHW)
    return y.reshape(*y.shape[:2], y.shape[3]) if is_signal else y


def multiply_dequantized(b: OnnxBuilder, x: Term, y: Term, transposed: bool = False) -> Term | None:
    """x times a matrix as an integer product, if both were dequantised and that pays."""
    left, right = b.dequantized.get(x.value), b.dequantized.get(y.value)
    if not (left and right and y.rank == 2 and suits_kernels(left, right, int(not transposed))):
        return None
    if not dims.provably_le(MIN_DEPTH, y.shape[transposed]):
        return None
    return multiply(b, left, right._replace(x=right.x.transpose(1, 0)) if transposed else right)


def convolve_dequantized(
    b: OnnxBuilder, x: Term, weights: Term, bias: Term | None, slides: Sequence[Slide], groups: int
) -> Term | None:
    """Likewise. Where floats are faster, the scale of x joins the weights."""
    left, right = b.dequantized.get(x.value), b.dequantized.get(weights.value)
    if not (left and right and len(slides) <= 2 and suits_kernels(left, right, 0)):
        return None
    deep = dims.provably_le(MIN_DEPTH, weights.size // weights.shape[0])
    if groups == 1 and deep and (bias is None or bias.dtype == FLOAT32):
        return convolve_integers(b, left, right, bias, slides)
    assert left.scale is not None
    if left.scale.value.const is None:
        return None
    return convolve(centered(b, *left[:2]), weights * left.scale, bias, slides, groups)
