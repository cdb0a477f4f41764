"""Converters of operators that pick or place elements by position."""

from __future__ import annotations

from ge.errors import ModelError, ShapeError, quote
from ge.frontend.onnx import blocks, run_time
from ge.frontend.onnx.converter import OnnxBuilder, composes, converts, static
from ge.frontend.onnx.reader import element_type
from ge.ir.graph import Value
from ge.ir.types import INT64
from ge.ops.checks import normalize_axis
from ge.ops.compose import indexing
from ge.ops.compose.terms import Term, positions
from ge.ops.indexing import ArgTopKD
from ge.ops.movement import GatherElements, GatherV2D


@converts("Gather")
def gather(b: OnnxBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    op = GatherV2D(axis=normalize_axis(axis, x.rank), negative_index_support=True)

    def pick(table: Term) -> Term:
        return table.apply(op, Term(b, indices))

    if op.axis == 0 and (decode := b.packed.get(x)):
        return decode(pick).value
    if op.axis == 0 and x in b.blocked and (rows := blocks.gather_rows(b, Term(b, x), pick)):
        return rows.value
    return b(op, x, indices)


@converts("GatherElements")
def gather_elements(b: OnnxBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b(GatherElements(dim=normalize_axis(axis, x.rank)), x, indices)


@composes("GatherND")
def gather_nd(b: OnnxBuilder, x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    if indices.rank:
        static(indices.shape[-1], "the length of an index tuple")
    return indexing.gather_nd(x, indices, batch_dims)


@composes("Scatter")
@composes("ScatterElements")
def scatter_elements(
    b: OnnxBuilder, x: Term, indices: Term, updates: Term, *, axis: int = 0, reduction: str = "none"
) -> Term:
    return indexing.scatter_elements(x, indices, updates, axis, reduction)


@composes("ScatterND")
def scatter_nd(
    b: OnnxBuilder, x: Term, indices: Term, updates: Term, *, reduction: str = "none"
) -> Term:
    return indexing.scatter_nd(x, indices, updates, reduction)


@composes("TensorScatter")
def tensor_scatter(
    b: OnnxBuilder,
    cache: Term,
    update: Term,
    starts: Term | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Term:
    axis = normalize_axis(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ModelError(f"it cannot write along axis {axis} in the mode {quote(mode)}")
    steps, room = positions(b, update.shape[axis]), cache.shape[axis]
    if starts is not None:
        steps = steps + starts.along(0, axis + 1)
    steps = steps % room if mode == "circular" else steps.where(steps >= 0, room)
    return indexing.write_steps(cache, update, steps, axis)


@composes("TopK")
def top_k(
    b: OnnxBuilder,
    x: Term,
    count: Term | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> list[Term]:
    axis = normalize_axis(axis, x.rank)
    best = x.apply(ArgTopKD(k=run_time.size(b, count or [k], "k"), dim=axis, largest=bool(largest)))
    return [x.apply(GatherElements(dim=axis), best), best]


@composes("OneHot")
def one_hot(b: OnnxBuilder, indices: Term, depth: Term, values: Term, *, axis: int = -1) -> Term:
    count, indices = run_time.size(b, depth.cast(INT64), "the depth"), indices.cast(INT64)
    indices = (indices + count).where(indices < 0, indices)
    values = values.reshape(2)
    return indexing.one_hot(indices, count, values.at(0, 1), values.at(0, 0), axis)


@composes("ReverseSequence")
def reverse_sequence(
    b: OnnxBuilder, x: Term, lengths: Term, *, batch_axis: int = 1, time_axis: int = 0
) -> Term:
    if {batch_axis, time_axis} != {0, 1}:
        raise ShapeError("the batch and time axes must be 0 and 1")
    return indexing.reverse_prefixes(x.move_axis(time_axis, 0), lengths).move_axis(0, time_axis)


def _diagonals(x: Term) -> Term:
    """For each element of the last two axes, its column minus its row."""
    rows, columns = x.shape[-2:]
    return positions(x.b, columns) - positions(x.b, rows).unsqueeze(1)


@composes("Trilu")
def trilu(b: OnnxBuilder, x: Term, k: Term | None = None, *, upper: int = 1) -> Term:
    edge = k.reshape() if k else 0
    return x.where(_diagonals(x) >= edge if upper else _diagonals(x) <= edge, 0)


@composes("EyeLike")
def eye_like(b: OnnxBuilder, x: Term, *, dtype: int | None = None, k: int = 0) -> Term:
    ones = _diagonals(x).equals(k).reshape(*x.shape)
    return ones.cast(x.dtype if dtype is None else element_type(dtype))
