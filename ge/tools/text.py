"""Text for people. Whatever came from a model is escaped here, before a terminal can obey it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ge.errors import plain

_WIDEST_CELL = 72


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def typed(dtype: object, shape: Iterable[object] | None) -> str:
    dims = ["..."] if shape is None else ["?" if dim is None else plain(dim) for dim in shape]
    return f"{plain(dtype)}[{', '.join(dims)}]"


def table(head: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> list[str]:
    """Aligned lines. The first `left` columns hold names, and the others numbers."""
    cells = [list(head), *([plain(cell) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_CELL) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
