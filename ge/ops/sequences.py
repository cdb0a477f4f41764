"""Sequences of tensors. Only the host holds one, as a vector of arrays.

The type of a sequence has the shape of its items, with `VARYING` for a dim that may differ among
them. Its dtype wraps theirs in a record, whose one field tells what is known of their rank.
An optional value is a sequence of at most one item, whose record has a second field as a mark.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from itertools import accumulate

import numpy as np

from ge.dtypes import ValueKind
from ge.errors import ShapeError
from ge.ir.dims import Shape
from ge.ir.types import INT64, Array, DType, TensorType
from ge.ops.host import HostOp

VARYING = -1


class Items(StrEnum):
    NONE = "none"
    OF_ONE_RANK = "of_one_rank"
    MIXED = "mixed"


def sequence_type(dtype: DType, items: Items, shape: Shape = ()) -> TensorType:
    return TensorType(np.dtype([(items.value, dtype)]), shape)


def is_sequence(type: TensorType) -> bool:
    return type.dtype.names is not None


def items_of(type: TensorType) -> tuple[DType, Items]:
    if is_optional(type):
        raise ShapeError("it needs a sequence, not an optional value")
    if type.dtype.names is None:
        raise ShapeError(f"it needs a sequence, not {type}")
    return type.dtype[0], Items(type.dtype.names[0])


def element_dtype(type: TensorType) -> DType:
    """That of the tensors within a sequence or an optional value."""
    dtype = type.dtype
    while dtype.names:
        dtype = dtype[0]
    return dtype


def optional_type(content: TensorType, items: Items = Items.OF_ONE_RANK) -> TensorType:
    return TensorType(np.dtype([(items.value, content.dtype), ("optional", bool)]), content.shape)


def is_optional(type: TensorType) -> bool:
    return "optional" in (type.dtype.names or ())


def content_of(optional: TensorType) -> TensorType | None:
    """None if it is certainly empty."""
    empty = Items.NONE in (optional.dtype.names or ())
    return None if empty else TensorType(optional.dtype[0], optional.shape)


def kind_of(type: TensorType) -> ValueKind:
    if not is_optional(type):
        return ValueKind.SEQUENCE if is_sequence(type) else ValueKind.TENSOR
    return ValueKind.OPTIONAL_SEQUENCE if type.dtype[0].names else ValueKind.OPTIONAL


def has_rank(type: TensorType) -> bool:
    """Whether the shape is that of every tensor within."""
    dtype = type.dtype
    while dtype.names and dtype.names[0] == Items.OF_ONE_RANK:
        dtype = dtype[0]
    return dtype.names is None


def holding(item: TensorType) -> TensorType:
    """The type of a sequence whose items all have this type."""
    if is_sequence(item):
        raise ShapeError("a sequence cannot hold another")
    return sequence_type(item.dtype, Items.OF_ONE_RANK, item.shape)


def joined(a: TensorType, b: TensorType) -> TensorType:
    """The type of a sequence that may hold the items of either."""
    (dtype, first), (other, second) = items_of(a), items_of(b)
    if dtype != other:
        raise ShapeError(f"a sequence has one dtype, not {dtype} and {other}")
    if Items.NONE in (first, second):
        return b if first is Items.NONE else a
    if first is not second or a.rank != b.rank:
        return sequence_type(dtype, Items.MIXED)
    pairs = zip(a.shape, b.shape, strict=True)
    return a.with_shape(tuple(m if m == n else VARYING for m, n in pairs))


def place(position: int, length: int, inserting: bool = False) -> int:
    """The index for a position that may count from the end."""
    if not -length <= position < length + inserting:
        raise ShapeError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


def _vector(items: Sequence[Array]) -> Array:
    return np.fromiter(items, object, len(items))


class SequenceConstruct(HostOp):
    inputs = "x*"

    def compute(self, *x: Array) -> Array:
        return _vector(x)


class SequenceLength(HostOp):
    inputs = "sequence"

    def compute(self, sequence: Array) -> Array:
        return np.array(len(sequence), INT64)


class SequenceAt(HostOp):
    inputs = "sequence position"

    def compute(self, sequence: Array, position: Array) -> Array:
        return np.asarray(sequence[place(position.item(), len(sequence))])


class SequenceInsert(HostOp):
    """Without a position, at the end."""

    inputs = "sequence x position?"

    def compute(self, sequence: Array, x: Array, position: Array | None) -> Array:
        length = len(sequence)
        index = length if position is None else place(position.item(), length, inserting=True)
        return np.concatenate([sequence[:index], _vector([x]), sequence[index:]])


class SequenceErase(HostOp):
    inputs = "sequence position"

    def compute(self, sequence: Array, position: Array) -> Array:
        return np.delete(sequence, place(position.item(), len(sequence)))


class SplitToSequence(HostOp):
    """`split` lists the lengths of the parts, or is the length of all but the last."""

    inputs = "x split"
    axis: int
    keepdims: bool = True

    def compute(self, x: Array, split: Array) -> Array:
        total, lengths = x.shape[self.axis], split.tolist()
        if split.ndim == 0 and lengths > 0:
            lengths = [min(lengths, total - start) for start in range(0, total, lengths)]
        if isinstance(lengths, int) or sum(lengths) != total or min(lengths, default=0) < 0:
            raise ShapeError(f"an axis of {total} cannot be split by {lengths}")
        parts = np.split(x, [*accumulate(lengths)], self.axis)[:-1]
        return _vector(parts if self.keepdims else [part.squeeze(self.axis) for part in parts])


class ConcatFromSequence(HostOp):
    inputs = "sequence"
    axis: int
    new_axis: bool = False

    def compute(self, sequence: Array) -> Array:
        items = sequence.tolist()
        return np.stack(items, self.axis) if self.new_axis else np.concatenate(items, self.axis)
