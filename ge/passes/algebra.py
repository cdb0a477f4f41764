"""Reads float arithmetic as algebra, so that a rule need not list each way to write a formula."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import NamedTuple

from ge.ir.graph import Value
from ge.ops.elementwise import Add, Div, Mul, Pow, Reciprocal
from ge.passes.rewrite import either_order, is_free, made_by, operands, scalar, source

_DEPTH = 6  # of the expressions that are read; the known formulas are shallower


class Product(NamedTuple):
    """coefficient * product of value ** power"""

    coefficient: float
    powers: dict[Value, int]

    @property
    def only_factor(self) -> Value | None:
        return next(iter(self.powers)) if list(self.powers.values()) == [1] else None


def as_product(value: Value, *, shared: bool = False, depth: int = _DEPTH) -> Product:
    """Split a value into factors. One with several uses stays whole, unless it is `shared`."""
    number = scalar(value)
    if number is not None and math.isfinite(number) and number != 0:
        return Product(number, {})
    node = value.producer
    parts: list[tuple[Value, int]] = []
    if depth and (shared or len(value.uses) == 1) and is_free(node):
        match node.op:
            case Mul():
                parts = [(x, 1) for x in node.operands]
            case Div():
                parts = list(zip(node.operands, (1, -1), strict=True))
            case Reciprocal():
                parts = [(source(value), -1)]
            case Pow() if (power := scalar(node.operands[1])) in (-1, 2, 3) and power:
                parts = [(source(value), int(power))]
    if not parts:
        return Product(1.0, {value: 1})
    coefficient, powers = 1.0, dict[Value, int]()
    for part, power in parts:
        inner = as_product(part, depth=depth - 1)
        for _ in range(abs(power)):
            coefficient = (
                coefficient * inner.coefficient if power > 0 else coefficient / inner.coefficient
            )
        for factor, n in inner.powers.items():
            powers[factor] = powers.get(factor, 0) + n * power
    if coefficient == 0 or not math.isfinite(coefficient):
        return Product(1.0, {value: 1})
    return Product(coefficient, powers)


def as_polynomial(value: Value, x: Value, depth: int = _DEPTH) -> list[float] | None:
    """The coefficients of a value as a polynomial in x, from the constant term up."""
    if value is x:
        return [0.0, 1.0]
    if (number := scalar(value)) is not None:
        return [number]
    op = value.producer.op
    if not depth or not isinstance(op, Add | Mul | Div | Pow) or not is_free(value.producer):
        return None
    left, right = (as_polynomial(operand, x, depth - 1) for operand in operands(value))
    if left is None or right is None:
        return None
    match op, right:
        case Add(), _:
            return [a + b for a, b in zip_longest(left, right, fillvalue=0.0)]
        case Mul(), _:
            return _multiply(left, right)
        case Div(), [divisor] if divisor != 0:
            return [c / divisor for c in left]
        case Pow(), [2]:
            return _multiply(left, left)
        case Pow(), [3]:
            return _multiply(left, _multiply(left, left))
    return None


def _multiply(left: list[float], right: list[float]) -> list[float]:
    result = [0.0] * (len(left) + len(right) - 1)
    for i, a in enumerate(left):
        for j, b in enumerate(right):
            result[i + j] += a * b
    return result


def as_offset(value: Value) -> tuple[Value, float] | None:
    """(x, c) for a value that is x + c."""
    if made_by(value, Add):
        for x, other in either_order(*operands(value)):
            if (number := scalar(other)) is not None:
                return x, number
    return None


def about(found: list[float] | None, *wanted: float) -> bool:
    """Whether constants from a model are these, up to their rounding to float32."""
    if found is None or len(found) != len(wanted):
        return False
    return all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(found, wanted, strict=True))
