"""Builds the subgraphs of If, Case, While and PartitionedCall from functions or from Graphs.

A branch is called on the very tensors that its owner was given, so to a branch an argument and an
outer value are the same thing. Only a loop has parameters of its own.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from ge import limits
from ge.errors import ArgumentError, GeError, ModelError, ShapeError
from ge.frontend.graphs.attributes import brief
from ge.frontend.graphs.graph import Graph
from ge.frontend.graphs.nodes import (
    INPUT_TYPES,
    PARAMETER,
    Body,
    Node,
    Tensor,
    next_serial,
    reachable,
)
from ge.frontend.graphs.schema import SCHEMAS, Schema

MakeNode = Callable[[Schema, Sequence[Any], dict[str, Any], str], tuple[Node, bool]]

_PARAMETER = Schema(PARAMETER, (), (), lambda b: ())
_ROOT_ONLY = (*INPUT_TYPES, "Variable", PARAMETER)
_depth = ContextVar("depth", default=0)  # of the subgraph that is being traced


class Returned(NamedTuple):
    """The results of a subgraph that also has nodes which run for their effect alone."""

    outputs: Any
    targets: Sequence[Node]


class Traced(NamedTuple):
    bodies: tuple[Body, ...] = ()
    captures: tuple[Tensor, ...] = ()
    control_inputs: tuple[Node, ...] = ()
    returns_list: bool = False


def take_functions(schema: Schema, given: dict[str, Any]) -> list[tuple[str, Any]]:
    """Remove the subgraphs from a call's keywords, and return each with its label."""
    functions: list[tuple[str, Any]] = []
    for port in schema.subgraphs:
        found = given.pop(port.name, None)
        if not port.repeated:
            functions.append((port.name, found))
        elif isinstance(found, list | tuple) and found:
            functions += [(f"{port.name}[{i}]", item) for i, item in enumerate(found)]
        else:
            raise ArgumentError(f"{port.name} must be a list of subgraphs, not {brief(found)}")
    for label, function in functions:
        if not callable(function) and not isinstance(function, Graph):
            raise ArgumentError(f"{label} must be a function or a ge.Graph, not {brief(function)}")
    return functions


def trace(
    schema: Schema,
    inputs: Sequence[Tensor | None],
    functions: Sequence[tuple[str, Any]],
    origin: str,
    make_node: MakeNode,
) -> Traced:
    if not functions:
        return Traced()
    tensors = [x for x in inputs if x is not None]
    bodies, returns_list = [], False
    limits.SUBGRAPH_DEPTH.check(depth := _depth.get() + 1, "the graph")
    for label, function in functions:
        outer = _depth.set(depth)
        try:
            body, returns_list = _trace_one(schema, tensors, function, origin, make_node)
        except GeError as error:
            raise error.at(label) from None
        finally:
            _depth.reset(outer)
        bodies.append(body)
    counts = [len(body.outputs) for body in bodies]
    wanted = [1, len(tensors)] if schema.type == "While" else counts[:1] * len(bodies)
    for (label, _), count, right in zip(functions, counts, wanted, strict=True):
        if count != right:
            raise ShapeError(f"{label} returns {count} tensors, but must return {right}")
    captures: dict[Tensor, None] = {}
    control_inputs: dict[Node, None] = {}
    for body in bodies:
        inside = {*body.nodes, *(x.node for x in body.parameters)}
        read = [*(x for node in body.nodes for x in node.operands), *body.outputs]
        captures |= {x: None for x in read if x.node not in inside}
        awaited = (before for node in body.nodes for before in node.control_inputs)
        control_inputs |= {node: None for node in awaited if node not in inside}
    return Traced(tuple(bodies), tuple(captures), tuple(control_inputs), returns_list)


