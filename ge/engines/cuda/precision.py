"""Keeps the operands and results of products as float16. All arithmetic stays in float32.

A product narrows its inputs and widens its result. The widening then sinks through operators that
cannot overflow, until it meets the next narrowing and both vanish. Elementwise chains absorb the
casts around them, so masks and other large values in between never pass through float16.
"""

from __future__ import annotations

import numpy as np

from ge.dtypes import DataType
from ge.ir.dims import provably_le
from ge.ir.graph import Node, Value
from ge.ir.types import FLOAT32
from ge.ops import movement, reductions
from ge.ops.base import Op
from ge.ops.elementwise import Cast, Elementwise
from ge.ops.products import BatchMatMulV2, FusedAttention, WithEpilogue
from ge.ops.windows import FusedConv2D, Pool
from ge.passes.rewrite import Rewriter, Rules, made_by, made_only_for, source

_LARGEST = float(np.finfo(np.float16).max)
_SHALLOW = 4  # terms of a sum
_NARROW, _WIDEN = Cast(dst_type=DataType.FLOAT16), Cast(dst_type=DataType.FLOAT)
_MOVES = (movement.Reshape, movement.TransposeD, movement.StridedSliceD, movement.BroadcastToD)
_PICKS = (movement.GatherV2D, movement.GatherElements, movement.PadV3D, movement.ConcatD)
_BOUNDED = (Pool, reductions.ReduceMeanD, reductions.ReduceMaxD, reductions.FusedLayerNorm)
_KEEPS_ALL = (movement.Reshape, movement.TransposeD, movement.BroadcastToD, movement.ConcatD)
_REACH = 4  # moves

rules = Rules()


def _is_widened(x: Value) -> bool:
    return x.dtype == FLOAT32 and bool(made_by(x, Cast)) and source(x).dtype == np.float16


def _overflows(x: Value) -> bool:
    const = x.const
    return const is not None and max(const.max(initial=0), -const.min(initial=0)) > _LARGEST


def _in_half(
    b: Rewriter, op: Op, inputs: tuple[Value | None, ...], *kept: Value | None
) -> Value | None:
    if any(x and x.dtype == FLOAT32 and _overflows(x) for x in inputs):
        return None

    def narrow(x: Value) -> Value:
        return x if x.dtype != FLOAT32 else source(x) if _is_widened(x) else b(_NARROW, x)

    return b(_WIDEN, b(op, *(x and narrow(x) for x in inputs), *kept))


def _becomes_integer(y: Value) -> bool:
    """Then its sums must be exact, as those of a quantised product are in float32."""
    readers = [use.node for use in y.uses]
    while readers:
        node = readers.pop()
        if isinstance(node.op, Cast) and node.output.dtype.kind in "iu":
            return True
        if isinstance(node.op, _MOVES):
            readers += (use.node for use in node.output.uses)
    return False


def _is_shallow(op: Op, x: Value) -> bool:
    """Such sums are too short for tensor cores, and tend to be of positions or coordinates, which
    float16 would spoil: the angles of a rotary embedding are an outer product."""
    depth = x.shape[-2 if isinstance(op, BatchMatMulV2) and op.adj_x1 else -1]
    return not isinstance(op, FusedConv2D) and provably_le(depth, _SHALLOW)


@rules.on(WithEpilogue, BatchMatMulV2)
def narrow_product(b: Rewriter, op: Op, x: Value, *others: Value | None) -> Value | None:
    y = b.root.output
    if y.dtype != FLOAT32 or _is_shallow(op, x) or _becomes_integer(y):
        return None
    return _in_half(b, op, (x, *others))


@rules.on(FusedAttention)
def narrow_attention(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    """The mask stays as it is, since many hold the lowest float32."""
    return _in_half(b, op, inputs[:3], inputs[3]) if b.root.output.dtype == FLOAT32 else None


@rules.on(*_MOVES, *_PICKS, *_BOUNDED)
def sink_widening(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    computed = [x for x in inputs if x and x.dtype == FLOAT32 and x.const is None]
    return _in_half(b, op, inputs) if computed and all(map(_is_widened, computed)) else None


def _narrows_for_free(x: Value, reach: int = _REACH) -> bool:
    """Whether a narrowing of it would be folded, cancel a widening or join a chain."""
    if x.dtype != FLOAT32 or x.const is not None or made_by(x, Elementwise):
        return True
    return (
        reach > 0
        and bool(_mover(x))
        and all(_narrows_for_free(earlier, reach - 1) for earlier in x.producer.operands)
    )


def _mover(x: Value) -> Op | None:
    """The operator that makes a value for one reader, if it only moves elements."""
    return next(filter(None, (made_only_for(x, cls) for cls in _KEEPS_ALL)), None)


@rules.on(Cast)
def raise_narrowing(b: Rewriter, op: Cast, x: Value) -> Value | None:
    """That saves a launch, and halves the bytes that move."""
    if op.dst_type != DataType.FLOAT16 or x.dtype != FLOAT32 or not (mover := _mover(x)):
        return None
    if not (isinstance(mover, movement.Reshape) or _narrows_for_free(x)):
        return None
    return b(mover, *(b(op, v) if v.dtype == FLOAT32 else v for v in x.producer.operands))


def is_widening(node: Node) -> bool:
    return _is_widened(node.output)
