"""Attention, as products and a softmax that the passes fuse again."""

from __future__ import annotations

import numpy as np

from ge.errors import ArgumentError
from ge.frontend.graphs.lowering import OpBuilder, choose, refuse
from ge.frontend.graphs.schema import defines
from ge.ir.graph import Value
from ge.ir.types import BOOL, INT64
from ge.ops.checks import float_dtype, require_rank
from ge.ops.compose.terms import positions
from ge.ops.elementwise import Add, Less, LessEqual, LogicalOr, Mul, SelectV2, Sub
from ge.ops.movement import BroadcastToD
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import SoftmaxV2

_SWAP_HEADS_AND_ROWS = (0, 2, 1, 3)
_LEFT_CAUSAL, _RIGHT_CAUSAL, _BAND = 2, 3, 4
_HIDDEN_SCORE = -1e30  # finite, so that a row that is all hidden gives no NaN


@defines(
    "PromptFlashAttention",
    "query key value pse_shift? #atten_mask? #actual_seq_lengths? #actual_seq_lengths_kv? "
    "#deq_scale1? #quant_scale1? #deq_scale2? #quant_scale2? #quant_offset2?",
    "attention_out",
)
def prompt_flash_attention(
    b: OpBuilder,
    query: Value,
    key: Value,
    value: Value,
    pse_shift: Value | None,
    atten_mask: Value | None,
    lengths: Value | None,
    kv_lengths: Value | None,
    *quantization: Value | None,
    num_heads: int,
    scale_value: float = 1.0,
    pre_tokens: int = 214748647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Value:
    """A true entry of the mask hides a key. From sparse_mode 2 on, the mode replaces the mask."""
    choose("input_layout", input_layout, "BSH", "BSND", "BNSD")
    choose("sparse_mode", sparse_mode, 0, 1, _LEFT_CAUSAL, _RIGHT_CAUSAL, _BAND)
    names = (port.name for port in b.source.schema.inputs[-len(quantization) :])
    refuse(**dict(zip(names, quantization, strict=True)))
    float_dtype(query.type, key.type, value.type)
    kv_heads = num_key_value_heads or num_heads
    if min(num_heads, kv_heads) < 1 or num_heads % kv_heads:
        raise ArgumentError(f"{num_heads} heads cannot share {kv_heads} heads of keys and values")
    q = _by_head(b, query, input_layout, num_heads, 1)
    k, v = (_by_head(b, x, input_layout, kv_heads, num_heads // kv_heads) for x in (key, value))
    scores = b(Mul(), b(BatchMatMulV2(adj_x2=True), q, k), b.scalar(scale_value, q))
    if pse_shift is not None:
        scores = b(Add(), scores, pse_shift)

    rows = positions(b, q.shape[2]).reshape(q.shape[2], 1).value
    columns = positions(b, k.shape[2]).value
    row_count, column_count = _lengths(b, lengths, q), _lengths(b, kv_lengths, k)
    hidden = [] if kv_lengths is None else [b(LessEqual(), column_count, columns)]
    if sparse_mode >= _LEFT_CAUSAL:
        ahead = b(Sub(), columns, rows)
        if sparse_mode != _LEFT_CAUSAL:
            ahead = b(Sub(), ahead, b(Sub(), column_count, row_count))
        hidden.append(b(Less(), b.scalar(next_tokens * (sparse_mode == _BAND), ahead), ahead))
        if sparse_mode == _BAND:
            hidden.append(b(Less(), ahead, b.scalar(-pre_tokens, ahead)))
    elif atten_mask is not None:
        mask = b.cast(atten_mask, BOOL)
        hidden.append(
            b.reshape(mask, (mask.shape[0], 1, *mask.shape[1:])) if mask.rank == 3 else mask
        )
    if hidden:
        while len(hidden) > 1:
            hidden.append(b(LogicalOr(), hidden.pop(), hidden.pop()))
        low = -6e4 if q.dtype == np.float16 else _HIDDEN_SCORE
        scores = b(Add(), scores, b(SelectV2(), hidden[0], b.scalar(low, q), b.scalar(0, q)))

    y = b(BatchMatMulV2(), b(SoftmaxV2(axes=(3,)), scores), v)
    if lengths is not None:
        y = b(SelectV2(), b(Less(), rows, row_count), y, b.scalar(0, y))
    if input_layout != "BNSD":
        y = b.transpose(y, _SWAP_HEADS_AND_ROWS)
    return b.reshape(y, (*y.shape[:2], y.shape[2] * y.shape[3])) if input_layout == "BSH" else y


def _by_head(b: OpBuilder, x: Value, layout: str, heads: int, repeats: int) -> Value:
    """x as [batch, heads * repeats, rows, size]."""
    require_rank(x.type, len(layout), f"an input in the layout {layout}")
    if layout == "BSH":
        x = b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    if layout != "BNSD":
        x = b.transpose(x, _SWAP_HEADS_AND_ROWS)
    batch, found, *rest = x.shape
    b.checks.equal(found, heads, "the heads of an input and of the attributes")
    if repeats == 1:
        return x
    spread = b.reshape(x, (batch, heads, 1, *rest))
    copies = b(BroadcastToD(shape=(batch, heads, repeats, *rest)), spread)
    return b.reshape(copies, (batch, heads * repeats, *rest))


def _lengths(b: OpBuilder, given: Value | None, x: Value) -> Value:
    """The rows in use for each entry of the batch."""
    if given is None:
        return b.dims([x.shape[2]])
    return b.along(b.cast(given, INT64), 0, x)
