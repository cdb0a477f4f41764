"""Restates the operators for which only the CPU has a kernel, or that would take many launches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.ir import dims
from ge.ir.dims import Dim, Expr
from ge.ir.graph import Value
from ge.ir.types import is_float
from ge.ops.compose.terms import Term, concat, positions
from ge.ops.elementwise import Neg
from ge.ops.movement import ConcatD, PadV3D, StridedSliceD
from ge.passes.rewrite import Rewriter, Rules, made_by, made_only_for, source

rules = Rules()


@rules.on(PadV3D)
def pad_by_gathers(b: Rewriter, op: PadV3D, x: Value, fill: Value) -> Value | None:
    if op.mode == "constant":
        return None
    return _pad_from_inside(Term(b, x), op.paddings, op.mode).value


def _pad_from_inside(x: Term, paddings: Sequence[Dim], mode: str) -> Term:
    """Pad in the modes edge, wrap and reflect. Negative counts crop first."""
    for axis, (before, after) in enumerate(zip(paddings[::2], paddings[1::2], strict=True)):
        if (before, after) == (0, 0):
            continue
        first = dims.maximum(-before, 0)
        kept = x.shape[axis] - first - dims.maximum(-after, 0)
        length = x.shape[axis] + before + after
        open_axes = [i for i, dim in enumerate(x.shape) if i and isinstance(dim, Expr)]
        if open_axes == [axis] and all(isinstance(n, int) and n >= 0 for n in (before, after)):
            # Each run would take longer to find the indices of a whole signal than to copy it.
            left, right = positions(x.b, before) - before, positions(x.b, after) + kept
            left, right = (x.take(_index_inside(end, kept, mode), axis) for end in (left, right))
            x = concat([left, x, right], axis)
        else:
            index = positions(x.b, length) - dims.maximum(before, 0)
            x = x.take(_index_inside(index, kept, mode) + first, axis)
    return x


def _index_inside(index: Term, size: Dim, mode: str) -> Term:
    if mode == "edge":
        return index.clip(0, size - 1)
    if mode == "wrap":
        return index % size
    period = dims.maximum(2 * size - 2, 1)
    index = index % period
    return index.minimum(-index + period)


@rules.on(ConcatD)
def swap_halves(b: Rewriter, op: ConcatD, *parts: Value) -> Value | None:
    """A rotary embedding's concat(-x[half:], x[:half]), in the form that a chain reads through."""
    if len(parts) != 2 or not made_only_for(parts[0], Neg) or not is_float(parts[0].dtype):
        return None
    high, low = source(parts[0]), parts[1]
    if op.concat_dim % low.rank != low.rank - 1 or not made_by(low, StridedSliceD):
        return None
    x, (*lead, half) = Term(b, source(low)), low.shape
    if not isinstance(half, int) or not half or x.shape != (*lead, 2 * half):
        return None
    for value, first in (low, 0), (high, half):
        cut = made_by(value, StridedSliceD)
        if not cut or source(value) is not x.value or value.shape != low.shape:
            return None
        if cut.begin != (*[0] * len(lead), first) or set(cut.strides) != {1}:
            return None
    signs = Term(b, b.const(np.repeat([-1, 1], half), x.dtype))
    return (x.reshape(*lead, 2, half).flip(-2).reshape(*x.shape) * signs).value
