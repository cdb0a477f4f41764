"""Ops that change shapes, and that join, split and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence

from ge.dtypes import DataType, to_numpy
from ge.errors import ShapeError
from ge.frontend.graphs.attributes import TypeNumber
from ge.frontend.graphs.lowering import (
    OpBuilder,
    choose,
    known_dims,
    known_int,
    known_ints,
    static,
)
from ge.frontend.graphs.schema import defines
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ops.base import Ints
from ge.ops.checks import normalize_axes, normalize_axis, require_rank
from ge.ops.compose import reshaping
from ge.ops.compose.terms import Term, positions
from ge.ops.movement import BroadcastToD, ConcatD, PadV3D


def _fill_in(sizes: Sequence[Dim], rest: Dim) -> list[Dim]:
    if sizes.count(-1) > 1:
        raise ShapeError(f"{list(sizes)} has more than one -1")
    return [rest if size == -1 else size for size in sizes]


@defines("Reshape", "x #shape")
def reshape(b: OpBuilder, x: Value, shape: Value, *, axis: int = 0, num_axes: int = -1) -> Value:
    """The shape replaces `num_axes` axes from `axis`. A 0 keeps a dim, if x then still fits."""
    first = axis + x.rank + 1 if axis < 0 else axis
    end = x.rank if num_axes == -1 else first + num_axes
    if not 0 <= first <= end <= x.rank:
        raise ShapeError(f"{x.type} does not have {num_axes} axes from axis {axis}")
    given = known_dims(shape, "shape")
    kept = [x.shape[i] if dim == 0 and i < x.rank else dim for i, dim in enumerate(given, first)]
    target = [*x.shape[:first], *kept, *x.shape[end:]]
    if x.type.size == 0 and 0 not in target and -1 not in target:
        target = [*x.shape[:first], *given, *x.shape[end:]]
    rest = dims.missing_factor(x.shape, (dim for dim in target if dim != -1))
    return b.reshape(x, _fill_in(target, rest))


@defines("Flatten")
def flatten(b: OpBuilder, x: Value, *, axis: int = 1) -> Value:
    return reshaping.flatten(b, x, axis)


@defines("FlattenV2")
def flatten_v2(b: OpBuilder, x: Value, *, axis: int = 1, end_axis: int = -1) -> Value:
    first, last = normalize_axis(axis, x.rank), normalize_axis(end_axis, x.rank)
    if first > last:
        raise ShapeError(f"axis {axis} lies after end_axis {end_axis}")
    merged = dims.product(x.shape[first : last + 1])
    return b.reshape(x, (*x.shape[:first], merged, *x.shape[last + 1 :]))


@defines("Squeeze")
def squeeze(b: OpBuilder, x: Value, *, axis: Ints = ()) -> Value:
    if not axis:
        kept = (static(dim, "a dim that may or may not be 1") for dim in x.shape)
        return b.reshape(x, [dim for dim in kept if dim != 1])
    return reshaping.squeeze(b, b.checks, x, axis)


@defines("Unsqueeze")
def unsqueeze(b: OpBuilder, x: Value, *, axes: Ints = ()) -> Value:
    return reshaping.unsqueeze(b, x, axes)


@defines("ExpandDims", "x #axis")
def expand_dims(b: OpBuilder, x: Value, axis: Value) -> Value:
    return unsqueeze(b, x, axes=(known_int(axis, "axis"),))


@defines("Shape")
def shape_of(b: OpBuilder, x: Value, *, dtype: TypeNumber = DataType.INT32) -> Value:
    choose("dtype", to_numpy(dtype).name, "int32", "int64")
    return b.dims(x.shape, to_numpy(dtype))


@defines("TransposeD")
def transpose_d(b: OpBuilder, x: Value, *, perm: Ints) -> Value:
    return b.transpose(x, [normalize_axis(axis, x.rank) for axis in perm])


@defines("Transpose", "x #perm")
def transpose(b: OpBuilder, x: Value, perm: Value) -> Value:
    return transpose_d(b, x, perm=known_ints(perm, "perm"))


@defines("Permute")
def permute(b: OpBuilder, x: Value, *, order: Ints = (0,)) -> Value:
    """As in Caffe, the axes that are not listed follow in their own order."""
    first = [normalize_axis(axis, x.rank) for axis in order]
    return b.transpose(x, [*first, *(axis for axis in range(x.rank) if axis not in first)])


@defines("ReverseV2D")
def reverse_d(b: OpBuilder, x: Value, *, axis: Ints) -> Value:
    return b.slice(x, {i: (x.shape[i] - 1, -1, -1) for i in normalize_axes(axis, x.rank)})


@defines("ReverseV2", "x #axis")
def reverse(b: OpBuilder, x: Value, axis: Value) -> Value:
    return reverse_d(b, x, axis=known_ints(axis, "axis"))


def _channels_last(b: OpBuilder, x: Value, block_size: int, data_format: str) -> Term:
    choose("data_format", data_format, "NHWC", "NCHW")
    require_rank(x.type, 4, "x")
    b.checks.at_least(block_size, 1, "block_size")
    return Term(b, x).move_axis(data_format.index("C"), 3)


@defines("SpaceToDepth")
def space_to_depth(b: OpBuilder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    image, side = _channels_last(b, x, block_size, data_format), block_size
    count, height, width, channels = image.shape
    blocks = image.reshape(count, height // side, side, width // side, side * channels)
    y = blocks.move_axis(2, 3).reshape(count, height // side, width // side, side**2 * channels)
    return y.move_axis(3, data_format.index("C")).value


@defines("DepthToSpace")
def depth_to_space(
    b: OpBuilder, x: Value, *, block_size: int, mode: str = "DCR", data_format: str = "NHWC"
) -> Value:
    choose("mode", mode, "DCR", "CRD")
    image, side = _channels_last(b, x, block_size, data_format), block_size
    count, height, width, depth = image.shape
    channels = depth // side**2
    if mode == "CRD":
        image = image.reshape(count, height, width, channels, side**2).move_axis(3, 4)
    blocks = image.reshape(count, height, width, side, side * channels)
    y = blocks.move_axis(3, 2).reshape(count, height * side, width * side, channels)
    return y.move_axis(3, data_format.index("C")).value


def _triangle(b: OpBuilder, x: Value, diagonal: int, is_lower: bool) -> Value:
    rows, columns = (positions(b, x.shape[normalize_axis(axis, x.rank)]) for axis in (-2, -1))
    offset = columns - rows.unsqueeze(1)
    return Term(b, x).where(offset <= diagonal if is_lower else offset >= diagonal, 0).value


@defines("Tril")
def lower_triangle(b: OpBuilder, x: Value, *, diagonal: int = 0) -> Value:
    return _triangle(b, x, diagonal, is_lower=True)


@defines("Triu")
def upper_triangle(b: OpBuilder, x: Value, *, diagonal: int = 0) -> Value:
    return _triangle(b, x, diagonal, is_lower=False)


@defines("ConcatD ConcatV2D", "x*")
def concat_d(b: OpBuilder, *x: Value, concat_dim: int, N: int = 1) -> Value:
    return b(ConcatD(concat_dim=normalize_axis(concat_dim, x[0].rank)), *x)


@defines("Concat", "#concat_dim x*")
def concat(b: OpBuilder, concat_dim: Value, *x: Value, N: int = 1) -> Value:
    return concat_d(b, *x, concat_dim=known_int(concat_dim, "concat_dim"))


@defines("ConcatV2", "x* #concat_dim")
def concat_v2(b: OpBuilder, *inputs: Value, N: int = 1) -> Value:
    return concat(b, inputs[-1], *inputs[:-1])


@defines("Pack", "x*")
def pack(b: OpBuilder, *x: Value, axis: int = 0, N: int = 1) -> Value:
    return concat_d(b, *(unsqueeze(b, part, axes=(axis,)) for part in x), concat_dim=axis)


def _split(b: OpBuilder, x: Value, axis: int, sizes: Sequence[Dim], count: int) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    if len(sizes) != count:
        raise ShapeError(f"num_split is {count}, but it has {len(sizes)} sizes")
    sizes = _fill_in(sizes, x.shape[axis] - sum(size for size in sizes if size != -1))
    return reshaping.split(b, b.checks, x, axis, sizes)


@defines("SplitD", "x", "y*")
def split_d(b: OpBuilder, x: Value, *, split_dim: int, num_split: int) -> list[Value]:
    share = x.shape[normalize_axis(split_dim, x.rank)] // num_split
    return _split(b, x, split_dim, [share] * num_split, num_split)


@defines("Split", "#split_dim x", "y*")
def split(b: OpBuilder, split_dim: Value, x: Value, *, num_split: int) -> list[Value]:
    return split_d(b, x, split_dim=known_int(split_dim, "split_dim"), num_split=num_split)


@defines("SplitVD", "x", "y*")
def split_vd(
    b: OpBuilder, x: Value, *, size_splits: Ints, split_dim: int, num_split: int
) -> list[Value]:
    return _split(b, x, split_dim, size_splits, num_split)


@defines("SplitV", "x #size_splits #split_dim", "y*")
def split_v(b: OpBuilder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    return _split(b, x, known_int(axis, "split_dim"), known_dims(sizes, "size_splits"), num_split)


@defines("Unpack", "x", "y*")
def unpack(b: OpBuilder, x: Value, *, num: int, axis: int = 0) -> list[Value]:
    return [squeeze(b, part, axis=(axis,)) for part in _split(b, x, axis, [1] * num, num)]


@defines("BroadcastToD")
def broadcast_to_d(b: OpBuilder, x: Value, *, shape: Ints) -> Value:
    return b(BroadcastToD(shape=shape), x)


@defines("BroadcastTo", "x #shape")
def broadcast_to(b: OpBuilder, x: Value, shape: Value) -> Value:
    return b(BroadcastToD(shape=tuple(known_dims(shape, "shape"))), x)


@defines("Fill", "#dims value")
def fill(b: OpBuilder, shape: Value, value: Value) -> Value:
    return b(BroadcastToD(shape=tuple(known_dims(shape, "dims"))), b.reshape(value, ()))


@defines("FillD", "value")
def fill_d(b: OpBuilder, value: Value, *, dims: Ints) -> Value:
    return broadcast_to_d(b, b.reshape(value, ()), shape=dims)


@defines("TileD")
def tile_d(b: OpBuilder, x: Value, *, multiples: Ints) -> Value:
    return tile(b, x, b.dims(multiples))


@defines("Tile", "x #multiples")
def tile(b: OpBuilder, x: Value, multiples: Value) -> Value:
    counts = known_dims(multiples, "multiples")
    if len(counts) < x.rank:
        raise ShapeError(f"it has {len(counts)} multiples for {x.type}")
    return reshaping.tile(b, x, counts, (*[1] * (len(counts) - x.rank), *x.shape))


def _paddings(paddings: Value, x: Value) -> list[Dim]:
    if len(counts := known_dims(paddings, "paddings")) != 2 * x.rank:
        raise ShapeError(f"paddings must have two entries for each axis of {x.type}")
    return counts


@defines("PadV3", "x #paddings constant_values?")
def pad_v3(
    b: OpBuilder,
    x: Value,
    paddings: Value,
    constant_values: Value | None = None,
    *,
    mode: str = "constant",
    paddings_contiguous: bool = True,
) -> Value:
    choose("mode", mode, "constant", "reflect", "edge")
    counts = _paddings(paddings, x)
    if not paddings_contiguous:
        counts = [count for axis in range(x.rank) for count in counts[axis :: x.rank]]
    if mode != "constant":
        for index, count in enumerate(counts):
            if count != 0:
                least = count + 1 if mode == "reflect" else 1
                b.checks.at_least(x.shape[index // 2], least, f"the padded axis {index // 2}")
    return b(PadV3D(paddings=tuple(counts), mode=mode), x, constant_values or b.scalar(0, x))


@defines("Pad", "x #paddings")
def pad(b: OpBuilder, x: Value, paddings: Value) -> Value:
    return pad_v3(b, x, paddings)


@defines("PadV2", "x #paddings constant_values")
def pad_v2(b: OpBuilder, x: Value, paddings: Value, constant_values: Value) -> Value:
    return pad_v3(b, x, paddings, b.reshape(constant_values, ()))


@defines("MirrorPad", "x #paddings")
def mirror_pad(b: OpBuilder, x: Value, paddings: Value, *, mode: str) -> Value:
    choose("mode", mode, "REFLECT", "SYMMETRIC")
    counts, skip = _paddings(paddings, x), int(mode == "REFLECT")
    for axis, size in enumerate(x.shape):
        before, after = counts[2 * axis : 2 * axis + 2]
        if (before, after) == (0, 0):
            continue
        for count in (before, after):
            b.checks.at_least(count, 0, "a padding")
            b.checks.at_least(size, count + skip, f"the padded axis {axis}")
        head = b.slice(x, {axis: (before - 1 + skip, skip - 1, -1)})
        tail = b.slice(x, {axis: (size - 1 - skip, size - 1 - skip - after, -1)})
        x = b(ConcatD(concat_dim=axis), head, x, tail)
    return x
