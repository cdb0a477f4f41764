"""Buffers, and the places of values within them."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from ge.ir.dims import Dim

if TYPE_CHECKING:
    from ge.compiler.schedule import Block, Step


class Region(Enum):
    ARENA = "arena"
    BOUNDARY = "an input or output of the model"
    VARIABLE = "variable"


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes that the planner places as one. A buffer may be merged into a part of another."""

    nbytes: Dim
    block: Block  # the graph that makes it
    first: int  # the positions of the first and the last step that touch it
    last: int
    region: Region = Region.ARENA
    variable_offset: int = 0
    pieces: int = 1  # that are written separately
    merged_into: tuple[Buffer, int] | None = None
    users: list[Step] = field(default_factory=list)  # steps of its own block

    def merge_into(self, place: Place) -> None:
        other, offset, _ = place.resolved()
        self.merged_into = other, offset
        other.first, other.last = min(other.first, self.first), max(other.last, self.last)


class Place(NamedTuple):
    buffer: Buffer
    offset: int
    nbytes: Dim

    def resolved(self) -> Place:
        """The same bytes, in the buffer that is left after all merges."""
        if self.buffer.merged_into is None:
            return self
        buffer, offset, nbytes = self
        while buffer.merged_into:
            buffer, step = buffer.merged_into
            offset += step
        return Place(buffer, offset, nbytes)

    def owns(self, block: Block, region: Region = Region.ARENA) -> Buffer | None:
        """The buffer of that region which these bytes fill, if this block makes it."""
        buffer, offset, nbytes = self.resolved()
        fills = offset == 0 and nbytes == buffer.nbytes
        return buffer if fills and buffer.block is block and buffer.region is region else None

    def overlaps(self, other: Place) -> bool:
        """For resolved places in one buffer."""
        if isinstance(self.nbytes, int) and isinstance(other.nbytes, int):
            return (
                self.offset < other.offset + other.nbytes
                and other.offset < self.offset + self.nbytes
            )
        return True
