"""Cancels TransData nodes against each other, and spells out the rest as native moves."""

from __future__ import annotations

from ge.ir.dims import provably_le
from ge.ir.graph import Value
from ge.ops.elementwise import Cast
from ge.ops.formats import Move, TransData, block_size
from ge.ops.movement import PadV3D, StridedSliceD
from ge.passes.rewrite import Rewriter, Rules, made_by, made_only_for, source

_ORIGIN = ("origin_shape", "origin_format", "groups")

cancellations = Rules()


@cancellations.on(TransData)
def merge_conversions(b: Rewriter, op: TransData, x: Value) -> Value | None:
    first = made_by(x, TransData)
    if not first or first.dst_format != op.src_format:
        return None
    if any(first.attrs[key] != op.attrs[key] for key in _ORIGIN):
        return None
    return b(op.replace(src_format=first.src_format), source(x))


@cancellations.on(TransData)
def drop_conversion_to_itself(b: Rewriter, op: TransData, x: Value) -> Value | None:
    """Where there is padding, even this does something: it zeroes it."""
    padded = any(move.resizes for move in op.moves(x.dtype))
    return x if op.src_format == op.dst_format and not padded else None


@cancellations.on(TransData)
def cast_between_conversions(b: Rewriter, op: TransData, x: Value) -> Value | None:
    """Move a Cast out of the way of two conversions that may then merge."""
    cast = made_only_for(x, Cast)
    if not cast or not made_by(source(x), TransData):
        return None
    alike = block_size(x.dtype) == block_size(source(x).dtype)
    return b(cast, b(op, source(x))) if alike else None


expansion = Rules()


@expansion.on(TransData, ordered=True)
def expand_conversion(b: Rewriter, op: TransData, x: Value) -> Value:
    for move in op.moves(x.dtype):
        if move.perm:
            x = b.transpose(x, move.perm)
        else:
            x = _resize(b, x, move) if move.resizes else b.reshape(x, move.after)
    return x


def _resize(b: Rewriter, x: Value, move: Move) -> Value:
    spans = list(zip(x.shape, move.after, strict=True))
    if all(provably_le(new, old) for old, new in spans):
        return b(StridedSliceD(begin=(0,) * x.rank, end=move.after, strides=(1,) * x.rank), x)
    paddings = tuple(count for old, new in spans for count in (0, new - old))
    return b(PadV3D(paddings=paddings), x, b.const(0, x.dtype))
