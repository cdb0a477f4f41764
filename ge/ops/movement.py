"""Operators that select and rearrange elements without computing on them."""

from __future__ import annotations

import numpy as np

from ge.dtypes import to_numpy
from ge.errors import ShapeError
from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.types import INT32, INT64, Array, TensorType
from ge.ops.base import Dims, Ints, Op
from ge.ops.checks import Checks, common_dtype, normalize_axis


def _natural_shape(check: Checks, shape: Shape) -> Shape:
    for dim in shape:
        check.at_least(dim, 0, "a dim of the result")
    return shape


class Reshape(Op):
    rearranges = True
    shape: Dims

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        y = x.with_shape(_natural_shape(check, self.shape))
        if x.size != y.size:
            check.equal(x.size, y.size, f"the sizes of {list(x.shape)} and {list(y.shape)}")
        return y

    def compute(self, x: Array) -> Array:
        return x.reshape(dims.concrete(self.shape))

    compute_dims = compute


class TransposeD(Op):
    rearranges = True
    perm: Ints

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise ShapeError(f"{list(self.perm)} is not a permutation of the axes of {x}")
        return x.with_shape(tuple(x.shape[axis] for axis in self.perm))

    def compute(self, x: Array) -> Array:
        return x.transpose(self.perm)

    compute_dims = compute


