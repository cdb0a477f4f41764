"""Integer products on whole numbers held in float32, in parts whose sums that holds exactly."""

from __future__ import annotations

from collections.abc import Callable

from ge.ir.types import FLOAT64, INT32
from ge.ops.compose.terms import MAX_SUMMANDS, Term, total

EXACT_DEPTH = 256  # this many products of two 8-bit differences stay below 2**24


def exact_product(
    x: Term, y: Term, multiply: Callable[[Term, Term], Term] = Term.__matmul__
) -> Term:
    """The int32 product of matrices of 8-bit differences."""
    depth = x.shape[-1] if isinstance(x.shape[-1], int) else y.shape[-2]
    if not isinstance(depth, int) or depth > EXACT_DEPTH * MAX_SUMMANDS:
        return (x.cast(FLOAT64) @ y.cast(FLOAT64)).cast(INT32)
    x.require_equal(x.shape[-1], y.shape[-2], "the inner dims")
    spans = ((i, min(i + EXACT_DEPTH, depth)) for i in range(0, max(depth, 1), EXACT_DEPTH))
    return total(multiply(x.slice(-1, *span), y.slice(-2, *span)).cast(INT32) for span in spans)
