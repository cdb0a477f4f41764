"""Matrix products. Those of int8 operands accumulate in int32."""

from __future__ import annotations

import numpy as np

from ge.errors import UnsupportedError
from ge.frontend.graphs.lowering import OpBuilder, refuse
from ge.frontend.graphs.schema import defines
from ge.ir import dims
from ge.ir.graph import Value
from ge.ir.types import INT32
from ge.ops.checks import common_dtype, normalize_axis, require_rank
from ge.ops.elementwise import Add, Mul
from ge.ops.products import BatchMatMulV2


def refuse_offsets(offset_w: Value | None, offset_x: int) -> None:
    refuse(offset_w=offset_w)
    if offset_x:
        raise UnsupportedError(f"offset_x is {offset_x}, but only 0 is supported")


@defines("BatchMatMulV2", "x1 x2 #bias? #offset_w?")
def batch_matmul_v2(
    b: OpBuilder,
    x1: Value,
    x2: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    adj_x1: bool = False,
    adj_x2: bool = False,
    offset_x: int = 0,
) -> Value:
    refuse_offsets(offset_w, offset_x)
    if common_dtype(x1.type, x2.type) == np.int8:
        x1, x2 = b.cast(x1, INT32), b.cast(x2, INT32)
    y = b(BatchMatMulV2(adj_x1=adj_x1, adj_x2=adj_x2), x1, x2)
    if bias is None:
        return y
    b.checks.equal(bias.type.size, y.shape[-1], "the size of the bias and the result's columns")
    return b(Add(), y, b.cast(b.reshape(bias, y.shape[-1:]), y.dtype))


@defines("BatchMatMul", "x1 x2")
def batch_matmul(
    b: OpBuilder, x1: Value, x2: Value, *, adj_x1: bool = False, adj_x2: bool = False
) -> Value:
    return batch_matmul_v2(b, x1, x2, adj_x1=adj_x1, adj_x2=adj_x2)


@defines("MatMul", "x1 x2 #bias?")
def matmul(
    b: OpBuilder,
    x1: Value,
    x2: Value,
    bias: Value | None = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
) -> Value:
    require_rank(x1.type, 2, "x1")
    require_rank(x2.type, 2, "x2")
    return batch_matmul_v2(b, x1, x2, bias, adj_x1=transpose_x1, adj_x2=transpose_x2)


@defines("MatMulV2", "x1 x2 #bias? #offset_w?")
def matmul_v2(
    b: OpBuilder,
    x1: Value,
    x2: Value,
    bias: Value | None,
    offset_w: Value | None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    offset_x: int = 0,
) -> Value:
    refuse_offsets(offset_w, offset_x)
    return matmul(b, x1, x2, bias, transpose_x1=transpose_x1, transpose_x2=transpose_x2)


@defines("FullyConnection", "x w #b? #offset_w?")
def fully_connection(
    b: OpBuilder,
    x: Value,
    w: Value,
    bias: Value | None,
    offset_w: Value | None,
    *,
    num_output: int,
    transpose: bool = False,
    axis: int = 1,
    offset_x: int = 0,
) -> Value:
    refuse_offsets(offset_w, offset_x)
    axis = normalize_axis(axis, x.rank)
    rows = b.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))
    first = w.shape[normalize_axis(0, w.rank)]
    weights = b.reshape(w, (first, dims.product(w.shape[1:])))
    y = matmul(b, rows, weights, bias, transpose_x2=not transpose)
    b.checks.equal(y.shape[1], num_output, "the outputs of w and num_output")
    return b.reshape(y, (*x.shape[:axis], num_output))


@defines("GEMM", "a b #c #alpha #beta")
def gemm(
    b: OpBuilder,
    left: Value,
    right: Value,
    c: Value,
    alpha: Value,
    beta: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    product = matmul(b, left, right, transpose_x1=transpose_a, transpose_x2=transpose_b)
    dtype = c.dtype if c.dtype.kind == "f" and product.dtype.kind != "f" else product.dtype
    scaled = (
        b(Mul(), b.cast(term, dtype), b.cast(b.reshape(factor, ()), dtype))
        for term, factor in ((product, alpha), (c, beta))
    )
    return b(Add(), *scaled)
