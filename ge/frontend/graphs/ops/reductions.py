"""Reductions and softmax."""

from __future__ import annotations

from ge.dtypes import DataType, to_numpy
from ge.frontend.graphs.lowering import OpBuilder, choose, known_int, known_ints
from ge.frontend.graphs.schema import defines
from ge.ir.graph import Value
from ge.ir.types import BOOL, FLOAT32
from ge.ops import reductions as ir
from ge.ops.base import Ints
from ge.ops.checks import normalize_axes, normalize_axis


def _reduce(
    b: OpBuilder, cls: type[ir.Reduction], x: Value, axes: Ints, keep_dims: bool, empty_is_all: bool
) -> Value:
    axes = normalize_axes(range(x.rank) if empty_is_all and not axes else axes, x.rank)
    return b(cls(axes=axes, keep_dims=keep_dims), x) if axes else x


def _reduction(op_type: str, cls: type[ir.Reduction]) -> None:
    @defines(op_type, "x #axes")
    def by_input(b: OpBuilder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return _reduce(b, cls, x, known_ints(axes, "axes"), keep_dims, empty_is_all=False)

    @defines(f"{op_type}D")
    def by_attribute(b: OpBuilder, x: Value, *, axes: Ints, keep_dims: bool = False) -> Value:
        return _reduce(b, cls, x, axes, keep_dims, empty_is_all=True)


_reduction("ReduceSum", ir.ReduceSumD)
_reduction("ReduceMax", ir.ReduceMaxD)
_reduction("ReduceMin", ir.ReduceMinD)
_reduction("ReduceProd", ir.ReduceProdD)


def _logical_reduction(op_type: str, cls: type[ir.Reduction]) -> None:
    @defines(op_type, "x #axes")
    def reduce(b: OpBuilder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        listed = known_ints(axes, "axes")
        return _reduce(b, cls, b.cast(x, BOOL), listed, keep_dims, empty_is_all=False)


_logical_reduction("ReduceAll", ir.ReduceMinD)
_logical_reduction("ReduceAny", ir.ReduceMaxD)


def _cumulative(op_type: str, cls: type[ir.Cumulative]) -> None:
    @defines(f"{op_type}D")
    def by_attribute(
        b: OpBuilder, x: Value, *, axis: int, exclusive: bool = False, reverse: bool = False
    ) -> Value:
        return b(cls(axis=normalize_axis(axis, x.rank), exclusive=exclusive, reverse=reverse), x)

    @defines(op_type, "x #axis")
    def by_input(
        b: OpBuilder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
    ) -> Value:
        number = known_int(axis, "axis")
        return by_attribute(b, x, axis=number, exclusive=exclusive, reverse=reverse)


_cumulative("Cumsum", ir.CumsumD)
_cumulative("Cumprod", ir.CumprodD)


@defines("ReduceMean", "x #axes")
def reduce_mean(
    b: OpBuilder,
    x: Value,
    axes: Value,
    *,
    keep_dims: bool = False,
    noop_with_empty_axes: bool = True,
) -> Value:
    listed = known_ints(axes, "axes")
    return _reduce(b, ir.ReduceMeanD, x, listed, keep_dims, not noop_with_empty_axes)


@defines("ReduceMeanD")
def reduce_mean_d(
    b: OpBuilder,
    x: Value,
    *,
    axes: Ints,
    keep_dims: bool = False,
    noop_with_empty_axes: bool = False,
) -> Value:
    return _reduce(b, ir.ReduceMeanD, x, axes, keep_dims, not noop_with_empty_axes)


@defines("ArgMaxD")
def arg_max_d(b: OpBuilder, x: Value, *, dimension: int, dtype: DataType = DataType.INT64) -> Value:
    choose("dtype", to_numpy(dtype).name, "int32", "int64")
    return b.cast(b(ir.ArgMaxD(dimension=normalize_axis(dimension, x.rank)), x), to_numpy(dtype))


@defines("ArgMaxV2", "x #dimension")
def arg_max(b: OpBuilder, x: Value, dimension: Value, *, dtype: DataType = DataType.INT64) -> Value:
    return arg_max_d(b, x, dimension=known_int(dimension, "dimension"), dtype=dtype)


@defines("SoftmaxV2")
def softmax(b: OpBuilder, x: Value, *, axes: Ints = (-1,), half_to_float: bool = False) -> Value:
    if half_to_float and x.dtype.itemsize == 2:
        x = b.cast(x, FLOAT32)
    return b(ir.SoftmaxV2(axes=normalize_axes(axes, x.rank)), x)


@defines("Softmax")
def first_softmax(b: OpBuilder, x: Value, *, axes: Ints = (-1,), axis: int | None = None) -> Value:
    """The oldest releases name the attribute `axis`."""
    return softmax(b, x, axes=axes if axis is None else (axis,))


@defines("LogSoftmaxV2", "logits", "logsoftmax")
def log_softmax(b: OpBuilder, x: Value, *, axes: Ints = (-1,)) -> Value:
    return b(ir.LogSoftmaxV2(axes=normalize_axes(axes, x.rank)), x)
