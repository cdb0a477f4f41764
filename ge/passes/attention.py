"""Fuses softmax(q . k) . v, with the reshapes and transposes that split the heads."""

from __future__ import annotations

from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, strides_of
from ge.ops.base import Op
from ge.ops.compose.terms import Term
from ge.ops.elementwise import IsNan, SelectV2
from ge.ops.movement import BroadcastToD, GatherV2D, Reshape, StridedSliceD, TransposeD
from ge.ops.products import (
    MAX_HEAD_SIZE,
    BatchMatMulV2,
    FusedAttention,
    FusedGroupedAttention,
    FusedSelectiveAttention,
)
from ge.ops.reductions import SoftmaxV2
from ge.ops.strided import View
from ge.passes.algebra import as_product
from ge.passes.logits import Logits, Stage, may_hide_infinities, regroups, trace, would_store_much
from ge.passes.rewrite import (
    Rewriter,
    Rules,
    made_by,
    made_only_for,
    operands,
    scalar,
    source,
)

rules = Rules()


def _view(value: Value, depth: int = 8) -> tuple[Value, View]:
    """What the value was moved from, and the value as a view of that."""
    if depth and (moves := _moves_to(value)):
        base, view = _view(source(value), depth - 1)
        for move in moves:
            if not (moved := view.moved(move)):
                break
            view = moved
        else:
            return base, view
    return value, View.whole(value.shape)


def _moves_to(value: Value) -> tuple[Op, ...]:
    """From its node's first input. Picking one of q, k and v by its index is a slice too."""
    if move := made_by(value, TransposeD) or made_by(value, Reshape):
        return (move,)
    if (cut := made_by(value, StridedSliceD)) and all(step == 1 for step in cut.strides):
        return (cut,)
    if (pick := made_by(value, GatherV2D)) and (index := scalar(operands(value)[1])) is not None:
        shape = source(value).shape
        axis = pick.axis % len(shape)
        if index >= 0 and dims.provably_le(int(index) + 1, shape[axis]):
            spans = [(0, dim) for dim in shape]
            spans[axis] = int(index), int(index) + 1
            begin, end = zip(*spans, strict=True)
            cut = StridedSliceD(begin=begin, end=end, strides=(1,) * len(shape))
            return cut, Reshape(shape=value.shape)
    return ()


def _by_rows(b: Rewriter, x: Value, lead: tuple[Dim, Dim], transposed: bool) -> Value:
    """As [batch, heads, length, size]."""
    if transposed:
        x = b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
    return b.reshape(x, (*lead, *x.shape[-2:]))


def _rows(value: Value) -> tuple[Value, Shape]:
    """An operand and its view attribute. Rows that are not contiguous are copied first."""
    base, view = _view(value)
    if view.strides[-1] != 1:
        base, view = value, View.whole(value.shape)
    return base, (view.offset, *view.strides[:-1])


def _before_repeating(x: Value, view: Shape, shape: Shape) -> Value | None:
    """[batch, groups, 1, length, size], if the view shows each of those heads several times."""
    if not made_by(x, BroadcastToD) or x.rank != 5 or not isinstance(x.shape[2], int):
        return None
    batch, groups, count, length, size = x.shape
    if not count or source(x).shape != (batch, groups, 1, length, size):
        return None
    strides = zip(shape, view[1:], strides_of(shape), strict=False)
    whole = view[0] == 0 and all(dim == 1 or own == dense for dim, own, dense in strides)
    return source(x) if whole and shape == (batch, groups * count, length, size) else None


def _grouped(
    b: Rewriter, op: FusedAttention, k: Value, v: Value
) -> tuple[FusedAttention, Value, Value] | None:
    """Reads keys and values before they are repeated for the heads that share them."""
    lead = op.batch, op.heads, op.kv_length
    keys = _before_repeating(k, op.k_view, (*lead, op.head_size))
    values = _before_repeating(v, op.v_view, (*lead, op.value_size))
    if not (keys and values) or k.shape[2] != v.shape[2]:
        return None
    (keys, k_view), (values, v_view) = (
        _rows(b.reshape(x, x.shape[:2] + x.shape[3:])) for x in (keys, values)
    )
    attrs = op.replace(k_view=k_view, v_view=v_view).attrs
    return FusedGroupedAttention.from_stored(attrs | {"group": k.shape[2]}), keys, values


