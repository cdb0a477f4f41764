"""Ops that slice, gather and count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ge.dtypes import from_numpy
from ge.errors import ShapeError, UnsupportedError
from ge.frontend.graphs.lowering import (
    OpBuilder,
    known_dim,
    known_dims,
    known_elements,
    known_int,
    known_ints,
)
from ge.frontend.graphs.schema import defines
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import INT64
from ge.ops import movement as ir
from ge.ops.base import Ints
from ge.ops.checks import common_dtype, float_dtype, normalize_axis
from ge.ops.compose.terms import positions
from ge.ops.elementwise import Add, Equal, Mul, SelectV2


@defines("Slice", "x #offsets #size")
def slice_(b: OpBuilder, x: Value, offsets: Value, size: Value) -> Value:
    starts, sizes = known_dims(offsets, "offsets"), known_dims(size, "size")
    if not len(starts) == len(sizes) == x.rank:
        raise ShapeError(f"it needs an offset and a size for each axis of {x.type}")
    spans = {}
    for axis, (start, count, length) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        count = length - start if count == -1 else count
        b.checks.at_least(start, 0, "an offset")
        b.checks.at_least(count, 0, "a size")
        b.checks.at_least(length, start + count, f"axis {axis}")
        spans[axis] = (start, start + count, 1)
    return b.slice(x, spans)


@defines("SliceD")
def slice_d(b: OpBuilder, x: Value, *, offsets: Ints, size: Ints) -> Value:
    return slice_(b, x, b.dims(offsets), b.dims(size))


@defines("Crop", "x #size")
def crop(b: OpBuilder, x: Value, size: Value, *, axis: int = 2, offsets: Ints) -> Value:
    """Caffe's: from `axis` on, the result has the shape of `size`. One offset serves every axis."""
    axis = normalize_axis(axis, x.rank)
    starts = (0,) * axis + (offsets * (x.rank - axis) if len(offsets) == 1 else offsets)
    return slice_(b, x, b.dims(starts), b.dims((*x.shape[:axis], *size.shape[axis:])))


class _Masks(NamedTuple):
    """TensorFlow's: bit i concerns entry i of begin, end and strides."""

    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int


def _from_start(index: Dim, size: Dim) -> Dim:
    """An index that may count from the end."""
    return index + dims.maximum(0, dims.minimum(-index, 1)) * size


def _strided_slice(
    b: OpBuilder, x: Value, begin: Sequence[Dim], end: Sequence[Dim], strides: Ints, masks: _Masks
) -> Value:
    if not len(begin) == len(end) == len(strides) or 0 in strides:
        raise ShapeError("begin, end and strides must have one length, and no stride may be 0")
    flags = [_Masks(*(mask >> i & 1 for mask in masks)) for i in range(len(begin))]
    skipped = x.rank - sum(not (flag.ellipsis or flag.new_axis) for flag in flags)
    if skipped < 0 or sum(flag.ellipsis for flag in flags) > 1:
        raise ShapeError(f"it has too many entries or ellipses for {x.type}")
    spans: dict[int, tuple[Dim, Dim, int]] = {}
    shape: list[Dim] = []
    axis = 0
    for first, last, step, flag in zip(begin, end, strides, flags, strict=True):
        if flag.ellipsis or flag.new_axis:
            shape += x.shape[axis : axis + skipped] if flag.ellipsis else [1]
            axis += skipped * flag.ellipsis
            continue
        size = x.shape[axis]
        first, last = _from_start(first, size), _from_start(last, size)
        if flag.shrink_axis:
            b.checks.at_least(first, 0, f"the index on axis {axis}")
            b.checks.at_least(size, first + 1, f"axis {axis}")
            spans[axis] = (first, first + 1, 1)
        else:
            low, high = (0, size) if step > 0 else (-1, size - 1)
            first, last = (dims.minimum(dims.maximum(i, low), high) for i in (first, last))
            whole = (low, high) if step > 0 else (high, low)
            spans[axis] = (whole[0] if flag.begin else first, whole[1] if flag.end else last, step)
            shape.append(ir.range_length(*spans[axis]))
        axis += 1
    return b.reshape(b.slice(x, spans), (*shape, *x.shape[axis:]))


