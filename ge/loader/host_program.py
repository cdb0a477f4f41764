"""Reads the graphs of a host program as steps over a list of arrays, and runs them.

On CUDA, an array may be on the card. `np.asarray` fetches one whose values the host needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import to_numpy
from ge.errors import DAMAGE, ModelError, ShapeError, describe_node
from ge.model.descs import Edge, GraphDesc, OpDesc, byte_count
from ge.model.ge_model import GeModel
from ge.ops import reference_kernel
from ge_native.loader.steps import SHORTCUTS, run_steps, scalar

Array: TypeAlias = NDArray[Any]
Segments: TypeAlias = Sequence[Callable[[list[Array]], list[Array]]]
Action: TypeAlias = Callable[[Segments, list[Any]], list[Array]]
Wrap: TypeAlias = Callable[[OpDesc, Action], Action]

_ABSENT = 0  # the slot that unconnected ports read


class Step(NamedTuple):
    action: Action
    reads: list[int]
    writes: list[int]
    frees: list[int]  # the slots that no later step reads
    where: str  # empty for a segment, whose errors name their own nodes
    branches: Sequence[Routine] = ()  # of a HostIf

    def slots_used(self, slots: list[Any]) -> list[int]:
        """Without those that are only for the branch that will not run."""
        if not self.branches:
            return self.reads
        condition, *others = self.reads
        taken = self.branches[not _item(slots[condition])]
        return [condition, *(others[index] for _, index in taken.parameters)]


class Routine(NamedTuple):
    """One graph. A call changes nothing in it, so threads share it."""

    slots: list[Array | None]  # with the constants filled in
    parameters: list[tuple[int, int]]  # a slot, and the index of its argument
    steps: list[Step]
    results: list[int]

    def __call__(
        self,
        segments: Segments,
        arguments: Sequence[Array],
        admit: Callable[[int], None] | None = None,
    ) -> list[Array]:
        """`admit` gets the index of each argument that a step is about to use."""
        slots: list[Any] = self.slots.copy()
        for slot, index in self.parameters:
            slots[slot] = arguments[index]
        try:
            run_steps(self.steps, slots, segments, admit and partial(self._admit, admit, slots))
        except DAMAGE as error:
            raise _damaged(error) from error
        return [slots[slot] for slot in self.results]

    def _admit(self, admit: Callable[[int], None], slots: list[Any], step: Step) -> None:
        used = set(step.slots_used(slots))
        for slot, index in self.parameters:
            if slot in used:
                admit(index)


def read_host_program(model: GeModel, wrap: Wrap = lambda op, action: action) -> Routine:
    """`wrap` lets a tool watch each step."""
    try:
        reader = _Reader(model, wrap)
        return reader.routine(model.graphs[0], len(model.data_ops()))
    except DAMAGE as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> ModelError:
    return ModelError(f"the host program is malformed ({error!r})")


class _Reader:
    def __init__(self, model: GeModel, wrap: Wrap) -> None:
        self._model, self._wrap = model, wrap
        self._unread = {graph.name: graph for graph in model.graphs[1:]}

    def routine(self, graph: GraphDesc, argument_count: int) -> Routine:
        *ops, end = graph.ops
        routine = Routine([None], [], [], [])
        slots: dict[Edge, int] = {}
        for op in ops:
            reads = [slots[edge] for edge in op.inputs]
            for port in op.absent_inputs:
                reads.insert(port, _ABSENT)
            writes = [len(routine.slots) + port for port in range(len(op.output_descs))]
            routine.slots.extend([None] * len(writes))
            slots.update((Edge(op.id, port), slot) for port, slot in enumerate(writes))
            if op.type == "Data":
                (slot,) = writes
                routine.parameters.append((slot, range(argument_count).index(op.attrs["index"])))
            elif op.type == "Const":
                (slot,) = writes
                routine.slots[slot] = self._constant(op)
            else:
                where = "" if op.type == "Segment" else describe_node(op.name, op.type)
                is_if = op.type == "HostIf"
                graphs = map(self._unread.pop, op.subgraph_names)
                bodies = [self.routine(body, len(op.inputs) - is_if) for body in graphs]
                action = self._wrap(op, self._action(op, bodies))
                branches = bodies if is_if else ()
                routine.steps.append(Step(action, reads, writes, [], where, branches))
        if [op for op in graph.ops if op.type == "NetOutput"] != [end]:
            raise ValueError("a graph must have one NetOutput, at its end")
        routine.results.extend(slots[e] for e, _ in zip(end.inputs, end.input_descs, strict=True))
        needed = set(routine.results)
        for step in reversed(routine.steps):
            step.frees.extend({*step.reads, *step.writes} - needed)
            needed.update(step.reads)
        return routine

    def _constant(self, op: OpDesc) -> Array:
        desc = op.attrs["value"]
        data = self._model.weights[desc.data_offset :][: byte_count(desc)]
        return np.ndarray(desc.shape, to_numpy(desc.dtype), data)

    def _action(self, op: OpDesc, bodies: Sequence[Routine]) -> Action:
        match op.type:
            case "Segment":
                index = range(len(self._model.segments)).index(op.attrs["index"])
                return lambda segments, arrays: segments[index](arrays)
            case "HostIf":
                then, otherwise = bodies
                return lambda segments, xs: (then if _item(xs[0]) else otherwise)(segments, xs[1:])
            case "HostLoop":
                (body,) = bodies
                return _Loop(body, range(len(body.results)).index(op.attrs["state_count"]))
        reference = reference_kernel(op.type, op.attrs)
        fetches = op.type != "DimOf"

        def action(segments: Segments, arrays: list[Any]) -> list[Array]:
            return reference([np.asarray(x) if fetches and x is not None else x for x in arrays])

        if shortcut := SHORTCUTS.get(op.type):
            return shortcut(action, op.attrs.get("axis" if op.type == "DimOf" else "index", 0))
        return action


def _item(array: Array) -> Any:
    return np.asarray(array).item()


@dataclass(frozen=True)
class _Loop:
    body: Routine
    state_count: int

    def __call__(self, segments: Segments, arrays: list[Array]) -> list[Array]:
        turn, limit, end = _item(arrays[0]), _item(arrays[1]), 3 + self.state_count
        columns: list[list[Array]] = [[] for _ in self.body.results[end - 2 :]]
        while turn < limit and _item(arrays[2]):
            arrays[0] = scalar(turn)
            results = self.body(segments, arrays)
            arrays[2:end] = results[: end - 2]
            for index, column in enumerate(columns, end - 2):
                row = results[index]
                if column and row.shape != column[0].shape:
                    cause = f"it cannot stack the shapes {column[0].shape} and {row.shape}"
                    raise ShapeError(cause)
                column.append(np.asarray(row))  # or a long loop would fill a card
            turn += 1
        stacked = (np.array(rows) if rows else arrays[i] for i, rows in enumerate(columns, end))
        return [*arrays[3:end], *stacked]
