"""Keeps collectives in one order, and out of the way of the work that does not need them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ge.compiler.schedule import Step
from ge.ir.graph import ComputeGraph, Node
from ge.ops.collectives import Hcom
from ge.ops.control import Owner
from ge.passes.rewrite import STREAM_LABEL

_OWN_LANE, _WAITING_LANE = object(), object()
_TURN = "_turn"  # a node attribute, from `give_turns` until `keep_turns`


def _within(*nodes: Node) -> Iterator[Node]:
    """The collectives among these nodes and in their subgraphs."""
    for node in nodes:
        if isinstance(node.op, Hcom):
            yield node
        for subgraph in node.subgraphs:
            yield from _within(*subgraph.nodes_of(Hcom, Owner))


def give_turns(root: ComputeGraph) -> bool:
    """Number the collectives as they were made, and say if there are any."""
    found = list(_within(*root.nodes_of(Hcom, Owner)))
    for turn, node in enumerate(found):
        node.attrs = node.attrs | {_TURN: turn}
    return bool(found)


def keep_turns(graph: ComputeGraph) -> None:
    """Order the collectives, and the owners of any, by control edges.

    A rewritten node would otherwise go before its first user, which may differ between ranks. The
    edges cannot come earlier, since one from the branch of a Switch would widen that branch.
    """
    turns = {
        node: min(inner.attrs.get(_TURN, 0) for inner in found)
        for node in graph.nodes_of(Hcom, Owner)
        if (found := list(_within(node)))
    }
    ranks: dict[Node, tuple[int, ...]] = {}  # by turn, but behind all that a node needs
    for node in graph.nodes() if turns else ():
        ranks[node] = needed = max((ranks[before] for before in node.predecessors()), default=())
        if node in turns:
            ranks[node] = max((turns[node],), (*needed, turns[node]))
            node.attrs.pop(_TURN, None)
    for before, after in pairwise(sorted(turns, key=ranks.__getitem__)):
        graph.add_control_edge(before, after)


def communicates(step: Step) -> bool:
    """Whether it is a collective, or has one in a subgraph."""
    if isinstance(step.node.op, Hcom):
        return True
    return any(communicates(inner) for block in step.blocks for inner in block.steps)


def chain(steps: Sequence[Step]) -> None:
    """Make each collective wait for the one before, so that no rank's streams can swap two."""
    previous: Step | None = None
    for step in steps:
        if (step.blocks or not step.node.op.pure) and communicates(step):
            if previous and previous.end not in step.after:
                step.after = [*step.after, previous.end]
            previous = step


def set_apart(work: Sequence[Step], lanes: list[object]) -> list[object]:
    """Give collectives a lane, and another to the steps that would hold up later ones.

    Such a step waits for a collective that some step behind it does not need, as the update of
    one weight does while the next gradient is still to be computed.
    """
    if not any(isinstance(step.node.op, Hcom) for step in work):
        return lanes
    needs: dict[int, int] = {}  # by position: the latest collective that a step is or awaits
    for step in work:
        awaited = max((needs.get(position, -1) for position in step.after), default=-1)
        needs[step.end] = step.end if isinstance(step.node.op, Hcom) else awaited
    lanes, least = lanes.copy(), work[-1].end
    for index, step in reversed(list(enumerate(work))):
        if isinstance(step.node.op, Hcom):
            lanes[index] = _OWN_LANE
        elif needs[step.end] <= least:
            least = needs[step.end]
        elif not step.node.attrs.get(STREAM_LABEL):
            lanes[index] = _WAITING_LANE
    return lanes
