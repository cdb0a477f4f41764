"""Runs a float16 operator on a kernel that takes only float32."""

from __future__ import annotations

from ge.ir.graph import Value
from ge.ir.types import FLOAT16, FLOAT32
from ge.ops.base import Op
from ge.passes.rewrite import Rewriter


def widen(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    """A rule for an operator whose first input has the type that it computes in. The result is
    still rounded to float16."""
    if not inputs[0] or inputs[0].dtype != FLOAT16:
        return None
    wide = (b.cast(x, FLOAT32) if x and x.dtype == FLOAT16 else x for x in inputs)
    return b.cast(b(op, *wide), b.root.output.dtype)


def widen_computed_weights(
    b: Rewriter, op: Op, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    return widen(b, op, x, weights, *addends) if weights.const is None else None
