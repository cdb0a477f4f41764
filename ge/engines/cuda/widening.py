"""Computes in float32 the float16 operators that would otherwise be left to the host."""

from __future__ import annotations

from ge.engines.widening import widen, widen_computed_weights
from ge.ir.graph import Value
from ge.ops.checks import axis_span
from ge.ops.linear_attention import LinearAttentionScan
from ge.ops.recurrent import RecurrentScan
from ge.ops.reductions import Reduction
from ge.ops.windows import FusedConv2D
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()
rules.on(RecurrentScan, LinearAttentionScan)(widen)
rules.on(FusedConv2D)(widen_computed_weights)


@rules.on(Reduction)
def widen_scattered_axes(b: Rewriter, op: Reduction, x: Value) -> Value | None:
    return None if axis_span(op.axes, x.rank) else widen(b, op, x)
