"""Evaluates a model's shape program, and chooses the dims at which to verify it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice

from ge.errors import ArgumentError, GeError, ModelError, ShapeError, quote
from ge.model.descs import UNKNOWN_DIM, UNKNOWN_RANK
from ge.model.ge_model import GeModel
from ge.model.shapes import Opcode, Reg, ShapeProgram

# Each row is dealt to the dynamic dims in turn. Unequal values move the buffers against each
# other, which is what exposes a placement that is safe only at some sizes.
_SPREAD = ((1,), (2,), (7,), (64,), (1, 128), (33, 2, 5), (3, 224, 17), (0, 3))
_ROUND_NUMBERS = (*range(1, 33), 48, 64, 96, 128, 224, 256, 512)
_MOST_CANDIDATES = 128
_SEARCH_BUDGET = 2_000_000  # instructions evaluated for one row

_OPERATIONS: dict[int, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.MUL: operator.mul,
    Opcode.FLOOR_DIV: lambda a, b: a // b if b else 0,
    Opcode.MIN: min,
    Opcode.MAX: max,
}


def evaluate(
    program: ShapeProgram, dims: Sequence[int], only: Iterable[int] | None = None
) -> dict[int, int]:
    """The value of every register, or of those in `only`, which must include their operands."""
    values: dict[int, int] = {}
    for index in range(len(program.instructions)) if only is None else only:
        opcode, a, b = program.instructions[index]
        try:
            if opcode == Opcode.CONST:
                value = a
            elif opcode == Opcode.SYMBOL:
                value = dims[a]
            else:
                value = _OPERATIONS[opcode](values[a], values[b])
        except LookupError:
            raise ModelError(f"instruction {index} of the shape program is malformed") from None
        if not -(2**63) <= value < 2**63:
            raise ShapeError("a size of the model does not fit 64 bits")
        values[index] = value
    return values


def spread(program: ShapeProgram) -> list[tuple[int, ...]]:
    """Varied values for the dynamic dims that pass the guards; none if the search finds none."""
    search = _GuardSearch(program)
    starts = (tuple(islice(cycle(row), len(program.symbols))) for row in _SPREAD)
    found = map(search.nearest, dict.fromkeys(starts))
    return list(dict.fromkeys(dims for dims in found if dims is not None))


class _GuardSearch:
    """Changes one dim at a time, to whichever value leaves the fewest guards failing."""

    def __init__(self, program: ShapeProgram) -> None:
        self._program = program
        needed = {guard.reg.index for guard in program.guards}
        if not all(0 <= index < len(program.instructions) for index in needed):
            raise ModelError("a guard of the shape program names no register")
        constants: set[int] = set()
        for index, (opcode, a, b) in reversed(list(enumerate(program.instructions))):
            if index in needed and opcode == Opcode.CONST:
                constants.add(abs(a))
            elif index in needed and opcode != Opcode.SYMBOL:
                needed.update(operand for operand in (a, b) if 0 <= operand < index)
        self._needed = sorted(needed)
        self._candidates = sorted({*_ROUND_NUMBERS, *constants} - {0})[:_MOST_CANDIDATES]

    def nearest(self, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        failures, budget = self._failures(dims), _SEARCH_BUDGET
        while failures:
            budget -= len(dims) * (len(self._candidates) + len(dims)) * len(self._needed)
            if budget < 0:
                return None
            moves = (
                (self._failures(moved), abs(value - dim), moved)
                for axis, dim in enumerate(dims)
                for value in {*self._candidates, *dims, sum(dims) - dim}
                for moved in [(*dims[:axis], value, *dims[axis + 1 :])]
            )
            fewest, _, dims = min(moves, default=(failures, 0, dims))
            if fewest >= failures:
                return None
            failures = fewest
        return dims

    def _failures(self, dims: Sequence[int]) -> int:
        try:
            values = evaluate(self._program, dims, self._needed)
        except ShapeError:
            return len(self._program.guards) + 1
        return sum(values[guard.reg.index] < 0 for guard in self._program.guards)


def dims_among(segment: GeModel, known: Mapping[str, int]) -> tuple[int, ...] | None:
    """The dims of a segment, if the known ones settle them all and it can run with them."""
    program = segment.shapes
    with suppress(KeyError, GeError):
        dims = tuple(known[name] for name in program.symbols)
        values = evaluate(program, dims)
        if all(values[guard.reg.index] >= 0 for guard in program.guards):
            return dims
    return None


def dims_for(model: GeModel, input_shapes: Mapping[str, Sequence[object]]) -> tuple[int, ...]:
    """The values that these shapes give to the dynamic dims, all of which they must settle."""
    program = model.shapes
    inputs = {
        desc.name if desc.name in input_shapes else op.name: desc
        for op in model.data_ops()
        for desc in op.output_descs[:1]
    }
    symbol_of = {
        Reg(index): a
        for index, (opcode, a, _) in enumerate(program.instructions)
        if opcode == Opcode.SYMBOL and 0 <= a < len(program.symbols)
    }
    dims: dict[int, int] = {}
    for name, shape in input_shapes.items():
        if name not in inputs:
            known = ", ".join(map(quote, inputs))
            raise ArgumentError(f"the model has no input {quote(name)}", remedy=f"it has {known}")
        where, declared = f"input {quote(name)}", inputs[name].shape
        if tuple(declared) == UNKNOWN_RANK:
            declared = (UNKNOWN_DIM,) * len(shape)
        if len(shape) != len(declared):
            raise ShapeError(f"it has {len(declared)} dims, not {len(shape)}", where=where)
        for axis, (size, given) in enumerate(zip(declared, shape, strict=True)):
            if not isinstance(given, int) or given < 0:
                raise ArgumentError(f"dim {axis} must be given as a number", where=where)
            wanted = dims.setdefault(symbol_of[size], given) if size in symbol_of else size
            if wanted not in (given, UNKNOWN_DIM) and not isinstance(wanted, Reg):
                raise ShapeError(f"dim {axis} must be {wanted}, not {given}", where=where)
    if missing := [quote(name) for index, name in enumerate(program.symbols) if index not in dims]:
        raise ArgumentError(
            f"no shape gives a value to {', '.join(missing)}", remedy="give every dynamic input"
        )
    settled = tuple(dims[index] for index in range(len(dims)))
    values = evaluate(program, settled)
    for guard in program.guards:
        if values.get(guard.reg.index, -1) < 0:
            raise ShapeError(guard.cause, where=guard.where)
    return settled
