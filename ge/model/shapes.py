"""The sizes of a dynamic model, as a straight-line program over its input dims.

Every dim, offset, byte count and kernel parameter of a model is a `Size`: an int, or a register
of this program. Evaluating the program for new input shapes is therefore all that it takes to
re-place the model's buffers.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Reg:
    """The result of the instruction at this index."""

    index: int


Size = int | Reg


class Opcode(IntEnum):
    """Stored in `.om` files: never renumber. Arithmetic is 64-bit, and overflow is an error."""

    CONST = 0  # the number a
    SYMBOL = 1  # the value of symbols[a]
    ADD = 2  # from here on, a and b index earlier instructions
    MUL = 3
    FLOOR_DIV = 4  # rounds down, and gives 0 for a divisor of 0
    MIN = 5
    MAX = 6


class Instruction(NamedTuple):
    opcode: Opcode
    a: int
    b: int = 0


class Guard(NamedTuple):
    """A condition on input shapes: the register must not be negative."""

    reg: Reg
    where: str  # the node that needs it, described for the user
    cause: str  # what is wrong when it fails


@dataclass(slots=True)
class ShapeProgram:
    """Each dynamic dim of a model input is a SYMBOL register; dims that share one are equal."""

    symbols: list[str] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)

    def broadcast_parts(self, index: int) -> list[int]:
        """The registers x, y, .. if this is their broadcast, max(x, y, ..) * min(x, y, .., 1)."""
        code, parts = self.instructions, []
        opcode, largest, capped = code[index]
        if opcode != Opcode.MUL or code[capped].opcode != Opcode.MIN:
            return []
        _, least, one = code[capped]
        while largest != least:
            high, low = code[largest], code[least]
            if (high.opcode, low.opcode, high.b) != (Opcode.MAX, Opcode.MIN, low.b):
                return []
            if not (0 <= high.a < largest and 0 <= high.b < largest):
                return []
            parts.append(high.b)
            largest, least = high.a, low.a
        parts.append(largest)
        dynamic = all(code[part].opcode != Opcode.CONST for part in parts)
        return parts if len(parts) > 1 and dynamic and code[one][:2] == (Opcode.CONST, 1) else []
