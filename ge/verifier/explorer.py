"""Executes a task list symbolically, down every way of its branches.

A wait has one record that can release it, so the streams give the same partial order in whichever
order they are run. They run until each has ended, waits or stands at a branch. One branch is then
followed down each of its ways as far as the label where these meet, and the paths are merged there,
which keeps the work linear. Paths that leave streams or events in different states stay apart.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ge.verifier.findings import Findings, Kind
from ge.verifier.history import History
from ge.verifier.paths import Path, Signal
from ge.verifier.program import ORDERS, Action, Place, Program, Step
from ge.verifier.shadow import Shadow

# A task of one iteration that is ordered before a task of the next is ordered before all later
# ones, so two iterations show every race of a loop.
ITERATIONS = 2
MOST_UNCONDITIONAL_REPEATS = 64
MOST_STREAMS = 4096  # their clocks take the square of this
STEPS_PER_TASK, SPARE_STEPS, STEPS_PER_FORK = 50, 200_000, 5


@dataclass(slots=True)
class _Branch:
    """A branch whose ways are being followed."""

    step: Step
    stream: int
    base: Shadow
    taken: dict[tuple[int, int], int]  # before it
    pending: list[Path]
    arrived: dict[Hashable, Path] = field(default_factory=dict)


class Explorer:
    def __init__(self, program: Program, history: History, findings: Findings) -> None:
        self._program, self._history, self._findings = program, history, findings
        self._open: list[_Branch] = []
        self._meeting_places: Counter[Place] = Counter()
        self._closed: set[int] = set()
        self._steps_left = SPARE_STEPS + STEPS_PER_TASK * len(program.model.tasks)
        self._has_ended = False
        self._last_cut: int | None = None

    @property
    def is_exhausted(self) -> bool:
        return self._steps_left < 0

    def run(self) -> None:
        if (count := len(self._program.streams)) > MOST_STREAMS + 1:
            text = f"the verifier follows at most {MOST_STREAMS} streams"
            self._findings.add(Kind.UNPROVEN, text)
            return
        start = Path(
            self._history.initial_memory(), [np.zeros(count, np.int64)] * count, [0] * count
        )
        start.positions = dict.fromkeys(self._program.heads, 0)
        start.ready = self._program.heads[::-1]
        outermost = [start]
        while self._open or outermost:
            pending = self._open[-1].pending if self._open else outermost
            if self._steps_left < 0:
                text = "the run may never end, or it has too many paths that do not meet again"
                self._findings.add(Kind.UNPROVEN, text)
                return
            if pending:
                self._follow(pending.pop())
            else:
                merged = self._close(self._open.pop())
                (self._open[-1].pending if self._open else outermost).extend(merged)
        if not self._has_ended and self._last_cut is not None:
            self._report_endless(self._last_cut)

    def _follow(self, path: Path) -> None:
        path.ready += path.held
        path.held.clear()
        repeats: Counter[int] = Counter()
        while path.ready:
            if not self._run_stream(path, path.ready.pop(), repeats):
                self._has_ended = True
                return
        branch = self._open[-1] if self._open else None
        under_way = branch and branch.stream in path.positions and branch.stream not in path.held
        if path.deciding and (under_way or not branch):
            self._fork(path)
        elif branch:
            self._arrive(path, branch)
        else:
            self._finish(path)

    def _run_stream(self, path: Path, stream: int, repeats: Counter[int]) -> bool:
        """Run until the stream ends or must stand still. False if the whole path is over."""
        steps, position = self._program.streams[stream], path.positions[stream]
        while position < len(steps):
            self._steps_left -= 1
            path.positions[stream] = position
            task, action, event, targets, *_ = steps[position]
            if action is Action.WORK:
                self._history.execute(path, stream, task)
            elif action is Action.LABEL:
                if self._meeting_places[Place(stream, position)]:
                    path.held.append(stream)
                    return True
                self._history.pass_label(task)
            elif action is Action.RECORD:
                self._record(path, stream, task, event)
            elif action is Action.WAIT and not self._wait(path, stream, task, event):
                return True
            elif action is Action.BRANCH:
                path.deciding.append(stream)
                return True
            elif action in (Action.ACTIVATE, Action.JUMP):
                repeats[task] += 1
                if repeats[task] > MOST_UNCONDITIONAL_REPEATS or self._steps_left < 0:
                    self._report_endless(task)
                    return False
                if action is Action.JUMP:
                    self._jump(path, stream, task, targets[0])
                    return True
                self._start(path, stream, task, targets[0])
            elif action is Action.END:
                break
            elif action is Action.EXIT:
                return False
            position += 1
        self._end(path, stream)
        return True

    def _record(self, path: Path, stream: int, task: int, event: int) -> None:
        if event not in self._program.waiters:
            return
        self._history.use_event(path, stream, task, event)
        if earlier := path.fired.get(event):
            describe = self._program.describe
            self._findings.add(
                Kind.EVENT,
                f"{describe(task)} may record event {event} before a wait has taken the signal "
                f"of {describe(earlier.task)}",
                task,
                earlier.task,
            )
        else:
            path.fired[event] = Signal(task, path.now(stream))
            path.ready += path.blocked.pop(event, ())

    def _wait(self, path: Path, stream: int, task: int, event: int) -> bool:
        if event not in path.fired:
            path.blocked[event] = (*path.blocked.get(event, ()), stream)
            return False
        self._history.use_event(path, stream, task, event)
        path.learn(stream, path.fired.pop(event).clock)
        self._history.clear_event(path, stream, task, event)
        return True

    def _start(self, path: Path, stream: int, task: int, target: Place) -> None:
        """A stream that has not ended yet starts again when it does."""
        signal = Signal(task, path.now(stream), target.position)
        if target.stream in path.positions:
            path.restarts[target.stream] = (*path.restarts.get(target.stream, ()), signal)
        else:
            _begin(path, target.stream, signal)

    def _end(self, path: Path, stream: int) -> None:
        del path.positions[stream]
        if signals := path.restarts.pop(stream, ()):
            _begin(path, stream, signals[0])
        if signals[1:]:
            path.restarts[stream] = signals[1:]

    def _jump(self, path: Path, stream: int, task: int, target: Place) -> None:
        if target.stream == stream:
            path.positions[stream] = target.position
            path.ready.append(stream)
        else:
            self._start(path, stream, task, target)
            self._end(path, stream)

    def _fork(self, path: Path) -> None:
        """Take the branch that was reached last: the innermost, if any holds up an open one."""
        stream = path.deciding.pop()
        step = self._program.streams[stream][path.positions[stream]]
        self._history.execute(path, stream, step.task)
        # A loop's own iterations need to be set against each other only once. Otherwise nested
        # loops would cost two to the power of their depth.
        once = step.task in self._closed and step.meeting is not None
        ways = []
        for way, orders in self._possible_ways(path, step):
            count = path.taken.get((step.task, way), 0)
            if count >= (1 if once else ITERATIONS):
                self._last_cut = step.task
                continue
            self._steps_left -= STEPS_PER_FORK
            ways.append(child := path.fork())
            child.taken[step.task, way] = count + 1
            child.orders |= orders
            self._jump(child, stream, step.task, step.targets[way])
        self._open.append(_Branch(step, stream, path.memory, path.taken, ways[::-1]))
        if step.meeting is not None:
            self._meeting_places[step.meeting] += 1

    def _possible_ways(
        self, path: Path, step: Step
    ) -> Iterator[tuple[int, dict[Hashable, frozenset[str]]]]:
        """Two switches on the same values agree, so one of a complementary pair is always taken."""
        if step.orders is None:
            yield from ((way, {}) for way in range(len(step.targets)))
            return
        key = self._history.comparison(path, step.task)
        possible = path.orders.get(key, ORDERS)
        for way, orders in enumerate((possible & step.orders, possible - step.orders)):
            if orders:
                yield way, {key: orders}

    def _arrive(self, path: Path, branch: _Branch) -> None:
        path.memory.rebase(branch.base)
        if branch.stream in path.held:
            path.taken = {
                way: count for way, count in path.taken.items() if way[0] != branch.step.task
            } | branch.taken
        waiting = (self._program.streams[s][path.positions[s]] for s in path.deciding)
        known = frozenset(
            (step.task, path.orders.get(self._history.comparison(path, step.task)))
            for step in waiting
            if step.orders is not None
        )
        if (alike := branch.arrived.setdefault((path.control_state(), known), path)) is not path:
            alike.absorb(path)

    def _close(self, branch: _Branch) -> list[Path]:
        self._closed.add(branch.step.task)
        if branch.step.meeting is not None:
            self._meeting_places[branch.step.meeting] -= 1
        paths = list(branch.arrived.values())
        if len(paths) == 1:
            paths[0].memory = paths[0].memory.commit()
        return paths

    def _finish(self, path: Path) -> None:
        self._has_ended = True
        describe = self._program.describe
        for event, streams in path.blocked.items():
            for stream in streams:
                self._report_deadlock(path, stream, event)
        if path.blocked:
            return
        for event, signal in path.fired.items():
            waiter = self._program.waiters[event][0]
            self._findings.add(
                Kind.EVENT,
                f"{describe(signal.task)} leaves event {event} set when the run ends, so in the "
                f"next run {describe(waiter)} would not wait",
                signal.task,
                waiter,
            )
        self._history.check_outputs(path)

    def _report_deadlock(self, path: Path, stream: int, event: int) -> None:
        program = self._program
        task = program.streams[stream][path.positions[stream]].task
        recorder = program.recorders.get(event, [])[:1]
        if not recorder:
            cause = "no task records it"
        else:
            place = program.places[recorder[0]]
            stuck = path.positions.get(place.stream, place.position + 1)
            cause = f"{program.describe(*recorder)} records it, but "
            if stuck <= place.position:
                cause += f"stands behind the wait of task {program.streams[place.stream][stuck][0]}"
            else:
                cause += "on some path it does not run, or another wait takes its signal"
        text = f"{program.describe(task)} waits for event {event} for ever: {cause}"
        self._findings.add(Kind.DEADLOCK, text, task, *recorder)

    def _report_endless(self, task: int) -> None:
        if self._steps_left >= 0:
            text = f"{self._program.describe(task)} is in a loop that has no way out"
            self._findings.add(Kind.DEADLOCK, text, task)
        else:
            self._findings.add(Kind.UNPROVEN, "the run may never end")


def _begin(path: Path, stream: int, signal: Signal) -> None:
    path.positions[stream] = signal.position
    path.learn(stream, signal.clock)
    path.ready.append(stream)
