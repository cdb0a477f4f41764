"""Keeps collectives in one order, and out of the way of the work that does not need them."""

from __future__ import annotations

from collections.abc import Sequence

from ge.compiler.schedule import Step
from ge.ops.collectives import Hcom
from ge.passes.rewrite import STREAM_LABEL

_OWN_LANE, _WAITING_LANE = object(), object()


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