def _trace_one(
    schema: Schema, inputs: list[Tensor], function: Any, origin: str, make_node: MakeNode
) -> tuple[Body, bool]:
    parameters = tuple(_parameter(x, origin) for x in inputs) if schema.type == "While" else ()
    selectors = len(schema.inputs) - 1
    arguments = list(parameters or inputs)
    start = next_serial()
    if isinstance(function, Graph):
        found = _replay(function, arguments, selectors, make_node)
    else:
        found = _apply(function, arguments[selectors:])
    found, targets = found if isinstance(found, Returned) else (found, ())
    is_list = isinstance(found, list | tuple)
    outputs = []
    for position, item in enumerate(found if is_list else [found]):
        if isinstance(item, Node):  # such as a NoOp that gathers writes
            targets = (*targets, item)
        elif item is None:
            raise ArgumentError(f"its result {position} is None", remedy="return tensors")
        else:
            is_tensor = isinstance(item, Tensor)
            outputs.append(
                item if is_tensor else make_node(SCHEMAS["Const"], [item], {}, origin)[0].outputs[0]
            )
    nodes = reachable(
        [*(x.node for x in outputs), *targets],
        lambda node: node.serial > start and node.type not in _ROOT_ONLY,
    )
    return Body(parameters, tuple(nodes), tuple(outputs)), is_list and bool(outputs)


def _parameter(first: Tensor, origin: str) -> Tensor:
    node = Node(_PARAMETER, "", origin=origin)
    node.outputs = (Tensor(node, 0, first.type, format=first.format),)
    return node.outputs[0]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """Deferred annotations stay unevaluated, as they may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def _apply(function: Callable[..., Any], arguments: Sequence[Tensor]) -> Any:
    try:
        _signature(function).bind(*arguments)
    except TypeError as error:
        raise ArgumentError(f"it cannot be called with {len(arguments)} tensors: {error}") from None
    except ValueError:  # it has no signature to check
        pass
    return function(*arguments)


def _replay(graph: Graph, inputs: list[Tensor], selectors: int, make_node: MakeNode) -> Returned:
    """Make a graph's nodes again, on the owner's inputs.

    As in GE, an `index` counts the owner's selector too. Inputs without one follow the arguments.
    """
    twins: dict[Node, Node] = {}
    tensors: dict[Tensor | None, Tensor | None] = {None: None}
    for position, tensor in enumerate(graph.inputs.values(), selectors):
        index = tensor.node.attrs["index"]
        index = position if index is None else index
        if not 0 <= index < len(inputs):
            raise ModelError(
                f"{tensor.node.describe()} stands for input {index}, which the op does not have",
                remedy="pass that input to the op, or use a function, which may read outer values",
            )
        tensors[tensor], twins[tensor.node] = inputs[index], inputs[index].node
    _remake(graph.nodes, tensors, twins, make_node)
    outputs = [tensors[x] for x in graph.outputs.values()]
    return Returned(outputs[0] if len(outputs) == 1 else outputs, [twins[n] for n in graph.targets])


def _remake(
    nodes: Sequence[Node], tensors: dict[Any, Any], twins: dict[Node, Node], make_node: MakeNode
) -> None:
    def function_of(body: Body) -> Callable[..., Returned]:
        def function(*arguments: Tensor) -> Returned:
            tensors.update(zip(body.parameters, arguments, strict=False))
            twins.update((x.node, tensors[x].node) for x in body.parameters)
            _remake(body.nodes, tensors, twins, make_node)
            return Returned([tensors[x] for x in body.outputs], [twins[n] for n in body.nodes])

        return function

    merges: dict[Node, Node] = {}
    for node in nodes:
        if node.type in INPUT_TYPES:
            continue
        forward = [x for x in node.inputs if x is None or x.node.serial < node.serial]
        merges |= {x.node: node for x in node.operands if x.node.serial > node.serial}
        keywords = node.attrs | node.private
        keywords |= {"name": node.name, "control_inputs": [twins[n] for n in node.control_inputs]}
        keywords |= subgraph_keywords(node.schema, [function_of(b) for b in node.bodies])
        if node in merges:
            keywords["merge"] = twins[merges[node]].outputs[0]
        twins[node], _ = make_node(
            node.schema, [tensors[x] for x in forward], keywords, node.origin
        )
        tensors.update(zip(node.outputs, twins[node].outputs, strict=True))


def subgraph_keywords(schema: Schema, functions: Sequence[Any]) -> dict[str, Any]:
    """The inverse of `take_functions`."""
    if any(port.repeated for port in schema.subgraphs):
        return {schema.subgraphs[0].name: list(functions)}
    if len(functions) != len(schema.subgraphs):
        raise ModelError(f"it has {len(functions)} subgraphs, not {len(schema.subgraphs)}")
    return {port.name: f for port, f in zip(schema.subgraphs, functions, strict=True)}
