"""Inputs, constants, variables and collectives."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Sequence

import numpy as np

from ge.collectives.calls import REDUCTIONS
from ge.dtypes import DataType, from_numpy, to_numpy
from ge.errors import ArgumentError, FileError, ShapeError, quote
from ge.frontend.graphs.attributes import Format, ShapeSpec
from ge.frontend.graphs.lowering import OpBuilder, choose, storage_key
from ge.frontend.graphs.schema import defines
from ge.ir.dims import concrete
from ge.ir.graph import Value
from ge.ir.types import Array, DType
from ge.ops import collectives, variables
from ge.ops.base import Ints
from ge.ops.elementwise import Add, Mul, Sub
from ge.ops.movement import BroadcastToD
from ge.ops.structure import Identity


@defines("Data RefData", "")
def data(
    b: OpBuilder,
    *,
    shape: ShapeSpec | None = None,
    dtype: DataType | None = None,
    format: Format = "ND",
    index: int | None = None,
) -> Value:
    return b.data(b.name, *b.scope.input_types[b.source])


@defines("Const Constant", "")
def const(
    b: OpBuilder,
    *,
    value: Array | None = None,
    dtype: DataType | None = None,
    format: Format = "ND",
) -> Value:
    if value is None:
        raise ArgumentError("it has no value")
    return b.const(value)


@defines("FileConstant", "")
def file_constant(
    b: OpBuilder, *, file_path: str = "", file_id: str = "", shape: Ints, dtype: DataType
) -> Value:
    if not file_path:
        raise ArgumentError("it has no file_path", remedy="give one: a file_id names no file here")
    if min(shape, default=0) < 0:
        raise ShapeError(f"{list(shape)} is not a shape")
    return b.const(map_raw_file(file_path, shape, to_numpy(dtype), read=not b.scope.is_trial))


def map_raw_file(path: str, shape: Ints, dtype: DType, *, read: bool = True) -> Array:
    """The array in a file. Without `read`, a large one is only checked, and comes back as zeros."""
    count = math.prod(shape)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        if status.st_size < count * dtype.itemsize:
            raise OSError(f"it has {status.st_size} bytes, too few for {dtype}{list(shape)}")
        if read or count < 1 << 16:
            return np.fromfile(path, dtype, count).reshape(shape)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read the file {quote(path)}: {reason}") from None
    return np.broadcast_to(np.zeros((), dtype), shape)


@defines("Variable", "")
def variable(
    b: OpBuilder,
    *,
    value: Array | None = None,
    shape: ShapeSpec | None = None,
    dtype: DataType | None = None,
    format: Format = "ND",
    index: int = 0,
    container: str = "",
    shared_name: str = "",
) -> Value:
    if (key := storage_key(b.source)) in b.scope.contents:
        return b.scope.contents[key]
    declared = b.source.outputs[0].type
    assert declared is not None
    return b(variables.Variable(shape=concrete(declared.shape), dtype=from_numpy(declared.dtype)))


def update(b: OpBuilder, op: variables.Update, ref: Value, *operands: Value) -> Value:
    """Write a variable's storage, or give its new contents where `ref` is a plain value."""
    if ref.is_mutable:
        return b(op, ref, *operands)
    op.infer(b.checks, ref.type, *(x.type for x in operands))
    if isinstance(op, variables.Assign):
        return b.snapshot(operands[0])
    if isinstance(op, variables.AssignAdd):
        return b(Add(), ref, *operands)
    return b(Sub(), ref, b(Mul(), *operands))


def _spread(b: OpBuilder, value: Value, ref: Value) -> Value:
    """A scalar stands for every element."""
    return b(BroadcastToD(shape=ref.shape), value) if ref.rank and not value.rank else value


@defines("Assign", "ref value", "ref", writes=True)
def assign(
    b: OpBuilder,
    ref: Value,
    value: Value,
    *,
    validate_shape: bool = True,
    use_locking: bool = False,
) -> Value:
    return update(b, variables.Assign(), ref, _spread(b, value, ref))


@defines("AssignAdd", "ref value", "ref", writes=True)
def assign_add(b: OpBuilder, ref: Value, value: Value, *, use_locking: bool = False) -> Value:
    return update(b, variables.AssignAdd(), ref, _spread(b, value, ref))


@defines("ApplyGradientDescent", "var alpha delta", "var", writes=True)
def apply_gradient_descent(
    b: OpBuilder, var: Value, alpha: Value, delta: Value, *, use_locking: bool = False
) -> Value:
    b.checks.equal(alpha.type.size, 1, "the size of alpha and 1")
    return update(b, variables.ApplyGradientDescent(), var, b.reshape(alpha, ()), delta)


@defines("Identity Summary")
def identity(b: OpBuilder, x: Value) -> Value:
    return b(Identity(), x)


@defines("NoOp", "", "")
def no_op(b: OpBuilder) -> Sequence[Value]:
    return ()


def _check_rank_size(rank_size: int) -> None:
    if rank_size < 1:
        raise ArgumentError(f"its group cannot have {rank_size} ranks")


@defines("HcomAllReduce")
def all_reduce(
    b: OpBuilder, x: Value, *, reduction: str, group: str, fusion: int = 1, fusion_id: int = -1
) -> Value:
    choose("reduction", reduction, *REDUCTIONS)
    return b(collectives.HcomAllReduce(group=group, reduction=reduction), x)


@defines("HcomAllGather")
def all_gather(
    b: OpBuilder, x: Value, *, rank_size: int, group: str, fusion: int = 0, fusion_id: int = -1
) -> Value:
    _check_rank_size(rank_size)
    return b(collectives.HcomAllGather(group=group, rank_size=rank_size), x)


@defines("HcomReduceScatter")
def reduce_scatter(
    b: OpBuilder,
    x: Value,
    *,
    reduction: str,
    fusion: int = 0,
    fusion_id: int = -1,
    group: str,
    rank_size: int,
) -> Value:
    choose("reduction", reduction, *REDUCTIONS)
    _check_rank_size(rank_size)
    op = collectives.HcomReduceScatter(group=group, reduction=reduction, rank_size=rank_size)
    return b(op, x)


@defines("HcomBroadcast", "#x*", "y*")
def broadcast(
    b: OpBuilder, *x: Value, root_rank: int, group: str, fusion: int = 0, fusion_id: int = -1
) -> Sequence[Value]:
    """As in GraphEngine, a variable among the inputs takes the root's contents."""
    _check_rank_size(root_rank + 1)
    if not x:
        return ()
    results = b.apply(collectives.HcomBroadcast(group=group, root_rank=root_rank), x)
    if not (b.scope.is_trial or b.source.conditions):  # behind a Switch nothing can be written
        for tensor, result in zip(b.source.operands, results, strict=True):
            if tensor.storage:
                b.scope.bind(tensor, update(b, variables.Assign(), b.scope.read(tensor), result))
    return results
