"""Converters of operators that keep as many elements as the data decides."""

from __future__ import annotations

from ge.frontend.onnx.converter import OnnxBuilder, composes
from ge.frontend.onnx.run_time import on_host
from ge.ir import dims
from ge.ir.types import FLOAT32, INT64
from ge.ops.compose.terms import Term, number
from ge.ops.host import NonMaxSuppressionV6, NonZero, UniqueRows


@composes("NonZero")
def non_zero(b: OnnxBuilder, x: Term) -> list[Term]:
    return on_host(b, NonZero(), x)


@composes("Compress")
def compress(b: OnnxBuilder, x: Term, condition: Term, *, axis: int | None = None) -> Term:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis)
    (kept,) = on_host(b, NonZero(), condition.reshape(condition.size))
    return x.take(kept.reshape(kept.size), axis)


@composes("Unique")
def unique(b: OnnxBuilder, x: Term, *, axis: int | None = None, sorted: int = 1) -> list[Term]:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis)
    slices = x.move_axis(axis, 0)
    rows = slices.reshape(slices.shape[0], dims.product(slices.shape[1:]))
    first, groups, counts = on_host(b, UniqueRows(sorted=bool(sorted)), rows)
    return [x.take(first, axis), first, groups, counts]


@composes("NonMaxSuppression")
def non_max_suppression(
    b: OnnxBuilder,
    boxes: Term,
    scores: Term,
    most: Term | None = None,
    overlap: Term | None = None,
    least: Term | None = None,
    *,
    center_point_box: int = 0,
) -> list[Term]:
    most, overlap, least = (x if x and x.size != 0 else None for x in (most, overlap, least))
    op = NonMaxSuppressionV6(center_point_box=bool(center_point_box))
    most, overlap = most or number(b, 0, INT64), overlap or number(b, 0, FLOAT32)
    return on_host(b, op, boxes, scores, most, overlap, least)
