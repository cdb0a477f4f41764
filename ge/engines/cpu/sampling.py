"""Gives interpolation to the kernels that blend pixels as they read them."""

from __future__ import annotations

from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops.elementwise import Add, Mul
from ge.ops.joined import ChannelsLastROIAlign, GatherSum
from ge.ops.movement import GatherV2D
from ge.ops.regions import MAX_SAMPLES, ROIAlign
from ge.ops.windows import TO_NCHW, TO_NHWC
from ge.passes.rewrite import Rewriter, Rules, either_order, made_only_for, operands

MAX_TAPS = 64

rules = Rules()


def _as_gather_sum(b: Rewriter, y: Value) -> tuple[int, list[Value]] | None:
    """The axis and the inputs of one that could compute y instead."""
    if joined := made_only_for(y, GatherSum):
        return joined.axis, operands(y)
    if not made_only_for(y, Mul):
        return None
    for picked, weights in either_order(*operands(y)):
        gather = made_only_for(picked, GatherV2D)
        if not gather or gather.negative_index_support or picked.shape != y.shape:
            continue
        x, indices = operands(picked)
        op = GatherSum(axis=gather.axis % x.rank)
        wanted = op.weights_shape(x.shape, indices.shape)
        if (1,) * (y.rank - weights.rank) + weights.shape == (1,) * op.axis + wanted:
            return op.axis, [x, indices, b.reshape(weights, wanted)]
    return None


@rules.on(Add)
def sum_gathers(b: Rewriter, op: Add, *terms: Value) -> Value | None:
    if terms[0].dtype != FLOAT32 or not (left := _as_gather_sum(b, terms[0])):
        return None
    if not (right := _as_gather_sum(b, terms[1])):
        return None
    (axis, (x, *taps)), (other_axis, (other_x, *more)) = left, right
    alike = axis == other_axis and x is other_x and taps[0].type == more[0].type
    fits = len(taps) + len(more) <= 2 * MAX_TAPS
    return b(GatherSum(axis=axis), x, *taps, *more) if alike and fits else None


@rules.on(ROIAlign)
def align_channels_last(b: Rewriter, op: ROIAlign, x: Value, *regions: Value) -> Value | None:
    fits = max(op.pooled_height, op.pooled_width) <= MAX_SAMPLES
    if op.pool_mode != "avg" or x.dtype != FLOAT32 or not fits:
        return None
    joined = ChannelsLastROIAlign.from_stored(op.attrs)
    return b.transpose(b(joined, b.transpose(x, TO_NHWC), *regions), TO_NCHW)
