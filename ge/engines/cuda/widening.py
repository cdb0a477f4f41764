"""Computes in float32 the float16 operators that would otherwise be left to the host."""

from __future__ import annotations

from ge.cuda.plans import FLOAT, HALF
from ge.ir.graph import Value
from ge.ops.base import Op
from ge.ops.checks import axis_span
from ge.ops.linear_attention import LinearAttentionScan
from ge.ops.recurrent import RecurrentScan
from ge.ops.reductions import Reduction
from ge.ops.windows import FusedConv2D
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()


@rules.on(RecurrentScan, LinearAttentionScan)
def widen(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    if b.root.output.dtype != HALF:
        return None
    wide = (b.cast(x, FLOAT) if x and x.dtype == HALF else x for x in inputs)
    return b.cast(b(op, *wide), HALF)


@rules.on(Reduction)
def widen_scattered_axes(b: Rewriter, op: Reduction, x: Value) -> Value | None:
    return None if axis_span(op.axes, x.rank) else widen(b, op, x)


@rules.on(FusedConv2D)
def widen_computed_weights(
    b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    return widen(b, op, x, weights, *addends) if weights.const is None else None
