"""Einstein summation as matrix products."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ge.errors import ModelError, ShapeError, quote
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ops.compose.terms import Term

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Factor(NamedTuple):
    term: Term
    labels: list[str]  # a letter, or for an axis of the ellipsis its distance from the end

    def sizes(self, labels: Iterable[str]) -> list[Dim]:
        return [self.term.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Iterable[str]) -> Term:
        return self.term.transpose(*map(self.labels.index, labels))

    def keeping(self, needed: set[str]) -> _Factor:
        summed = (axis for axis, label in enumerate(self.labels) if label not in needed)
        return _Factor(self.term.sum(*summed), [x for x in self.labels if x in needed])


def einsum(equation: str, operands: Sequence[Term]) -> Term:
    """Operands are contracted from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    if len(subscripts) != len(operands):
        raise ModelError(f"the equation {quote(equation)} is not for {len(operands)} operands")
    factors = [
        _Factor(x, _labels(text, x.rank)) for text, x in zip(subscripts, operands, strict=True)
    ]
    used = [label for factor in factors for label in factor.labels]
    if not arrow:
        right = "..." + "".join(sorted(x for x in used if x.isalpha() and used.count(x) == 1))
    spread = len({label for label in used if label.isdigit()}) if "..." in right else 0
    wanted = _labels(right, len(right.replace("...", "")) + spread)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(used):
        raise ModelError(f"the result of {quote(equation)} has a new or repeated label")
    result, *waiting = map(_diagonal, factors)
    while waiting:
        factor = waiting.pop(0)
        result = _contract(result, factor, {*wanted, *(x for f in waiting for x in f.labels)})
    return result.keeping(set(wanted)).ordered(wanted)


def _labels(subscripts: str, rank: int) -> list[str]:
    if not (match := _SUBSCRIPTS.fullmatch(subscripts)):
        raise ModelError(f"{quote(subscripts)} is not a list of subscripts")
    head, ellipsis, tail = match.groups()
    spread = rank - len(head) - len(tail)
    if spread < 0 or (spread and not ellipsis):
        raise ShapeError(f"the subscripts {quote(subscripts)} are not for rank {rank}")
    return [*head, *map(str, range(spread, 0, -1)), *tail]


def _diagonal(factor: _Factor) -> _Factor:
    """The factor with no label twice."""
    x, labels = factor
    for second, label in enumerate(labels):
        if (first := labels.index(label)) != second:
            size = x.shape[first]
            x.require_equal(size, x.shape[second], f"the dims labelled {label}")
            others = [axis for axis in range(x.rank) if axis not in (first, second)]
            x = x.transpose(*others, first, second)
            x = x.reshape(*x.shape[:-2], size * size)
            x = x.pad({-1: (0, size)}).reshape(*x.shape[:-1], size, size + 1).at(-1, 0)
            return _diagonal(_Factor(x, [*(labels[axis] for axis in others), label]))
    return factor


def _contract(a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
    a, b = a.keeping(needed | set(b.labels)), b.keeping(needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depth = [*map(dims.broadcast, a.sizes(inner), b.sizes(inner))]
    left = a.ordered([*batch, *rows, *inner]).broadcast(*a.sizes([*batch, *rows]), *depth)
    right = b.ordered([*batch, *inner, *columns])
    right = right.broadcast(*b.sizes(batch), *depth, *b.sizes(columns))
    left = left.reshape(*a.sizes(batch), dims.product(a.sizes(rows)), dims.product(depth))
    right = right.reshape(*b.sizes(batch), dims.product(depth), dims.product(b.sizes(columns)))
    y = left @ right if inner else left * right
    y = y.reshape(*y.shape[:-2], *a.sizes(rows), *b.sizes(columns))
    return _Factor(y, [*batch, *rows, *columns])
