"""Cancels TransData nodes against each other, and spells out the rest as native moves."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ge.collectives.calls import KEPT_FORMAT
from ge.ir.dims import provably_le
from ge.ir.graph import Node, Value
from ge.ops.collectives import HcomAllReduce
from ge.ops.elementwise import Cast
from ge.ops.formats import Move, TransData, block_size
from ge.ops.movement import PadV3D, StridedSliceD
from ge.passes.rewrite import Rewriter, Rules, made_by, made_only_for, source

_MAX_BRANCHES = 16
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
def reduce_unconverted(b: Rewriter, op: TransData, x: Value) -> Value | None:
    """Around an AllReduce. That node is changed in place, to keep its turn among collectives.

    It is also marked, since its elements would not match those of a rank that still converts.
    """
    if not isinstance(x.producer.op, HcomAllReduce) or len(x.uses) != 1:
        return None
    converted = source(x)
    first = made_by(converted, TransData)
    if not first or (first.src_format, first.dst_format) != (op.dst_format, op.src_format):
        return None
    original = source(converted)
    if original.type != b.root.output.type or any(first.attrs[k] != op.attrs[k] for k in _ORIGIN):
        return None
    b.graph.set_input(x.producer, 0, original)
    b.graph.prune(converted.producer)
    x.producer.attrs[KEPT_FORMAT] = first.src_format
    x.type, x.name, x.aliases = original.type, "", None
    return x


@cancellations.on(TransData)
def drop_conversion_to_itself(b: Rewriter, op: TransData, x: Value) -> Value | None:
    """Where there is padding, even this does something: it zeroes it."""
    padded = any(move.resizes for move in op.moves(x.dtype))
    return x if op.src_format == op.dst_format and not padded else None


@cancellations.on(TransData)
def convert_before_cast(b: Rewriter, op: TransData, x: Value) -> Value | None:
    """Where the conversion can then cancel an earlier one, or be shared with another branch."""
    cast = made_only_for(x, Cast)
    if not cast or block_size(x.dtype) != block_size((original := source(x)).dtype):
        return None
    if made_by(original, TransData) or any(
        isinstance(node.op, TransData) and node is not b.root and node.op.attrs == op.attrs
        for node in _users_past_casts(original)
    ):
        return b(cast, b(op, original))
    return None


def _users_past_casts(value: Value) -> Iterator[Node]:
    # New users come last, and a limit keeps the sweep linear.
    for node, _ in islice(reversed(value.uses), _MAX_BRANCHES):
        yield node
        if isinstance(node.op, Cast):
            yield from (use.node for use in islice(node.output.uses, 1))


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
