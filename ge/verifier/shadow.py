"""Shadow memory: for each byte, the accesses that a later one could conflict with."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from ge.verifier.addresses import Operand


class Access(NamedTuple):
    task: int
    stream: int
    tick: int  # rises with every task that the verifier executes, on whichever path
    operand: Operand


# Writes of which any may be the last. Scratch bytes collect one for every branch that uses them,
# so they are joined as a tree, which only a reader has to walk.
Contents = tuple["Access | Contents", ...]


class Cell(NamedTuple):
    """The history of some bytes. After a branch, it is that of all the ways through it."""

    contents: Contents
    writes: tuple[Access, ...]  # of those, the last of each stream
    reads: tuple[Access, ...]  # since then, the last of each stream
    unwritten: bool

    @classmethod
    def written_by(cls, access: Access) -> Cell:
        return cls((access,), (access,), (), False)

    def joined(self, other: Cell) -> Cell:
        if self is other:
            return self
        return Cell(
            self.contents if self.contents is other.contents else (self.contents, other.contents),
            _latest(self.writes + other.writes),
            _latest(self.reads + other.reads),
            self.unwritten or other.unwritten,
        )

    def possible_writers(self) -> Iterator[Access]:
        seen, pending = set(), [self.contents]
        while pending:
            for part in pending.pop():
                if isinstance(part, Access):
                    yield part
                elif id(part) not in seen:
                    seen.add(id(part))
                    pending.append(part)


def _latest(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
    """What is ordered after a stream's last access is ordered after its earlier ones."""
    by_age = sorted(accesses, key=lambda access: access.tick)
    return tuple({access.stream: access for access in by_age}.values())


BLANK = Cell((), (), (), True)

Piece = tuple[int, int, Cell]  # start, stop


class Shadow:
    """Disjoint ranges of addresses, as a layer over the memory of the path that it forked from.

    A layer holds only what its path has touched, so a branch costs what its own tasks cost.
    """

    def __init__(self, parent: Shadow | None = None) -> None:
        self.parent = parent
        self._starts: list[int] = []
        self._pieces: list[Piece] = []

    def get(self, start: int, stop: int) -> list[Piece]:
        """Pieces that cover exactly this range, in no particular order."""
        found: list[Piece] = []
        gaps = [(start, stop)]
        layer: Shadow | None = self
        while gaps and layer:
            gaps = [gap for wanted in gaps for gap in layer._collect(*wanted, found)]
            layer = layer.parent
        return found + [(*gap, BLANK) for gap in gaps] if gaps else found

    def put(self, start: int, stop: int, cell: Cell) -> None:
        first, end = self._overlapping(start, stop)
        pieces = [(start, stop, cell)]
        if first < end:
            if (before := self._pieces[first])[0] < start:
                pieces.insert(0, (before[0], start, before[2]))
            if (after := self._pieces[end - 1])[1] > stop:
                pieces.append((stop, after[1], after[2]))
        self._pieces[first:end] = pieces
        self._starts[first:end] = [piece[0] for piece in pieces]

    def rebase(self, ancestor: Shadow) -> None:
        """Take in the layers between this one and an ancestor."""
        while (parent := self.parent) is not ancestor:
            assert parent is not None
            for start, stop, cell in parent._pieces:
                for gap in self._collect(start, stop, []):
                    self.put(*gap, cell)
            self.parent = parent.parent

    def absorb(self, sibling: Shadow) -> None:
        """Become the memory after either path."""
        touched = {piece[:2] for piece in self._pieces + sibling._pieces}
        for piece in [piece for span in touched for piece in self._joined(sibling, *span)]:
            self.put(*piece)

    def commit(self) -> Shadow:
        """Write this layer into its parent, which no other path may still use."""
        assert self.parent is not None
        for piece in self._pieces:
            self.parent.put(*piece)
        return self.parent

    def _joined(self, other: Shadow, start: int, stop: int) -> Iterator[Piece]:
        for own_start, own_stop, own in self.get(start, stop):
            for low, high, cell in other.get(own_start, own_stop):
                yield low, high, own.joined(cell)

    def _overlapping(self, start: int, stop: int) -> tuple[int, int]:
        first = bisect_right(self._starts, start)
        if first and self._pieces[first - 1][1] > start:
            first -= 1
        return first, bisect_left(self._starts, stop, first)

    def _collect(self, start: int, stop: int, found: list[Piece]) -> list[tuple[int, int]]:
        """Add what this layer holds of a range to `found`, and return the rest."""
        first, end = self._overlapping(start, stop)
        gaps = []
        for low, high, cell in self._pieces[first:end]:
            if low > start:
                gaps.append((start, low))
            found.append((max(low, start), min(high, stop), cell))
            start = high
        if start < stop:
            gaps.append((start, stop))
        return gaps
