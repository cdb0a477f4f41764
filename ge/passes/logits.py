"""Reads what lies between an attention's first product and its softmax: scales and masks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from ge.ir.dims import Dim, Shape, product
from ge.ir.graph import Operator, Value
from ge.ops.base import Op
from ge.ops.checks import Checks
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Add, Div, Mul, SelectV2, Sub
from ge.ops.movement import BroadcastToD, Reshape
from ge.ops.products import BatchMatMulV2
from ge.passes.rewrite import made_only_for, operands, scalar, source, unexpanded

_MAX_STAGES = 10
_MAX_STORED_SCORES = 1 << 16  # a constant mask that grows beyond this costs more than it saves


class Stage(NamedTuple):
    """A node on the way, by its result and the port at which the scores enter."""

    result: Value
    port: int

    @property
    def op(self) -> Operator:
        return self.result.producer.op

    @property
    def others(self) -> list[Value]:
        return [unexpanded(x) for i, x in enumerate(operands(self.result)) if i != self.port]


def regroups(y: Value) -> bool:
    """Whether it is a reshape of only the batch axes, as of heads into the batch and back."""
    if not made_only_for(y, Reshape):
        return False
    return min(y.rank, source(y).rank) > 2 and y.shape[-2:] == source(y).shape[-2:]


def trace(
    logits: Value, suits: Callable[[Value], bool], most: int = _MAX_STAGES
) -> tuple[Value, list[Stage]] | None:
    """A product that suits, and the stages from there to the logits."""
    if made_only_for(logits, BatchMatMulV2):
        return (logits, []) if suits(logits) else None
    for port in _ports(logits) if most else ():
        if found := trace(operands(logits)[port], suits, most - 1):
            return found[0], [*found[1], Stage(logits, port)]
    return None


def _ports(y: Value) -> list[int]:
    """Where scores could enter the node that computes y."""
    if regroups(y):
        return [0]
    ports: Sequence[int] = ()
    match op := made_only_for(y, Op):
        case Add():
            ports = 0, 1
        case Sub():
            ports = (0,)
        case SelectV2():
            ports = 1, 2
        case Mul() | Div():  # by a factor that is the same for all keys, and so can scale queries
            sides = (0, 1) if isinstance(op, Mul) else (0,)
            ports = [i for i in sides if Stage(y, i).others[0].shape[-1:] in ((), (1,))]
    # A mask may seem to add keys, if its length has another name. The caller rules that out.
    return [port for port in ports if operands(y)[port].shape[:-1] == y.shape[:-1]]


def may_hide_infinities(stages: Sequence[Stage]) -> bool:
    """Whether a Where follows a factor that may be infinite, or a divisor that may be 0.

    In the queries, those give NaN. In the scores they may give -inf, beside which a fill counts.
    """
    is_wild = False
    for stage in stages:
        if isinstance(stage.op, Mul | Div):
            factor = stage.others[0].const
            is_wild |= factor is None or not (np.isfinite(factor) & (factor != 0)).all()
        elif is_wild and isinstance(stage.op, SelectV2):
            return True
    return False


def would_store_much(stages: Sequence[Stage], batch: Dim, heads: Dim) -> bool:
    """Whether constants would fold into a large mask, as those by head and by window do."""
    masking = [*dropwhile(lambda stage: isinstance(stage.op, Mul | Div), stages)]
    if all(isinstance(stage.op, Add) and stage.result.rank <= 4 for stage in masking):
        return False
    shape: Shape = ()
    most = _MAX_STORED_SCORES
    for stage in masking:
        for x in stage.others:
            if x.const is not None:
                _, own = _shapes_by_head(x.shape, stage.result.shape[:-2], batch, heads)
                shape, most = Checks().broadcast(shape, own), max(most, x.const.size)
    return isinstance(size := product(shape), int) and size > most


@dataclass
class Logits:
    """where(shown, scale * queries . keys, 0) + mask, by [batch, heads, query, key]."""

    queries: Term
    scale: float
    mask: Term | None = None
    shown: Term | None = None

    def follow(self, stage: Stage) -> None:
        b, lead = self.queries.b, stage.result.shape[:-2]
        others = [_by_head(Term(b, x), lead, *self.queries.shape[:2]) for x in stage.others]
        match stage.op, others:
            case Add(), [addend]:
                self.mask = self.mask + addend if self.mask else addend
            case Sub(), [subtrahend]:
                self.mask = self.mask - subtrahend if self.mask else -subtrahend
            case SelectV2(), [condition, fill]:
                shown = condition if stage.port == 1 else ~condition
                self.shown = self.shown & shown if self.shown else shown
                self.mask = (self.mask or fill.like(0)).where(shown, fill)
            case Mul() | Div() as op, [factor]:
                self._scale(op, factor)

    def _scale(self, op: Op, factor: Term) -> None:
        self.mask = self.mask and self.mask.apply(op, factor)
        number = scalar(factor.value)
        if number and math.isfinite(number):
            self.scale = self.scale * number if isinstance(op, Mul) else self.scale / number
        else:
            self.queries = self.queries.apply(op, factor)


def _by_head(x: Term, lead: Shape, batch: Dim, heads: Dim) -> Term:
    """An operand of scores whose batch axes are `lead`, for those of [batch, heads]."""
    spread, shape = _shapes_by_head(x.shape, lead, batch, heads)
    if product(spread) != product(x.shape):
        x = x.apply(BroadcastToD(shape=spread))
    return x.reshape(*shape)


def _shapes_by_head(shape: Shape, lead: Shape, batch: Dim, heads: Dim) -> tuple[Shape, Shape]:
    """What such an operand is broadcast to, and then reshaped to."""
    if len(shape) <= 2 or lead == (batch, heads):
        return shape, shape
    own, rows = (1,) * (len(lead) + 2 - len(shape)) + shape[:-2], shape[-2:]
    cuts = range(len(lead), -1, -1)
    cut = next((i for i in cuts if (product(lead[:i]), product(lead[i:])) == (batch, heads)), None)
    if cut is None:
        return (shape, rows) if set(own) <= {1} else ((*lead, *rows), (batch, heads, *rows))
    parts = slice(cut), slice(cut, None)
    outer, inner = (own[part] if set(own[part]) <= {1} else lead[part] for part in parts)
    return (*outer, *inner, *rows), (product(outer), product(inner), *rows)
