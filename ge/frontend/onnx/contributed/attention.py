"""Converters of ONNX Runtime's attention operators."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ge.errors import ModelError, ShapeError, UnsupportedError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.contributed.domain import DOMAIN, refuse_if_set
from ge.frontend.onnx.contributed.quantized import matmul_to_float
from ge.frontend.onnx.converter import Ints, OnnxBuilder, composes
from ge.frontend.onnx.networks import matmul
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import INT64
from ge.ops.checks import require_rank
from ge.ops.compose.attention import attend, join_heads, rotate, split_heads
from ge.ops.compose.indexing import gather_nd, write_steps
from ge.ops.compose.terms import Term, concat, positions, stack

MASKED, LOWEST = -10000.0, float(np.finfo(np.float32).min)
BEYOND = 1 << 40  # every cache, so that a length out of range fails the run


def _split(x: Term, widths: Sequence[Dim]) -> list[Term]:
    x.require_equal(x.shape[-1], sum(widths), "its width and that of queries, keys and values")
    return [x.slice(-1, *ends) for ends in pairwise(accumulate(widths, initial=0))]


def _caches(past_key: Term | None, past_value: Term | None, *new: Term) -> list[Term]:
    """Exporters may leave the heads and their size dynamic, though the weights fix them."""
    if past_key is None and past_value is None:
        return [x.slice(2, 0, 0) for x in new]
    if past_key is None or past_value is None:
        raise ModelError("it needs both past_key and past_value, or neither")
    caches = []
    for past, x in zip((past_key, past_value), new, strict=True):
        require_rank(past.value.type, 4, "the cache")
        for axis in 0, 1, 3:
            x.require_equal(past.shape[axis], x.shape[axis], f"axis {axis} of cache and new keys")
        caches.append(past.reshape(*x.shape[:2], past.shape[2], x.shape[3]))
    return caches


def _kept(mask: Term, batch: Dim, keys: Dim) -> Term:
    """From flags for each key, from lengths, or from the ends and then the starts."""
    if mask.rank in (2, 3):
        return (mask > 0).reshape(mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    count, key = mask.shape[0], positions(mask.b, keys)
    mask.require_one_of(count, (batch, 2 * batch), "the length of the mask")
    bounds = mask.cast(INT64).pad({0: (0, 2 * batch - count)})
    ends, starts = (x.along(0, 4) for x in _split(bounds, (batch, batch)))
    return (key < ends) & (key >= starts)


def _with_rank_4(bias: Term, q: Term, keys: Dim) -> Term:
    shape = (1,) * (4 - bias.rank) + bias.shape
    for axis, (own, whole) in enumerate(zip(shape, (*q.shape[:3], keys), strict=True)):
        q.require_one_of(own, (1, whole), f"axis {axis} of its mask or bias")
    return bias.reshape(*shape)


class Scoring(NamedTuple):
    mask: Term | None
    bias: Term | None
    causal: int
    masked: float  # what is added to the score of a key that the mask does not keep
    scale: float


def _attend_to_all(qkv: Sequence[Term], past: Sequence[Term | None], how: Scoring) -> list[Term]:
    """The result, and the keys and values with those of the past."""
    q, k, v = qkv
    if any(past):
        k, v = (
            concat(parts, 2) for parts in zip(_caches(past[0], past[1], k, v), (k, v), strict=True)
        )
    wide, (batch, _, queries, _), keys = q.widened(), q.shape, k.shape[2]
    bias = how.mask and wide.like(0).where(_kept(how.mask, batch, keys), how.masked)
    if how.causal:  # with other lengths, implementations disagree on what a query sees
        q.require_one_of(queries, (1, qkv[1].shape[2]), "the number of causal queries")
        query = positions(q.b, queries).unsqueeze(1) + (keys - queries)
        bias = (bias or wide.like(0)).where(positions(q.b, keys) <= query, LOWEST)
    if how.bias:
        bias = how.bias.cast(wide.dtype) + bias if bias else how.bias.cast(wide.dtype)
    y = attend(wide, k, v, bias and _with_rank_4(bias, q, keys), how.scale or None).y
    return [join_heads(y).cast(q.dtype), k, v]


def _self_attention(
    b: OnnxBuilder, projected: Term, widths: Ints, heads: int, past: Term | None, how: Scoring
) -> list[Term]:
    """These keep keys and values in one tensor."""
    require_rank(projected.value.type, 3, "the input")
    parts = _split(projected, widths or [projected.shape[-1] // 3] * 3)
    if past is not None:
        b.checks.equal(past.shape[0], 2, "the first dim of past, and 2")
    both = [past and past.at(0, i) for i in range(2)]
    y, *present = _attend_to_all([split_heads(part, heads) for part in parts], both, how)
    return [y, stack(present, 0)] if any(b.wanted[1:]) else [y]


@composes(DOMAIN + "Attention")
def attention(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = MASKED,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Term]:
    refuse_if_set(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul(b, x, weights) + bias if bias else matmul(b, x, weights)
    how = Scoring(mask, attention_bias, unidirectional, mask_filter_value, scale)
    return _self_attention(b, projected, qkv_hidden_sizes, num_heads, past, how)


@composes(DOMAIN + "QAttention")
def quantized_attention(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    bias: Term,
    x_scale: Term,
    weight_scale: Term,
    mask: Term | None = None,
    x_zero: Term | None = None,
    weight_zero: Term | None = None,
    past: Term | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = MASKED,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Term]:
    refuse_if_set(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    how = Scoring(mask, None, unidirectional, mask_filter_value, scale)
    return _self_attention(b, projected, (), num_heads, past, how)


def _unpacked(x: Term, count: int) -> list[Term]:
    """From [batch, length, heads, count, size]."""
    require_rank(x.value.type, 5, "an input that packs keys and values")
    x.require_equal(x.shape[3], count, "the tensors that it packs, and those that it must")
    return [x.at(3, i).reshape(*x.shape[:2], x.shape[2] * x.shape[4]) for i in range(count)]


@composes(DOMAIN + "MultiHeadAttention")
def multi_head_attention(
    b: OnnxBuilder,
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    attention_bias: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = MASKED,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Term]:
    if any(b.wanted[3:]):
        raise UnsupportedError("its output qk is not supported")
    if key is None:
        parts = _unpacked(query, 3)
    else:
        parts = [query, key, value] if value else [query, *_unpacked(key, 2)]
    if bias is not None:  # keys and values of rank 4 are a cache, and have theirs already
        widths = [x.shape[-1] * (num_heads if x.rank == 4 else 1) for x in parts]
        biases = zip(parts, _split(bias, widths), strict=True)
        parts = [x if x.rank == 4 else x + own for x, own in biases]
    qkv = [split_heads(part, num_heads) for part in parts]
    how = Scoring(mask, attention_bias, unidirectional, mask_filter_value, scale)
    return _attend_to_all(qkv, (past_key, past_value), how)


def _angles(table: Term, places: Term, width: Dim) -> Term:
    require_rank(table.value.type, 2, "a table of angles")
    table.require_at_least(table.shape[1], width // 2, "the width of a table of angles")
    return table.take(places, 0).slice(-1, 0, width // 2)


def _turned(
    x: Term, heads: Dim, places: Term, cos: Term, sin: Term, width: Dim, interleaved: int
) -> Term:
    cos, sin = (_angles(table, places, width).cast(x.dtype) for table in (cos, sin))
    return rotate(x, heads, cos, sin, width, bool(interleaved))


@composes(DOMAIN + "RotaryEmbedding")
def rotary_embedding(
    b: OnnxBuilder,
    x: Term,
    places: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Term:
    refuse_if_set(is_packed_batching=is_packed_batching, scale=scale != 1)
    if places.rank < 2:  # that of the first token
        places = places.cast(INT64).reshape(1, 1) + positions(b, x.shape[-2])
    width = rotary_embedding_dim or 2 * cos.shape[-1]
    return _turned(x, num_heads or x.shape[-1] // width, places, cos, sin, width, interleaved)


@composes(DOMAIN + "MRotaryEmbedding")
def rotary_embedding_by_sections(
    b: OnnxBuilder,
    x: Term,
    places: Term,
    cos: Term,
    sin: Term,
    *,
    mrope_section: Ints,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Term:
    """A token has a place in time, height and width, and each pair turns by one of them."""
    refuse_if_set(is_packed_batching=is_packed_batching)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or mrope_layout not in (0, 1):
        raise ModelError("it needs three sections, and the layout 0 or 1")
    require_rank(places.value.type, 3, "position_ids")
    b.checks.equal(places.shape[0], 3, "the first dim of position_ids, and 3")
    width = rotary_embedding_dim or 2 * cos.shape[-1]
    b.checks.equal(2 * sum(mrope_section), width, "twice the sections, and what is turned")
    sizes, pair = Term(b, b.const(mrope_section, INT64)), positions(b, width // 2)
    if mrope_layout:
        stream = (pair % 3).where(pair / 3 < sizes.take(pair % 3, 0), 0)
    else:
        first, second = ((pair >= end).cast(INT64) for end in accumulate(mrope_section[:2]))
        stream = first + second
    angles = []
    for table in cos, sin:
        rows = _angles(table, places, width).cast(x.dtype)
        own = rows.at(0, 1).where(stream.equals(1), rows.at(0, 2))
        angles.append(rows.at(0, 0).where(stream.equals(0), own) * scale)
    heads = num_heads or x.shape[-1] // width
    return rotate(x, heads, angles[0], angles[1], width, bool(interleaved))


class Seen(NamedTuple):
    """What the queries of one step choose from, and the caches after it."""

    keys: Term
    values: Term
    places: Term  # of those keys, along the last axis
    present: list[Term]


def _append(caches: Sequence[Term], new: Sequence[Term], places: Term, total: Dim) -> Seen:
    present = []
    for cache, x in zip(caches, new, strict=True):
        room = dims.maximum(total - cache.shape[2], 0)
        x.require_at_least(x.shape[2], room, "the number of new tokens")
        present.append(write_steps(cache.pad({2: (0, room)}), x, places.unsqueeze(1), 2))
    keys, values = (x.slice(2, 0, total) for x in present)
    return Seen(keys, values, positions(places.b, total), present)


def _slide_window(
    caches: Sequence[Term], new: Sequence[Term], before: Term, lengths: Term, window: int
) -> Seen:
    """The cache starts with its oldest token. When it is full, all but the window's are dropped."""
    batch, heads, capacity, _ = caches[0].shape
    caches[1].require_equal(caches[1].shape[2], capacity, "the capacities of the two caches")
    caches[0].require_at_least(capacity, window, "the capacity of a windowed cache")
    gap, rows = capacity - window + 1, positions(before.b, capacity)

    def dropped(count: Term) -> Term:
        return ((count - capacity).maximum(0) + (gap - 1)) / gap * gap

    first = dropped(before)
    old, places = first + rows, before + positions(before.b, new[0].shape[2])
    # A row that holds nothing gets a place beyond every query.
    all_places = concat([old.where(old < before, 2 * BEYOND), places], 1)
    keys, values = (concat(parts, 2) for parts in zip(caches, new, strict=True))
    kept = (dropped(lengths) + rows).minimum(lengths - 1)
    source = (kept - first).where(kept < before, kept - before + capacity)
    picks = source.where(before < BEYOND, BEYOND).reshape(batch, 1, capacity, 1)
    picks = picks.broadcast(batch, heads, capacity, 1)
    present = [gather_nd(x, picks, batch_dims=2) for x in (keys, values)]
    return Seen(keys, values, all_places.reshape(batch, 1, 1, all_places.shape[1]), present)


