"""Passes each branch of an If or a Case only what some branch reads, and that only once."""

from __future__ import annotations

import numpy as np

from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import BOOL
from ge.ops.builder import Builder
from ge.ops.control import Case, If, Owner
from ge.ops.elementwise import Cast
from ge.ops.movement import Reshape
from ge.ops.structure import Data
from ge.passes.cleanup import remove_dead_nodes
from ge.passes.rewrite import made_by, source


def trim_branch_inputs(graph: ComputeGraph) -> bool:
    owners = graph.nodes_of(If, Case)
    return sum(_settle_predicate(node) + _trim(graph, node) for node in owners) > 0


def _inputs(branch: ComputeGraph) -> list[tuple[int, Node]]:
    return [(node.op.index, node) for node in branch.nodes() if isinstance(node.op, Data)]


def _settle_predicate(node: Node) -> bool:
    """Inside a branch of an If the predicate is known, which decides a nested If on it."""
    selector, *arguments = node.operands
    if not isinstance(node.op, If) or selector.rank or selector.is_mutable:
        return False
    chain = [selector]
    while made_by(chain[-1], Cast) or made_by(chain[-1], Reshape):
        chain.append(source(chain[-1]))
    # Casts keep the truth of a bool, though not that of every number.
    predicates = {x for x in chain if x.dtype == BOOL and x.shape == (1,) * x.rank}
    changed = False
    for branch, truth in zip(node.subgraphs, (True, False), strict=True):
        for index, data in _inputs(branch):
            if arguments[index] in predicates and data.output.uses:
                known = np.full((1,) * data.output.rank, truth)
                branch.replace_uses(data.output, Builder(branch).const(known))
                changed = True
    return changed


def _trim(graph: ComputeGraph, node: Node) -> bool:
    assert isinstance(node.op, Owner)
    if node.op.stateful or any(value.is_mutable for value in node.operands):
        return False  # its place among the nodes matters, and a new node would lose it
    selector, *arguments = node.operands
    read: set[Value] = set()
    for branch in node.subgraphs:
        remove_dead_nodes(branch)
        read.update(arguments[index] for index, data in _inputs(branch) if data.output.uses)
    kept = [value for value in dict.fromkeys(arguments) if value in read]
    if len(kept) == len(arguments):
        return False
    place = {value: index for index, value in enumerate(kept)}
    for branch in node.subgraphs:
        first: dict[Value, Node] = {}
        for index, data in _inputs(branch):
            value = arguments[index]
            if value in place and first.setdefault(value, data) is data:
                data.op = Data(index=place[value])
                continue
            if value in place:
                branch.replace_uses(data.output, first[value].output)
            branch.remove(data)
    b = Builder(graph)
    b.name = node.name
    heir = b.call(node.op, [selector, *kept], node.subgraphs)
    heir.attrs, heir.sources = node.attrs, node.sources
    for before in node.control_inputs:
        graph.add_control_edge(before, heir)
    for after in node.control_outputs:
        graph.add_control_edge(heir, after)
    for old, new in zip(node.outputs, heir.outputs, strict=True):
        graph.replace_uses(old, new)
    graph.remove(node)
    for value in arguments:
        graph.prune(value.producer)
    return True
