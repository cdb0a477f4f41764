"""Finds the dynamic dims that a register of a shape program depends on, for an error message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from ge.model.shapes import Opcode, ShapeProgram

_MOST_LISTED = 8


def symbols_behind(
    program: ShapeProgram, registers: Iterable[int], value_of: Callable[[int], int]
) -> list[int]:
    """The symbols that decide these registers. Of a broadcast, one part that has its value does."""
    symbols: set[int] = set()
    seen = set(pending := list(registers))
    while pending:
        opcode, a, b = program.instructions[index := pending.pop()]
        if opcode == Opcode.SYMBOL:
            symbols.add(a)
        elif opcode != Opcode.CONST:
            parts = (p for p in program.broadcast_parts(index) if value_of(p) == value_of(index))
            operands = {a, b} if (part := min(parts, default=None)) is None else {part}
            pending += operands - seen
            seen |= operands
    return sorted(symbols)


def listing(values: Mapping[str, int]) -> str:
    """Dims as the end of a message. Of too many, those with the rarest values say the most."""
    names, more = list(values), ""
    if len(names) > _MOST_LISTED:
        counts = Counter(values.values())
        names.sort(key=lambda name: counts[values[name]])
        names, rest = names[: _MOST_LISTED - 1], [values[x] for x in names[_MOST_LISTED - 1 :]]
        low, high = min(rest), max(rest)
        more = f", and {len(rest)} more " + (f"= {low}" if low == high else f"from {low} to {high}")
    return f" (with {', '.join(f'{x} = {values[x]}' for x in names)}{more})" if names else ""
