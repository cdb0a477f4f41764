"""Converters of operators on optional values.

One that is certainly present is just its content. Any other is held as a sequence is, with one
item or none, and so costs nothing where the compiler knows which.
"""

from __future__ import annotations

import onnx

from ge.errors import ModelError, ShapeError, UnsupportedError
from ge.frontend.onnx import sequences
from ge.frontend.onnx.converter import OnnxBuilder, converts, listed_items
from ge.frontend.onnx.reader import element_type
from ge.ir.graph import Value
from ge.ir.types import BOOL, INT64, TensorType
from ge.ops import sequences as ops
from ge.ops.host import Require
from ge.ops.sequences import (
    Items,
    content_of,
    is_optional,
    is_sequence,
    optional_type,
    sequence_type,
)


def as_optional(b: OnnxBuilder, x: Value, beside: TensorType) -> Value:
    """A value in the form that lets it take the place of one of another type."""
    if is_optional(x.type) or not is_optional(beside):
        return x
    return sequences.add(b, ops.SequenceConstruct(), [x], optional_type(x.type))


def either(x: TensorType, y: TensorType) -> TensorType:
    """The type of an optional that may be a value of either type."""
    first, second = (content_of(type) if is_optional(type) else type for type in (x, y))
    if first is None or second is None:
        return optional_type(content) if (content := first or second) else x
    if is_sequence(first):
        return optional_type(ops.joined(first, second))
    both = ops.joined(ops.holding(first), ops.holding(second))
    if ops.items_of(both)[1] is Items.MIXED:
        raise UnsupportedError(f"an optional value may have rank {first.rank} or {second.rank}")
    return optional_type(first.with_shape(both.shape))


@converts("Optional")
def optional(
    b: OnnxBuilder, x: Value | None = None, *, type: onnx.TypeProto | None = None
) -> Value:
    if x is not None:
        return x
    if type is None:
        raise ModelError("it needs an input or a type")
    tensor = type.sequence_type.elem_type if type.HasField("sequence_type") else type
    dtype = element_type(tensor.tensor_type.elem_type)
    content = TensorType(dtype, ()) if tensor is type else sequence_type(dtype, Items.NONE)
    return sequences.add(b, ops.SequenceConstruct(), [], optional_type(content, Items.NONE))


def _count(b: OnnxBuilder, x: Value) -> Value:
    return sequences.add(b, ops.SequenceLength(), [x], TensorType(INT64, ()))


@converts("OptionalHasElement")
def has_element(b: OnnxBuilder, x: Value | None = None) -> Value:
    if x is None or not is_optional(x.type):
        return b.const(x is not None)
    items = listed_items(x)
    return b.cast(_count(b, x), BOOL) if items is None else b.const(bool(items))


@converts("OptionalGetElement")
def get_element(b: OnnxBuilder, x: Value) -> Value:
    if not is_optional(x.type):
        return x
    cause = "the optional value is empty"
    if (content := content_of(x.type)) is None:
        raise ShapeError(cause)
    b.node(Require(cause=cause), [_count(b, x)])
    inputs = [x, b.const(0, INT64)]
    if is_sequence(content):
        return sequences.add(b, ops.SequenceAt(), inputs, content)
    return sequences.tensor_from(b, ops.SequenceAt(), inputs, content)
