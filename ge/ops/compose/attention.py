"""Attention and rotary position encodings. Heads are [batch, heads, length, size]."""

from __future__ import annotations

from typing import NamedTuple

from ge.errors import ShapeError
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32, FLOAT64
from ge.ops.activations import Tanh
from ge.ops.compose.terms import Operand, Term, concat, stack
from ge.ops.reductions import SoftmaxV2


class Attended(NamedTuple):
    """The result, and the scores after each stage."""

    y: Term
    scaled: Term
    capped: Term
    biased: Term
    weights: Term


def _by_token(x: Term, heads: Dim) -> Term:
    """[batch, length, heads, size]"""
    if x.rank != 3 or (isinstance(heads, int) and heads < 1):
        raise ShapeError(f"{x.value.type} needs rank 4, or rank 3 and a number of heads")
    x.require_equal(x.shape[2] % heads, 0, "the width modulo the heads, and 0")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads)


def split_heads(x: Term, heads: int) -> Term:
    return x if x.rank == 4 else _by_token(x, heads).transpose(0, 2, 1, 3)


def join_heads(y: Term) -> Term:
    batch, heads, length, size = y.shape
    return y.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def attend(
    q: Term,
    k: Term,
    v: Term,
    bias: Term | None,
    scale: float | None,
    softcap: float = 0.0,
    in_float64: bool = False,
    sinks: Term | None = None,
) -> Attended:
    """In the type of q. `bias` has rank 4, and `sinks` are one more score for each head."""
    (batch, heads, queries, size), (_, groups, keys, _) = q.shape, k.shape
    share = heads // groups
    q.require_equal(share * groups, heads, "the query heads and a multiple of the key heads")

    def repeated(x: Term) -> Term:
        """A fused attention reads past this."""
        spread = x.unsqueeze(2).broadcast(x.shape[0], groups, share, *x.shape[2:])
        return spread.reshape(x.shape[0], heads, *x.shape[2:])

    def grouped(x: Term) -> Term:
        """For any other, heads that share their keys become one head with more queries."""
        if share == 1 or x.shape[1:3] == (1, 1):
            return x
        count = 1 if x.shape[1] == 1 else groups
        x = x.broadcast(x.shape[0], count * share, queries, x.shape[3])
        return x.reshape(x.shape[0], count, share * queries, x.shape[3])

    k, v = k.cast(q.dtype), v.cast(q.dtype)
    fixed = all(isinstance(dim, int) for dim in (share, size, v.shape[3]))
    if fixed and share != 1 and q.dtype == FLOAT32 and not (softcap or in_float64 or sinks):
        k, v, share = repeated(k), repeated(v), 1
    if scale is None:
        factor: Operand = size**-0.5 if isinstance(size, int) else 1 / q.like(size).sqrt()
    else:
        factor = scale
    scaled = (grouped(q) @ k.transpose(0, 1, 3, 2)) * factor
    capped = (scaled / softcap).apply(Tanh()) * softcap if softcap else scaled
    scores = biased = capped if bias is None else capped + grouped(bias)
    if sinks is not None:
        column = grouped(sinks.cast(q.dtype).along(1, 4).unsqueeze(0))
        scores = concat([scores, column.broadcast(*scores.shape[:3], 1)], 3)
    scores = scores.cast(FLOAT64) if in_float64 else scores
    weights = scores.apply(SoftmaxV2(axes=(3,))).cast(q.dtype).slice(3, 0, keys)
    stages = weights @ v, scaled, capped, biased, weights
    return Attended(*(x.reshape(batch, heads, queries, x.shape[3]) for x in stages))


def rotate(x: Term, heads: Dim, cos: Term, sin: Term, turned: Dim, interleaved: bool) -> Term:
    """Turns the first elements of each head in pairs, or all of them if `turned` is 0.

    x is split into heads or is not. `cos` and `sin` are [batch, length, pairs].
    """
    whole = x if x.rank == 4 else _by_token(x, heads)
    size = whole.shape[3]
    turned = size if turned == 0 else turned
    x.require_at_least(size, turned, "the size of a head")
    half = turned // 2
    cos, sin = (
        y.reshape(*y.shape[:2], half).unsqueeze(1 if x.rank == 4 else 2) for y in (cos, sin)
    )

    def paired(first: Term, second: Term) -> Term:
        if interleaved:
            return stack([first, second], -1).reshape(*first.shape[:3], turned)
        return concat([first, second], 3)

    part = whole.slice(3, 0, turned)
    pairs = part.reshape(*part.shape[:3], *((half, 2) if interleaved else (2, half)))
    swapped = pairs.flip(4 if interleaved else 3).reshape(*part.shape)
    y = part * paired(cos, cos) + swapped * paired(-sin, sin)
    return (y if turned == size else concat([y, whole.slice(3, turned, size)], 3)).reshape(*x.shape)
