"""The memory plan: an offset for every buffer.

Two buffers share bytes only if stream order and events prove that one is dead before the other
is born.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from itertools import accumulate
from typing import NamedTuple

from ge.compiler.schedule import Schedule
from ge.compiler.sizes import Sizes
from ge.compiler.storage import Buffer, Region
from ge.errors import UnsupportedError
from ge.ir import dims
from ge.ir.dims import Dim
from ge.model.shapes import Size
from ge_native import packing
from ge_native.ordering import Order

ALIGNMENT = 512
MAX_ARENA = 1 << 60
# Comparing lifetimes in pairs is quadratic in a graph's width, so it has a budget.
_PAIRS, _PAIRS_PER_BUFFER = 300_000, 16


class MemoryPlan(NamedTuple):
    offsets: dict[Buffer, Size]  # in the feature map
    memory_size: Size
    boundary_size: Size  # the tail of the feature map, which zero copy replaces


class _Lifetime(NamedTuple):
    births: tuple[int, ...]  # the first step of each stream that uses the buffer
    deaths: tuple[int, ...]  # and the last
    size: Dim
    buffer: Buffer


def plan_memory(schedule: Schedule, sizes: Sizes, reuse: bool) -> MemoryPlan:
    buffers = dict.fromkeys([place.resolved().buffer for place in schedule.places.values()])
    arena = [_lifetime(buffer) for buffer in buffers if buffer.region is Region.ARENA]
    arena.sort(key=lambda life: min(life.births))
    if sum(sizes.typical(life.size) for life in arena) > MAX_ARENA:
        raise UnsupportedError(f"the model's tensors take more than {MAX_ARENA} bytes")
    starts, arena_size = (
        _share(arena, schedule, sizes)
        if reuse
        else _end_to_end([life.size for life in arena], sizes)
    )
    offsets = {life.buffer: start for life, start in zip(arena, starts, strict=True)}
    boundary = [buffer for buffer in buffers if buffer.region is Region.BOUNDARY]
    starts, boundary_size = _end_to_end([_aligned(b.nbytes) for b in boundary], sizes)
    offsets |= {b: sizes.add(arena_size, start) for b, start in zip(boundary, starts, strict=True)}
    return MemoryPlan(offsets, sizes.add(arena_size, boundary_size), boundary_size)


@lru_cache(maxsize=1024)
def _aligned(nbytes: Dim) -> Dim:
    """An empty tensor gets bytes too, so that every buffer has an address of its own."""
    return dims.ceil_div(dims.maximum(nbytes, 1), ALIGNMENT) * ALIGNMENT


def _lifetime(buffer: Buffer) -> _Lifetime:
    births = {step.stream: step.position for step in reversed(buffer.users)}
    deaths = {step.stream: step.end for step in buffer.users}
    size = _aligned(buffer.nbytes)
    return _Lifetime(tuple(births.values()), tuple(deaths.values()), size, buffer)


def _end_to_end(lengths: Sequence[Dim], sizes: Sizes) -> tuple[list[Size], Size]:
    zero: Size = 0
    *starts, total = accumulate(map(sizes.of, lengths), sizes.add, initial=zero)
    return starts, total


def _share(lives: list[_Lifetime], schedule: Schedule, sizes: Sizes) -> tuple[list[Size], Size]:
    steps = schedule.steps
    starters = {
        stream: step.position
        for step in steps
        if step.node.attrs
        for stream in step.node.attrs.get("active_stream_list", ())
    }
    order = Order([step.stream for step in steps], [step.after for step in steps], starters)
    births, deaths = [life.births for life in lives], [life.deaths for life in lives]
    limit = _PAIRS + _PAIRS_PER_BUFFER * len(lives)
    conflicts = packing.find_conflicts(order, births, deaths, limit)
    if conflicts is None:
        return _pool(lives, order, schedule, sizes)
    typical = [sizes.typical(life.size) for life in lives]
    starts = packing.place(typical, conflicts, _peak(lives, typical))
    if all(isinstance(life.size, int) for life in lives):
        return list(starts), max(map(sum, zip(starts, typical, strict=True)), default=0)
    return _stack(lives, conflicts, starts, sizes)


def _peak(lives: Sequence[_Lifetime], typical: Sequence[int]) -> int:
    """The most bytes that are alive at once in launch order, which no plan can beat."""
    changes = [(min(life.births), size) for life, size in zip(lives, typical, strict=True)]
    changes += [(max(life.deaths) + 1, -size) for life, size in zip(lives, typical, strict=True)]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _stack(
    lives: Sequence[_Lifetime], conflicts: list[list[int]], typical_starts: list[int], sizes: Sizes
) -> tuple[list[Size], Size]:
    """Keep only the order of a placement that was made for typical sizes.

    Each buffer starts where the highest of the conflicting buffers below it ends. That is safe
    whatever the sizes turn out to be, and it is arithmetic that the shape program can do.
    """
    starts: list[Size] = [0] * len(lives)
    ends: dict[int, Size] = {}
    below: dict[int, list[int]] = {}

    def highest_end(indexes: Iterable[int]) -> Size:
        """A buffer that lies below another of these ends lower, so it needs no instruction."""
        tops, covered = [], set[int]()
        for index in sorted(indexes, key=typical_starts.__getitem__, reverse=True):
            if index not in covered:
                tops.append(ends[index])
                covered.update(below[index])
        return reduce(sizes.maximum, dict.fromkeys(reversed(tops))) if tops else 0

    for index in sorted(range(len(lives)), key=typical_starts.__getitem__):
        below[index] = [other for other in conflicts[index] if other in ends]
        starts[index] = highest_end(below[index])
        ends[index] = sizes.add(starts[index], sizes.of(lives[index].size))
    return starts, highest_end(ends.keys() - set[int]().union(*below.values()))


def _pool(
    lives: Sequence[_Lifetime], order: Order, schedule: Schedule, sizes: Sizes
) -> tuple[list[Size], Size]:
    """For very wide graphs, in linear time: a buffer takes over the slot of an equal dead one."""
    by_death = deque(sorted(range(len(lives)), key=lambda index: max(lives[index].deaths)))
    free: dict[Dim, dict[int, deque[int]]] = {}  # dead buffers, by size and by their last stream
    slots: list[Dim] = []
    slot_of: list[int] = []
    for life in lives:
        while (death := max(lives[by_death[0]].deaths)) < min(life.births):
            queues = free.setdefault(lives[by_death[0]].size, {})
            queues.setdefault(schedule.steps[death].stream, deque()).append(by_death.popleft())
        for queue in free.get(life.size, {}).values():
            if queue and packing.dead_before(order, lives[queue[0]].deaths, life.births):
                slot_of.append(slot_of[queue.popleft()])
                break
        else:
            slot_of.append(len(slots))
            slots.append(life.size)
    starts, total = _end_to_end(slots, sizes)
    return [starts[slot] for slot in slot_of], total
