"""The memory plan: an offset in the feature map for every value that is not a constant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from ge.compiler import placement
from ge.compiler.schedule import Step
from ge.compiler.sizes import Sizes
from ge.engines.base import Launch, View
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.model.shapes import Size

ALIGNMENT = 512


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes that hold one value, its views, and the values that overwrite it in place."""

    size: Dim
    first: int  # the steps that write it first and read it last
    last: int
    is_boundary: bool = False  # an input or output of the model


class MemoryPlan(NamedTuple):
    offsets: dict[Value, Size]
    memory_size: Size
    boundary_size: Size  # the tail of the feature map, which zero copy replaces


def plan_memory(steps: Sequence[Step], sizes: Sizes) -> MemoryPlan:
    buffer_of = _find_buffers(steps)
    _reuse_in_place(steps, buffer_of)
    buffers = list(dict.fromkeys(buffer_of.values()))
    offsets, arena_size = _stack([b for b in buffers if not b.is_boundary], sizes)
    boundary_size: Size = 0
    for buffer in buffers:
        if buffer.is_boundary:
            offsets[buffer] = sizes.add(arena_size, boundary_size)
            boundary_size = sizes.add(boundary_size, sizes.of(buffer.size))
    by_value = {value: offsets[buffer] for value, buffer in buffer_of.items()}
    return MemoryPlan(by_value, sizes.add(arena_size, boundary_size), boundary_size)


def _find_buffers(steps: Sequence[Step]) -> dict[Value, Buffer]:
    buffer_of: dict[Value, Buffer] = {}
    for time, (node, choice, _) in enumerate(steps):
        for value in node.operands:
            if buffer := buffer_of.get(value):
                buffer.last = time
                buffer.is_boundary |= choice is None
        for value in node.outputs:
            if isinstance(choice, View) and node.operands[0] in buffer_of:
                buffer_of[value] = buffer_of[node.operands[0]]
            else:  # an empty tensor gets bytes too, so that every buffer has its own address
                size = dims.ceil_div(dims.maximum(value.type.nbytes, 1), ALIGNMENT) * ALIGNMENT
                buffer_of[value] = Buffer(size, time, time, is_boundary=choice is None)
    return buffer_of


def _reuse_in_place(steps: Sequence[Step], buffer_of: dict[Value, Buffer]) -> None:
    """Let an output take over the buffer of an input that dies at its step."""
    heirs: dict[Buffer, Buffer] = {}
    for time, (node, choice, _) in enumerate(steps):
        if not (isinstance(choice, Launch) and choice.in_place):
            continue
        own = buffer_of[node.output]
        read = [(x, heirs.get(buffer_of[x], buffer_of[x])) for x in node.operands if x in buffer_of]
        for _, buffer in read:
            # Through a view of another shape, the kernel would read elements already written.
            alike = all(x.type == node.output.type for x, other in read if other is buffer)
            if alike and buffer.last == time and not (buffer.is_boundary or own.is_boundary):
                heirs[own], buffer.last = buffer, own.last
                break
    for value, buffer in buffer_of.items():
        buffer_of[value] = heirs.get(buffer, buffer)


def _stack(buffers: Sequence[Buffer], sizes: Sizes) -> tuple[dict[Buffer, Size], Size]:
    """Place buffers at typical sizes, and keep only the order that this gives.

    Each buffer starts where the highest of the conflicting buffers below it ends. That is safe
    whatever the sizes turn out to be, and it is arithmetic that the shape program can do.
    """
    conflicts = placement.overlaps([(buffer.first, buffer.last) for buffer in buffers])
    typical = placement.place([sizes.typical(buffer.size) for buffer in buffers], conflicts)
    offsets: dict[Buffer, Size] = {}
    ends: dict[int, Size] = {}
    for index in sorted(range(len(buffers)), key=typical.__getitem__):
        below = dict.fromkeys(ends[other] for other in conflicts[index] if other in ends)
        offsets[buffers[index]] = offset = reduce(sizes.maximum, below) if below else 0
        ends[index] = sizes.add(offset, sizes.of(buffers[index].size))
    return offsets, reduce(sizes.maximum, dict.fromkeys([0, *ends.values()]))
