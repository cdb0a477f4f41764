"""Where the tensors of a model's source went, beyond the one name that each descriptor holds.

The table is one attribute of JSON bytes, so that a load which never asks pays nothing for it.
"""

from __future__ import annotations

from typing import NamedTuple

from ge.errors import ModelError
from ge.model.ge_model import GeModel
from ge.model.shapes import Reg, Size

_ATTRIBUTE = "_source_tensors"
RESHAPE, TRANSPOSE = "Reshape", "TransposeD"


class Move(NamedTuple):
    type: str  # RESHAPE or TRANSPOSE
    sizes: tuple[Size, ...]  # the shape, or the permutation


class StoredAlias(NamedTuple):
    """A source tensor that is an op's output, after these moves."""

    name: str
    op: int
    port: int
    moves: tuple[Move, ...] = ()


class SourceNames(NamedTuple):
    aliases: list[StoredAlias]
    removed: dict[str, str | None]  # the source node of each; None for a constant


def write_source_names(model: GeModel, names: SourceNames) -> None:
    import json

    if names.aliases or names.removed:
        text = json.dumps(names, separators=(",", ":"), default=lambda reg: [reg.index])
        model.attrs[_ATTRIBUTE] = text.encode()


def read_source_names(model: GeModel) -> SourceNames:
    """Empty for a file that has no such table."""
    import json

    try:
        aliases, removed = json.loads(bytes(memoryview(model.attrs.get(_ATTRIBUTE, b"[[],{}]"))))
        return SourceNames(
            [
                StoredAlias(str(name), int(op), int(port), tuple(_move(*move) for move in moves))
                for name, op, port, moves in aliases
            ],
            {name: None if node is None else str(node) for name, node in removed.items()},
        )
    except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"the table of source tensors is damaged ({error!r})") from error


def _move(type: str, sizes: list[int | list[int]]) -> Move:
    if type not in (RESHAPE, TRANSPOSE):
        raise ValueError(type)
    return Move(type, tuple(x if isinstance(x, int) else Reg(int(*x)) for x in sizes))
