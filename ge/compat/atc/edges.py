"""Changes to the types that a graph takes and gives, and rounding to float16 inside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import FLOAT16, FLOAT32, DType, TensorType, is_float
from ge.ops.builder import Builder
from ge.ops.compose.terms import Term
from ge.ops.control import Dataflow, net_output
from ge.ops.structure import Data, NetOutput


def _term(graph: ComputeGraph, value: Value, name: str) -> Term:
    builder = Builder(graph)
    builder.name = name
    return Term(builder, value)


def replace_input(
    graph: ComputeGraph, old: Value, type: TensorType, convert: Callable[[Term], Term]
) -> None:
    """Give the graph an input of another type, from which `convert` computes the old one."""
    node = old.producer
    assert isinstance(node.op, Data)
    new = Builder(graph).data(node.name, node.op.index, type)
    result = convert(_term(graph, new, f"{node.name}/preprocess")).value
    for user, port in list(old.uses):
        graph.set_input(user, port, result)
    graph.remove(node)


def feed_as_float16(graph: ComputeGraph, old: Value) -> None:
    replace_input(graph, old, TensorType(FLOAT16, old.shape), lambda x: x.cast(old.dtype))


def output_names(graph: ComputeGraph) -> tuple[str, ...]:
    op = net_output(graph).op
    assert isinstance(op, NetOutput)
    return op.names


def saturated(x: Term, dtype: DType) -> Term:
    """Floats saturate on their way to integers, as on a card."""
    if is_float(x.dtype) and dtype.kind in "iu" and dtype.itemsize <= 2:
        x = x.widened().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.cast(dtype)


def convert_outputs(graph: ComputeGraph, dtypes: Mapping[str, DType]) -> None:
    node = net_output(graph)
    for port, name in enumerate(output_names(graph)):
        x = _term(graph, node.operands[port], node.name)
        graph.set_input(node, port, saturated(x, dtypes.get(name, x.dtype)).value)


def round_to_float16(graph: ComputeGraph) -> None:
    """Round each float32 tensor that passes from one of the user's nodes to another.

    The operators that one node was split into keep its name, and compute in float32 among
    themselves, as a card's kernels accumulate in it.
    """
    for node in graph.nodes():
        for subgraph in node.subgraphs:
            round_to_float16(subgraph)
        if isinstance(node.op, Dataflow):  # it computes nothing, and its neighbours are a pattern
            continue
        for value in node.outputs:
            uses = [
                (user, port)
                for user, port in value.uses
                if user.name != node.name or isinstance(user.op, NetOutput)
            ]
            if uses and value.dtype == FLOAT32:
                rounded = _term(graph, value, node.name).cast(FLOAT16).cast(FLOAT32).value
                for user, port in uses:
                    graph.set_input(user, port, rounded)
