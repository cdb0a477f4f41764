"""Elementwise ops that are short formulas of others."""

from __future__ import annotations

import math
from collections.abc import Callable

from ge.frontend.graphs.lowering import OpBuilder
from ge.frontend.graphs.schema import defines
from ge.ir.graph import Value
from ge.ir.types import BOOL, is_float
from ge.ops.activations import Softplus, Tanh
from ge.ops.checks import float_dtype
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Ceil, Expm1, Mod

Formula = Callable[..., Term]

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _formula(op_type: str, inputs: str = "x") -> Callable[[Formula], Formula]:
    def register(function: Formula) -> Formula:
        defines(op_type, inputs)(lambda b, *xs: function(*(Term(b, x) for x in xs)).value)
        return function

    return register


@_formula("ZerosLike")
def zeros_like(x: Term) -> Term:
    return x.like(0).broadcast(*x.shape)


@_formula("OnesLike")
def ones_like(x: Term) -> Term:
    return x.like(1).broadcast(*x.shape)


@_formula("IsInf")
def is_inf(x: Term) -> Term:
    return abs(x).equals(math.inf) if is_float(x.dtype) else zeros_like(x).cast(BOOL)


@_formula("IsFinite")
def is_finite(x: Term) -> Term:
    return abs(x) < math.inf if is_float(x.dtype) else ones_like(x).cast(BOOL)


@_formula("Trunc")
def trunc(x: Term) -> Term:
    return x.apply(Ceil()).where(x < 0, x.floor()) if is_float(x.dtype) else x


@_formula("SquaredDifference", "x1 x2")
def squared_difference(x1: Term, x2: Term) -> Term:
    difference = x1 - x2
    return difference * difference


@_formula("FloorDiv", "x1 x2")
def floor_div(x1: Term, x2: Term) -> Term:
    if is_float(x1.dtype):
        return (x1 / x2).floor()
    went_up = ~x1.apply(Mod(), x2).equals(x1 % x2)
    return x1 / x2 - went_up.cast(x1.dtype)


@_formula("DivNoNan", "x1 x2")
def div_no_nan(x1: Term, x2: Term) -> Term:
    return (x1 / x2).where(~x2.equals(0), 0)


@_formula("Softsign")
def softsign(x: Term) -> Term:
    float_dtype(x.value.type)
    return x / (abs(x) + 1)


@_formula("Mish")
def mish(x: Term) -> Term:
    return x * x.apply(Softplus()).apply(Tanh())


@defines("Elu")
def elu(
    b: OpBuilder, x: Value, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0
) -> Value:
    t = Term(b, x)
    return (t.where(t > 0, (t * input_scale).apply(Expm1()) * alpha) * scale).value


@defines("Selu")
def selu(b: OpBuilder, x: Value) -> Value:
    return elu(b, x, alpha=_SELU_ALPHA, scale=_SELU_SCALE)


@defines("Power")
def power(
    b: OpBuilder, x: Value, *, power: float = 1.0, scale: float = 1.0, shift: float = 0.0
) -> Value:
    return ((Term(b, x).widened() * scale + shift) ** power).cast(x.dtype).value


@defines("Fills")
def fills(b: OpBuilder, x: Value, *, value: float) -> Value:
    return Term(b, x).like(value).broadcast(*x.shape).value
