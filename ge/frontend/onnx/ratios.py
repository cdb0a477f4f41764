"""Follows dynamic dims through float arithmetic and back to integers.

Exporters write a scaled size as Shape, Cast, Mul, Floor, Cast. The result must be the one that
float32 gives, so only those steps are followed whose rounding cannot carry a value across an
integer. Any other step leaves a tensor whose elements are not known.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from fractions import Fraction
from typing import TypeGuard, cast

import numpy as np

from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import INT32, INT64, Array
from ge.ops import elementwise as ew
from ge.ops.activations import Relu
from ge.ops.base import Op
from ge.ops.builder import MAX_FOLDED_DIMS, Builder
from ge.ops.checks import Checks
from ge.ops.movement import BroadcastToD, ConcatD, GatherV2D, Reshape, StridedSliceD, TransposeD

_EXACT_LIMIT = 2**24  # float32 holds every integer up to here
_ROUNDED_LIMIT = 2**22  # leaves room for the errors of a quotient and of a sum
_MAX_DENOMINATOR = 1024
_LONG_DIM, _MODERATE_DIM = 2**18, 2**12


class Trust(Flag):
    """What may be concluded about a float from the ratio that it was rounded from."""

    FLOOR = auto()  # they have the same floor
    CEIL = auto()
    SHIFT = auto()  # and still do after an exact number is added
    EQUAL = auto()
    QUOTIENT = FLOOR | CEIL | SHIFT
    EXACT = QUOTIENT | EQUAL


@dataclass(frozen=True)
class Ratio:
    top: Dim
    bottom: Dim = 1  # positive
    trust: Trust = Trust.EXACT
    limits: frozenset[tuple[Dim, int]] = frozenset()  # magnitudes up to which the trust holds


def _result(top: Dim, bottom: Dim, trust: Trust, *operands: Ratio) -> Ratio:
    limit = top, _EXACT_LIMIT if trust == Trust.EXACT else _ROUNDED_LIMIT
    return Ratio(top, bottom, trust, frozenset([limit]).union(*(x.limits for x in operands)))


def _from_float(number: float) -> Ratio | None:
    """A constant such as 0.7 is trusted only as the factor of an exact number."""
    if not math.isfinite(number) or abs(number) > _EXACT_LIMIT:
        return None
    exact = Fraction(number)
    simple = exact.limit_denominator(_MAX_DENOMINATOR)
    if simple == exact:
        return Ratio(simple.numerator, simple.denominator)
    if simple <= 0 or abs(error := exact / simple - 1) > 2**-24:
        return None
    absorbed = abs(error) < 2**-25  # by the rounding of any product that should be whole
    trust = Trust.FLOOR | Trust.CEIL if absorbed else Trust.FLOOR if error > 0 else Trust.CEIL
    return Ratio(simple.numerator, simple.denominator, trust)


def _add(a: Ratio, b: Ratio) -> Ratio | None:
    if Trust.SHIFT not in a.trust & b.trust or Trust.EQUAL not in a.trust | b.trust:
        return None
    top = a.top * b.bottom + b.top * a.bottom
    return _result(top, a.bottom * b.bottom, a.trust & b.trust, a, b)


def _negate(a: Ratio) -> Ratio | None:
    return replace(a, top=-a.top) if Trust.SHIFT in a.trust else None


def _subtract(a: Ratio, b: Ratio) -> Ratio | None:
    return (negated := _negate(b)) and _add(a, negated)


def _multiply(a: Ratio, b: Ratio) -> Ratio | None:
    for x, factor in (a, b), (b, a):
        decimal = not factor.limits and dims.provably_le(0, x.top)
        if x.trust == Trust.EXACT and (factor.trust == Trust.EXACT or decimal):
            return _result(a.top * b.top, a.bottom * b.bottom, factor.trust, a, b)
    return None


def _divide(a: Ratio, b: Ratio) -> Ratio | None:
    if a.trust & b.trust != Trust.EXACT or b.top == 0 or not dims.provably_le(0, b.top):
        return None
    exact = isinstance(b.top, int) and b.top.bit_count() == 1
    trust = Trust.EXACT if exact else Trust.QUOTIENT
    return _result(a.top * b.bottom, a.bottom * b.top, trust, a, b)


def _floor(a: Ratio) -> Ratio | None:
    whole = dims.floor_div(a.top, a.bottom)
    return _result(whole, 1, Trust.EXACT, a) if Trust.FLOOR in a.trust else None


def _ceil(a: Ratio) -> Ratio | None:
    whole = dims.ceil_div(a.top, a.bottom)
    return _result(whole, 1, Trust.EXACT, a) if Trust.CEIL in a.trust else None


def _truncate(a: Ratio) -> Ratio | None:
    if a.bottom == 1 or dims.provably_le(0, a.top):
        return _floor(a)
    whole = ew.Div.dim_formula(a.top, a.bottom)
    return _result(whole, 1, Trust.EXACT, a) if Trust.SHIFT in a.trust else None


def _choose(pick: Callable[[Dim, Dim], Dim], a: Ratio, b: Ratio) -> Ratio | None:
    if a.trust & b.trust != Trust.EXACT:
        return None
    return _result(pick(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom, Trust.EXACT, a, b)


_RULES: dict[type[Op], Callable[..., Ratio | None]] = {
    ew.Add: _add,
    ew.Sub: _subtract,
    ew.Neg: _negate,
    ew.Mul: _multiply,
    ew.Div: _divide,
    ew.Floor: _floor,
    ew.Ceil: _ceil,
    ew.Maximum: lambda a, b: _choose(dims.maximum, a, b),
    ew.Minimum: lambda a, b: _choose(dims.minimum, a, b),
    Relu: lambda a: _choose(dims.maximum, a, Ratio(0)),
}


def _each(rule: Callable[..., object], *arrays: Array) -> Array:
    """An element that is None stays None."""

    def apply(*items: object) -> object:
        return None if any(item is None for item in items) else rule(*items)

    return np.asarray(np.frompyfunc(apply, len(arrays), 1)(*arrays), object)


def _large_inputs(dim: Dim) -> list[dict[str, int]]:
    """Sizes that no guard may refuse: one long dim, beside short or moderate ones."""
    names = dims.symbols_in(dim)
    pairs = ((name, size) for name in names for size in (1, _MODERATE_DIM))
    return [dict.fromkeys(names, size) | {name: _LONG_DIM} for name, size in pairs]


def _is_wide_float(value: Value) -> bool:
    return value.dtype.kind == "f" and value.dtype.itemsize >= 4


def is_small(value: Value) -> bool:
    return all(isinstance(dim, int) for dim in value.shape) and dims.provably_le(
        value.type.size, MAX_FOLDED_DIMS
    )


@dataclass
class Caution:
    """Whether a size is left to the run if following it would refuse large inputs."""

    is_on: bool = True
    has_mattered: bool = False


class Ratios:
    """The float tensors of one graph that follow from dynamic dims, as arrays of `Ratio`."""

    def __init__(self, builder: Builder, caution: Caution) -> None:
        self._caution = caution
        self._builder = cast(Builder, weakref.proxy(builder))  # which owns this
        self._followed: dict[Value, Array] = {}

    def follow(
        self, op: Op, inputs: Sequence[Value | None], outputs: Sequence[Value]
    ) -> Sequence[Value]:
        """Note what a new node computes. A cast to integers comes back as their dims."""
        for x in inputs:
            if x is not None and x.known is None and x not in self._followed:
                return outputs
        operands = [x for x in inputs if x is not None]
        if len(outputs) != 1 or (y := outputs[0]).known is not None or not operands:
            return outputs
        if not all(map(is_small, [y, *operands])):
            return outputs
        arrays = [self._elements(x) for x in operands]
        if isinstance(op, ew.Cast):
            if _is_wide_float(operands[0]) and y.dtype in (INT32, INT64):
                return [self._as_integers(_each(_truncate, *arrays), y)]
            if _is_wide_float(y):
                self._followed[y] = self._as_floats(operands[0], *arrays)
        elif _is_wide_float(y) and type(op) in _RULES:
            self._followed[y] = _each(_RULES[type(op)], *arrays)
        elif _is_wide_float(y) and only_moves(op):
            moved = op.compute_dims(*arrays)
            if moved is not None:
                self._followed[y] = np.asarray(moved, object)
        return outputs

    def _elements(self, x: Value) -> Array:
        if x in self._followed:
            return self._followed[x]
        assert x.known is not None
        if x.dtype.kind in "iub":
            return x.known if x.const is None else x.const.astype(np.int64).astype(object)
        return _each(lambda number: _from_float(float(number.real)), x.known)

    def _as_floats(self, x: Value, elements: Array) -> Array:
        if x in self._followed:
            return elements
        return _each(lambda dim: _result(dim, 1, Trust.EXACT), elements)

    def _as_integers(self, wholes: Array, unknown: Value) -> Value:
        if any(whole is None for whole in wholes.flat):
            return unknown
        check = Checks()
        limits = {limit for whole in wholes.flat for limit in whole.limits}
        for top, limit in sorted(limits, key=repr):
            if isinstance(top, int) and abs(top) > limit:
                return unknown
            large = (abs(dims.evaluate(top, sizes)) for sizes in _large_inputs(top))
            if self._caution.is_on and max(large, default=0) > limit:
                self._caution.has_mattered = True
                return unknown
            check.at_least(limit - dims.maximum(top, -top), 0, "the room for a size in a float")
        self._builder.keep_guards(check, "Cast")
        return self._builder.dims(_each(lambda whole: whole.top, wholes), unknown.dtype)


def only_moves(op: object) -> TypeGuard[Op]:
    if isinstance(op, StridedSliceD):
        return all(isinstance(dim, int) for dim in (*op.begin, *op.end))
    return isinstance(op, Reshape | TransposeD | BroadcastToD | ConcatD | GatherV2D)
