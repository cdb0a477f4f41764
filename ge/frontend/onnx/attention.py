"""Converters of attention and its position encodings."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ge.errors import ModelError, ShapeError
from ge.frontend.onnx.converter import OnnxBuilder, composes
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import BOOL, FLOAT64
from ge.ops.activations import Tanh
from ge.ops.compose.terms import Operand, Term, concat, positions, stack
from ge.ops.reductions import SoftmaxV2


def _split_heads(x: Term, heads: int) -> Term:
    """[batch, heads, length, size]"""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1:
        raise ShapeError(f"{x.value.type} needs rank 4, or rank 3 and a number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _join_heads(y: Term) -> Term:
    batch, heads, length, size = y.shape
    return y.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def _visible(
    like: Term, queries: Dim, keys: Dim, past: Dim, lengths: Term | None, left: int, right: int
) -> Term | None:
    """Which keys a query may see, from its window and from the keys' lengths. None means all."""
    key = positions(like.b, keys)
    conditions = []
    offset: Operand = past
    if lengths is not None:
        lengths = lengths.along(0, 4)
        conditions.append(key < lengths)
        offset = lengths - queries if past == 0 else past
    query = positions(like.b, queries).unsqueeze(1) + offset
    if left >= 0:
        conditions.append(key >= query - min(left, dims.MAX_SYMBOL))
    if right >= 0:
        conditions.append(key <= query + min(right, dims.MAX_SYMBOL))
    return reduce(Term.__and__, conditions) if conditions else None


def _bias(like: Term, mask: Term | None, visible: Term | None, keys: Dim) -> Term | None:
    """What is added to the scores, with rank 4."""
    bias = None
    if mask is not None:
        bias = like.like(0).where(mask, -np.inf) if mask.dtype == BOOL else mask.cast(like.dtype)
        if bias.rank:
            bias.require_at_least(keys, bias.shape[-1], "the number of keys")
            bias = bias.pad({-1: (0, keys - bias.shape[-1])}, -np.inf)
    if visible is not None:
        bias = (bias or like.like(0)).where(visible, -np.inf)
    return bias and bias.reshape(*[1] * (4 - bias.rank), *bias.shape)


@composes("Attention")
def attention(
    b: OnnxBuilder,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Term]:
    q = _split_heads(query, q_num_heads).widened()
    k, v = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    if past_key and past_value:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    elif past_key or past_value:
        raise ModelError("it needs both past_key and past_value, or neither")
    (batch, heads, queries, size), (_, groups, keys, _) = q.shape, k.shape
    share = heads // groups
    b.checks.equal(share * groups, heads, "the query heads and a multiple of the key heads")
    past = past_key.shape[2] if past_key else 0
    right = 0 if is_causal else right_window_size
    bias = _bias(q, mask, _visible(q, queries, keys, past, lengths, left_window_size, right), keys)

    def grouped(x: Term) -> Term:
        """Heads that share their keys become one head with more queries, so no key is copied."""
        if share == 1 or x.shape[1:3] == (1, 1):
            return x
        count = 1 if x.shape[1] == 1 else groups
        x = x.broadcast(x.shape[0], count * share, queries, x.shape[3])
        return x.reshape(x.shape[0], count, share * queries, x.shape[3])

    if scale is None:
        factor: Operand = size**-0.5 if isinstance(size, int) else 1 / q.like(size).sqrt()
    else:
        factor = scale
    raw = (grouped(q) @ k.cast(q.dtype).transpose(0, 1, 3, 2)) * factor
    capped = (raw / softcap).apply(Tanh()) * softcap if softcap else raw
    scores = capped if bias is None else capped + grouped(bias)
    precise = scores.cast(FLOAT64) if element_type(softmax_precision) == FLOAT64 else scores
    weights = precise.apply(SoftmaxV2(axes=(3,))).cast(q.dtype)
    y = (weights @ v.cast(q.dtype)).reshape(batch, heads, queries, v.shape[3])
    shown = [raw, capped, scores, weights][qk_matmul_output_mode]
    shown = shown.reshape(batch, heads, queries, keys)
    if bias is not None:  # a query that sees no key gives zeros
        blind = bias.max(3, keep=True).equals(-math.inf)
        if blind.value.const is None or blind.value.const.any():
            y = y.like(0).where(blind, y)
            shown = y.like(0).where(blind, shown) if qk_matmul_output_mode == 3 else shown
    results = [(y if query.rank == 4 else _join_heads(y)).cast(query.dtype), k, v]
    return [*results, shown.cast(query.dtype)]


@composes("RotaryEmbedding")
def rotary_embedding(
    b: OnnxBuilder,
    x: Term,
    cos: Term,
    sin: Term,
    position_ids: Term | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Term:
    heads = _split_heads(x, num_heads)
    size = heads.shape[3]
    turned = rotary_embedding_dim or size
    b.checks.at_least(size, turned, "the size of a head")
    half = turned // 2
    if position_ids is not None:
        cos, sin = cos.take(position_ids, 0), sin.take(position_ids, 0)
    cos, sin = (y.reshape(y.shape[0], 1, y.shape[1], half) for y in (cos, sin))
    if interleaved:
        first, second = heads.slice(3, 0, turned, 2), heads.slice(3, 1, turned, 2)
    else:
        first, second = heads.slice(3, 0, half), heads.slice(3, half, turned)
    parts = [cos * first - sin * second, sin * first + cos * second]
    if interleaved:
        parts = [stack(parts, -1).reshape(*heads.shape[:3], turned)]
    y = concat(parts if turned == size else [*parts, heads.slice(3, turned, size)], 3)
    return y if x.rank == 4 else _join_heads(y)
