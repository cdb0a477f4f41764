"""Elementwise arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ge.dtypes import DataType, to_numpy
from ge.errors import ArgumentError, ShapeError
from ge.frontend.graphs.attributes import TypeNumber
from ge.frontend.graphs.lowering import OpBuilder, choose
from ge.frontend.graphs.ops.normalization import channel_axis
from ge.frontend.graphs.schema import defines
from ge.ir.graph import Value
from ge.ir.types import BOOL, FLOAT32, INT32, is_float
from ge.ops import activations as act
from ge.ops import bits
from ge.ops import elementwise as ew
from ge.ops.base import Floats, Op
from ge.ops.checks import float_dtype


def _same_as(op_type: str, op: Op, inputs: str = "x", outputs: str = "y") -> None:
    defines(op_type, inputs, outputs)(lambda b, *values: b(op, *values))


_op: Op
for _op in (
    *(act.Sigmoid(), act.Tanh(), act.HardSwish(), act.Gelu(), act.Softplus()),
    *(ew.Erf(), ew.Abs(), ew.Neg(), ew.Sqrt(), ew.Reciprocal(), ew.Sign(), ew.LogicalNot()),
    *(ew.Sin(), ew.Cos(), ew.Floor(), ew.Ceil(), ew.Round(), ew.Log1p(), ew.Expm1()),
    *(ew.Tan(), ew.Asin(), ew.Acos(), ew.Atan(), ew.Sinh(), ew.Cosh()),
    *(ew.Asinh(), ew.Acosh(), ew.Atanh(), ew.IsNan(), bits.Invert()),
):
    _same_as(_op.type, _op)
for _op in (
    *(ew.Add(), ew.Sub(), ew.Mul(), ew.Div(), ew.Pow(), ew.Maximum(), ew.Minimum(), ew.FloorMod()),
    *(ew.Equal(), ew.Less(), ew.LessEqual(), ew.LogicalAnd(), ew.LogicalOr(), ew.Mod()),
    *(bits.BitwiseAnd(), bits.BitwiseOr(), bits.BitwiseXor()),
):
    _same_as(_op.type, _op, "x1 x2")
_same_as("RealDiv", ew.Div(), "x1 x2")
_same_as("AddV2", ew.Add(), "x1 x2")
_same_as("LeftShift", bits.LeftShift(), "x y", "z")
_same_as("RightShift", bits.RightShift(), "x y", "z")
_same_as("Rint", ew.Round())
_same_as("Inv", ew.Reciprocal())
_same_as("FastGelu", act.Swish(scale=1.702))
_same_as("SelectV2", ew.SelectV2(), "#condition then else", "result")


@defines("Greater", "x1 x2")
def greater(b: OpBuilder, x1: Value, x2: Value) -> Value:
    return b(ew.Less(), x2, x1)


@defines("GreaterEqual", "x1 x2")
def greater_equal(b: OpBuilder, x1: Value, x2: Value) -> Value:
    return b(ew.LessEqual(), x2, x1)


@defines("NotEqual", "x1 x2")
def not_equal(b: OpBuilder, x1: Value, x2: Value) -> Value:
    return b(ew.LogicalNot(), b(ew.Equal(), x1, x2))


@defines("Relu")
def relu(b: OpBuilder, x: Value) -> Value:
    return b(act.Relu(), x) if is_float(x.dtype) else b(ew.Maximum(), x, b.scalar(0, x))


@defines("Relu6")
def relu6(b: OpBuilder, x: Value) -> Value:
    return clip_by_value(b, x, b.scalar(0, x), b.scalar(6, x))


@defines("ClipByValue", "x clip_value_min clip_value_max")
def clip_by_value(b: OpBuilder, x: Value, low: Value, high: Value) -> Value:
    are_scalars = low.rank == high.rank == 0 and x.dtype == low.dtype == high.dtype
    if are_scalars and is_float(x.dtype) and low.const is not None and high.const is not None:
        op = act.ClipByValueD(clip_value_min=float(low.const), clip_value_max=float(high.const))
        return b(op, x)
    return b(ew.Minimum(), b(ew.Maximum(), x, low), high)


@defines("Rsqrt")
def rsqrt(b: OpBuilder, x: Value) -> Value:
    return b(ew.Reciprocal(), b(ew.Sqrt(), x))


@defines("Square")
def square(b: OpBuilder, x: Value) -> Value:
    return b(ew.Mul(), x, x)


@defines("Swish")
def swish(b: OpBuilder, x: Value, *, scale: float = 1.0) -> Value:
    return b(act.Swish(scale=scale), x)


@defines("LeakyRelu")
def leaky_relu(b: OpBuilder, x: Value, *, negative_slope: float = 0.0) -> Value:
    return b(act.LeakyRelu(negative_slope=negative_slope), x)


@defines("PRelu", "x weight")
def prelu(b: OpBuilder, x: Value, weight: Value) -> Value:
    if weight.rank == 1:
        weight = b.along(weight, channel_axis(b, x), x) if x.rank else b.reshape(weight, ())
    return b(ew.SelectV2(), b(ew.Less(), x, b.scalar(0, x)), b(ew.Mul(), x, weight), x)


@defines("HardSigmoid", "input_x", "output_y")
def hard_sigmoid(b: OpBuilder, x: Value, *, alpha: float = 0.16666666, beta: float = 0.5) -> Value:
    return b(act.HardSigmoid(alpha=alpha, beta=beta), x)


def _with_number(b: OpBuilder, op: Op, x: Value, number: float) -> Value:
    """Integers meet a number that their type cannot hold as floats, and are rounded towards 0."""
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        if not (number.is_integer() and limits.min <= number <= limits.max):
            wide = b.cast(x, np.dtype(np.float64))
            return b.cast(b(op, wide, b.scalar(number, wide)), x.dtype)
    return b(op, x, b.scalar(number, x))


@defines("Adds")
def adds(b: OpBuilder, x: Value, *, value: float) -> Value:
    return x if value == 0 else _with_number(b, ew.Add(), x, value)


@defines("Muls")
def muls(b: OpBuilder, x: Value, *, value: float) -> Value:
    return x if value == 1 else _with_number(b, ew.Mul(), x, value)


def _log_of(base: float) -> float:
    if base != -1 and not base > 0:
        raise ArgumentError(f"base is {base}, but must be positive, or -1 for e")
    return 1.0 if base == -1 else math.log(base)


@defines("Exp")
def exp(
    b: OpBuilder, x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0
) -> Value:
    float_dtype(x.type)
    power = adds(b, muls(b, x, value=scale), value=shift)
    return b(ew.Exp(), muls(b, power, value=_log_of(base)))


@defines("Log")
def log(
    b: OpBuilder, x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0
) -> Value:
    float_dtype(x.type)
    natural = b(ew.Log(), adds(b, muls(b, x, value=scale), value=shift))
    return muls(b, natural, value=1 / _log_of(base))


@defines("AddN", "x*")
def add_n(b: OpBuilder, *x: Value, N: int = 1) -> Value:
    return reduce(lambda total, term: b(ew.Add(), total, term), x)


@defines("Eltwise", "x*")
def eltwise(b: OpBuilder, *x: Value, N: int = 1, mode: int = 1, coeff: Floats = ()) -> Value:
    choose("mode", mode, 0, 1, 2)
    if coeff and len(coeff) != len(x):
        raise ShapeError(f"it has {len(x)} inputs, but {len(coeff)} coefficients")
    if coeff and mode == 1:
        x = tuple(muls(b, term, value=c) for term, c in zip(x, coeff, strict=True))
    op = (ew.Mul(), ew.Add(), ew.Maximum())[mode]
    return reduce(lambda total, term: b(op, total, term), x)


@defines("Select", "#condition x1 x2")
def select(b: OpBuilder, condition: Value, x1: Value, x2: Value) -> Value:
    """The condition has the shape of the operands, or of their leading axes."""
    shape = b.checks.equal_shapes(x1.shape, x2.shape, "the shapes of x1 and x2")
    b.checks.equal_shapes(condition.shape, shape[: condition.rank], "the shapes of its inputs")
    leading = b.reshape(condition, (*condition.shape, *[1] * (x1.rank - condition.rank)))
    return b(ew.SelectV2(), leading, x1, x2)


@defines("MaskedFill", "x #mask value")
def masked_fill(b: OpBuilder, x: Value, mask: Value, value: Value) -> Value:
    return b(ew.SelectV2(), b.cast(mask, BOOL), value, x)


@defines("Cast")
def cast(b: OpBuilder, x: Value, *, dst_type: TypeNumber) -> Value:
    return b.explicit_cast(x, to_numpy(dst_type))


@defines("AscendQuant")
def quantize(
    b: OpBuilder,
    x: Value,
    *,
    scale: float,
    offset: float,
    sqrt_mode: bool = False,
    round_mode: str = "Round",
    dst_type: TypeNumber = DataType.INT8,
) -> Value:
    choose("round_mode", round_mode, "Round", "Floor", "Ceil", "Trunc")
    float_dtype(x.type)
    if (dtype := to_numpy(dst_type)).kind not in "iu" or dtype.itemsize > 2:
        raise ShapeError(f"it cannot quantise to {dtype}")
    y = muls(b, b.cast(x, FLOAT32), value=scale)
    y = adds(b, muls(b, y, value=scale) if sqrt_mode else y, value=offset)
    if round_mode != "Trunc":
        y = b({"Round": ew.Round, "Floor": ew.Floor, "Ceil": ew.Ceil}[round_mode](), y)
    limits = np.iinfo(dtype)
    return b.cast(clip_by_value(b, y, b.scalar(limits.min, y), b.scalar(limits.max, y)), dtype)


@defines("AscendDequant", "x #deq_scale")
def dequantize(
    b: OpBuilder,
    x: Value,
    deq_scale: Value,
    *,
    sqrt_mode: bool = False,
    relu_flag: bool = False,
    dtype: TypeNumber = DataType.FLOAT,
) -> Value:
    if x.dtype != INT32:
        raise ShapeError(f"x must be int32, not {x.dtype}")
    float_dtype(deq_scale.type)
    scale = b.along(b.cast(deq_scale, FLOAT32), channel_axis(b, x), x)
    y = b(ew.Mul(), b.cast(x, FLOAT32), scale)
    y = b(ew.Mul(), y, scale) if sqrt_mode else y
    return b.cast(b(act.Relu(), y) if relu_flag else y, to_numpy(dtype))
