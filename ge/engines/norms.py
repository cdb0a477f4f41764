"""Normalises the groups of an image's channels where the convolutions leave them, channels-last."""

from __future__ import annotations

from ge.ir.dims import product
from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops.compose.terms import Term
from ge.ops.joined import GroupMoments
from ge.ops.movement import Reshape, TransposeD
from ge.ops.reductions import FusedLayerNorm
from ge.passes.layout import is_channels_first
from ge.passes.rewrite import Rewriter, Rules, made_by, source

_FEWEST_CHANNELS = 8  # fewer would leave the lanes of a vector empty

rules = Rules()


def _unflattened(x: Value) -> Value:
    """In an image's own shape, the arithmetic can join that of its readers."""
    image = source(x) if made_by(x, Reshape) else x
    alike = image.rank > x.rank and (image.shape[0], image.shape[-1]) == (x.shape[0], x.shape[-1])
    return image if alike else x


@rules.on(FusedLayerNorm)
def normalize_channels_last(
    b: Rewriter, op: FusedLayerNorm, x: Value, gamma: Value | None, beta: Value | None
) -> Value | None:
    """Instance and group norms arrive as a layer norm of [batch, groups, the rest]."""
    if op.rms or gamma or beta or x.dtype != FLOAT32 or op.begin_norm_axis % x.rank != 2:
        return None
    turned = source(x) if made_by(x, Reshape) else x
    transpose = made_by(turned, TransposeD)
    if not transpose or turned.rank < 3 or not is_channels_first(transpose.perm):
        return None
    image = Term(b, _unflattened(source(turned)))
    (batch, *pixels, channels), groups = image.shape, x.shape[1]
    if not (isinstance(channels, int) and isinstance(groups, int) and batch == x.shape[0]):
        return None
    if channels < _FEWEST_CHANNELS or not groups or channels % groups:
        return None
    moments = image.reshape(batch, product(pixels), channels).apply(GroupMoments(groups=groups))
    by_channel = batch, *[1] * len(pixels), channels
    mean, remainder, variance = (moments.at(0, i).reshape(*by_channel) for i in range(3))
    y = (image - mean - remainder) * (1 / (variance + op.epsilon).sqrt())
    return y.move_axis(-1, 1).reshape(*x.shape).value
