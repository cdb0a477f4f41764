"""Lowers a whole Graph, once the types of its inputs are settled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ge.dtypes import to_numpy
from ge.errors import ArgumentError, ModelError, Status, UnsupportedError, quote
from ge.frontend.graphs.attributes import ShapeSpec, as_shape
from ge.frontend.graphs.graph import Graph
from ge.frontend.graphs.lowering import Scope
from ge.ir.dims import symbol
from ge.ir.graph import ComputeGraph
from ge.ir.types import FLOAT32, Array, DType, TensorType
from ge.model.heap import collection_paused
from ge.ops.builder import Builder
from ge.ops.structure import NetOutput


def lower(graph: Graph, input_shapes: Mapping[str, Any] | None = None) -> ComputeGraph:
    """A ComputeGraph that stands alone, outside a Session, so its variables become constants.

    `input_shapes` replaces the shapes of the inputs that it names.
    """
    values = frozen_variables(graph)
    return lower_typed(graph, input_types(graph, input_shapes or {}), values)


def frozen_variables(graph: Graph) -> dict[str, Array]:
    variables, written = graph.variables(), graph.written_variables(by_broadcasts=False)
    values = {name: node.attrs["value"] for name, node in variables.items()}
    for name, node in variables.items():
        if name in written or values[name] is None:
            fault = "the graph writes it" if name in written else "it has no value"
            raise UnsupportedError(
                f"{fault}, and only a Session keeps variables",
                where=node.describe(),
                remedy="add the graph to a ge.Session, or use a Const",
            )
    return values


def lower_typed(
    graph: Graph, types: Sequence[TensorType], frozen: Mapping[str, Array] | None = None
) -> ComputeGraph:
    """A new ComputeGraph, in which the `frozen` variables are constants."""
    if not graph.nodes:
        raise ModelError(
            f"the graph {quote(graph.name)} has no nodes",
            status=Status.GE_GRAPH_INIT_FAILED,
            remedy="give it outputs or targets",
        )
    inputs = (tensor.node for tensor in graph.inputs.values())
    scope = Scope(
        ComputeGraph(graph.name), graph.names, dict(zip(inputs, enumerate(types), strict=True))
    )
    b = Builder(scope.graph)
    for name, value in (frozen or {}).items():
        b.name = name
        scope.contents[name] = b.const(value)
    with collection_paused():
        for node in graph.nodes:
            scope.add(node)
    b.name = "Node_Output"
    results = [scope.read(tensor) for tensor in graph.outputs.values()]
    b.node(NetOutput(names=tuple(graph.outputs)), results)
    return scope.graph


def tensor_type(dtype: DType, shape: ShapeSpec, prefix: str) -> TensorType:
    """An unnamed dynamic dim is called by the prefix and its axis."""
    named = (f"{prefix}.{axis}" if dim is None else dim for axis, dim in enumerate(shape))
    return TensorType(dtype, tuple(symbol(dim) if isinstance(dim, str) else dim for dim in named))


def input_types(
    graph: Graph, overrides: Mapping[str, Any], dtypes: Mapping[str, DType] | None = None
) -> list[TensorType]:
    """A named dim that the caller fixes in one input is fixed in the unmentioned ones too.

    `dtypes` serves the inputs that declare neither a shape nor a dtype.
    """
    declared = {name: tensor.node.attrs for name, tensor in graph.inputs.items()}
    shapes: dict[str, ShapeSpec] = {}
    renamed: dict[int | str | None, int | str | None] = {}
    for name, shape in overrides.items():
        if name not in declared:
            known = ", ".join(map(quote, declared))
            raise ArgumentError(f"a shape is given for {quote(name)}, but the inputs are {known}")
        shapes[name] = _merge(name, declared[name]["shape"], shape, renamed)
    types = []
    for name, attrs in declared.items():
        if name not in shapes and attrs["shape"] is None:
            raise ModelError(
                "its shape is not known",
                where=graph.inputs[name].node.describe(name),
                remedy="give the node a shape, or give one when the graph is compiled",
            )
        if name not in shapes:
            shapes[name] = tuple(renamed.get(dim, dim) for dim in attrs["shape"])
        dtype = None if attrs["dtype"] is None else to_numpy(attrs["dtype"])
        if dtype is None:
            dtype = (dtypes or {}).get(name, FLOAT32) if attrs["shape"] is None else FLOAT32
        types.append(tensor_type(dtype, shapes[name], name))
    return types


def _merge(
    name: str,
    declared: ShapeSpec | None,
    given: Any,
    renamed: dict[int | str | None, int | str | None],
) -> ShapeSpec:
    try:
        shape = as_shape(given)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"the shape given for {quote(name)} is invalid: {error}",
            remedy="give a tuple of sizes, with a name or None for each dynamic dim",
        ) from None
    if declared is None:
        return shape
    if len(declared) != len(shape):
        raise ArgumentError(
            f"the shape {list(shape)} is given for {quote(name)}, which is {list(declared)}"
        )
    merged = []
    for old, new in zip(declared, shape, strict=True):
        if isinstance(old, str):
            new = old if new is None else new
            renamed.setdefault(old, new)
        merged.append(new)
    return tuple(merged)