def _unscaled(value: Value) -> tuple[Value, float]:
    product = as_product(value)
    inner = product.only_factor
    return (inner, product.coefficient) if inner and inner.type == value.type else (value, 1.0)


def _before_nan_guard(weights: Value) -> Value | None:
    """p, for Where(IsNaN(p), 0, p)."""
    if made_only_for(weights, SelectV2):
        test, zero, p = operands(weights)
        if made_only_for(test, IsNan) and source(test) is p and scalar(zero) == 0:
            return p if len(p.uses) == 2 and p.type == weights.type else None
    return None


def _softmax_input(weights: Value) -> tuple[Value, bool] | None:
    """The logits of these weights, and whether NaN among the weights is made 0."""
    if regroups(weights):
        weights = source(weights)
    guarded = _before_nan_guard(weights)
    softmax = made_by(guarded, SoftmaxV2) if guarded else made_only_for(weights, SoftmaxV2)
    if not softmax or softmax.axes not in ((-1,), (weights.rank - 1,)):
        return None
    return source(guarded or weights), guarded is not None


def _is_scoring(scores: Value) -> bool:
    """Whether queries and keys have the same batch axes, and a fixed size that kernels take."""
    (q, k), op = operands(scores), made_by(scores, BatchMatMulV2)
    assert op
    return not op.adj_x1 and q.shape[:-2] == k.shape[:-2] and _is_head_size(q.shape[-1])


def _is_head_size(size: Dim) -> bool:
    return isinstance(size, int) and size <= MAX_HEAD_SIZE


def _batch_and_heads(v: Value, stages: list[Stage]) -> tuple[Dim, Dim]:
    """Some models fold the heads into the batch, and take them out again only to add a mask."""
    shapes = [v.shape] if v.rank > 3 else [v.shape, *(stage.result.shape for stage in stages)]
    *batch, heads = max(shapes, key=len)[:-2]
    return (dims.product(batch), heads) if batch else (heads, 1)


@rules.on(BatchMatMulV2)
def attention(b: Rewriter, op: BatchMatMulV2, weights: Value, v: Value) -> Value | None:
    shape = b.root.output.shape
    if op.adj_x1 or v.dtype != FLOAT32 or v.rank < 3 or weights.shape[:-2] != v.shape[:-2]:
        return None
    if not _is_head_size(shape[-1]) or not (normalised := _softmax_input(weights)):
        return None
    if not (traced := trace(normalised[0], _is_scoring)):
        return None
    scores, stages = traced
    lead = _batch_and_heads(v, stages)
    if scores.shape[-1] not in (weights.shape[-1], v.shape[-1 if op.adj_x2 else -2]):
        return None  # one key's score may be broadcast to many values
    if may_hide_infinities(stages) or would_store_much(stages, *lead):
        return None
    first = made_by(scores, BatchMatMulV2)
    assert first
    (q, q_scale), (k, k_scale) = map(_unscaled, operands(scores))
    logits = Logits(Term(b, _by_rows(b, q, lead, False)), q_scale * k_scale)
    for stage in stages:
        logits.follow(stage)
    head_size = q.shape[-1]
    (q, q_view), (k, k_view), (v, v_view) = (
        _rows(logits.queries.value),
        _rows(_by_rows(b, k, lead, not first.adj_x2)),
        _rows(_by_rows(b, v, lead, op.adj_x2)),
    )
    fused = FusedAttention(
        batch=lead[0],
        heads=lead[1],
        q_length=scores.shape[-2],
        kv_length=scores.shape[-1],
        head_size=head_size,
        value_size=shape[-1],
        q_view=q_view,
        k_view=k_view,
        v_view=v_view,
        scale=logits.scale,
        zero_nan_rows=normalised[1],
    )
    fused, k, v = _grouped(b, fused, k, v) or (fused, k, v)
    masks = [term.value for term in (logits.mask, logits.shown) if term]
    if logits.shown:
        fused = FusedSelectiveAttention.from_stored(fused.attrs | {"group": fused.heads_per_key})
    y = b(fused, q, k, v, *masks)
    return b.reshape(y if lead[1] == 1 else b.transpose(y, (0, 2, 1, 3)), shape)
