"""Finds the body of a node that is a function: the model's own, or one that ONNX defines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import onnx

from ge import limits
from ge.errors import ModelError, UnsupportedError, quote
from ge.frontend.onnx.nodes import all_nodes, domain_of
from ge.frontend.onnx.reader import text
from ge.ir.graph import Value

MAX_INLINED_NODES = limits.NODES.most  # a few nested functions can stand for billions

Key = tuple[str, str, str]  # domain, name and overload
Schema: TypeAlias = Any  # onnx.defs.OpSchema, whose stubs leave out its function bodies


def _called(node: onnx.NodeProto) -> Key:
    return domain_of(node.domain), text(node.op_type), text(node.overload)


class LocalFunctions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {
            (domain_of(f.domain), text(f.name), text(f.overload)): f for f in model.functions
        }
        self._sizes: dict[Key, int | None] = {}  # None while it is being counted
        limits.NODES.check(len(model.graph.node), "the model")
        if self._functions and self._count(model.graph.node) > MAX_INLINED_NODES:
            raise UnsupportedError(f"its functions expand to over {MAX_INLINED_NODES} nodes")

    def find(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get(_called(node)) if self._functions else None

    def _count(self, nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(1 + self._size(_called(node)) for node in all_nodes(nodes))

    def _size(self, key: Key) -> int:
        if key in self._functions and key not in self._sizes:
            self._sizes[key] = None
            self._sizes[key] = self._count(self._functions[key].node)
        if (size := self._sizes.get(key, 0)) is None:
            raise ModelError(f"the function {quote(key[1])} calls itself")
        return size


@lru_cache(maxsize=1024)
def find_schema(op_type: str, opset: int, domain: str = "") -> Schema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: Schema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(
    schema: Schema, opset: int, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """The body for this node's attributes and input types, with the schema's defaults."""

    def fitting(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    try:
        if schema.has_function:
            body = schema.get_function_with_opset_version(fitting(schema.function_opset_versions))
        else:
            body = schema.get_context_dependent_function_with_opset_version(
                fitting(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [_type_proto(x).SerializeToString() for x in inputs],
            )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"its inputs or attributes are malformed ({quote(error)})") from None
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("ONNX has no body for these attributes, or needs a static dim")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.add().CopyFrom(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def _type_proto(x: Value | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in x.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def bound_nodes(function: onnx.FunctionProto, call: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
    """A copy of the body with the call's attributes in place, and its omitted inputs omitted."""
    if any(call.input[len(function.input) :]) or any(call.output[len(function.output) :]):
        raise ModelError("it has more inputs or outputs than its function")
    given = {attr.name: attr for attr in (*function.attribute_proto, *call.attribute)}
    omitted = {name for i, name in enumerate(function.input) if not any(call.input[i : i + 1])}
    body = onnx.GraphProto(node=function.node)
    for node in list(all_nodes(body.node)):
        for port, name in enumerate(node.input):
            if name in omitted:
                node.input[port] = ""
        for index, attr in reversed([*enumerate(node.attribute)]):
            if attr.ref_attr_name in given:
                name = text(attr.name)
                attr.CopyFrom(given[attr.ref_attr_name])
                attr.name = name
            elif attr.ref_attr_name:
                del node.attribute[index]
    return body.node
