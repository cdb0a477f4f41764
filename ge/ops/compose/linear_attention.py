"""Linear attention on packed heads, each tensor as [batch, tokens, heads * size]."""

from __future__ import annotations

from typing import NamedTuple

from ge.errors import ModelError, ShapeError, quote
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32
from ge.ops.checks import require_rank
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Exp
from ge.ops.linear_attention import LinearAttentionScan

_RULES = "linear", "gated", "delta", "gated_delta"


class Heads(NamedTuple):
    """Neighbouring states share a head of keys. They share one of queries, or have several."""

    queries: int
    keys: Dim
    states: int


def _by_head(x: Term, heads: Dim, what: str) -> Term:
    require_rank(x.value.type, 3, what)
    x.require_equal(x.shape[2] % heads, 0, f"the width of {what} modulo its heads, and 0")
    return x.cast(FLOAT32).reshape(*x.shape[:2], heads, x.shape[2] // heads)


def _repeated(x: Term, heads: int) -> Term:
    batch, steps, own, size = x.shape
    x.require_equal(heads % own, 0, "the heads of the state modulo those that it shares, and 0")
    spread = x.unsqueeze(3).broadcast(batch, steps, own, heads // own, size)
    return spread.reshape(batch, steps, heads, size)


def attend_linearly(
    qkv: tuple[Term, Term, Term],
    state: Term | None,
    decay: Term | None,
    rate: Term | None,
    heads: Heads,
    rule: str,
    scale: float,
) -> list[Term]:
    """The answers and the last state. `decay` is a logarithm, and a scale of 0 is the usual one."""
    if rule not in _RULES:
        raise ModelError(f"the update rule {quote(rule)} is not known")
    decay, rate = (decay if "gated" in rule else None), (rate if "delta" in rule else None)
    if ("gated" in rule and not decay) or ("delta" in rule and not rate):
        raise ModelError(f"the update rule {quote(rule)} lacks its decay or its beta")
    if min(heads.queries, heads.states) < 1:
        raise ShapeError("the numbers of heads must be positive")
    q, k, v = map(_by_head, qkv, heads, ("the query", "the key", "the value"))
    (batch, steps, _, depth), width = q.shape, v.shape[3]
    q = q * scale if scale else q / q.like(depth).sqrt()
    q = _repeated(q, max(heads.queries, heads.states))
    q.require_equal(q.shape[2] % heads.states, 0, "the query heads modulo the states, and 0")
    group = q.shape[2] // heads.states
    shape = batch, heads.states, depth, width
    y = q.reshape(batch, steps, heads.states, group, depth).apply(
        LinearAttentionScan(),
        *(_repeated(k, heads.states), v),
        (state.cast(FLOAT32) if state else q.like(0)).broadcast(*shape),
        decay and _by_head(decay, heads.states, "the decay").apply(Exp()),
        rate and rate.cast(FLOAT32).broadcast(batch, steps, heads.states),
    )
    rows, dtype = batch * heads.states * depth, qkv[0].dtype
    answers = y.slice(0, rows, y.shape[0]).reshape(batch, steps, heads.states * group * width)
    last = y.slice(0, 0, rows).reshape(*shape)
    return [answers.cast(dtype), last.cast(state.dtype if state else dtype)]
