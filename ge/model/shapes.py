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
