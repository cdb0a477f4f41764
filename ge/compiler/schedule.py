"""The steps of a model: each node with its kernel and its stream, in launch order."""

from __future__ import annotations

from typing import NamedTuple

from ge.engines.base import Choice, Engine, View
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.structure import Const, Data, Identity, NetOutput


class Step(NamedTuple):
    node: Node
    choice: Choice | None  # None for the model's inputs and outputs
    stream: int = 0


def make_steps(graph: ComputeGraph, engine: Engine) -> list[Step]:
    """Constants have no step: each is stored in the layout that its users ask for."""
    choices: dict[Node, Choice] = {}
    for node in graph.nodes():
        if isinstance(node.op, NetOutput):
            _separate_outputs(graph, node, choices, engine)
        elif not isinstance(node.op, Const | Data):
            choices[node] = engine.select(node)
    nodes = (node for node in graph.nodes() if not isinstance(node.op, Const))
    return [Step(node, choices.get(node)) for node in nodes]


def _separate_outputs(
    graph: ComputeGraph, net_output: Node, choices: dict[Node, Choice], engine: Engine
) -> None:
    """Copy an output that shares its bytes with an input, a constant or another output.

    Each output is then a buffer of its own, which a run can point at the caller's array.
    """
    taken: set[Value] = set()
    for port, value in enumerate(net_output.operands):
        owner = value
        while isinstance(choices.get(owner.producer), View):
            owner = owner.producer.operands[0]
        if owner in taken or isinstance(owner.producer.op, Const | Data):
            copy = graph.add(value.name or value.producer.name, Identity(), [value], [value.type])
            graph.set_input(net_output, port, copy.output)
            choices[copy] = engine.select(copy)
        taken.add(owner)
