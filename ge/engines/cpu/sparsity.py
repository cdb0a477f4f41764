"""Tells which products are worth searching for zeros in their left operand."""

from __future__ import annotations

import math

from ge.ir.graph import Operator, Value
from ge.ir.types import Array
from ge.ops import activations, movement, windows
from ge.ops.elementwise import FusedElementwise, Mul
from ge.ops.joined import ExpandedDepthwiseConv2D
from ge.ops.products import WithEpilogue

MIN_WEIGHTS = 32 * 48  # the kernels multiply by fewer densely anyway
_MAX_STEPS = 4  # back from the product to the activation

# Their results have zeros wherever some input has them, or nearly so.
_CARRIERS = (
    *(movement.Reshape, movement.TransposeD, movement.StridedSliceD, movement.ConcatD),
    *(movement.PadV3D, movement.GatherV2D, windows.MaxPoolV3, Mul),
)


def may_skip_zeros(x: Value, weights: Array) -> bool:
    """Zero times infinity is NaN, so only finite weights let a kernel leave such terms out."""
    if weights.size < MIN_WEIGHTS or not _is_rectified(x, _MAX_STEPS):
        return False
    return math.isfinite(weights.min()) and math.isfinite(weights.max())


def _is_rectified(x: Value, steps: int) -> bool:
    op: Operator | None = x.producer.op
    if isinstance(op, FusedElementwise):
        op = op.steps[-1].op
    elif isinstance(op, WithEpilogue):
        op = op.activation_op
    elif isinstance(op, ExpandedDepthwiseConv2D):
        op = op.parts[1].activation_op
    if isinstance(op, activations.ClipByValueD):
        return op.clip_value_min == 0
    if isinstance(op, activations.RoundClipD):
        return op.low == 0
    if isinstance(op, _CARRIERS) and steps:
        return any(_is_rectified(value, steps - 1) for value in x.producer.operands[:2])
    return isinstance(op, activations.Relu)
