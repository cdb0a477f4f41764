"""Converters of operators that make, select and rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ge.dtypes import DataType, from_numpy
from ge.errors import ModelError, ShapeError, UnsupportedError
from ge.frontend.onnx.converter import OnnxBuilder, converts, known_dims, known_ints
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import BOOL, FLOAT32, INT64, Array
from ge.ops.checks import normalize_axes, normalize_axis
from ge.ops.elementwise import Add, LessEqual, Mul, SelectV2
from ge.ops.movement import BroadcastToD, ConcatD, GatherElements, GatherV2D, PadV3D, RangeD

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
    return b(BroadcastToD(shape=tuple(known_dims(shape, "the shape"))), fill)


@converts("Range")
def arange(b: OnnxBuilder, start: Value, limit: Value, delta: Value) -> Value:
    if start.dtype.kind == "i":
        (first,), (last,) = known_dims(start, "the start"), known_dims(limit, "the limit")
        (step,) = known_ints(delta, "the step")
        return b(RangeD(start=first, limit=last, delta=step, dtype=from_numpy(start.dtype)))
    if start.const is None or limit.const is None or delta.const is None:
        raise UnsupportedError("a range of floats must have constant bounds")
    count = int(np.ceil((limit.const.item() - start.const.item()) / delta.const.item()))
    steps = b.cast(_positions(b, count), start.dtype)
    return b(Add(), b(Mul(), steps, b.reshape(delta, ())), b.reshape(start, ()))


def _positions(b: OnnxBuilder, count: Dim) -> Value:
    return b(RangeD(start=0, limit=count, delta=1, dtype=DataType.INT64))


@converts("Shape")
def shape_of(b: OnnxBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.dims(x.shape[start:end])


@converts("Size")
def size_of(b: OnnxBuilder, x: Value) -> Value:
    return b.dims(np.array(x.type.size, object))


@converts("Identity")
def identity(b: OnnxBuilder, x: Value) -> Value:
    return x


@converts("Dropout")
def dropout(
    b: OnnxBuilder,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if training is not None and (training.const is None or training.const.any()):
        raise UnsupportedError("training mode is not supported")
    keep = b.const(1, BOOL if b.opset >= 10 else x.dtype)
    return [x, b(BroadcastToD(shape=x.shape), keep)]


@converts("Reshape")
def reshape(b: OnnxBuilder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    target = known_dims(shape, "the shape")
    if not allowzero:
        if 0 in target[x.rank :]:
            raise ShapeError(f"the shape {target} copies a dim that {x.type} lacks")
        target = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(target)]
    if -1 in target:
        axis = target.index(-1)
        rest = dims.product(target[:axis] + target[axis + 1 :])
        if target.count(-1) > 1 or rest == 0:
            raise ShapeError(f"the shape {target} is ambiguous")
        target[axis] = dims.floor_div(x.type.size, rest)
    return b.reshape(x, target)


@converts("Flatten")
def flatten(b: OnnxBuilder, x: Value, *, axis: int = 1) -> Value:
    if axis != x.rank:
        axis = normalize_axis(axis, x.rank)
    return b.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(b: OnnxBuilder, x: Value, which: Value | None = None, *, axes: IntList = None) -> Value:
    if which is None and not axes:
        # A dynamic dim that turned out to be 1 would change the rank.
        for axis, dim in enumerate(x.shape):
            if isinstance(dim, dims.Expr):
                distance = dims.maximum(dim - 1, 1 - dim)
                b.checks.at_least(distance, 1, f"the distance of the unlisted axis {axis} from 1")
        return b.reshape(x, [dim for dim in x.shape if dim != 1])
    dropped = normalize_axes(known_ints(which or axes, "the axes"), x.rank)
    for axis in dropped:
        b.checks.equal(x.shape[axis], 1, f"the squeezed axis {axis} and 1")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(
    b: OnnxBuilder, x: Value, which: Value | None = None, *, axes: IntList = None
) -> Value:
    listed = known_ints(which or axes, "the axes")
    added = normalize_axes(listed, x.rank + len(listed))
    if len(added) != len(listed):
        raise ShapeError(f"the axes {listed} repeat")
    shape = list(x.shape)
    for axis in added:
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@converts("Transpose")
def transpose(b: OnnxBuilder, x: Value, *, perm: IntList = None) -> Value:
    return b.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@converts("Expand")
def expand(b: OnnxBuilder, x: Value, shape: Value) -> Value:
    target = b.checks.broadcast(x.shape, tuple(known_dims(shape, "the shape")))
    return x if target == x.shape else b(BroadcastToD(shape=target), x)


@converts("Tile")
def tile(b: OnnxBuilder, x: Value, repeats: Value) -> Value:
    pairs = list(zip(known_dims(repeats, "the repeats"), x.shape, strict=True))
    spread = b.reshape(x, [dim for _, size in pairs for dim in (1, size)])
    copies = b(BroadcastToD(shape=tuple(dim for pair in pairs for dim in pair)), spread)
    return b.reshape(copies, [count * size for count, size in pairs])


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
        lengths = known_dims(sizes or split, "the split")
    elif num_outputs is None:
        lengths = [total // count] * count
    else:
        share = dims.ceil_div(total, num_outputs)
        lengths = [share] * (count - 1) + [total - share * (count - 1)]
    if len(lengths) != count:
        raise ShapeError(f"it has {count} outputs but {len(lengths)} sizes")
    for length in lengths:
        b.checks.at_least(length, 0, "the size of a part")
    ends = list(accumulate(lengths))
    b.checks.equal(ends[-1], total, "the sum of the parts and the split axis")
    return [b.slice(x, {axis: (end - n, end, 1)}) for n, end in zip(lengths, ends, strict=True)]


def _clamped_index(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """An index that may count from the end, clamped to [low, high]."""
    negative = dims.maximum(0, dims.minimum(-index, 1))
    return dims.minimum(dims.maximum(index + negative * size, low), high)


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
    begins, stops = known_dims(first or starts, "the start"), known_dims(last or ends, "the end")
    listed = known_ints(which or axes or range(len(begins)), "the axes")
    steps = known_ints(strides or [1] * len(begins), "the steps")
    spans = {}
    for axis, begin, stop, step in zip(listed, begins, stops, steps, strict=True):
        axis = normalize_axis(axis, x.rank)
        size = x.shape[axis]
        if axis in spans:
            raise ShapeError(f"the axes {listed} repeat")
        low, high = (0, size) if step > 0 else (-1, size - 1)
        spans[axis] = (
            _clamped_index(begin, size, 0, high),
            _clamped_index(stop, size, low, high),
            step,
        )
    return b.slice(x, spans)


@converts("Gather")
def gather(b: OnnxBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    op = GatherV2D(axis=normalize_axis(axis, x.rank), negative_index_support=True)
    return b(op, x, indices)


@converts("GatherElements")
def gather_elements(b: OnnxBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b(GatherElements(dim=normalize_axis(axis, x.rank)), x, indices)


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
    given = known_dims(counts or pads, "the pads")
    axes = known_ints(which or range(x.rank), "the axes")
    if len(given) != 2 * len(axes):
        raise ShapeError(f"it has {len(given)} pads for {len(axes)} axes")
    paddings: list[Dim] = [0] * (2 * x.rank)
    for index, axis in enumerate(axes):
        position = 2 * normalize_axis(axis, x.rank)
        paddings[position : position + 2] = given[index :: len(axes)]
    if fill is None or fill.type.size == 0:
        fill = b.scalar(value, x)
    return b(PadV3D(paddings=tuple(paddings), mode=mode), x, fill)


@converts("Trilu")
def trilu(b: OnnxBuilder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = x.shape[-2:]
    diagonal = b.reshape(_positions(b, rows), (rows, 1))
    if k is not None:
        diagonal = b(Add(), diagonal, b.reshape(k, ()))
    column = _positions(b, columns)
    keep = b(LessEqual(), diagonal, column) if upper else b(LessEqual(), column, diagonal)
    return b(SelectV2(), keep, x, b.scalar(0, x))
