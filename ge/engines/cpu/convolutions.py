"""Restates convolutions so that they suit a faster kernel."""

from __future__ import annotations

import math

from ge.engines.cpu import weighted
from ge.engines.layouts import FilterPanels
from ge.ir import dims
from ge.ir.graph import Value
from ge.ops.base import Ints
from ge.ops.compose.terms import Term
from ge.ops.joined import PackedConv2D
from ge.ops.products import PANEL
from ge.ops.windows import FusedConv2D
from ge.passes.rewrite import Rewriter, Rules

MAX_STACKED_INPUTS, MAX_STACKED_OUTPUTS, MAX_STACKED_PAIRS = 16, 4, 32  # of a group
MAX_STACKED_STRIDE, TINY_IMAGE = 4, 16
MAX_STRIDED_COPIES = 7  # a stride leaves many of them unread
MAX_PADDED_WEIGHTS = 1 << 17  # that a run packs into panels which are mostly zeros

rules = Rules()


@rules.on(FusedConv2D)
def repeat_channels(
    b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    """Where each of a few channels has several filters, its copies fill the depthwise vectors."""
    shape = weighted.filter_shape(weights)
    if not shape or weighted.is_depthwise(op.groups, shape):
        return None
    outputs, inputs = shape[:2]
    multiplier = outputs // op.groups
    most = weighted.MAX_MULTIPLIER if op.strides == (1, 1) else MAX_STRIDED_COPIES
    if inputs != 1 or op.groups == 1 or not 1 < multiplier <= most:
        return None
    copies = Term(b, x).unsqueeze(4).broadcast(*x.shape, multiplier).reshape(*x.shape[:3], outputs)
    return b(op.replace(groups=outputs), copies.value, weights, *addends)


def _stacking_pays(op: FusedConv2D, x: Value, shape: Ints) -> bool:
    """Against a product for each group, which leaves most lanes empty but makes no copy of x."""
    outputs, inputs = shape[:2]
    share, stride = outputs // op.groups, max(op.strides)
    return (
        1 < inputs <= min(MAX_STACKED_INPUTS, MAX_STACKED_PAIRS // share)
        and share <= MAX_STACKED_OUTPUTS
        and stride <= MAX_STACKED_STRIDE
        and op.groups >= max(2, share * share * min(stride, share))
        and not dims.provably_le(x.shape[1] * x.shape[2], TINY_IMAGE)
    )


@rules.on(FusedConv2D)
def stack_group_inputs(
    b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    """The inputs of a group become rows of one channel, and so the convolution depthwise."""
    shape = weighted.filter_shape(weights)
    if not shape or (weights.const is not None and weighted.has_diagonals(op.groups, shape)):
        return None
    outputs, inputs, rows, columns = shape
    if not _stacking_pays(op, x, shape) or (rows > 1 and op.dilations[0] > 1):
        return None
    batch, height, width, _ = x.shape
    image = Term(b, x).reshape(batch * height, width * op.groups, inputs).transpose(0, 2, 1)
    filters = Term(b, weights).transpose(0, 2, 1, 3).reshape(outputs, 1, rows * inputs, columns)
    stacked = op.replace(
        strides=(op.strides[0] * inputs, op.strides[1]),
        dilations=(1, op.dilations[1]),
        pads=(op.pads[0] * inputs, op.pads[1] * inputs, *op.pads[2:]),
    )
    image = image.reshape(batch, height * inputs, width, op.groups)
    return b(stacked, image.value, filters.value, *addends)


@rules.on(FusedConv2D, ordered=True)
def pack_computed_weights(
    b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    """Each run puts them in the layout in which constant ones are stored."""
    shape = weighted.filter_shape(weights)
    if weights.const is not None or not shape or weighted.is_depthwise(op.groups, shape):
        return None
    outputs, inputs, rows, columns = shape
    stored = FilterPanels(op.groups).stored_shape(shape)
    share, panels = outputs // op.groups, op.groups * stored[1]
    if op.groups > 1 and share < PANEL // 4 and math.prod(shape) > MAX_PADDED_WEIGHTS:
        return None
    filters = Term(b, weights).reshape(op.groups, share, inputs * rows * columns)
    filters = filters.pad({1: (0, -share % PANEL)}).reshape(panels, PANEL, inputs, rows * columns)
    packed = filters.transpose(0, 3, 2, 1).reshape(*stored)
    return b(PackedConv2D(filter_shape=shape, **op.attrs), x, packed.value, *addends)
