"""Converters of elementwise operators."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ge.frontend.onnx.converter import OnnxBuilder, composes, converts
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, FLOAT64, is_float
from ge.ops import activations as act
from ge.ops import bits
from ge.ops import elementwise as ew
from ge.ops.base import Op
from ge.ops.compose.terms import Term


def _same_meaning(op_type: str, op: Op) -> None:
    converts(op_type)(lambda b, *inputs: b(op, *inputs))


def _swapped(op_type: str, op: Op) -> None:
    converts(op_type)(lambda b, x, y: b(op, y, x))


def _variadic(op_type: str, op: Op) -> None:
    converts(op_type)(lambda b, *inputs: reduce(lambda x, y: b(op, x, y), inputs))


for _op in (
    *(ew.Add, ew.Sub, ew.Mul, ew.Div, ew.Neg, ew.Abs, ew.Sign, ew.Equal, ew.Less),
    *(ew.Sqrt, ew.Reciprocal, ew.Exp, ew.Log, ew.Sin, ew.Cos, ew.Floor, ew.Ceil, ew.Round),
    *(act.Sigmoid, act.Tanh, act.HardSwish, act.Softplus),
    *(ew.Tan, ew.Asin, ew.Acos, ew.Atan, ew.Sinh, ew.Cosh, ew.Asinh, ew.Acosh, ew.Atanh),
    *(ew.Log1p, ew.Expm1, bits.BitwiseAnd, bits.BitwiseOr, bits.BitwiseXor),
):
    _same_meaning(_op.type, _op())
_same_meaning("LessOrEqual", ew.LessEqual())
_same_meaning("And", ew.LogicalAnd())
_same_meaning("Or", ew.LogicalOr())
_same_meaning("Xor", ew.LogicalXor())
_same_meaning("Not", ew.LogicalNot())
_same_meaning("IsNaN", ew.IsNan())
_same_meaning("Where", ew.SelectV2())
_same_meaning("BitwiseNot", bits.Invert())
_swapped("Greater", ew.Less())
_swapped("GreaterOrEqual", ew.LessEqual())
_variadic("Sum", ew.Add())
_variadic("Max", ew.Maximum())
_variadic("Min", ew.Minimum())


@converts("Mean")
def mean(b: OnnxBuilder, *inputs: Value) -> Value:
    total = reduce(lambda x, y: b(ew.Add(), x, y), inputs)
    return b(ew.Div(), total, b.scalar(len(inputs), total))


@composes("Erf")
def erf(b: OnnxBuilder, x: Term) -> Term:
    return (x if is_float(x.dtype) else x.widened()).apply(ew.Erf()).cast(x.dtype)


@composes("IsInf")
def is_inf(b: OnnxBuilder, x: Term, *, detect_negative: int = 1, detect_positive: int = 1) -> Term:
    # Nothing equals NaN.
    below = x.equals(-np.inf if detect_negative else np.nan)
    return below | x.equals(np.inf if detect_positive else np.nan)


@converts("BitShift")
def bit_shift(b: OnnxBuilder, x: Value, count: Value, *, direction: str) -> Value:
    return b({"LEFT": bits.LeftShift, "RIGHT": bits.RightShift}[direction](), x, count)


@converts("Mod")
def mod(b: OnnxBuilder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return b(ew.Mod() if fmod else ew.FloorMod(), x, y)


@converts("Pow")
def power(b: OnnxBuilder, x: Value, y: Value) -> Value:
    if is_float(y.dtype) and not is_float(x.dtype):
        wide = FLOAT64
        return b.cast(b(ew.Pow(), b.cast(x, wide), b.cast(y, wide)), x.dtype)
    return b(ew.Pow(), x, b.cast(y, x.dtype))


@converts("Relu")
def relu(b: OnnxBuilder, x: Value) -> Value:
    return b(act.Relu(), x) if is_float(x.dtype) else b(ew.Maximum(), x, b.scalar(0, x))


@converts("Clip")
def clip(
    b: OnnxBuilder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -np.inf,
    max: float = np.inf,
) -> Value:
    if is_float(x.dtype) and all(bound is None or bound.const is not None for bound in (low, high)):
        min = min if low is None or low.const is None else float(low.const.item())
        max = max if high is None or high.const is None else float(high.const.item())
        return b(act.ClipByValueD(clip_value_min=min, clip_value_max=max), x)
    for op, bound in ((ew.Maximum(), low), (ew.Minimum(), high)):
        if bound is not None:
            x = b(op, x, b.reshape(bound, ()))
    return x


@converts("LeakyRelu")
def leaky_relu(b: OnnxBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return b(act.LeakyRelu(negative_slope=alpha), x)


@converts("HardSigmoid")
def hard_sigmoid(b: OnnxBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b(act.HardSigmoid(alpha=alpha, beta=beta), x)


@converts("Gelu")
def gelu(b: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    return b({"none": act.Gelu, "tanh": act.GeluTanh}[approximate](), x)


@converts("Swish")
def swish(b: OnnxBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return b(act.Swish(scale=alpha), x)


@composes("Mish")
def mish(b: OnnxBuilder, x: Term) -> Term:
    return x * x.apply(act.Softplus()).apply(act.Tanh())


@composes("Softsign")
def softsign(b: OnnxBuilder, x: Term) -> Term:
    return x / (abs(x) + 1)


@composes("PRelu")
def prelu(b: OnnxBuilder, x: Term, slope: Term) -> Term:
    known = slope.value.const
    fits = slope.rank <= x.rank and slope.dtype == x.dtype == FLOAT32
    if fits and known is not None and known.size == 1:
        return x.apply(act.LeakyRelu(negative_slope=known.item()))  # which joins a convolution
    return (x * slope).where(x < 0, x)


@composes("Elu")
def elu(b: OnnxBuilder, x: Term, *, alpha: float = 1.0) -> Term:
    wide = x.widened()
    return ((wide.apply(ew.Exp()) - 1) * alpha).where(wide < 0, wide).cast(x.dtype)


@composes("Selu")
def selu(
    b: OnnxBuilder, x: Term, *, alpha: float = 1.6732631922, gamma: float = 1.0507010221
) -> Term:
    return (elu(b, x.widened(), alpha=alpha) * gamma).cast(x.dtype)


@composes("Shrink")
def shrink(b: OnnxBuilder, x: Term, *, bias: float = 0.0, lambd: float = 0.5) -> Term:
    wide = x if is_float(x.dtype) else x.cast(FLOAT64)
    return (wide + bias).where(wide < -lambd, (wide - bias).where(wide > lambd, 0)).cast(x.dtype)
