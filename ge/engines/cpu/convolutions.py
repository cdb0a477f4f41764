"""Gives the depthwise kernel the convolutions that make a few channels of each one."""

from __future__ import annotations

from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops.compose.terms import Term
from ge.ops.windows import FusedConv2D
from ge.passes.rewrite import Rewriter, Rules

MAX_MULTIPLIER = 7  # more fill the vectors of a product for each group

rules = Rules()


@rules.on(FusedConv2D)
def repeat_channels(
    b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    if weights.const is None or x.dtype != FLOAT32:
        return None
    outputs, group_inputs = weights.const.shape[:2]
    multiplier = outputs // op.groups
    if group_inputs != 1 or op.groups == 1 or not 1 < multiplier <= MAX_MULTIPLIER:
        return None
    copies = Term(b, x).unsqueeze(4).broadcast(*x.shape, multiplier).reshape(*x.shape[:3], outputs)
    return b(op.replace(groups=outputs), copies.value, weights, *addends)
