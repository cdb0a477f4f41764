"""States the extremes of integers as a search and a gather, which have kernels."""

from __future__ import annotations

import numpy as np

from ge.ir.graph import Value
from ge.ir.types import INT32, INT64
from ge.ops.checks import normalize_axes
from ge.ops.compose.terms import Term
from ge.ops.movement import GatherElements
from ge.ops.reductions import ArgMaxD, ArgMinD, ReduceMaxD, ReduceMinD
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()


@rules.on(ReduceMaxD, ReduceMinD)
def search_integers(b: Rewriter, op: ReduceMaxD | ReduceMinD, x: Value) -> Value | None:
    """One more element serves an empty axis."""
    if x.dtype not in (INT32, INT64):
        return None
    y, limits = Term(b, x), np.iinfo(x.dtype)
    search, fill = (ArgMaxD, limits.min) if isinstance(op, ReduceMaxD) else (ArgMinD, limits.max)
    for axis in normalize_axes(op.axes, x.rank):
        y = y.pad({axis: (0, 1)}, fill)
        y = y.apply(GatherElements(dim=axis), y.apply(search(dimension=axis)).unsqueeze(axis))
    return y.reshape(*b.root.output.shape).value
