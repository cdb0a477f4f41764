"""Packs buffers into one arena: a pure function from sizes and conflicts to offsets."""

from __future__ import annotations

from collections.abc import Sequence


def overlaps(lifetimes: Sequence[tuple[int, int]]) -> list[list[int]]:
    """For each lifetime [first, last], the others that share a moment with it."""
    conflicts: list[list[int]] = [[] for _ in lifetimes]
    live: list[int] = []
    for index in sorted(range(len(lifetimes)), key=lifetimes.__getitem__):
        live = [other for other in live if lifetimes[other][1] >= lifetimes[index][0]]
        for other in live:
            conflicts[other].append(index)
        conflicts[index] += live
        live.append(index)
    return conflicts


def place(sizes: Sequence[int], conflicts: Sequence[Sequence[int]]) -> list[int]:
    """Offsets at which no two conflicting buffers overlap: largest first, into the tightest gap."""
    offsets = [-1] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        placed = sorted((offsets[i], sizes[i]) for i in conflicts[index] if offsets[i] >= 0)
        gaps, top = [], 0
        for offset, size in placed:
            if offset - top >= sizes[index]:
                gaps.append((offset - top, top))
            top = max(top, offset + size)
        offsets[index] = min(gaps)[1] if gaps else top
    return offsets
