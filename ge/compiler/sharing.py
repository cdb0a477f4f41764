"""The cases in which a result can use bytes that exist already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ge.compiler.storage import Buffer, Place, Region
from ge.engines.base import Launch
from ge.ir.graph import Node, Value
from ge.ops.movement import ConcatD
from ge.ops.strided import is_static

if TYPE_CHECKING:
    from ge.compiler.schedule import Block, Step

_MAX_JOINED_PARTS = 256  # their writers are compared in pairs


def join_parts(node: Node, block: Block, places: Mapping[Value, Place]) -> bool:
    """Have the parts of a concatenation computed where they belong, if they lie end to end."""
    if not isinstance(node.op, ConcatD):
        return False
    y, parts = node.output, node.operands
    if not is_static(y, *parts) or any(dim != 1 for dim in y.shape[: node.op.concat_dim]):
        return False
    found = (places[part].owns(block) for part in parts if part in places)
    buffers = dict.fromkeys(buffer for buffer in found if buffer)
    pieces = sum(buffer.pieces for buffer in buffers)
    if len(buffers) != len(parts) or pieces > _MAX_JOINED_PARTS:
        return False
    places[y].buffer.pieces = pieces
    offset = 0
    for buffer in buffers:
        assert isinstance(buffer.nbytes, int)
        buffer.merge_into(Place(places[y].buffer, offset, buffer.nbytes))
        offset += buffer.nbytes
    return True


def may_overwrite(step: Step, buffer: Buffer, places: Mapping[Value, Place]) -> bool:
    """Whether a step reads a buffer only through in-place inputs, each of them the whole of it in
    the type of the output. Its kernel then never reads an element that it has written."""
    if not (isinstance(step.choice, Launch) and step.choice.in_place):
        return False
    return all(
        port in step.choice.in_place
        and x.type == step.node.output.type
        and places[x].nbytes == buffer.nbytes
        for port, x in enumerate(step.node.operands)
        if x in places and places[x].resolved().buffer is buffer
    )


def overwrite_dead_inputs(steps: Sequence[Step], places: Mapping[Value, Place]) -> None:
    """Let the output of an in-place kernel take over an input that dies at its step.

    Where that saves a whole copy and the output is the model's, the input goes there instead.
    """
    for step in steps:
        if not (isinstance(step.choice, Launch) and step.choice.in_place):
            continue
        result = step.writes[0]
        own = result.owns(step.block)
        if own is None and step.choice.copies_first:
            own = result.owns(step.block, Region.BOUNDARY)
        if own is None or own.first != step.position:
            continue
        for place in step.reads:
            buffer = place.owns(step.block)
            if buffer and buffer.last == step.position and may_overwrite(step, buffer, places):
                if own.region is Region.ARENA:
                    own.merge_into(place)
                else:
                    buffer.merge_into(result)
                break
