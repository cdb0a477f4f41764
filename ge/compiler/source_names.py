"""Follows the names of the source's tensors from the imported graph to the compiled model."""

from __future__ import annotations

from collections.abc import Mapping

from ge.compiler.sizes import Sizes
from ge.ir.graph import ComputeGraph, Node, Operator, Value
from ge.model.descs import OpDesc
from ge.model.source_names import RESHAPE, TRANSPOSE, Move, SourceNames, StoredAlias
from ge.ops.movement import Reshape, TransposeD
from ge.ops.structure import Data


def note_source_tensors(root: ComputeGraph) -> None:
    """List every named tensor, before the passes remove any.

    Where a graph repeats a name, as an unrolled loop does, only the last tensor keeps it.
    """
    graphs, listed = [root], root.source_tensors
    for graph in graphs:
        owners: dict[str, Value] = {}
        for node in graph.nodes():
            graphs += node.subgraphs
            for value in node.outputs:
                origin = node.name if value.known is None else None
                if value.name and not isinstance(node.op, Data):
                    if value.name in owners:
                        _forget(owners[value.name], value.name)
                    owners[value.name], listed[value.name] = value, origin
                for name, _ in value.aliases or ():
                    if owners.get(name, value) is not value:
                        _forget(owners[name], name)
                    owners[name], listed[name] = value, origin


def _forget(value: Value, name: str) -> None:
    if value.name == name and not isinstance(value.producer.op, Data):
        value.name = ""
    if value.aliases:
        value.aliases = [alias for alias in value.aliases if alias.name != name]


def locate_source_tensors(
    root: ComputeGraph, ops: Mapping[Node, OpDesc], sizes: Sizes
) -> SourceNames:
    """For ops that have their final ids. A subgraph's parameter only repeats an outer name."""

    def stored(move: Operator) -> Move:
        if isinstance(move, TransposeD):
            return Move(TRANSPOSE, move.perm)
        assert isinstance(move, Reshape)
        return Move(RESHAPE, tuple(map(sizes.of, move.shape)))

    aliases, removed = [], dict(root.source_tensors)
    for node, op in ops.items():
        if isinstance(node.op, Data) and node not in root:
            continue
        for value in node.outputs:
            removed.pop(value.name, None)
            for name, moves in dict(value.aliases).items() if value.aliases else ():
                if name != value.name:
                    removed.pop(name, None)
                    aliases.append(StoredAlias(name, op.id, value.port, (*map(stored, moves),)))
    return SourceNames(aliases, removed)