class StridedSliceD(Op):
    """Takes range(begin, end, stride) of every axis. Nothing wraps: -1 lies before element 0."""

    begin: Dims
    end: Dims
    strides: Ints

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        if not len(self.begin) == len(self.end) == len(self.strides) == x.rank or 0 in self.strides:
            raise ShapeError(f"it needs a begin, an end and a non-zero stride for each axis of {x}")
        spans = zip(self.begin, self.end, self.strides, strict=True)
        return x.with_shape(tuple(range_length(*span) for span in spans))

    def compute(self, x: Array) -> Array:
        ranges = map(range, dims.concrete(self.begin), dims.concrete(self.end), self.strides)
        index = (
            slice(r[0], r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges
        )
        return x[(*index, ...)]

    compute_dims = compute


def range_length(start: Dim, stop: Dim, step: int) -> Dim:
    span = stop - start if step > 0 else start - stop
    return dims.maximum(dims.ceil_div(span, abs(step)), 0)


class BroadcastToD(Op):
    shape: Dims

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        merged = check.broadcast(_natural_shape(check, self.shape), x.shape)
        check.equal_shapes(merged, self.shape, "the broadcast shape and the wanted one")
        return x.with_shape(self.shape)

    def compute(self, x: Array) -> Array:
        return np.broadcast_to(x, dims.concrete(self.shape))

    compute_dims = compute


class RangeD(Op):
    inputs = ""
    start: Dim
    limit: Dim
    delta: int
    dtype: int

    def infer(self, check: Checks) -> TensorType:
        if self.delta == 0:
            raise ShapeError("delta is 0")
        return TensorType(to_numpy(self.dtype), (range_length(self.start, self.limit, self.delta),))

    def compute(self) -> Array:
        values = np.arange(*dims.concrete((self.start, self.limit, self.delta)), dtype=np.int64)
        return np.asarray(values, to_numpy(self.dtype))


class ConcatD(Op):
    inputs = "x*"
    concat_dim: int

    def infer(self, check: Checks, *x: TensorType) -> TensorType:
        axis = normalize_axis(self.concat_dim, x[0].rank)
        others = (*x[0].shape[:axis], *x[0].shape[axis + 1 :])
        for part in x:
            if part.rank != x[0].rank:
                raise ShapeError(f"its inputs must have one rank, but are {x[0]} and {part}")
            rest = (*part.shape[:axis], *part.shape[axis + 1 :])
            others = check.equal_shapes(others, rest, f"the dims beside axis {axis}")
        length = dims.total(part.shape[axis] for part in x)
        return TensorType(common_dtype(*x), (*others[:axis], length, *others[axis:]))

    def compute(self, *x: Array) -> Array:
        return np.concatenate(x, self.concat_dim)

    compute_dims = compute


class PadV3D(Op):
    """`paddings` holds a leading and a trailing count for each axis. Negative counts crop."""

    inputs = "x constant_values"
    paddings: Dims
    mode: str = "constant"

    def infer(self, check: Checks, x: TensorType, value: TensorType) -> TensorType:
        if self.mode not in ("constant", "reflect", "edge", "wrap"):
            raise ShapeError(f"the mode {self.mode!r} is not known")
        if len(self.paddings) != 2 * x.rank:
            raise ShapeError(f"it has {len(self.paddings)} pads for {x}")
        check.equal(value.size, 1, "the size of the fill value and 1")
        spans = list(zip(x.shape, self.paddings[::2], self.paddings[1::2], strict=True))
        shape = _natural_shape(check, tuple(dim + before + after for dim, before, after in spans))
        for axis, (dim, before, after) in enumerate(spans):
            if self.mode != "constant" and (before, after) != (0, 0):
                kept = dim + dims.minimum(before, 0) + dims.minimum(after, 0)
                least = dims.minimum(shape[axis], 1)
                check.at_least(kept, least, f"what is left of axis {axis} to copy")
        return TensorType(common_dtype(x, value), shape)

    def compute(self, x: Array, value: Array) -> Array:
        if x.ndim == 0:
            return x
        pads = np.array(self.paddings, np.int64).reshape(-1, 2)
        grow, crop = np.maximum(pads, 0), np.maximum(-pads, 0)

        def cropped(array: Array) -> Array:
            return array[
                tuple(slice(a, n - b) for (a, b), n in zip(crop, array.shape, strict=True))
            ]

        if self.mode == "constant":
            return cropped(np.pad(x, grow, constant_values=value.reshape(())))
        return np.pad(cropped(x), grow, self.mode)  # type: ignore[call-overload, no-any-return]


def require_indices(indices: TensorType) -> None:
    if indices.dtype not in (INT32, INT64):
        raise ShapeError(f"indices must be int32 or int64, not {indices.dtype}")


def check_range(indices: Array, axis: int, size: int, allow_negative: bool = True) -> None:
    outside = indices[(indices >= size) | (indices < (-size if allow_negative else 0))]
    if outside.size:
        raise ShapeError(f"index {outside[0]} is out of range for axis {axis} of size {size}")


class GatherV2D(Op):
    inputs = "x indices"
    axis: int
    negative_index_support: bool = False

    def infer(self, check: Checks, x: TensorType, indices: TensorType) -> TensorType:
        require_indices(indices)
        axis = normalize_axis(self.axis, x.rank)
        return x.with_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def compute(self, x: Array, indices: Array) -> Array:
        check_range(indices, self.axis, x.shape[self.axis], self.negative_index_support)
        return np.asarray(np.take(x, indices, self.axis), x.dtype)

    def compute_dims(self, x: Array, indices: Array) -> Array | None:
        if all(isinstance(index, int) for index in indices.flat):
            return self.compute(x, indices.astype(np.int64))
        return None


class GatherElements(Op):
    inputs = "x index"
    dim: int = 0

    def infer(self, check: Checks, x: TensorType, index: TensorType) -> TensorType:
        require_indices(index)
        if x.rank != index.rank:
            raise ShapeError(f"data and indices must have one rank, but are {x} and {index}")
        for axis in set(range(x.rank)) - {normalize_axis(self.dim, x.rank)}:
            check.at_least(x.shape[axis], index.shape[axis], f"axis {axis} of the data")
        return x.with_shape(index.shape)

    def compute(self, x: Array, index: Array) -> Array:
        check_range(index, self.dim, x.shape[self.dim])
        grid: list[Array] = list(np.indices(index.shape, sparse=True))
        grid[self.dim] = index
        return np.asarray(x[tuple(grid)])
