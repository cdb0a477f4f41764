"""Settles the ranks that depend on dynamic dims, such as that of a Squeeze without axes.

A graph has one rank for each tensor. So it takes one side of each such question, under a guard,
and `ge.compile`'s model converts the source again for a run on the other side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from ge.errors import ModelError, ShapeError
from ge.frontend.onnx.ratios import Caution
from ge.ir import dims
from ge.ir.dims import Dim, Expr

Result = TypeVar("Result")

REMEDY = "compile the source with input_shapes that fix the dims"
_TRIAL_DIMS = (*((n,) for n in range(1, 9)), (1, 7), (7, 1), (2, 64, 5), (dims.MAX_SYMBOL,))


class Dropping(Enum):
    """Where a rank drops if no run is at hand."""

    USUAL = auto()  # in an If, unless its condition seems never to ask for that
    LEADING = auto()  # in every If, and at the first axis of a Squeeze
    ALWAYS = auto()
    NEVER = auto()


class Fit(NamedTuple, Generic[Result]):
    result: Result
    dropping: Dropping
    misfit: ShapeError | ModelError | None = None  # why the first guesses would not do


@dataclass
class Guesses:
    run: Mapping[str, int] | None = None  # the values of the inputs' dims
    input_dims: set[str] = field(default_factory=set)
    made: list[tuple[Expr, int]] = field(default_factory=list)  # also in what was given up
    dropping: Dropping = Dropping.USUAL
    caution: Caution = field(default_factory=Caution)

    def until_it_fits(self, convert: Callable[[], Result]) -> Fit[Result]:
        """Convert a graph, and again with other guesses if its nodes do not suit the first."""
        count = len(self.made)
        try:
            return Fit(convert(), self.dropping)
        except (ModelError, ShapeError) as misfit:
            if len(self.made) > count and self.run is None and self.dropping is Dropping.USUAL:
                for dropping in Dropping.LEADING, Dropping.ALWAYS, Dropping.NEVER:
                    with self.using(dropping), suppress(ModelError, ShapeError):
                        return Fit(convert(), dropping, misfit)
            raise

    @contextmanager
    def using(self, dropping: Dropping) -> Iterator[None]:
        before, self.dropping = self.dropping, dropping
        try:
            yield
        finally:
            self.dropping = before

    def explain(self, dim: Dim, cause: str) -> str:
        """For the guard on a guess."""
        return f"{cause}; {REMEDY}" if self._inputs_decide(dim) else cause

    def is_one(self, dim: Expr, axis: int) -> bool:
        """For an axis of a Squeeze that lists none."""
        if not self._inputs_decide(dim):
            return False
        drops = self.dropping is Dropping.ALWAYS or (self.dropping is Dropping.LEADING and not axis)
        return not self._decide(dims.minimum(dims.distance(dim, 1), 1), not drops)

    def holds(self, truth: Dim, likely: bool) -> bool | None:
        """For a condition that decides a rank. None: there is no telling."""
        usual = _usual_value(truth)
        if not self._inputs_decide(truth):
            return usual
        if self.dropping is Dropping.USUAL and usual is not None:
            return self._decide(truth, usual)
        return self._decide(truth, likely != (self.dropping is Dropping.NEVER))

    def _inputs_decide(self, dim: Dim) -> bool:
        return dims.symbols_in(dim) <= self.input_dims

    def _decide(self, truth: Dim, guess: bool) -> bool:
        if isinstance(truth, int):
            return bool(truth)
        if self.run is not None:
            if not dims.symbols_in(truth) <= self.run.keys():
                return guess
            guess = bool(dims.evaluate(truth, self.run))
        self.made.append((truth, int(guess)))
        return guess


def _usual_value(truth: Dim) -> bool | None:
    """The value of a condition that only a dim of 0 seems to change.

    PyTorch writes `x[:, :1].squeeze(1)` as an If whose other branch keeps the rank.
    """
    names = sorted(dims.symbols_in(truth))
    trials = ({name: row[i % len(row)] for i, name in enumerate(names)} for row in _TRIAL_DIMS)
    usual, *others = {dims.evaluate(truth, sizes) for sizes in trials}
    return None if others else bool(usual)
