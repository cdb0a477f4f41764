"""Settles the ranks that depend on a run, such as that of a Squeeze without axes.

A graph has one rank for each tensor. So it takes one side of each such question, under a guard,
and `ge.compile`'s model converts the source again for a run on the other side. Where the inputs'
dims give the answer, a compile is chosen by them. Where a dim depends on the data, it is a
bet: the run finds out, and starts again on another compile if the bet was lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from ge.errors import ModelError, ShapeError, quote
from ge.frontend.onnx.ratios import Caution
from ge.ir import dims
from ge.ir.dims import Dim, Expr

Result = TypeVar("Result")

REMEDY = "compile the source with input_shapes that fix the dims"
_TRIAL_DIMS = (*((n,) for n in range(1, 9)), (1, 7), (7, 1), (2, 64, 5), (dims.MAX_SYMBOL,))


class Dropping(Enum):
    """Where a rank drops if no run is at hand."""

    USUAL = auto()  # in no Squeeze, and where the converter of an If or a Loop expects it
    LEADING = auto()  # in every If, and at the first axis of a Squeeze
    ALWAYS = auto()
    NEVER = auto()


Site = tuple[str, int | None]  # a node's name, and the axis for a Squeeze
Outcomes = Mapping[Site, bool]


class Bet(NamedTuple):
    site: Site
    dim: Dim  # which it is about
    value: bool
    cause: str  # how the error of a run that loses it begins

    def is_lost_in(self, error: ShapeError) -> bool:
        is_here = error.where.startswith(f"node {quote(self.site[0])} ")
        return is_here and error.cause.startswith(self.cause)


class Fit(NamedTuple, Generic[Result]):
    result: Result
    dropping: Dropping
    misfit: ShapeError | ModelError | None = None  # why the first guesses would not do


@dataclass
class Guesses:
    run: Mapping[str, int] | None = None  # the values of the inputs' dims
    outcomes: Outcomes = field(default_factory=dict)  # that the run has found so far
    input_dims: set[str] = field(default_factory=set)
    made: list[tuple[Expr, int]] = field(default_factory=list)  # also in what was given up
    bets: list[Bet] = field(default_factory=list)
    dropping: Dropping = Dropping.USUAL
    caution: Caution = field(default_factory=Caution)

    @property
    def count(self) -> int:
        return len(self.made) + len(self.bets)

    def for_run(self, sizes: Mapping[str, int], outcomes: Outcomes) -> Guesses:
        """Fresh ones, which bet as these have ended up doing unless the run knows better."""
        placed = {bet.site: bet.value for bet in self.bets}
        return Guesses(sizes, {**placed, **outcomes}, caution=Caution(self.caution.is_on))

    def until_it_fits(self, convert: Callable[[], Result]) -> Fit[Result]:
        """Convert a graph, and again with other guesses if its nodes do not suit the first."""
        count = self.count
        try:
            return Fit(convert(), self.dropping)
        except (ModelError, ShapeError) as misfit:
            if self.count > count and self.run is None and self.dropping is Dropping.USUAL:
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

    def is_one(self, node: str, axis: int, dim: Expr) -> tuple[bool, str]:
        """For an axis of a Squeeze that lists none. Also gives the cause for its guard."""

        def cause(value: bool) -> str:
            being = "being" if value else "not being"
            return f"it lists no axes, and was compiled for axis {axis}, which is {dim}, {being} 1"

        drops = self.dropping is Dropping.ALWAYS or (self.dropping is Dropping.LEADING and not axis)
        if not self.inputs_decide(dim):
            return self._bet((node, axis), dim, drops, cause)
        drops = not self._decide(dims.minimum(dims.distance(dim, 1), 1), not drops)
        return drops, f"{cause(drops)}; {REMEDY}"

    def holds(self, node: str, truth: Dim, usual: bool, drops: bool) -> tuple[bool, str]:
        """The same for a condition, whose value `drops` gives the lower rank."""

        def cause(value: bool) -> str:
            return f"its condition decides a rank, and was {str(value).lower()} in the compile"

        guess = {Dropping.USUAL: usual, Dropping.NEVER: not drops}.get(self.dropping, drops)
        if not self.inputs_decide(truth):
            return self._bet((node, None), truth, guess, cause)
        guess = self._decide(truth, guess)
        return guess, f"{cause(guess)}; {REMEDY}"

    def inputs_decide(self, dim: Dim) -> bool:
        return dims.symbols_in(dim) <= self.input_dims

    def _bet(
        self, site: Site, dim: Dim, guess: bool, cause: Callable[[bool], str]
    ) -> tuple[bool, str]:
        guess = self.outcomes.get(site, guess)
        self.bets.append(Bet(site, dim, guess, cause(guess)))
        return guess, cause(guess)

    def _decide(self, truth: Dim, guess: bool) -> bool:
        if isinstance(truth, int):
            return bool(truth)
        if self.run is not None:
            if not dims.symbols_in(truth) <= self.run.keys():
                return guess
            guess = bool(dims.evaluate(truth, self.run))
        self.made.append((truth, int(guess)))
        return guess


def usual_value(truth: Dim) -> bool | None:
    """The value of a condition that only a dim of 0 seems to change.

    PyTorch writes `x[:, :1].squeeze(1)` as an If whose other branch keeps the rank.
    """
    names = sorted(dims.symbols_in(truth))
    trials = ({name: row[i % len(row)] for i, name in enumerate(names)} for row in _TRIAL_DIMS)
    usual, *others = {dims.evaluate(truth, sizes) for sizes in trials}
    return None if others else bool(usual)
