"""Converters of attention and its position encodings."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ge.errors import ModelError, quote
from ge.frontend.onnx.converter import OnnxBuilder, composes
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import BOOL, FLOAT64
from ge.ops.compose.attention import attend, join_heads, rotate, split_heads
from ge.ops.compose.linear_attention import Heads, attend_linearly
from ge.ops.compose.terms import Operand, Term, concat, positions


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
    q = split_heads(query, q_num_heads).widened()
    k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if past_key and past_value:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    elif past_key or past_value:
        raise ModelError("it needs both past_key and past_value, or neither")
    queries, keys = q.shape[2], k.shape[2]
    past = past_key.shape[2] if past_key else 0
    right = 0 if is_causal else right_window_size
    bias = _bias(q, mask, _visible(q, queries, keys, past, lengths, left_window_size, right), keys)
    y, *stages = attend(q, k, v, bias, scale, softcap, element_type(softmax_precision) == FLOAT64)
    shown = stages[qk_matmul_output_mode]
    if bias is not None:  # a query that sees no key gives zeros
        blind = bias.max(3, keep=True).equals(-math.inf)
        if blind.value.const is None or blind.value.const.any():
            y = y.like(0).where(blind, y)
            shown = y.like(0).where(blind, shown) if qk_matmul_output_mode == 3 else shown
    results = [(y if query.rank == 4 else join_heads(y)).cast(query.dtype), k, v]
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
    if position_ids is not None:
        cos, sin = cos.take(position_ids, 0), sin.take(position_ids, 0)
    return rotate(x, num_heads, cos, sin, rotary_embedding_dim, bool(interleaved))


@composes("LinearAttention", max_outputs=2)
def linear_attention(
    b: OnnxBuilder,
    q: Term,
    k: Term,
    v: Term,
    past: Term | None = None,
    decay: Term | None = None,
    rate: Term | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 0,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> list[Term]:
    if (decay and "gated" not in update_rule) or (rate and "delta" not in update_rule):
        raise ModelError(f"the rule {quote(update_rule)} has no use for its decay or its beta")
    if q_num_heads < kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ModelError("its numbers of query, key and value heads do not fit together")
    heads = Heads(q_num_heads, kv_num_heads, v_num_heads or kv_num_heads)
    return attend_linearly((q, k, v), past, decay, rate, heads, update_rule, scale)
