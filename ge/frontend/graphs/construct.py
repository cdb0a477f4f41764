"""Makes a node from the arguments of a `ge.op` call, and checks it there and then."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ge.dtypes import from_numpy, to_numpy
from ge.errors import ArgumentError, GeError, ShapeError, quote
from ge.frontend.graphs import dataflow, subgraphs
from ge.frontend.graphs.attributes import as_array, as_data_type, as_private, brief, is_literal
from ge.frontend.graphs.graph import as_nodes
from ge.frontend.graphs.inputs import tensor_type
from ge.frontend.graphs.lowering import (
    LITERAL,
    DynamicDimError,
    OpBuilder,
    Scope,
    known_elements,
)
from ge.frontend.graphs.nodes import CONSTANT_TYPES, INPUT_TYPES, UNNAMED_DIM, Node, Tensor
from ge.frontend.graphs.schema import SCHEMAS, Port, Schema
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import FLOAT32, Array, DType, TensorType
from ge.ops.builder import NO_FOLDING

MAX_KNOWN_ELEMENTS = 1024  # larger constants are not followed until the graph is compiled
MAX_OUTPUTS = 1 << 16
CARRIED = (NO_FOLDING,)  # GE's own attributes that lack the leading underscore

_IMAGE_FORMATS = ("NCHW", "NHWC")
_REORDERING = ("Transpose", "TransposeD", "Permute", "Reshape")


def call(schema: Schema, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What `ge.op.<Type>` does: a tensor, a tuple of them, or the node if it has no output."""
    node, is_tuple = make_node(schema, args, keywords, _caller())
    if is_tuple or len(node.outputs) > 1:
        return node.outputs
    return node.outputs[0] if node.outputs else node


def make_node(
    schema: Schema, args: Sequence[Any], keywords: Mapping[str, Any], origin: str
) -> tuple[Node, bool]:
    """Also says whether the outputs form a list, even if that has one entry."""
    given = dict(keywords)
    name = given.pop("name", None)
    try:
        if not isinstance(name, str | None):
            raise ArgumentError(f"its name must be a string, not {brief(name)}")
        return _make(schema, list(args), given, name or "", origin)
    except GeError as error:
        shown = name if isinstance(name, str) else ""
        raise error.at(Node(schema, shown, origin=origin).describe()) from None


def _make(
    schema: Schema, args: list[Any], given: dict[str, Any], name: str, origin: str
) -> tuple[Node, bool]:
    control_inputs = as_nodes(given.pop("control_inputs", ()), "control_inputs")
    merge = given.pop("merge", None) if schema.type == "NextIteration" else None
    private = _take_private(given)
    functions = subgraphs.take_functions(schema, given)
    if "value" in schema.attributes and not schema.inputs:
        _settle_value(args, given)
    inputs = _as_tensors(schema, _bind_ports(schema, args, given), origin)
    if schema.type in SCHEMAS:  # a user's op gives those names its own meaning
        _supply_attributes(schema, inputs, given)
    attrs = schema.complete(given)
    traced = subgraphs.trace(schema, inputs, functions, origin, make_node)
    control_inputs += tuple(n for n in traced.control_inputs if n not in control_inputs)
    node = Node(
        *(schema, name, inputs, attrs, private, control_inputs, traced.bodies, traced.captures),
        origin=origin,
    )
    if schema.type in (*INPUT_TYPES, "Variable"):
        _declare(node)
    else:
        _infer(node)
    dataflow.place(node)
    if merge is not None:
        dataflow.close_loop(merge, node.outputs[0])
    is_list = any(port.repeated for port in schema.outputs)
    return node, traced.returns_list if node.bodies else is_list


def _caller() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("ge."):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def _take_private(given: dict[str, Any]) -> dict[str, Any]:
    private = {}
    for key in [key for key in given if key.startswith("_") or key in CARRIED]:
        try:
            private[key] = as_private(given.pop(key))
        except TypeError as error:
            raise ArgumentError(f"the attribute {quote(key)} is invalid: {error}") from None
    if isinstance(label := private.get("_stream_label"), list):
        raise ArgumentError(f"its _stream_label must be one name, not {brief(label)}")
    return private


def _settle_value(args: list[Any], given: dict[str, Any]) -> None:
    """A constant or a variable may take its value by position, and converts it to its dtype."""
    if args and "value" not in given:
        given["value"] = args.pop(0)
    if given.get("value") is not None and given.get("dtype") is not None:
        try:
            given["value"] = as_array(given["value"], to_numpy(as_data_type(given["dtype"])))
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"its value is invalid: {error}") from None


