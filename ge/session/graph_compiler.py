"""Compiles a GraphNode under its options, against the variables of its Session."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ge.dtypes import from_numpy, to_numpy
from ge.errors import ArgumentError, UnsupportedError, describe_node, quote
from ge.frontend.graphs import Graph
from ge.frontend.graphs.inputs import input_types, lower_typed
from ge.ir.graph import ComputeGraph
from ge.ir.types import DType
from ge.loader import DataBuffer
from ge.loader.ports import on_host
from ge.ops.host import HostOp
from ge.ops.structure import Const
from ge.ops.variables import Constant
from ge.rt import Driver
from ge.session import building, variable_formats
from ge.session.graph_node import GraphNode
from ge.session.options import Options, compile_options, flag, is_training
from ge.session.shape_rules import shape_rules
from ge.session.variable_store import Plan, VariableStore


def compile_node(
    node: GraphNode,
    inputs: Sequence[Any] | None,
    store: VariableStore,
    driver: Driver,
    threads: int | None,
) -> None:
    """`inputs` decide the types that neither the graph nor its options give."""
    if (graph := node.graph) is None:
        raise ArgumentError("there is no graph to compile")
    lowered = _lower(graph, node.options, inputs)
    if search := next(iter(lowered.nodes_of(HostOp)), None):
        raise UnsupportedError(
            "the size of its result depends on the data, which a Session does not allow",
            where=describe_node(search.name, search.op.type),
            remedy="compile the graph with ge.compile",
        )
    names = list(graph.variables())
    with store.planning if names else nullcontext():
        plan = _place_variables(lowered, names, store, node.options) if names else Plan({}, 0)
        offsets = {name: slot.offset for name, slot in plan.slots.items()}
        options = compile_options(node.options, driver, threads, variable_offsets=offsets)
        model = building.compile_from(lambda: lowered, options)
        if names:
            store.commit(plan)
    node.slots, node.writes_variables = plan.slots, bool(graph.written_variables())
    node.model = model


def type_constants(graph: ComputeGraph, options: Options) -> None:
    """In training, GE's constants have the type Constant."""
    if is_training(options):
        for node in graph.nodes():
            if isinstance(node.op, Const):
                graph.set_op(node, Constant(value=node.op.value))
            for subgraph in node.subgraphs:
                type_constants(subgraph, options)


def _lower(graph: Graph, options: Options, inputs: Sequence[Any] | None) -> ComputeGraph:
    rules = shape_rules(graph, options)
    shapes: dict[str, Any] = dict(rules.shapes)
    dtypes: dict[str, DType] = {}
    for (name, tensor), given in zip(graph.inputs.items(), inputs or (), strict=False):
        if tensor.node.attrs["shape"] is None:
            shape, dtype = _describe(name, given)
            shapes |= {} if name in shapes or shape is None else {name: shape}
            dtypes |= {} if dtype is None else {name: dtype}
    types = input_types(graph, shapes, dtypes)
    lowered = lower_typed(graph, types)
    rules.guard(lowered, dict(zip(graph.inputs, types, strict=True)))
    type_constants(lowered, options)
    return lowered


def _describe(name: str, given: Any) -> tuple[tuple[int, ...] | None, DType | None]:
    if isinstance(given, DataBuffer):
        return given.shape, None
    try:
        array = np.asarray(on_host(given))
        own = to_numpy(from_numpy(array.dtype))
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError):
        raise ArgumentError("it is not an array of numbers", where=f"input {quote(name)}") from None
    return array.shape, own if hasattr(given, "dtype") or own.kind != "f" else None


def _place_variables(
    graph: ComputeGraph, names: Sequence[str], store: VariableStore, options: Options
) -> Plan:
    may_convert = flag(options, "ge.exec.variable_acc", default=True)
    plan = store.plan(names, variable_formats.preferred_conversions(graph) if may_convert else {})
    conversions = {name: slot.conversion for name, slot in plan.slots.items() if slot.conversion}
    variable_formats.store_converted(graph, conversions)
    return plan
