"""Passes about when nodes run: control edges and pipeline stages."""

from __future__ import annotations

from ge.ir.graph import ComputeGraph, Node
from ge.ops.structure import Const, Data, DimValues, Identity
from ge.passes.rewrite import STREAM_LABEL

_STAGE_LEVEL = "_stage_level"
_MAX_HANDED_ON = 8  # edges, which would otherwise pile up along a chain of idle nodes


def label_stages(graph: ComputeGraph) -> bool:
    """Give each stage a stream of its own, which also keeps its nodes from fusing with others."""
    staged = [n for n in graph.nodes() if _STAGE_LEVEL in n.attrs and STREAM_LABEL not in n.attrs]
    for node in staged:
        node.attrs[STREAM_LABEL] = f"stage {node.attrs[_STAGE_LEVEL]}"
    return bool(staged)


def simplify_control_edges(graph: ComputeGraph) -> bool:
    """Drop the edges that order nothing, since a node with any is closed to most rules."""
    changed = False
    for node in graph.nodes():
        if not (node.control_inputs or node.control_outputs):
            continue
        few = len(node.control_inputs) <= _MAX_HANDED_ON
        if few and isinstance(node.op, Identity) and not node.operands[0].is_mutable:
            _pass_edges_on(graph, node)
            graph.replace_uses(node.output, node.operands[0])
            graph.remove(node)
            changed = True
        elif few and isinstance(node.op, Const | DimValues):
            _pass_edges_on(graph, node)
            changed = True
        else:
            producers = {value.producer for value in node.operands}
            for before in node.control_inputs:
                if before in producers or _is_there_from_the_start(before):
                    graph.remove_control_edge(before, node)
                    changed = True
    return changed


def _is_there_from_the_start(node: Node) -> bool:
    return isinstance(node.op, Const | Data | DimValues) and not node.control_inputs


def _pass_edges_on(graph: ComputeGraph, node: Node) -> None:
    """Let the successors of a node that does no work wait for what it waited for."""
    for after in node.control_outputs:
        for before in node.predecessors():
            graph.add_control_edge(before, after)
        graph.remove_control_edge(node, after)
    for before in node.control_inputs:
        for user, _ in node.output.uses:
            graph.add_control_edge(before, user)
        graph.remove_control_edge(before, node)
