"""Restates the operators for which only the CPU has a kernel."""

from __future__ import annotations

from ge.ir.graph import Value
from ge.ops.compose.indexing import pad_from_inside
from ge.ops.compose.terms import Term
from ge.ops.movement import PadV3D
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()


@rules.on(PadV3D)
def pad_by_gathers(b: Rewriter, op: PadV3D, x: Value, fill: Value) -> Value | None:
    if op.mode == "constant":
        return None
    return pad_from_inside(Term(b, x), op.paddings, op.mode).value
