"""States the rarer functions in terms of those that the elementwise kernel has."""

from __future__ import annotations

import math
from collections.abc import Callable

from ge.engines.lowering import log1p
from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops import elementwise as ew
from ge.ops.activations import Tanh
from ge.ops.base import Op
from ge.ops.compose.terms import Term
from ge.passes.rewrite import Rewriter, Rules

_SMALL = 0.5  # below this, exponentials would cancel
_HUGE = 2.0**13  # from here on, 1 is lost beside a square

rules = Rules()


def _small_sinh(x: Term) -> Term:
    t = x.apply(Tanh())
    return t / (1 - t * t).sqrt()


def _expm1(x: Term) -> Term:
    """Near 0, it is sinh x times 1 + tanh(x / 2), of which neither loses digits."""
    return (_small_sinh(x) * ((x * 0.5).apply(Tanh()) + 1)).where(
        abs(x) < _SMALL, x.apply(ew.Exp()) - 1
    )


def _half_exponentials(x: Term) -> tuple[Term, Term]:
    """Half of e^x and of e^-x, each as a square, since it is finite a little beyond e^x."""
    root = (x * 0.5).apply(ew.Exp())
    inverse = root.apply(ew.Reciprocal())
    return root * 0.5 * root, inverse * 0.5 * inverse


def _sinh(x: Term) -> Term:
    rising, falling = _half_exponentials(x)
    return _small_sinh(x).where(abs(x) < _SMALL, rising - falling)


def _cosh(x: Term) -> Term:
    rising, falling = _half_exponentials(x)
    return rising + falling


def _log_of_double(x: Term) -> Term:
    return x.apply(ew.Log()) + math.log(2)


def _asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    y = log1p(size + square / ((square + 1).sqrt() + 1)).where(size < _HUGE, _log_of_double(size))
    return y.where(x > 0, (-y).where(x < 0, x))


def _acosh(x: Term) -> Term:
    return log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).where(x < _HUGE, _log_of_double(x))


def _atanh(x: Term) -> Term:
    return (log1p(x) - log1p(-x)) * 0.5


FORMULAS: dict[type[Op], Callable[[Term], Term]] = {
    ew.Expm1: _expm1,
    ew.Sinh: _sinh,
    ew.Cosh: _cosh,
    ew.Asinh: _asinh,
    ew.Acosh: _acosh,
    ew.Atanh: _atanh,
}


@rules.on(*FORMULAS)
def rare_function(b: Rewriter, op: Op, x: Value) -> Value | None:
    return FORMULAS[type(op)](Term(b, x)).value if x.dtype == FLOAT32 else None
