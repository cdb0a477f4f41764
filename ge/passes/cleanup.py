"""Removes nodes that compute nothing, nothing new, or nothing that is used."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ge.ir.dims import provably_le
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import Array, DType, is_float
from ge.ops.base import Op
from ge.ops.builder import NO_FOLDING
from ge.ops.elementwise import Cast, Div, Elementwise, Mul, Pow
from ge.ops.movement import BroadcastToD, ConcatD, PadV3D, Reshape, StridedSliceD, TransposeD
from ge.ops.structure import Const, DimValues, Identity
from ge.passes.rewrite import (
    STREAM_LABEL,
    Rewriter,
    Rules,
    either_order,
    is_free,
    made_by,
    scalar,
    source,
    unexpanded,
)

_SAMPLES = 64  # elements that tell most constants apart
_MAX_HASHED_BYTES = 1 << 16
_SHORT_ROW = 127  # elements, along which a copy spreads a value sooner than arithmetic does
_LITERALS = Const, DimValues

rules = Rules()
moves = Rules()  # any pass that adds reshapes or transposes runs these too


@rules.on(Op)
def fold_constants(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    if inputs and inputs[0] and inputs[0].known is None:
        return None
    if isinstance(op, _LITERALS) or b.root.attrs.get(NO_FOLDING):
        return None
    folded = b.fold(op, inputs, [b.root.output.type])
    return folded[0] if folded else None


@rules.on(Identity, BroadcastToD, Cast)
@moves.on(Reshape)
def drop_unchanged_type(b: Rewriter, op: Op, x: Value) -> Value:
    """These operators do nothing when the type stays the same, which the driver checks."""
    return x


@rules.on(StridedSliceD)
def drop_whole_slice(b: Rewriter, op: StridedSliceD, x: Value) -> Value | None:
    return x if all(stride == 1 for stride in op.strides) else None


@moves.on(StridedSliceD)
def drop_cropped_padding(b: Rewriter, op: StridedSliceD, x: Value) -> Value | None:
    pad = made_by(x, PadV3D)
    if not pad or not all(provably_le(0, count) for count in pad.paddings):
        return None
    return source(x) if op.begin == pad.paddings[::2] and set(op.strides) == {1} else None


@rules.on(PadV3D)
def drop_zero_pads(b: Rewriter, op: PadV3D, x: Value, fill: Value) -> Value | None:
    return x if all(pad == 0 for pad in op.paddings) else None


@rules.on(ConcatD)
def drop_empty_parts(b: Rewriter, op: ConcatD, *parts: Value) -> Value | None:
    kept = [part for part in parts if part.shape[op.concat_dim] != 0] or [parts[0]]
    if len(kept) == 1:
        return kept[0]
    return b(op, *kept) if len(kept) < len(parts) else None


@rules.on(Mul, Div)
def drop_factor_of_one(b: Rewriter, op: Mul | Div, x: Value, y: Value) -> Value | None:
    pairs = either_order(x, y) if isinstance(op, Mul) else ((x, y),)
    return next((kept for kept, factor in pairs if scalar(factor) == 1), None)


@rules.on(Elementwise)
def skip_broadcast(b: Rewriter, op: Elementwise, *inputs: Value) -> Value | None:
    """Reads an operand before it is expanded to a shape that another has anyway."""
    shape = b.root.output.shape
    is_narrow = bool(shape) and provably_le(shape[-1], _SHORT_ROW)
    plain = [x if is_narrow and _is_column(unexpanded(x)) else unexpanded(x) for x in inputs]
    return b(op, *plain) if plain != [*inputs] and any(x.shape == shape for x in plain) else None


def _is_column(x: Value) -> bool:
    return x.shape[-1:] == (1,) and x.type.size != 1


@rules.on(Pow)
def multiply_small_powers(b: Rewriter, op: Pow, x: Value, power: Value) -> Value | None:
    match scalar(power):
        case 1:
            return x
        case 2:
            return b(Mul(), x, x)
        case 3:
            return b(Mul(), b(Mul(), x, x), x)
    return None


@rules.on(Cast)
def merge_casts(b: Rewriter, op: Cast, x: Value) -> Value | None:
    """Skip a cast that loses nothing. Integers and floats overflow differently, so stay apart."""
    if not made_by(x, Cast) or not _holds_all(x.dtype, (original := source(x)).dtype):
        return None
    if b.root.output.dtype == original.dtype:
        return original
    return b(op, original) if is_float(x.dtype) == is_float(original.dtype) else None


def _holds_all(wide: DType, narrow: DType) -> bool:
    if wide.kind == "c" or (narrow.kind in "iu" and wide.itemsize <= narrow.itemsize):
        return False  # NumPy calls int64 to float64 safe
    return bool(np.can_cast(narrow, wide, "safe"))


@moves.on(Reshape)
def merge_reshapes(b: Rewriter, op: Reshape, x: Value) -> Value | None:
    return b.reshape(source(x), op.shape) if made_by(x, Reshape) else None


@moves.on(TransposeD)
def merge_transposes(b: Rewriter, op: TransposeD, x: Value) -> Value | None:
    if first := made_by(x, TransposeD):
        return b.transpose(source(x), [first.perm[axis] for axis in op.perm])
    return x if op.perm == tuple(range(x.rank)) else None


def remove_dead_nodes(graph: ComputeGraph) -> bool:
    before = len(graph)
    for node in reversed(graph.nodes()):
        if not node.is_used:
            graph.prune(node)
    return len(graph) != before


def merge_duplicates(graph: ComputeGraph) -> bool:
    """Common subexpression elimination."""
    first: dict[object, Node] = {}
    alone: dict[object, Node | None] = {}  # attributes are compared only once two nodes meet
    before = len(graph)
    for node in graph.nodes():
        if not is_free(node) or node.subgraphs or not isinstance(op := node.op, Op):
            continue
        place: object
        if node.inputs:
            place = type(op), node.attrs.get(STREAM_LABEL), *node.inputs
        else:
            place = _summary(op.value) if type(op) is Const else type(op)
        if (earlier := alone.setdefault(place, node)) is node:
            continue
        if earlier:
            first[_frozen(earlier.op), place], alone[place] = earlier, None
        twin = first.setdefault((_frozen(node.op), place), node)
        if twin is not node:
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                graph.replace_uses(old, new)
            graph.remove(node)
    return len(graph) != before


def _summary(array: Array) -> Hashable:
    """Arrays that differ little, such as masks, must not all have the same."""
    small = array.nbytes <= _MAX_HASHED_BYTES
    sample = array if small else array.flat[:: array.size // _SAMPLES + 1]
    return hash((array.dtype, array.shape, sample.tobytes()))


class _Contents:
    """An array as a key. It is read in full only when a sample of another matches its own."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.summary = array.dtype, array.shape, _summary(array)

    def __hash__(self) -> int:
        return hash(self.summary)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Contents) or self.summary != other.summary:
            return False
        return self.array is other.array or self.array.tobytes() == other.array.tobytes()


def _frozen(attribute: object) -> Hashable:
    match attribute:
        case Op():
            return type(attribute), *map(_frozen, attribute.attrs.values())
        case tuple() | list():
            return tuple(map(_frozen, attribute))
        case float():
            return attribute.hex()  # 0.0 and -0.0 differ
        case np.ndarray():
            return _Contents(attribute)
    return (type(attribute), attribute) if isinstance(attribute, Hashable) else id(attribute)
