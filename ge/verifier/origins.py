"""Follows the graph's edges back to the tensors whose bytes a reader may rightly see."""

from __future__ import annotations

from collections.abc import Iterator

from ge.model.descs import Edge, OpDesc
from ge.model.ge_model import DATA_TYPES
from ge.verifier.addresses import NO_PORT
from ge.verifier.program import Program

_LOOPS = frozenset({"While", "_While", "StatelessWhile"})


class Origins:
    """An op without a task holds no bytes of its own: it passes on those of other ops."""

    def __init__(self, program: Program, writers: set[int]) -> None:
        self._ops = program.ops
        self._writers = writers
        self._known: dict[tuple[Edge, bool], frozenset[Edge] | None] = {}
        graphs = program.model.graphs
        owners = {name: op for op in self._ops.values() for name in op.subgraph_names}
        self._owner_of = {
            op.id: owners[graph.name]
            for graph in graphs[1:]
            if graph.name in owners
            for op in graph.ops
        }
        self._results_of = {
            graph.name: [op for op in graph.ops if op.type == "NetOutput"] for graph in graphs[1:]
        }

    def allow(self, edge: Edge, written: Edge, repeated: bool) -> bool:
        """Whether a reader of `edge` may see what was `written`.

        Only a reader that has run before can be in a later iteration of a loop. One that finds
        the body's result in the first iteration has had the loop's state overwritten under it.
        """
        if (edge, repeated) not in self._known:
            self._known[edge, repeated] = self._trace(edge, repeated)
        origins = self._known[edge, repeated]
        return origins is None or written in origins

    def _trace(self, edge: Edge, repeated: bool) -> frozenset[Edge] | None:
        """None if the graph does not say."""
        origins: set[Edge] = set()
        seen, pending = {edge}, [edge]
        while pending:
            edge = pending.pop()
            op = self._ops.get(edge.producer)
            known = self._known.get((edge, repeated), frozenset())
            if op is None or known is None:
                return None
            if known:
                origins |= known
                continue
            sources = set(self._sources(op, edge.port, repeated))
            if op.id in self._writers or not sources:
                origins |= {edge, Edge(op.id, NO_PORT)} if op.subgraph_names else {edge}
            pending += sources - seen
            seen |= sources
        return frozenset(origins)

    def _sources(self, op: OpDesc, port: int, repeated: bool) -> Iterator[Edge]:
        if port == NO_PORT:
            return
        if op.subgraph_names:
            if op.type in _LOOPS:
                yield from op.inputs[port : port + 1]
            yield from self._results(op, port)
        elif op.type in DATA_TYPES and (owner := self._owner_of.get(op.id)):
            index = op.attrs.get("_parent_node_index", op.attrs.get("index"))
            if isinstance(index, int):
                yield from owner.inputs[index : index + 1]
                if owner.type in _LOOPS:
                    yield from (Edge(owner.id, NO_PORT), *self._results(owner, index) * repeated)
        elif op.id not in self._writers:
            yield from op.inputs

    def _results(self, owner: OpDesc, port: int) -> list[Edge]:
        """What the subgraphs leave in an output of their owner. A loop's first is its condition."""
        edges = []
        for name in owner.subgraph_names[owner.type in _LOOPS :]:
            for op in self._results_of.get(name, ()):
                ports = (
                    desc.attrs.get("_parent_node_index", index)
                    for index, desc in enumerate(op.input_descs)
                )
                edges += [edge for edge, own in zip(op.inputs, ports, strict=True) if own == port]
                edges.append(Edge(op.id, NO_PORT))
        return edges
