"""Term: a value together with its builder, so that a decomposition reads like its formula."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from ge.dtypes import DataType
from ge.errors import UnsupportedError
from ge.ir.dims import Dim, Expr, Shape
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, INT64, DType, is_float
from ge.ops import elementwise as ew
from ge.ops.base import Op
from ge.ops.builder import Builder
from ge.ops.checks import Checks, normalize_axes, normalize_axis
from ge.ops.movement import BroadcastToD, ConcatD, GatherV2D, PadV3D, RangeD
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import ReduceMaxD, ReduceMeanD, ReduceMinD, ReduceSumD, Reduction

MAX_SUMMANDS = 1024

Operand: TypeAlias = "Term | Expr | float"


@dataclass(eq=False, slots=True)
class Term:
    """A number or a dim beside a term takes the term's dtype. Two terms are never promoted."""

    b: Builder
    value: Value

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def shape(self) -> Shape:
        return self.value.type.shape

    @property
    def rank(self) -> int:
        return len(self.value.type.shape)

    @property
    def size(self) -> Dim:
        return self.value.type.size

    def like(self, operand: Operand) -> Term:
        return operand if isinstance(operand, Term) else number(self.b, operand, self.dtype)

    def apply(self, op: Op, *others: Operand | None) -> Term:
        inputs: list[Value | None] = [self.value]
        for other in others:
            inputs.append(None if other is None else self.like(other).value)
        (result,) = self.b.apply(op, inputs)
        return Term(self.b, result)

    def require_equal(self, a: Dim, b: Dim, what: str) -> None:
        """A condition of the composite that none of its operators states."""
        check = Checks()
        check.equal(a, b, what)
        self.b.keep_guards(check, self.value.producer.op.type)

    def require_at_least(self, dim: Dim, least: Dim, what: str) -> None:
        check = Checks()
        check.at_least(dim, least, what)
        self.b.keep_guards(check, self.value.producer.op.type)

    def require_one_of(self, dim: Dim, choices: tuple[Dim, Dim], what: str) -> None:
        check = Checks()
        check.one_of(dim, choices, what)
        self.b.keep_guards(check, self.value.producer.op.type)

    # Arithmetic

    def __add__(self, other: Operand) -> Term:
        return self.apply(ew.Add(), other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply(ew.Sub(), other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self.apply(ew.Mul(), other)

    def __truediv__(self, other: Operand) -> Term:
        """Integers round towards zero."""
        return self.apply(ew.Div(), other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __mod__(self, other: Operand) -> Term:
        return self.apply(ew.FloorMod(), other)

    def __pow__(self, other: Operand) -> Term:
        return self.apply(ew.Pow(), other)

    def __matmul__(self, other: Term) -> Term:
        return self.apply(BatchMatMulV2(), other)

    def __neg__(self) -> Term:
        return self.apply(ew.Neg())

    def __abs__(self) -> Term:
        return self.apply(ew.Abs())

    def floor(self) -> Term:
        return self.apply(ew.Floor())

    def round(self) -> Term:
        return self.apply(ew.Round())

    def sqrt(self) -> Term:
        return self.apply(ew.Sqrt())

    def maximum(self, other: Operand) -> Term:
        return self.apply(ew.Maximum(), other)

    def minimum(self, other: Operand) -> Term:
        return self.apply(ew.Minimum(), other)

    def clip(self, low: Operand, high: Operand) -> Term:
        return self.maximum(low).minimum(high)

    def cast(self, dtype: DType) -> Term:
        return Term(self.b, self.b.cast(self.value, dtype))

    def widened(self) -> Term:
        """As float32, unless it is float64: the type in which a composite computes."""
        return self if is_float(self.dtype) and self.dtype.itemsize >= 4 else self.cast(FLOAT32)

    # Logic

    def __lt__(self, other: Operand) -> Term:
        return self.apply(ew.Less(), other)

    def __le__(self, other: Operand) -> Term:
        return self.apply(ew.LessEqual(), other)

    def __gt__(self, other: Operand) -> Term:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Term:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Term:
        return self.apply(ew.Equal(), other)

    def __and__(self, other: Term) -> Term:
        return self.apply(ew.LogicalAnd(), other)

    def __or__(self, other: Term) -> Term:
        return self.apply(ew.LogicalOr(), other)

    def __invert__(self) -> Term:
        return self.apply(ew.LogicalNot())

    def where(self, condition: Term, otherwise: Operand) -> Term:
        """This term where the condition holds."""
        return condition.apply(ew.SelectV2(), self, self.like(otherwise))

    # Reductions

    def reduce(self, op: type[Reduction], axes: Iterable[int], keep: bool = False) -> Term:
        axes = normalize_axes(axes, self.rank)
        return self.apply(op(axes=axes, keep_dims=keep)) if axes else self

    def sum(self, *axes: int, keep: bool = False) -> Term:
        return self.reduce(ReduceSumD, axes, keep)

    def mean(self, *axes: int, keep: bool = False) -> Term:
        return self.reduce(ReduceMeanD, axes, keep)

    def moments(self, *axes: int) -> tuple[Term, Term]:
        """The mean and the variance, which keep the reduced axes."""
        mean = self.mean(*axes, keep=True)
        centered = self - mean
        return mean, (centered * centered).mean(*axes, keep=True)

    def max(self, *axes: int, keep: bool = False) -> Term:
        return self.reduce(ReduceMaxD, axes, keep)

    def min(self, *axes: int, keep: bool = False) -> Term:
        return self.reduce(ReduceMinD, axes, keep)

    # Movement

    def reshape(self, *shape: Dim) -> Term:
        return Term(self.b, self.b.reshape(self.value, shape))

    def along(self, axis: int, rank: int) -> Term:
        """All the elements in a row that broadcasts along one axis of a tensor of this rank."""
        return self.reshape(self.size, *[1] * (rank - 1 - normalize_axis(axis, rank)))

    def unsqueeze(self, axis: int) -> Term:
        axis = normalize_axis(axis, self.rank + 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def transpose(self, *perm: int) -> Term:
        return Term(self.b, self.b.transpose(self.value, perm))

    def move_axis(self, source: int, target: int) -> Term:
        perm = list(range(self.rank))
        perm.insert(normalize_axis(target, self.rank), perm.pop(normalize_axis(source, self.rank)))
        return self.transpose(*perm)

    def broadcast(self, *shape: Dim) -> Term:
        return self if shape == self.shape else self.apply(BroadcastToD(shape=shape))

    def slice(self, axis: int, begin: Dim, end: Dim, step: int = 1) -> Term:
        """range(begin, end, step) of one axis. Nothing wraps, and nothing is clamped."""
        if (begin, end, step) == (0, self.shape[axis], 1):
            return self
        return Term(self.b, self.b.slice(self.value, {axis % self.rank: (begin, end, step)}))

    def at(self, axis: int, index: int) -> Term:
        """One position of an axis, which is dropped."""
        axis = normalize_axis(axis, self.rank)
        self.require_at_least(self.shape[axis], index + 1, f"axis {axis}")
        return self.slice(axis, index, index + 1).reshape(
            *self.shape[:axis], *self.shape[axis + 1 :]
        )

    def flip(self, axis: int) -> Term:
        return self if self.shape[axis] == 1 else self.slice(axis, self.shape[axis] - 1, -1, -1)

    def take(self, indices: Term, axis: int) -> Term:
        """An index that is negative or too large fails the run."""
        return self.apply(GatherV2D(axis=normalize_axis(axis, self.rank)), indices)

    def pad(self, counts: Mapping[int, tuple[Dim, Dim]], fill: Operand = 0) -> Term:
        """Leading and trailing counts by axis. Negative counts crop."""
        by_axis = {normalize_axis(axis, self.rank): pair for axis, pair in counts.items()}
        paddings = tuple(n for axis in range(self.rank) for n in by_axis.get(axis, (0, 0)))
        unchanged = all(count == 0 for count in paddings)
        return self if unchanged else self.apply(PadV3D(paddings=paddings), fill)


def number(b: Builder, value: Any, dtype: DType) -> Term:
    """A constant, or a dim as a scalar."""
    if isinstance(value, Expr):
        return Term(b, b.dims(np.array(value, object))).cast(dtype)
    with np.errstate(all="ignore"):
        return Term(b, b.const(np.asarray(value).astype(dtype)))


def positions(b: Builder, count: Dim, dtype: DType = INT64) -> Term:
    """0, 1, ..., count - 1."""
    return Term(b, b(RangeD(start=0, limit=count, delta=1, dtype=DataType.INT64))).cast(dtype)


def concat(parts: Sequence[Term], axis: int) -> Term:
    first, *rest = parts
    op = ConcatD(concat_dim=normalize_axis(axis, first.rank))
    return first.apply(op, *rest) if rest else first


def stack(parts: Sequence[Term], axis: int) -> Term:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def total(parts: Iterable[Term]) -> Term:
    """The sum of at least one term. The limit keeps one odd node from stalling a compile."""
    iterator = iter(parts)
    result = sum(islice(iterator, MAX_SUMMANDS - 1), next(iterator))
    if next(iterator, None) is not None:
        raise UnsupportedError(f"it would be a sum of more than {MAX_SUMMANDS} parts")
    return result
