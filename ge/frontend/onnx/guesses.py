"""Settles the ranks that depend on dynamic dims, such as that of a Squeeze without axes.

A graph has one rank for each tensor. So it takes one side of each such question, under a guard,
and `ge.compile`'s model converts the source again for a run on the other side.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from ge.errors import ModelError, ShapeError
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


@dataclass
class Guesses:
    run: Mapping[str, int] | None = None  # the values of the inputs' dims
    input_dims: set[str] = field(default_factory=set)
    made: dict[Expr, int] = field(default_factory=dict)  # what the graph takes these to be
    dropping: Dropping = Dropping.USUAL

    def until_it_fits(self, convert: Callable[[], Result]) -> Result:
        """Convert a graph, and again with other guesses if its nodes do not suit the first."""
        earlier = dict(self.made)
        try:
            return convert()
        except (ModelError, ShapeError):
            if self.made == earlier or self.run is not None or self.dropping is not Dropping.USUAL:
                raise
            first = self.made
            try:
                for self.dropping in Dropping.LEADING, Dropping.ALWAYS, Dropping.NEVER:
                    self.made = dict(earlier)
                    with suppress(ModelError, ShapeError):
                        return convert()
            finally:
                self.dropping = Dropping.USUAL
            self.made = first
            raise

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
        value = int(guess) if self.run is None else dims.evaluate(truth, self.run)
        return bool(self.made.setdefault(truth, value))


def _usual_value(truth: Dim) -> bool | None:
    """The value of a condition that only a dim of 0 seems to change.

    PyTorch writes `x[:, :1].squeeze(1)` as an If whose other branch keeps the rank.
    """
    names = sorted(dims.symbols_in(truth))
    trials = ({name: row[i % len(row)] for i, name in enumerate(names)} for row in _TRIAL_DIMS)
    usual, *others = {dims.evaluate(truth, sizes) for sizes in trials}
    return None if others else bool(usual)