def _bind_ports(schema: Schema, args: list[Any], given: dict[str, Any]) -> list[Any]:
    """One argument for each input, from those given by position and by the name of their port."""
    ports = schema.inputs
    keywords = given.keys() - schema.attributes.keys()
    named = {port.name: given.pop(port.name) for port in ports if port.name in keywords}
    star = next((i for i, port in enumerate(ports) if port.repeated), None)
    if star is not None and ports[star].name not in named:
        after = sum(port.name not in named for port in ports[star + 1 :])
        end = max(len(args) - after, star)
        many = args[star:end]
        args[star:end] = [many[0] if len(many) == 1 and _is_group(many[0]) else many]
    if len(args) > len(ports):
        names = ", ".join(port.name for port in ports)
        raise ArgumentError(
            f"it is given {len(args)} inputs, but takes {names or 'none'}",
            remedy="pass attributes by keyword",
        )
    for port, arg in zip(ports, args, strict=False):
        if port.name in named:
            raise ArgumentError(f"the input {port.name} is given twice")
        named[port.name] = arg
    bound: list[Any] = []
    for port in ports:
        arg = named.get(port.name)
        items = list(arg) if port.repeated and isinstance(arg, list | tuple) else [arg]
        has_gap = any(item is None for item in items) and (port.repeated or not port.optional)
        if has_gap or not (items or port.optional):
            raise ArgumentError(f"the input {port.name} is missing")
        bound += items
    return bound


def _is_group(arg: Any) -> bool:
    """Whether a list holds the inputs of a repeated port, rather than one constant's numbers."""
    is_list = isinstance(arg, list | tuple)
    return is_list and (not arg or any(isinstance(item, Tensor | np.ndarray) for item in arg))


def _as_tensors(schema: Schema, args: list[Any], origin: str) -> tuple[Tensor | None, ...]:
    """Arrays keep their dtype. Python's numbers take that of the op's other inputs."""
    ports = schema.ports(len(args))
    items = [
        arg if arg is None or isinstance(arg, Tensor) else _array(port, arg)
        for port, arg in zip(ports, args, strict=True)
    ]
    shared = [i for i, port in enumerate(ports) if not port.own_dtype and args[i] is not None]
    literals = [i for i in shared if is_literal(args[i])]
    leaders = [items[i] for i in [i for i in shared if i not in literals] or literals]
    dtypes = [x.dtype for x in leaders if x is not None and x.dtype is not None]
    if len(literals) == len(shared):
        dtypes.sort(key=lambda dtype: ("cfiub".find(dtype.kind), -dtype.itemsize))
    for i in literals:
        if dtypes:
            items[i] = _array(ports[i], args[i], dtypes[0])
        else:
            items[i] = _constant(_array(ports[i], np.asarray(args[i])), origin, {LITERAL: True})
    return tuple(_constant(x, origin, {}) if isinstance(x, np.ndarray) else x for x in items)


def _array(port: Port, arg: Any, dtype: DType | None = None) -> Array:
    try:
        if isinstance(arg, list | tuple) and any(isinstance(item, Tensor) for item in arg):
            raise TypeError("it is several tensors; choose one, or join them with ge.op.Pack")
        return as_array(arg, dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"the input {port.name} is invalid: {error}") from None


def _constant(value: Array, origin: str, private: dict[str, Any]) -> Tensor:
    schema = SCHEMAS["Const"]
    node = Node(schema, "", (), schema.complete({}) | {"value": value}, private, origin=origin)
    known = value if value.size <= MAX_KNOWN_ELEMENTS else None
    node.outputs = (Tensor(node, 0, TensorType(value.dtype, value.shape), known),)
    return node.outputs[0]


def _supply_attributes(
    schema: Schema, inputs: Sequence[Tensor | None], given: dict[str, Any]
) -> None:
    """The attributes that follow from the inputs."""
    if "N" in schema.attributes:
        count = sum(port.repeated for port in schema.ports(len(inputs)))
        if not np.array_equal(given.setdefault("N", count), count):
            raise ArgumentError(f"N is {brief(given['N'])}, but it has {count} inputs")
    if "filter_format" in schema.attributes:
        tensors = zip(schema.inputs, inputs, strict=True)
        formats = {port.name: x.format for port, x in tensors if x is not None}
        if (format := formats.get("x", formats.get("out_backprop"))) in _IMAGE_FORMATS:
            given.setdefault("data_format", format)
        if formats["filter"] != "ND":
            given.setdefault("filter_format", formats["filter"])


