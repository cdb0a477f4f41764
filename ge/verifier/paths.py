"""The state of a run along one path through its branches, or along several that have met again."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge.verifier.shadow import Shadow

# A vector clock: for each stream, the tick up to which its accesses are known to have finished.
# Clocks are shared, and never changed in place.
Clock = NDArray[np.int64]


class Signal(NamedTuple):
    """An event that is set, or a start that waits for its stream to end."""

    task: int
    clock: Clock
    position: int = 0  # where the stream starts


@dataclass(slots=True)
class Path:
    memory: Shadow
    clocks: list[Clock]  # by stream
    last_ticks: list[int]  # of each stream's latest access
    positions: dict[int, int] = field(default_factory=dict)  # of the streams that have not ended
    ready: list[int] = field(default_factory=list)
    held: list[int] = field(default_factory=list)  # where the ways of an open branch meet
    deciding: list[int] = field(default_factory=list)  # at a branch; the latest to arrive is last
    blocked: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by event
    fired: dict[int, Signal] = field(default_factory=dict)  # by event
    restarts: dict[int, tuple[Signal, ...]] = field(default_factory=dict)  # by stream
    taken: dict[tuple[int, int], int] = field(default_factory=dict)  # how often, by task and way
    orders: dict[Hashable, frozenset[str]] = field(default_factory=dict)  # that a comparison allows

    def fork(self) -> Path:
        return Path(
            Shadow(self.memory),
            self.clocks.copy(),
            self.last_ticks.copy(),
            self.positions.copy(),
            self.ready.copy(),
            self.held.copy(),
            self.deciding.copy(),
            self.blocked.copy(),
            self.fired.copy(),
            self.restarts.copy(),
            self.taken.copy(),
            self.orders.copy(),
        )

    def now(self, stream: int) -> Clock:
        """What a signal from this stream vouches for."""
        clock = self.clocks[stream].copy()
        clock[stream] = self.last_ticks[stream]
        return clock

    def learn(self, stream: int, clock: Clock) -> None:
        self.clocks[stream] = np.maximum(self.clocks[stream], clock)

    def control_state(self) -> Hashable:
        """Paths that agree in this have the same future."""
        starts = (
            (stream, *(signal.position for signal in signals))
            for stream, signals in self.restarts.items()
        )
        return frozenset(self.positions.items()), frozenset(self.fired), frozenset(starts)

    def absorb(self, other: Path) -> None:
        """Keep what holds after both this path and another in the same control state."""
        own_last, other_last = np.array(self.last_ticks), np.array(other.last_ticks)

        def common(own: Clock, theirs: Clock) -> Clock:
            # A clock that covers all that a stream did on its path sets no bound: the later
            # ticks belong to the other path, and never happened on this one.
            if own is theirs:
                return own
            top = np.maximum(own, theirs)
            return np.minimum(
                np.where(own >= own_last, top, own), np.where(theirs >= other_last, top, theirs)
            )

        def either(own: Signal, theirs: Signal) -> Signal:
            return own if own is theirs else own._replace(clock=common(own.clock, theirs.clock))

        self.memory.absorb(other.memory)
        self.clocks = list(map(common, self.clocks, other.clocks))
        self.last_ticks = np.maximum(own_last, other_last).tolist()
        self.fired = {event: either(own, other.fired[event]) for event, own in self.fired.items()}
        for stream, signals in self.restarts.items():
            self.restarts[stream] = tuple(map(either, signals, other.restarts[stream]))
        for way, count in other.taken.items():
            self.taken[way] = max(count, self.taken.get(way, 0))
        self.orders = {
            key: orders | other.orders[key]
            for key, orders in self.orders.items()
            if key in other.orders
        }
