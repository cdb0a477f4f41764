"""Keeps variables out of the other passes' way, by copies that mostly vanish again."""

from __future__ import annotations

from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.base import Op
from ge.ops.structure import Identity


def next_writers(contents: Value) -> list[Node]:
    """The nodes that overwrite what a variable holds at this point."""
    firsts = (node for node, port in contents.uses if port == 0)
    return [node for node in firsts if isinstance(node.op, Op) and node.op.writes_input]


def snapshot_variables(graph: ComputeGraph) -> bool:
    """Let all readers of a variable share one copy, which the next write waits for.

    They then read a plain tensor, so any pass may move, fuse and rewrite them.
    """
    changed = False
    for contents in [x for node in graph.nodes() if node.op.mutable for x in node.outputs]:
        writers = next_writers(contents)
        reads = [use for use in contents.uses if use.port or use.node not in writers]
        if not reads:
            continue
        copy = graph.add(contents.producer.name, Identity(), [contents], [contents.type])
        for node, port in reads:
            graph.set_input(node, port, copy.output)
        for writer in writers:
            graph.add_control_edge(copy, writer)
        changed = True
    return changed


def read_variables_in_place(graph: ComputeGraph) -> bool:
    """Drop each copy of a variable whose readers all come before the next write anyway."""
    if not (copies := graph.nodes_of(Identity)):
        return False
    position = {node: index for index, node in enumerate(graph.nodes())}
    changed = False
    for copy in copies:
        if not copy.operands[0].is_mutable:
            continue
        writers = next_writers(copy.operands[0])
        readers = dict.fromkeys(node for node, _ in copy.output.uses)
        if copy.control_inputs or any(after not in writers for after in copy.control_outputs):
            continue
        if any(position[reader] > position[writer] for reader in readers for writer in writers):
            continue
        graph.replace_uses(copy.output, copy.operands[0])
        for writer in writers:
            graph.remove_control_edge(copy, writer)
            for reader in readers:
                if reader is not writer:
                    graph.add_control_edge(reader, writer)
        graph.remove(copy)
        changed = True
    return changed