def _declare(node: Node) -> None:
    """Give an input or a variable the type that its attributes state."""
    attrs, tensor = node.attrs, Tensor(node, 0, format=node.attrs["format"])
    if node.type == "Variable":
        _settle_variable(node)
    if attrs["shape"] is not None:
        dtype = FLOAT32 if attrs["dtype"] is None else to_numpy(attrs["dtype"])
        tensor.type = tensor_type(dtype, attrs["shape"], f"{UNNAMED_DIM}{node.serial}")
    tensor.storage = None if node.type == "Data" else node
    node.outputs = (tensor,)


def _settle_variable(node: Node) -> None:
    attrs, value = node.attrs, node.attrs["value"]
    node.name = node.name or attrs["shared_name"] or f"Variable#{node.serial}"
    if value is not None:
        if attrs["shape"] not in (None, value.shape):
            raise ShapeError(
                f"its shape is {list(attrs['shape'])}, but {list(value.shape)} in value"
            )
        attrs["shape"], attrs["dtype"] = value.shape, from_numpy(value.dtype)
    if attrs["shape"] is None or not all(isinstance(dim, int) for dim in attrs["shape"]):
        raise ArgumentError("a variable needs a value, or a shape of fixed sizes")


def _infer(node: Node) -> None:
    storage = None
    if node.schema.writes and (storage := node.operands[0].storage) is None:
        raise ArgumentError(
            f"its input {node.schema.inputs[0].name} is not a variable",
            remedy="pass a Variable, or the result of an op that writes one",
        )
    count = _output_count(node)
    scope = Scope(ComputeGraph(), {}, {}, is_trial=True)
    values = _trial(scope, node)
    node.outputs = tuple(Tensor(node, port) for port in range(len(values) if values else count))
    for tensor, value in zip(node.outputs, values, strict=False):
        tensor.type = value.type
        if storage is None:
            tensor.conversions = scope.conversions_of(value) or None
        elements = known_elements(value)
        if elements is not None and elements.size <= MAX_KNOWN_ELEMENTS and storage is None:
            tensor.known = elements
    for tensor in node.outputs:
        tensor.storage, tensor.format = storage, _format(node, tensor)


def _output_count(node: Node) -> int:
    schema = node.schema
    if node.bodies:
        return len(node.bodies[-1].outputs)
    if schema.type not in SCHEMAS:
        return 1  # a user's op, until its types say otherwise
    if not any(port.repeated for port in schema.outputs):
        return len(schema.outputs)
    count: int = node.attrs.get("num_split", node.attrs.get("num", len(node.inputs)))
    if not 1 <= count <= MAX_OUTPUTS:
        raise ArgumentError(f"it cannot have {count} outputs")
    return count


def _trial(scope: Scope, node: Node) -> list[Value]:
    """Convert the node alone, between stand-ins. Gives nothing if the types must wait."""
    b = OpBuilder(scope, node)
    for tensor in node.operands:
        if tensor.type is None:
            return []
        if tensor.known is None:
            scope.bind(tensor, data := b.data("", 0, tensor.type))
            scope.conversions[data] = tensor.conversions or {}
        else:
            scope.bind(tensor, b.known(tensor.known, tensor.type.dtype))
    try:
        return scope.convert(node)
    except DynamicDimError:
        return []


def _format(node: Node, output: Tensor) -> str:
    """What the axes of a result mean, where the node or an image among its sources says."""
    if node.type in CONSTANT_TYPES or "dst_format" in node.attrs:
        return str(node.attrs.get("dst_format") or node.attrs["format"])
    if node.type == "Aipp":
        return "NCHW"
    if node.type in _REORDERING or (output.type is not None and output.type.rank != 4):
        return "ND"
    if "data_format" in node.attrs and node.type != "BiasAdd" and not output.port:
        return str(node.attrs["data_format"])
    sources = _sources(node, output.port)
    images = (x for x in sources if x.format != "ND" and x.shape in (output.shape, None))
    return next((x.format for x in (*images, *sources)), "ND")


def _sources(node: Node, port: int) -> list[Tensor]:
    """The tensors whose axes a result has."""
    if node.type in ("While", "HcomBroadcast"):
        return [node.operands[port]]
    if node.type == "Switch":
        return node.operands[:1]
    if node.bodies:
        return [body.outputs[port] for body in node.bodies]
    if port and not any(x.repeated for x in node.schema.outputs):
        return []
    data = zip(node.schema.ports(len(node.inputs)), node.inputs, strict=True)
    return [x for port, x in data if x is not None and not port.own_dtype]