@defines("StridedSliceD")
def strided_slice_d(
    b: OpBuilder,
    x: Value,
    *,
    begin: Ints,
    end: Ints,
    strides: Ints,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    masks = _Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return _strided_slice(b, x, begin, end, strides, masks)


@defines("StridedSlice", "x #begin #end #strides")
@defines("StridedSliceV2", "x #begin #end #axes? #strides?")
def strided_slice(
    b: OpBuilder,
    x: Value,
    begin: Value,
    end: Value,
    *rest: Value | None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    axes, strides = (None, *rest)[-2:]
    masks = _Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    firsts, lasts = known_dims(begin, "begin"), known_dims(end, "end")
    steps = known_ints(strides, "strides") if strides else (1,) * len(firsts)
    if axes is None:
        return _strided_slice(b, x, firsts, lasts, steps, masks)
    listed = [normalize_axis(axis, x.rank) for axis in known_ints(axes, "axes")]
    if not len(set(listed)) == len(listed) == len(firsts) == len(lasts) == len(steps):
        raise ShapeError("begin, end, axes and strides must have one length, and no axis twice")
    if ellipsis_mask or new_axis_mask:
        raise UnsupportedError("axes cannot be combined with ellipsis_mask or new_axis_mask")
    spans = dict(zip(listed, zip(firsts, lasts, steps, strict=True), strict=True))
    full = [spans.get(axis, (0, size, 1)) for axis, size in enumerate(x.shape)]
    by_axis = _Masks(*(sum((m >> i & 1) << axis for i, axis in enumerate(listed)) for m in masks))
    firsts, lasts = [span[0] for span in full], [span[1] for span in full]
    return _strided_slice(b, x, firsts, lasts, tuple(span[2] for span in full), by_axis)


def _gather(
    b: OpBuilder, x: Value, indices: Value, axis: int, batch_dims: int, negative: bool
) -> Value:
    axis = normalize_axis(axis, x.rank)
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not 0 <= batch_dims <= min(axis, indices.rank):
        raise ShapeError(f"batch_dims must lie between 0 and {min(axis, indices.rank)}")
    if batch_dims == 0:
        return b(ir.GatherV2D(axis=axis, negative_index_support=negative), x, indices)
    batch = b.checks.equal_shapes(x.shape[:batch_dims], indices.shape[:batch_dims], "batch dims")
    parts = batch, x.shape[batch_dims:axis], indices.shape[batch_dims:], x.shape[axis + 1 :]
    count, outer, taken, inner = map(dims.product, parts)
    if not negative:  # GatherElements would let a negative index count from the end
        indices = b(ir.GatherV2D(axis=0), positions(b, x.shape[axis]).value, indices)
    spread = b.reshape(indices, (count, 1, taken, 1))
    index = b(ir.BroadcastToD(shape=(count, outer, taken, inner)), spread)
    y = b(ir.GatherElements(dim=2), b.reshape(x, (count, outer, x.shape[axis], inner)), index)
    return b.reshape(y, [dim for part in parts for dim in part])


@defines("GatherV2", "x #indices #axis")
def gather_v2(
    b: OpBuilder,
    x: Value,
    indices: Value,
    axis: Value,
    *,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Value:
    return _gather(b, x, indices, known_int(axis, "axis"), batch_dims, negative_index_support)


@defines("GatherV2D", "x #indices")
def gather_v2d(b: OpBuilder, x: Value, indices: Value, *, axis: int) -> Value:
    return _gather(b, x, indices, axis, 0, False)


@defines("Gather", "x #indices")
def gather(
    b: OpBuilder,
    x: Value,
    indices: Value,
    *,
    validate_indices: bool = True,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Value:
    axis = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return _gather(b, x, indices, axis, batch_dims, negative_index_support)


@defines("GatherElements", "x #index")
def gather_elements(b: OpBuilder, x: Value, index: Value, *, dim: int = 0) -> Value:
    return b(ir.GatherElements(dim=normalize_axis(dim, x.rank)), x, index)


@defines("GatherD", "x #dim #index")
def gather_d(b: OpBuilder, x: Value, dim: Value, index: Value) -> Value:
    return gather_elements(b, x, index, dim=known_int(dim, "dim"))


@defines("Range", "start limit delta")
def arange(b: OpBuilder, start: Value, limit: Value, delta: Value) -> Value:
    dtype = common_dtype(start.type, limit.type, delta.type)
    if dtype.kind in "iu":
        first, last = known_dim(start, "start"), known_dim(limit, "limit")
        step = known_int(delta, "delta")
        return b(ir.RangeD(start=first, limit=last, delta=step, dtype=from_numpy(dtype)))
    float_dtype(start.type)
    numbers = [
        float(a.item()) for x in (start, limit, delta) if (a := known_elements(x)) is not None
    ]
    if len(numbers) != 3:
        raise UnsupportedError("a range of floats must have constant bounds")
    steps = positions(b, math.ceil((numbers[1] - numbers[0]) / numbers[2]), dtype).value
    return b(Add(), b(Mul(), steps, b.reshape(delta, ())), b.reshape(start, ()))


@defines("OneHot", "#x #depth on_value off_value")
def one_hot(
    b: OpBuilder, x: Value, depth: Value, on_value: Value, off_value: Value, *, axis: int = -1
) -> Value:
    if x.dtype.kind not in "iu":
        raise ShapeError(f"x must be integers, not {x.dtype}")
    axis, count = normalize_axis(axis, x.rank + 1), known_dim(depth, "depth")
    b.checks.at_least(count, 0, "depth")
    indices = b.reshape(b.cast(x, INT64), (*x.shape[:axis], 1, *x.shape[axis:]))
    classes = positions(b, count).reshape(count, *[1] * (x.rank - axis)).value
    hit = b(Equal(), indices, classes)
    return b(SelectV2(), hit, b.reshape(on_value, ()), b.reshape(off_value, ()))
