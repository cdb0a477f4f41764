"""Chooses among the ways of computing a product, by timing them on the card."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from ge.cuda import nvrtc
from ge.cuda.cache import cached
from ge.cuda.card import Card
from ge.cuda.libraries import warn_of_detour
from ge.cuda.plans import SCRATCH_SIZE, Call, Launcher
from ge.cuda.problems import Way
from ge.errors import DeviceError
from ge.rt import ACL_ERROR_RT_AICORE_EXCEPTION as _FAULT
from ge.rt.records import error_name

_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2
_SMALL_NUMBER = 0x2C  # as every byte of a float of any width. Zeros would run faster than data.
_LAUNCHES, _REPLAYS = 8, 4
_HOPELESS = 1.2  # times the best so far
# In milliseconds: from which one timing is as good as several, and from which it needs no graph.
_STEADY, _LONG = 0.1, 2.0


def first_usable(ways: Iterable[Way]) -> Launcher:
    """The first that can be built and launched."""
    return _OnTrial(iter(ways)).launch


class _OnTrial:
    """A library may refuse at the launch what it has suggested itself. Once a way has been
    launched, a failure has some other cause, such as a spoilt capture."""

    def __init__(self, ways: Iterator[Way]) -> None:
        self._others: Iterator[Way] | None = ways
        self._lock = threading.Lock()
        self._launcher = _build_next(ways, DeviceError("no kernel suits it"))

    def launch(self, call: Call) -> None:
        if self._others is not None:
            with self._lock:
                while self._others is not None:
                    try:
                        self._launcher(call)
                    except DeviceError as error:
                        self._launcher = _build_next(self._others, error)
                        warn_of_detour(error.cause)
                    else:
                        self._others = None
                        return
        self._launcher(call)


def _build_next(ways: Iterator[Way], failure: DeviceError) -> Launcher:
    """The last way is one that always works, so its failure is the one to report."""
    for way in ways:
        try:
            return way.build()
        except DeviceError as error:
            failure = error
    raise failure


def fastest(card: Card, problem: str, ways: Sequence[Way], sizes: Sequence[int]) -> Launcher:
    """The choice is kept on disk, so that later processes round in the same way."""

    def race() -> bytes:
        if not (times := timings(card, ways, sizes)):
            raise DeviceError("no way could be timed")
        return min(times, key=times.__getitem__).encode()

    key = f"{card.name} {nvrtc.sources_digest()} {problem} {[way.name for way in ways]}"
    winner = ""
    try:
        winner = cached(key, race).decode() if len(ways) > 1 else ""
    except DeviceError as error:  # no memory to race in, say, leaves the best guess
        if error.status == _FAULT:
            raise
    return first_usable(sorted(ways, key=lambda way: way.name != winner))


def timings(card: Card, ways: Sequence[Way], sizes: Sequence[int]) -> dict[str, float]:
    """The milliseconds of each way that works, on operands of these sizes."""
    times: dict[str, float] = {}
    with ExitStack() as undo:
        stream = card.call.create("cuStreamCreate", _NON_BLOCKING)
        undo.callback(card.call.attempt, "cuStreamDestroy_v2", stream)
        *operands, scratch = _allocate(card, undo, stream, (*sizes, SCRATCH_SIZE))
        undo.callback(card.call.attempt, "cuStreamSynchronize", stream)
        for way in ways:
            limit = min(_STEADY, _HOPELESS * min(times.values(), default=math.inf))
            with suppress(DeviceError):
                times[way.name] = _time(card, way.build(), Call(stream, operands, scratch), limit)
            _require_no_fault(card, stream, way)
    return times


def _require_no_fault(card: Card, stream: int, way: Way) -> None:
    """After a fault every call fails, so no later error would say whose it was."""
    try:
        card.call("cuStreamSynchronize", stream)
    except DeviceError as error:
        cause = f'the kernel "{way.name}" faulted on the card while it was timed: {error.cause}'
        raise DeviceError(cause, status=_FAULT, status_name=error_name(_FAULT)) from None


def _allocate(card: Card, undo: ExitStack, stream: int, sizes: Iterable[int]) -> Iterator[int]:
    for size in sizes:
        address = size and card.call.create("cuMemAlloc_v2", size)
        if address:
            undo.callback(card.call.attempt, "cuMemFree_v2", address)
            card.call("cuMemsetD8Async", address, _SMALL_NUMBER, size, stream)
        yield address


def _time(card: Card, launcher: Launcher, call: Call, limit: float) -> float:
    """In a graph, as it will run: a small kernel takes less time than launching it does. One that
    takes longer than `limit` is timed only once."""
    driver, stream, best = card.call, call.stream, math.inf
    with ExitStack() as undo:
        start, end = events = [driver.create("cuEventCreate", 0) for _ in range(2)]
        for event in events:
            undo.callback(driver, "cuEventDestroy_v2", event)

        def again(enqueue: Callable[[], object]) -> float:
            """The first time loads the code, and keeps the card busy until the next is queued."""
            enqueue()
            driver("cuEventRecord", start, stream)
            enqueue()
            driver("cuEventRecord", end, stream)
            driver("cuStreamSynchronize", stream)
            driver("cuEventElapsedTime", ctypes.byref(elapsed := ctypes.c_float()), start, end)
            return elapsed.value

        once = partial(launcher, call)
        # Twice, since the host may have been held up between the events.
        if again(once) > _LONG and (alone := again(once)) > _LONG:
            return alone
        graph = ctypes.c_uint64()
        driver("cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE)
        try:
            for _ in range(_LAUNCHES):
                launcher(call)
        finally:
            driver("cuStreamEndCapture", stream, ctypes.byref(graph))
            undo.callback(driver, "cuGraphDestroy", graph)
        replay = driver.create("cuGraphInstantiateWithFlags", graph, 0)
        undo.callback(driver, "cuGraphExecDestroy", replay)
        for _ in range(_REPLAYS):
            best = min(best, again(lambda: driver("cuGraphLaunch", replay, stream)) / _LAUNCHES)
            if best > limit:
                break
    return best
