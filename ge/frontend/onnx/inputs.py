"""The types of a model's inputs, from its declarations and the caller's `input_shapes`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral

import onnx

from ge.dtypes import ValueKind
from ge.errors import ArgumentError, ModelError, UnsupportedError, quote
from ge.frontend.onnx.reader import element_type, text
from ge.ir.dims import Dim, Expr, symbol
from ge.ir.types import TensorType
from ge.ops.sequences import VARYING, Items, holding, optional_type, sequence_type

# For each axis a size, the name of a dynamic dim, or None (also -1) for an unnamed one.
Entry = Dim | str | None
ShapeSpec = Sequence[Entry]
_UNNAMED = (None, -1, "", "?", "-1", "None")


def unwrap(info: onnx.ValueInfoProto) -> tuple[ValueKind, onnx.TypeProto]:
    """A declared type, as the kind of value and the type of what that holds."""
    type, kind = info.type, ValueKind.TENSOR
    if type.HasField("optional_type"):
        type, kind = type.optional_type.elem_type, ValueKind.OPTIONAL
    if type.HasField("sequence_type"):
        kind = ValueKind.OPTIONAL_SEQUENCE if kind.is_optional else ValueKind.SEQUENCE
        type = type.sequence_type.elem_type
    return kind, type


def declared_shape(info: onnx.ValueInfoProto) -> ShapeSpec | None:
    tensor = unwrap(info)[1].tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        max(dim.dim_value, -1) if dim.HasField("dim_value") else text(dim.dim_param)
        for dim in tensor.shape.dim
    ]


def value_type(info: onnx.ValueInfoProto, shape: ShapeSpec | None) -> TensorType:
    kind, held = unwrap(info)
    if (field := held.WhichOneof("value")) != "tensor_type":
        if field is None:
            raise ModelError("it has no type")
        within = "" if kind is ValueKind.TENSOR else f" within {kind}s"
        raise UnsupportedError(f"{field.removesuffix('_type')} values{within} are not supported")
    if shape is None and not kind.is_sequence:
        raise ModelError("the model does not give its rank", remedy="give it in input_shapes")

    def dim(axis: int, entry: Entry) -> Dim:
        if isinstance(entry, Expr):
            return entry
        if entry in _UNNAMED or entry is None:
            return symbol(f"{text(info.name)}.{axis}")
        return symbol(entry) if isinstance(entry, str) else int(entry)

    dtype = element_type(held.tensor_type.elem_type)
    type = TensorType(dtype, tuple(dim(*item) for item in enumerate(shape or ())))
    if kind is ValueKind.TENSOR:
        return type
    # Without a tensor, a name would have no value, and items may disagree on it.
    type = type.with_shape(tuple(n if isinstance(n, int) else VARYING for n in type.shape))
    if kind.is_sequence:
        type = sequence_type(dtype, Items.MIXED) if shape is None else holding(type)
    return optional_type(type) if kind.is_optional else type


def input_shapes(
    infos: Mapping[str, onnx.ValueInfoProto], overrides: Mapping[str, ShapeSpec]
) -> dict[str, ShapeSpec | None]:
    """A named dim that the caller fixes in one input is fixed in the unmentioned ones too."""
    shapes = {name: declared_shape(info) for name, info in infos.items()}
    renamed: dict[Entry, Entry] = {}
    for name, shape in overrides.items():
        if name not in infos:
            known = ", ".join(map(quote, infos))
            raise ArgumentError(f"input_shapes names {quote(name)}, but the inputs are {known}")
        shapes[name] = _merge(name, shapes[name], shape, renamed)
    for name, spec in shapes.items():
        if spec is not None and name not in overrides:
            shapes[name] = [renamed.get(entry, entry) for entry in spec]
    return shapes


def _merge(
    name: str,
    declared: ShapeSpec | None,
    given: ShapeSpec,
    renamed: dict[Entry, Entry],
) -> ShapeSpec:
    def valid(entry: object) -> bool:
        if isinstance(entry, Integral) and not isinstance(entry, bool):
            return -1 <= int(entry) < 2**63
        return entry is None or isinstance(entry, str | Expr)

    if not isinstance(given, list | tuple) or not all(map(valid, given)):
        raise ArgumentError(
            f"input_shapes gives {given!r} for {quote(name)}",
            remedy="give a tuple of sizes, with a name or None for each dynamic dim",
        )
    if declared is None:
        return given
    if len(declared) != len(given):
        raise ArgumentError(
            f"input_shapes gives {list(given)} for {quote(name)}, which is {declared}"
        )
    merged = []
    for old, new in zip(declared, given, strict=True):
        if isinstance(old, str) and old not in _UNNAMED:
            new = old if new in _UNNAMED else new
            renamed.setdefault(old, new)
        merged.append(new)
    return merged
