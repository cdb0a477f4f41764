"""Fuses softmax(q . k) . v, with the reshapes and transposes that split the heads."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, strides_of
from ge.ops.base import Op
from ge.ops.elementwise import Add, IsNan, SelectV2
from ge.ops.movement import BroadcastToD, Reshape, StridedSliceD, TransposeD
from ge.ops.products import BatchMatMulV2, FusedAttention, FusedGroupedAttention
from ge.ops.reductions import SoftmaxV2
from ge.passes.algebra import as_product
from ge.passes.rewrite import (
    Rewriter,
    Rules,
    either_order,
    made_by,
    made_only_for,
    operands,
    scalar,
    source,
)

_MAX_MASKS = 3

rules = Rules()


class View(NamedTuple):
    """Elements of `base`, flattened, picked by an offset and strides."""

    base: Value
    offset: Dim
    shape: Shape
    strides: Shape

    @classmethod
    def whole(cls, value: Value) -> View:
        return cls(value, 0, value.shape, strides_of(value.shape))

    def permuted(self, perm: tuple[int, ...]) -> View:
        shape, strides = (
            tuple(items[axis] for axis in perm) for items in (self.shape, self.strides)
        )
        return self._replace(shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> View | None:
        """None if the new shape does not just split axes, or merge those that lie together."""
        runs: list[tuple[Dim, Dim]] = []  # size and stride, innermost first
        for size, stride in reversed([*zip(self.shape, self.strides, strict=True)]):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            elif size != 1:
                runs.append((size, stride))
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            strides.insert(0, covered * runs[0][1] if runs else 1)
            covered = covered * size
            if runs and covered == runs[0][0]:
                runs, covered = runs[1:], 1
        return None if runs else self._replace(shape=shape, strides=tuple(strides))


def _view(value: Value, depth: int = 6) -> View:
    """The value as a view of what it was moved from."""
    if not depth:
        return View.whole(value)
    if transpose := made_by(value, TransposeD):
        return _view(source(value), depth - 1).permuted(transpose.perm)
    if made_by(value, Reshape):
        return _view(source(value), depth - 1).reshaped(value.shape) or View.whole(value)
    if (cut := made_by(value, StridedSliceD)) and all(step == 1 for step in cut.strides):
        view = _view(source(value), depth - 1)
        skipped = sum(begin * s for begin, s in zip(cut.begin, view.strides, strict=True))
        return view._replace(offset=view.offset + skipped, shape=value.shape)
    return View.whole(value)


def _rows(b: Rewriter, value: Value, transposed: bool) -> tuple[Value, Shape]:
    """An operand and its view attribute. Rows that are not contiguous are copied first."""
    swap = (*range(value.rank - 2), value.rank - 1, value.rank - 2)
    view = _view(value).permuted(swap) if transposed else _view(value)
    if view.strides[-1] != 1:
        view = View.whole(b.transpose(value, swap) if transposed else value)
    strides = view.strides[:-1] if value.rank == 4 else (view.strides[0], 0, view.strides[1])
    return view.base, (view.offset, *strides)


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


def _grouped(b: Rewriter, op: FusedAttention, k: Value, v: Value) -> tuple[Op, Value, Value] | None:
    """Reads keys and values before they are repeated for the heads that share them."""
    lead = op.batch, op.heads, op.kv_length
    keys = _before_repeating(k, op.k_view, (*lead, op.head_size))
    values = _before_repeating(v, op.v_view, (*lead, op.value_size))
    if not (keys and values) or k.shape[2] != v.shape[2]:
        return None
    (keys, k_view), (values, v_view) = (
        _rows(b, b.reshape(x, x.shape[:2] + x.shape[3:]), False) for x in (keys, values)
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


def _split_masks(scores: Value, most: int = _MAX_MASKS) -> tuple[Value, list[Value]]:
    """The product, and what is added to it: often both a bias by position and a mask."""
    if most and made_only_for(scores, Add):
        for rest, mask in either_order(*operands(scores)):
            product, masks = _split_masks(rest, most - 1)
            if product.type == scores.type and made_only_for(_unscaled(product)[0], BatchMatMulV2):
                return product, [*masks, mask]
    return scores, []


@rules.on(BatchMatMulV2)
def attention(b: Rewriter, op: BatchMatMulV2, weights: Value, v: Value) -> Value | None:
    if op.adj_x1 or v.dtype != FLOAT32 or v.rank not in (3, 4):
        return None
    guarded = _before_nan_guard(weights)
    softmax = made_by(guarded, SoftmaxV2) if guarded else made_only_for(weights, SoftmaxV2)
    if not softmax or softmax.axes not in ((-1,), (weights.rank - 1,)):
        return None
    scaled, masks = _split_masks(source(guarded or weights))
    scores, scale = _unscaled(scaled)
    if not (first := made_only_for(scores, BatchMatMulV2)) or first.adj_x1:
        return None
    (q, q_scale), (k, k_scale) = map(_unscaled, operands(scores))
    if not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        return None  # batch axes that broadcast
    batch, heads = (*v.shape[:-2], 1)[:2]
    q_length, kv_length = scores.shape[-2:]
    head_size, value_size = q.shape[-1], b.root.output.shape[-1]
    if any(isinstance(size, dims.Expr) for size in (head_size, value_size)):
        return None
    mask = reduce(partial(b, Add()), masks) if masks else None
    if mask and v.rank == 3 and mask.rank == 3:
        mask = b.reshape(mask, (mask.shape[0], 1, *mask.shape[1:]))
    (q, q_view), (k, k_view) = _rows(b, q, False), _rows(b, k, not first.adj_x2)
    v, v_view = _rows(b, v, op.adj_x2)
    fused = FusedAttention(
        batch=batch,
        heads=heads,
        q_length=q_length,
        kv_length=kv_length,
        head_size=head_size,
        value_size=value_size,
        q_view=q_view,
        k_view=k_view,
        v_view=v_view,
        scale=scale * q_scale * k_scale,
        zero_nan_rows=guarded is not None,
    )
    final, k, v = _grouped(b, fused, k, v) or (fused, k, v)
    y = b(final, q, k, v, mask)
    return b.transpose(y, (0, 2, 1, 3)) if weights.rank == 4 else b.reshape(y, b.root.output.shape)


# Some models fold the heads into the batch, and take them out again only to add a mask. These two
# rules keep them out from the first product to the second.


def _splits_batch(folded: Value, split: Value) -> bool:
    return (folded.rank, split.rank) == (3, 4) and folded.shape[1:] == split.shape[2:]


def _by_head(b: Rewriter, x: Value, like: Value) -> Value:
    return b.reshape(x, (*like.shape[:2], *x.shape[1:]))


@rules.on(Reshape)
def score_by_head(b: Rewriter, op: Reshape, scores: Value) -> Value | None:
    product, y = made_only_for(scores, BatchMatMulV2), b.root.output
    if not product or not _splits_batch(scores, y):
        return None
    masked = all(isinstance(use.node.op, Add) for use in y.uses)
    if not masked or any(x.shape[:-2] != scores.shape[:1] for x in operands(scores)):
        return None
    return b(product, *(_by_head(b, x, y) for x in operands(scores)))


@rules.on(BatchMatMulV2)
def weigh_by_head(b: Rewriter, op: BatchMatMulV2, weights: Value, v: Value) -> Value | None:
    softmax = made_only_for(weights, SoftmaxV2)
    if not softmax or softmax.axes not in ((-1,), (2,)) or v.shape[:-2] != weights.shape[:1]:
        return None
    folded = source(weights)
    if not made_only_for(folded, Reshape) or not _splits_batch(folded, scores := source(folded)):
        return None
    y = b(op, b(SoftmaxV2(axes=(3,)), scores), _by_head(b, v, scores))
    return b.reshape(y, b.root.output.shape)