@composes(DOMAIN + "GroupQueryAttention")
def group_query_attention(
    b: OnnxBuilder,
    query: Term,
    key: Term | None,
    value: Term | None,
    past_key: Term | None,
    past_value: Term | None,
    last_places: Term,
    total_length: Term,
    cos: Term | None = None,
    sin: Term | None = None,
    position_ids: Term | None = None,
    attention_bias: Term | None = None,
    head_sink: Term | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Term]:
    """Each sequence of the batch is padded on the right, and has a length of its own."""
    refuse_if_set(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse_if_set(qk_output=qk_output)
    if sliding_window_cache and (local_window_size < 0 or not causal or attention_bias):
        raise UnsupportedError("a windowed cache needs causal local attention without a bias")
    if not local_window_size:
        raise ModelError("local_window_size is 0, so a query would see no key")
    require_rank(query.value.type, 3, "the query")
    if min(num_heads, kv_num_heads) < 1:
        raise ShapeError("the numbers of heads must be positive")
    (batch, length, width), dtype = query.shape, query.dtype
    if key is None and value is None:
        size = width // (num_heads + 2 * kv_num_heads)
        query, key, value = _split(query, [n * size for n in (num_heads, *[kv_num_heads] * 2)])
    elif key is None or value is None:
        raise ModelError("it needs both key and value, or neither")
    total = run_time.size(b, total_length, "the total length")
    b.checks.at_least(total, length, "the total length")
    lengths = last_places.cast(INT64).reshape(batch, 1) + 1
    before = (lengths - length).maximum(0).where((lengths > 0) & (lengths <= total), BEYOND)
    places = before + positions(b, length)

    query = query.widened()
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        turning = position_ids or places, cos, sin, 2 * cos.shape[-1], rotary_interleaved
        query = _turned(query, num_heads, *turning)
        key = _turned(key.widened(), kv_num_heads, *turning).cast(dtype)
    new = [split_heads(x, kv_num_heads) for x in (key, value)]
    caches = _caches(past_key, past_value, *new)
    if sliding_window_cache:
        seen = _slide_window(caches, new, before, lengths, local_window_size)
    else:
        seen = _append(caches, new, places, total)

    q, own, other = split_heads(query, num_heads), places.reshape(batch, 1, length, 1), seen.places
    visible = other <= own if causal else other < lengths.along(0, 4)
    if local_window_size >= 0:
        visible = visible & (other > own - local_window_size)
    bias = attention_bias.cast(q.dtype) if attention_bias else q.like(0)
    sinks = head_sink or (q.like(0).broadcast(num_heads) if smooth_softmax == 1 else None)
    masks = _with_rank_4(bias.where(visible, -np.inf), q, other.shape[-1])
    y = attend(q, seen.keys, seen.values, masks, scale or None, max(softcap, 0), sinks=sinks).y
    return [join_heads(y).cast(dtype), *seen.present]
