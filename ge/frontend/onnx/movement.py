"""Converters of operators that make, select and rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.dtypes import from_numpy
from ge.errors import ModelError, ShapeError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.converter import (
    OnnxBuilder,
    composes,
    converts,
    known_dim,
    known_ints,
    static,
)
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, FLOAT64, INT64, Array
from ge.ops.checks import normalize_axes, normalize_axis
from ge.ops.compose import reshaping
from ge.ops.compose.terms import Term, positions
from ge.ops.elementwise import Ceil, Div, Sign
from ge.ops.host import Require
from ge.ops.movement import BroadcastToD, ConcatD, PadV3D, RangeD

IntList = Sequence[int] | None


@converts("Constant")
def constant(
    b: OnnxBuilder,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    for given, dtype in (
        *((value, None), (sparse_value, None)),
        *((value_float, FLOAT32), (value_floats, FLOAT32)),
        *((value_int, INT64), (value_ints, INT64)),
    ):
        if given is not None:
            if dtype is None and not isinstance(given, np.ndarray):
                raise ModelError("its value is not a tensor")
            return b.const(given, dtype)
    raise ModelError("it has no value")


@converts("ConstantOfShape")
def constant_of_shape(b: OnnxBuilder, shape: Value, *, value: Array | None = None) -> Value:
    fill = b.const(np.float32(0) if value is None else value.reshape(()))
    return b(BroadcastToD(shape=tuple(run_time.sizes(b, shape, "the shape"))), fill)


@composes("Range")
def arange(b: OnnxBuilder, start: Term, limit: Term, delta: Term, *, stash_type: int = 1) -> Term:
    dtype = start.dtype
    start, limit, delta = (x.reshape() for x in (start, limit, delta))
    _require_step(delta)
    if dtype.kind == "i":
        return _integer_range(b, start, limit, delta)
    if dtype.itemsize < 4:
        start, limit, delta = (x.cast(element_type(stash_type)) for x in (start, limit, delta))
    steps = (limit - start).cast(FLOAT64) / delta.cast(FLOAT64)
    count = run_time.length(b, steps.apply(Ceil()).cast(INT64), "the length")
    return (positions(b, count, start.dtype) * delta + start).cast(dtype)


def _require_step(step: Term) -> None:
    if step.value.const is None:
        step.b.node(Require(cause="the step is 0"), [(~step.equals(0)).value])
    elif not step.value.const:
        raise ShapeError("the step is 0")


def _integer_range(b: OnnxBuilder, start: Term, limit: Term, delta: Term) -> Term:
    dtype, step = start.dtype, delta.value.const
    if step is not None and start.value.known is not None and limit.value.known is not None:
        first, last = known_dim(start, "the start"), known_dim(limit, "the limit")
        return Term(b, b(RangeD(start=first, limit=last, delta=int(step), dtype=from_numpy(dtype))))
    if step == 1 and start.value.const == 0:
        return positions(b, run_time.length(b, limit, "the limit"), dtype)
    start, limit, delta = (x.cast(INT64) for x in (start, limit, delta))
    count = run_time.length(b, (limit - start + delta - delta.apply(Sign())) / delta, "the length")
    return (positions(b, count) * delta + start).cast(dtype)


@converts("Shape")
def shape_of(b: OnnxBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.dims(x.shape[start:end])


@converts("Size")
def size_of(b: OnnxBuilder, x: Value) -> Value:
    return b.dims(np.array(x.type.size, object))


@converts("Identity")
def identity(b: OnnxBuilder, x: Value) -> Value:
    return x


@converts("Flatten")
def flatten(b: OnnxBuilder, x: Value, *, axis: int = 1) -> Value:
    return reshaping.flatten(b, x, axis)


@converts("Squeeze")
def squeeze(b: OnnxBuilder, x: Value, which: Value | None = None, *, axes: IntList = None) -> Value:
    if which is None and not axes:
        return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if not _drops(b, dim, axis)])
    return reshaping.squeeze(b, b.checks, x, known_ints(which or axes, "the axes"))


def _drops(b: OnnxBuilder, dim: Dim, axis: int) -> bool:
    """Whether a Squeeze without axes takes a dim as 1. A guard ensures that it is right."""
    if isinstance(dim, int):
        return dim == 1
    gap = dims.distance(dim, 1)
    if -gap in b.graph.guards:  # an earlier node has required it
        return True
    if dims.provably_le(1, gap):
        return False
    drops, cause = b.guesses.is_one(b.name, axis, dim)
    b.checks.require(-gap if drops else gap - 1, cause)
    b.keep_guards(b.checks, "Squeeze")  # ahead of the guard on the sizes, which says less
    return drops


@converts("Unsqueeze")
def unsqueeze(
    b: OnnxBuilder, x: Value, which: Value | None = None, *, axes: IntList = None
) -> Value:
    return reshaping.unsqueeze(b, x, known_ints(which or axes, "the axes"))


@converts("Transpose")
def transpose(b: OnnxBuilder, x: Value, *, perm: IntList = None) -> Value:
    y = b.transpose(x, range(x.rank)[::-1] if perm is None else perm)
    if x.rank == 2 and y is not x and (found := b.blocked.get(x)):
        b.blocked[y] = found._replace(transposed=not found.transposed)
    return y


@converts("Expand")
def expand(b: OnnxBuilder, x: Value, shape: Value) -> Value:
    target = b.checks.broadcast(x.shape, tuple(run_time.sizes(b, shape, "the shape")))
    return x if target == x.shape else b(BroadcastToD(shape=target), x)


@converts("Tile")
def tile(b: OnnxBuilder, x: Value, repeats: Value) -> Value:
    counts = run_time.sizes(b, run_time.counted(b, repeats, x.rank), "the repeats")
    return reshaping.tile(b, x, counts, x.shape)


@converts("Concat")
def concat(b: OnnxBuilder, *parts: Value, axis: int) -> Value:
    return b(ConcatD(concat_dim=normalize_axis(axis, parts[0].rank)), *parts)


@converts("Split")
def split(
    b: OnnxBuilder,
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    split: IntList = None,
    num_outputs: int | None = None,
) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    total, count = x.shape[axis], len(b.wanted)
    if sizes is not None or split:
        lengths = run_time.sizes(b, sizes or split, "the split")
    elif num_outputs is None:
        lengths = [total // count] * count
    else:
        share = dims.ceil_div(total, num_outputs)
        lengths = [share] * (count - 1) + [total - share * (count - 1)]
    if len(lengths) != count:
        raise ShapeError(f"it has {count} outputs but {len(lengths)} sizes")
    return reshaping.split(b, b.checks, x, axis, lengths)


def _clamped_index(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """An index that may count from the end, clamped to [low, high]."""
    negative = dims.maximum(0, dims.minimum(-index, 1))
    return dims.minimum(dims.maximum(index + negative * size, low), high)


def _slice_by_gathering(b: OnnxBuilder, x: Term, axes: Sequence[int], *bounds: Value) -> Value:
    """For steps that only a run can tell. `bounds` are the starts, the ends and the steps."""
    if len(normalize_axes(axes, x.rank)) != len(axes):
        raise ShapeError(f"the axes {axes} repeat")
    for index, axis in enumerate(axes):
        begin, stop, step = (Term(b, y).reshape(len(axes)).at(0, index).cast(INT64) for y in bounds)
        _require_step(step)
        size, back = x.shape[axis], (step < 0).cast(INT64)
        begin, stop = ((y + size).where(y < 0, y) for y in (begin, stop))
        last, step = -back + size, step.clip(-(2**62), 2**62)  # which cannot overflow
        x = x.take(_integer_range(b, begin.clip(0, last), stop.clip(-back, last), step), axis)
    return x.value


@converts("Slice")
def slice_(
    b: OnnxBuilder,
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    which: Value | None = None,
    strides: Value | None = None,
    *,
    starts: IntList = None,
    ends: IntList = None,
    axes: IntList = None,
) -> Value:
    lists = (x.type.size for x in (which, first, last, strides) if x)
    if (count := next((n for n in lists if isinstance(n, int)), None)) is not None:
        first, last, strides = (run_time.counted(b, x, count) for x in (first, last, strides))
    elif first and last and not (which or strides or b.guesses.inputs_decide(first.type.size)):
        # The data decide how many axes are cut, so the lists go on to take the others whole.
        given = first.type.size
        b.checks.at_least(x.rank - given, 0, "the rank minus the number of starts")
        first, last = (
            Term(b, ends).reshape(given).pad({0: (0, x.rank - given)}, fill).value
            for ends, fill in ((first, 0), (last, dims.MAX_SYMBOL))
        )
    if first and last and strides and strides.const is None:
        listed = known_ints(which or range(static(strides.type.size, "the step count")), "the axes")
        return _slice_by_gathering(b, Term(b, x), listed, first, last, strides)
    begins = run_time.offsets(b, first or starts, "the start", saturate=True)
    stops = run_time.offsets(b, last or ends, "the end", saturate=True)
    listed = known_ints(which or axes or range(len(begins)), "the axes")
    steps = known_ints(strides or [1] * len(begins), "the steps")
    spans = {}
    for axis, begin, stop, step in zip(listed, begins, stops, steps, strict=True):
        axis = normalize_axis(axis, x.rank)
        size = x.shape[axis]
        if axis in spans:
            raise ShapeError(f"the axes {listed} repeat")
        longest = max(dims.bounds(size)[1], 1)  # any longer step takes one element too
        step = max(-longest, min(step, longest))
        low, high = (0, size) if step > 0 else (-1, size - 1)
        spans[axis] = (
            _clamped_index(begin, size, 0, high),
            _clamped_index(stop, size, low, high),
            step,
        )
    return b.slice(x, spans)


@converts("Pad")
def pad(
    b: OnnxBuilder,
    x: Value,
    counts: Value | None = None,
    fill: Value | None = None,
    which: Value | None = None,
    *,
    mode: str = "constant",
    pads: IntList = None,
    value: float = 0.0,
) -> Value:
    axes = known_ints(which or range(x.rank), "the axes")
    given = run_time.offsets(b, run_time.counted(b, counts or pads, 2 * len(axes)), "the pads")
    if len(given) != 2 * len(axes):
        raise ShapeError(f"it has {len(given)} pads for {len(axes)} axes")
    paddings: list[Dim] = [0] * (2 * x.rank)
    for index, axis in enumerate(axes):
        position = 2 * normalize_axis(axis, x.rank)
        paddings[position : position + 2] = given[index :: len(axes)]
    if fill is None or fill.type.size == 0:
        fill = b.scalar(value, x)
    return b(PadV3D(paddings=tuple(paddings), mode=mode), x, fill)


@composes("CenterCropPad")
def center_crop_pad(b: OnnxBuilder, x: Term, shape: Term, *, axes: IntList = None) -> Term:
    margins = {}
    lengths = run_time.sizes(b, shape, "the shape")
    for axis, length in zip(axes or range(x.rank), lengths, strict=True):
        extra = length - x.shape[normalize_axis(axis, x.rank)]
        before = Div.dim_formula(extra, 2)
        margins[axis] = before, extra - before
    return x.pad(margins)


@composes("DepthToSpace")
def depth_to_space(b: OnnxBuilder, x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    x = x.move_axis(1, -1)  # channels last, as the convolutions around it keep them
    if {"DCR": True, "CRD": False}[mode]:
        y = x.reshape(batch, height, width, blocksize, blocksize, depth).move_axis(3, 2)
    else:
        y = x.reshape(batch, height, width, depth, blocksize, blocksize).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, height * blocksize, width * blocksize, depth).move_axis(-1, 1)


@composes("SpaceToDepth")
def space_to_depth(b: OnnxBuilder, x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    y = x.move_axis(1, -1).reshape(batch, height, blocksize, width, blocksize, channels)
    y = y.transpose(0, 1, 3, *{"DCR": (2, 4, 5), "CRD": (5, 2, 4)}[mode])
    return y.reshape(batch, height, width, channels * blocksize**2).move_axis(-1, 1)
