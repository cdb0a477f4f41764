"""Converters of operators on sequences.

Where the compiler can list the items of a sequence, it works on that list, and the sequence never
exists in a run. Any other is held by the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ge.errors import ShapeError, UnsupportedError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.converter import OnnxBuilder, converts, listed_items
from ge.frontend.onnx.ratios import is_small
from ge.frontend.onnx.reader import element_type
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import INT64, DType, TensorType
from ge.ops import sequences as ops
from ge.ops.checks import normalize_axis
from ge.ops.compose import reshaping
from ge.ops.compose.terms import Term, concat, stack
from ge.ops.host import HostOp
from ge.ops.movement import BroadcastToD
from ge.ops.sequences import VARYING, Items, holding, items_of, joined, place, sequence_type

MAX_LISTED_PARTS = 256  # of a split; the host makes a longer one
_MAX_RELISTED = 64  # items; a longer sequence grows by a link, as new lists take quadratic time


def add(b: OnnxBuilder, op: HostOp, inputs: Sequence[Value | None], type: TensorType) -> Value:
    return b.graph.add(b.name, op, inputs, [type]).output


def listing(b: OnnxBuilder, items: Sequence[Value], dtype: DType) -> Value:
    type = reduce(joined, (holding(x.type) for x in items), sequence_type(dtype, Items.NONE))
    return add(b, ops.SequenceConstruct(), items, type)


def _item_type(sequence: Value) -> TensorType:
    dtype, items = items_of(sequence.type)
    match items:
        case Items.NONE:
            raise ShapeError("the sequence is empty")
        case Items.MIXED:
            raise UnsupportedError(
                "the items of its sequence may differ in rank; input_shapes can give those of an "
                "input a shape"
            )
    return TensorType(dtype, sequence.shape)


def tensor_from(b: OnnxBuilder, op: HostOp, inputs: Sequence[Value], type: TensorType) -> Value:
    """The result of an operator on a sequence. Each `VARYING` dim of its type gets a symbol."""
    shape = type.shape
    fresh = {axis: run_time.fresh_dim(b) for axis, dim in enumerate(shape) if dim == VARYING}
    shape = tuple(fresh.get(axis, dim) for axis, dim in enumerate(shape))
    return add(b, op.replace(fresh=fresh.values()), inputs, type.with_shape(shape))


def _number(position: Value) -> int | None:
    if position.dtype.kind != "i" or position.type.size != 1:
        raise ShapeError(f"the position must be one integer, not {position.type}")
    return None if position.const is None else int(position.const.item())


@converts("SequenceEmpty")
def empty(b: OnnxBuilder, *, dtype: int = 1) -> Value:
    return listing(b, [], element_type(dtype))


@converts("SequenceConstruct")
def construct(b: OnnxBuilder, *items: Value) -> Value:
    return listing(b, items, items[0].dtype)


@converts("SequenceLength")
def length(b: OnnxBuilder, sequence: Value) -> Value:
    items_of(sequence.type)
    if (items := listed_items(sequence)) is not None:
        return b.const(len(items), INT64)
    return add(b, ops.SequenceLength(), [sequence], TensorType(INT64, ()))


@converts("SequenceAt")
def at(b: OnnxBuilder, sequence: Value, position: Value) -> Value:
    items, index = listed_items(sequence), _number(position)
    if items is not None and index is not None:
        return items[place(index, len(items))]
    return tensor_from(b, ops.SequenceAt(), [sequence, position], _item_type(sequence))


@converts("SequenceInsert")
def insert(b: OnnxBuilder, sequence: Value, x: Value, position: Value | None = None) -> Value:
    type, source = joined(sequence.type, holding(x.type)), sequence.producer
    is_short = isinstance(source.op, ops.SequenceConstruct) and len(source.inputs) < _MAX_RELISTED
    items = listed_items(sequence) if position or is_short else None
    index = _number(position) if position else len(items or ())
    if items is None or index is None:
        return add(b, ops.SequenceInsert(), [sequence, x, position], type)
    items.insert(place(index, len(items), inserting=True), x)
    return add(b, ops.SequenceConstruct(), items, type)


@converts("SequenceErase")
def erase(b: OnnxBuilder, sequence: Value, position: Value | None = None) -> Value:
    position = position or b.const(-1, INT64)
    (dtype, _), items, index = items_of(sequence.type), listed_items(sequence), _number(position)
    if items is None or index is None:
        return add(b, ops.SequenceErase(), [sequence, position], sequence.type)
    del items[place(index, len(items))]
    return listing(b, items, dtype)


def _part_lengths(b: OnnxBuilder, total: Dim, split: Value) -> list[Dim] | None:
    """None if the compiler does not know how many parts there are, or they are too many."""
    if split.rank:
        return run_time.sizes(b, split, "the split") if is_small(split) else None
    step = _number(split)
    if step is None or step < 1 or not isinstance(total, int) or total > step * MAX_LISTED_PARTS:
        return None
    return [min(step, total - start) for start in range(0, total, step)]


def _common_length(split: Value) -> int:
    """The length that all parts have, or `VARYING`."""
    if not split.rank:  # the last part may be shorter
        return 1 if split.const == 1 else VARYING
    if isinstance(split.producer.op, BroadcastToD):
        (split,) = split.producer.operands
    lengths = set() if split.const is None else {*map(int, split.const.flat)}
    return max(lengths.pop(), 0) if len(lengths) == 1 else VARYING


@converts("SplitToSequence")
def split_to_sequence(
    b: OnnxBuilder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    # ONNX ignores keepdims beside a split, but PyTorch writes `unbind` with a scalar split of 1.
    single = split is None or (not split.rank and split.const == 1)
    axis, keep = normalize_axis(axis, x.rank), bool(keepdims or not single)
    before, total, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    split = split or b.const(1, INT64)
    if (lengths := _part_lengths(b, total, split)) is None:
        type = holding(x.type.with_shape((*before, *[_common_length(split)] * keep, *after)))
        return add(b, ops.SplitToSequence(axis=axis, keepdims=keep), [x, split], type)
    parts = reshaping.split(b, b.checks, x, axis, lengths)
    return listing(b, parts if keep else [b.reshape(y, before + after) for y in parts], x.dtype)


@converts("ConcatFromSequence")
def concat_from_sequence(b: OnnxBuilder, sequence: Value, *, axis: int, new_axis: int = 0) -> Value:
    item = _item_type(sequence)
    axis = normalize_axis(axis, item.rank + bool(new_axis))
    if items := listed_items(sequence):
        return (stack if new_axis else concat)([Term(b, x) for x in items], axis).value
    op = ops.ConcatFromSequence(axis=axis, new_axis=bool(new_axis))
    shape = *item.shape[:axis], VARYING, *item.shape[axis + 1 - op.new_axis :]
    return tensor_from(b, op, [sequence], item.with_shape(shape))
