"""Gathers and scatters by several indices, as one index into the rows of a flattened tensor."""

from __future__ import annotations

from ge.errors import ShapeError, UnsupportedError
from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.types import INT64, strides_of
from ge.ops.checks import normalize_axis
from ge.ops.compose.terms import Operand, Term, positions, total
from ge.ops.indexing import ScatterRows
from ge.ops.movement import BroadcastToD


def _row_numbers(shape: Shape, given: dict[int, Term], grid: Shape) -> Term:
    """Row-major positions in `shape`, for each element of a tensor of shape `grid`.

    The axes in `given` take indices, which may count from the end, and the others follow the same
    axis of the grid. An index out of range gives the position just past the end, so that the
    gather or scatter fails instead of reaching a neighbouring row. Along a lone axis it stays as it
    is, for the error to show.
    """
    b = next(iter(given.values())).b
    parts, conditions = [], []
    for axis, (size, stride) in enumerate(zip(shape, strides_of(shape), strict=True)):
        if axis not in given:
            parts.append((positions(b, grid[axis]) * stride).along(axis, len(grid)))
            continue
        if given[axis].dtype.kind != "i":
            raise ShapeError(f"indices must be signed integers, not {given[axis].dtype}")
        index = given[axis].cast(INT64)
        if len(shape) == 1:
            return (index + size).where((index < 0) & (index >= -size), index)
        conditions.append((index >= -size) & (index < size))
        parts.append((index + size).where(index < 0, index) * stride)
    rows = total(parts)
    for condition in conditions:
        rows = rows.where(condition, dims.product(shape))
    return rows


def _components(indices: Term, first_axis: int, rank: int, length: int | None) -> dict[int, Term]:
    """The index tuples along the last axis, by the axis of the data that each entry is for.

    `length` is what that axis must have, if it is dynamic.
    """
    if not indices.rank:
        raise ShapeError("the indices must not be a scalar")
    count = indices.shape[-1]
    if not isinstance(count, int):
        if length is None:
            raise UnsupportedError(f"the length of an index tuple is the dynamic dim {count}")
        indices.require_equal(count, length, "the length of an index tuple and the axes it picks")
        count = length
    if first_axis + count > rank:
        raise ShapeError(f"index tuples of length {count} do not fit data of rank {rank}")
    return {first_axis + i: indices.at(-1, i) for i in range(count)}


def gather_nd(x: Term, indices: Term, batch_dims: int = 0) -> Term:
    given = _components(indices, batch_dims, x.rank, None)
    if not given or not 0 <= batch_dims < indices.rank:
        raise ShapeError(
            f"indices {list(indices.shape)} with {batch_dims} batch dims select nothing"
        )
    for axis in range(batch_dims):
        x.require_equal(x.shape[axis], indices.shape[axis], "the batch dims of data and indices")
    lead, row = x.shape[: batch_dims + len(given)], x.shape[batch_dims + len(given) :]
    rows = _row_numbers(lead, given, indices.shape[:-1])
    return x.reshape(dims.product(lead), *row).take(rows, 0)


def _row_indices(x: Term, indices: Term, axis: int) -> Term:
    """Without the last axes, if they spread each index over a whole row, as graph networks do."""
    spread, rank = indices.value.producer, indices.rank
    if not isinstance(spread.op, BroadcastToD):
        return indices
    given = Term(x.b, spread.operands[0])
    shape = (1,) * (rank - given.rank) + given.shape
    while rank > axis + 1 and (shape[rank - 1], indices.shape[rank - 1]) == (1, x.shape[rank - 1]):
        rank -= 1
    return (
        given.reshape(*shape[:rank]).broadcast(*indices.shape[:rank]) if rank < x.rank else indices
    )


def scatter_rows(x: Term, rows: Term, updates: Term, reduction: str = "none") -> Term:
    """`rows` may have any shape, and `updates` one row of x for each of its elements."""
    updates = updates.reshape(rows.size, *x.shape[1:])
    return x.apply(ScatterRows(reduction=reduction), rows.reshape(rows.size), updates)


def _require_shape(updates: Term, shape: Shape) -> None:
    if updates.rank != len(shape):
        raise ShapeError(f"the updates are {list(updates.shape)}, but must be {list(shape)}")
    for found, wanted in zip(updates.shape, shape, strict=True):
        updates.require_equal(found, wanted, "the dims of the updates and of their places")


def scatter_nd(x: Term, indices: Term, updates: Term, reduction: str = "none") -> Term:
    grid = indices.shape[:-1]
    given = _components(indices, 0, x.rank, max(x.rank + len(grid) - updates.rank, 0))
    lead, row = x.shape[: len(given)], x.shape[len(given) :]
    _require_shape(updates, (*grid, *row))
    rows = _row_numbers(lead, given, grid) if given else indices.like(0).broadcast(*grid)
    y = scatter_rows(x.reshape(dims.product(lead), *row), rows, updates, reduction)
    return y.reshape(*x.shape)


def write_steps(cache: Term, update: Term, steps: Term, axis: int) -> Term:
    """`steps` are places along the axis, and broadcast to the dims of the update up to that."""
    lead, row = cache.shape[: axis + 1], cache.shape[axis + 1 :]
    grid = update.shape[: axis + 1]
    _require_shape(update, (*grid, *row))
    for own, whole in zip(grid[:axis], lead, strict=False):
        cache.require_at_least(whole, own, "a dim of the cache")
    rows = _row_numbers(lead, {axis: steps}, grid).broadcast(*grid)
    y = scatter_rows(cache.reshape(dims.product(lead), *row), rows, update)
    return y.reshape(*cache.shape)


def scatter_elements(
    x: Term, indices: Term, updates: Term, axis: int, reduction: str = "none"
) -> Term:
    _require_shape(updates, indices.shape)
    axis = normalize_axis(axis, x.rank)
    if x.rank != indices.rank:
        raise ShapeError(f"data and indices must have one rank, not {x.rank} and {indices.rank}")
    for other in range(x.rank):
        if other != axis:
            x.require_at_least(x.shape[other], indices.shape[other], f"axis {other} of the data")
    indices = _row_indices(x, indices, axis)
    lead, row = x.shape[: indices.rank], x.shape[indices.rank :]
    rows = _row_numbers(lead, {axis: indices}, indices.shape)
    y = scatter_rows(x.reshape(dims.product(lead), *row), rows, updates, reduction)
    return y.reshape(*x.shape)


def one_hot(indices: Term, depth: Dim, on: Term, off: Operand, axis: int = -1) -> Term:
    """An index outside [0, depth) switches nothing on."""
    indices.require_at_least(depth, 0, "the depth")
    classes = positions(indices.b, depth).along(axis, indices.rank + 1)
    return on.where(indices.cast(INT64).unsqueeze(axis).equals(classes), off)


def reverse_prefixes(x: Term, lengths: Term) -> Term:
    """x[time, batch, ...] with the first `lengths[batch]` steps of each sequence reversed."""
    steps, batch, *rest = x.shape
    time = positions(x.b, steps).unsqueeze(1)
    lengths = lengths.cast(INT64).reshape(batch)
    source = (lengths - 1 - time).where(time < lengths, time)
    return x.reshape(steps * batch, *rest).take(source * batch + positions(x.b, batch), 0)
