"""Follows the graph's edges back to the tensors whose bytes a reader may rightly see."""

from __future__ import annotations

from collections.abc import Iterator

from ge.model.descs import Edge, OpDesc
from ge.model.ge_model import DATA_TYPES
from ge.model.tasks import TaskType
from ge.verifier.addresses import NO_PORT
from ge.verifier.program import Program

_LOOPS = frozenset({"While", "_While", "StatelessWhile"})

Loops = frozenset[int]  # op ids


class Origins:
    """An op without a task holds no bytes of its own: it passes on those of other ops."""

    def __init__(self, program: Program, writers: set[int]) -> None:
        self._ops = program.ops
        self._writers = writers
        self._known: dict[tuple[Edge, Loops], frozenset[Edge] | None] = {}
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
        # An iteration starts at the first label in the graph of the loop's condition.
        conditions = {op.subgraph_names[0]: op.id for op in owners.values() if op.type in _LOOPS}
        loop_of = {
            op.id: conditions[g.name] for g in graphs if g.name in conditions for op in g.ops
        }
        heads: dict[int, int] = {}
        for index, op in enumerate(program.task_ops):
            if op and op.id in loop_of and program.model.tasks[index].type == TaskType.LABEL_SET:
                heads.setdefault(loop_of[op.id], index)
        self.loop_heads = {task: loop for loop, task in heads.items()}

    def loops_around(self, op_id: int) -> list[int]:
        owners: dict[int, OpDesc] = {}
        while (owner := self._owner_of.get(op_id)) and owner.id not in owners:
            owners[op_id := owner.id] = owner
        return [owner.id for owner in owners.values() if owner.type in _LOOPS]

    def allow(self, edge: Edge, written: Edge, unfinished: Loops) -> bool:
        """Whether a reader of `edge` may see what was `written`.

        A body's results are the state of the next iteration. So they do not count as the state of
        the `unfinished` loops: those whose present iteration made the write.
        """
        if (edge, unfinished) not in self._known:
            self._known[edge, unfinished] = self._trace(edge, unfinished)
        origins = self._known[edge, unfinished]
        return origins is None or written in origins

    def _trace(self, edge: Edge, unfinished: Loops) -> frozenset[Edge] | None:
        """None if the graph does not say."""
        origins: set[Edge] = set()
        seen, pending = {edge}, [edge]
        while pending:
            edge = pending.pop()
            op = self._ops.get(edge.producer)
            known = self._known.get((edge, unfinished), frozenset())
            if op is None or known is None:
                return None
            if known:
                origins |= known
                continue
            sources = set(self._sources(op, edge.port, unfinished))
            if op.id in self._writers or not sources:
                origins |= {edge, Edge(op.id, NO_PORT)} if op.subgraph_names else {edge}
            pending += sources - seen
            seen |= sources
        return frozenset(origins)

    def _sources(self, op: OpDesc, port: int, unfinished: Loops) -> Iterator[Edge]:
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
                    yield Edge(owner.id, NO_PORT)
                    yield from () if owner.id in unfinished else self._results(owner, index)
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
                edges += [edge for edge, own in zip(op.inputs, ports, strict=False) if own == port]
                edges.append(Edge(op.id, NO_PORT))
        return edges
