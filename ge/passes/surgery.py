"""Copies nodes between graphs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.builder import Builder
from ge.ops.structure import Const, DimValues


def copy_node(graph: ComputeGraph, node: Node, inputs: Sequence[Value | None]) -> Node:
    twin = graph.add(node.name, node.op, inputs, [value.type for value in node.outputs])
    twin.attrs, twin.sources = dict(node.attrs), node.sources
    twin.subgraphs = tuple(map(copy_graph, node.subgraphs))
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        new.name, new.known = old.name, old.known
        new.aliases = old.aliases and old.aliases.copy()
    return twin


def copy_nodes(
    graph: ComputeGraph, nodes: Iterable[Node], values: dict[Value, Value]
) -> dict[Node, Node]:
    """Copy sorted nodes with the edges among them. `values` maps their other inputs, and grows."""
    twins: dict[Node, Node] = {}
    for node in nodes:
        inputs = [values.get(value, value) if value else None for value in node.inputs]
        twins[node] = copy_node(graph, node, inputs)
        values.update(zip(node.outputs, twins[node].outputs, strict=True))
    for node, twin in twins.items():
        for port, value in enumerate(node.inputs):
            if value and value.producer.op.closes_cycle:
                graph.set_input(twin, port, values[value])
        for before in node.control_inputs:
            if before in twins:
                graph.add_control_edge(twins[before], twin)
    return twins


def copy_graph(graph: ComputeGraph) -> ComputeGraph:
    twin = ComputeGraph(graph.name)
    twin.guards = dict(graph.guards)
    copy_nodes(twin, graph.nodes(), {})
    return twin


def is_literal(value: Value) -> bool:
    """Whether any graph can make this value for itself."""
    return isinstance(value.producer.op, Const | DimValues)


def outer_values(nodes: Sequence[Node], results: Iterable[Value]) -> list[Value]:
    """What these nodes and results need from other nodes, literals aside."""
    inside = set(nodes)
    used = [*(value for node in nodes for value in node.operands), *results]
    return [v for v in dict.fromkeys(used) if v.producer not in inside and not is_literal(v)]


def outline(
    name: str, nodes: Sequence[Node], parameters: dict[Value, int], results: Sequence[Value]
) -> ComputeGraph:
    """A subgraph with copies of sorted nodes. Several values may stand for one parameter."""
    b = Builder(ComputeGraph(name))
    data: dict[int, Value] = {}
    for value, index in parameters.items():
        if index not in data:
            data[index] = b.data(value.name, index, value.type)
    values = {value: data[index] for value, index in parameters.items()}
    used = [*(value for node in nodes for value in node.operands), *results]
    literals = (v.producer for v in used if is_literal(v) and v not in values)
    copy_nodes(b.graph, dict.fromkeys([*literals, *nodes]), values)
    return b.finish_subgraph([values[value] for value in results])


def remove_nodes(graph: ComputeGraph, nodes: Sequence[Node], heir: Node) -> None:
    """Remove sorted nodes that only use each other. `heir` takes their outer control edges."""
    inside = set(nodes)
    for node in nodes:
        for before in node.control_inputs:
            if before not in inside:
                graph.add_control_edge(before, heir)
        for after in node.control_outputs:
            if after not in inside:
                graph.add_control_edge(heir, after)
    for node in nodes:
        graph.isolate(node)
    for node in nodes:
        graph.remove(node)
