"""Lays a task list out in logical time, and finds when each part of the arena holds what.

A task's step is one after all that must precede it. So tasks that share a step may overlap, and
buffers that share bytes never share a step, except where a kernel works in place.
"""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from ge.model.descs import OpDesc
from ge.model.source_names import read_source_names
from ge.model.tasks import TaskDef, TaskType
from ge.tools.inspection.sizing import Sized
from ge.tools.ops import all_ops, op_index

_WORKING = (
    *(TaskType.KERNEL, TaskType.KERNEL_EX, TaskType.HCCL),
    *(TaskType.MEMCPY_ASYNC, TaskType.MEMCPY_ADDR_ASYNC),
)


class Timeline(NamedTuple):
    steps: list[int]  # of each task
    links: list[tuple[int, int]]  # the task that records an event, and the one that waits for it


def lay_out(tasks: Sequence[TaskDef]) -> Timeline:
    queues: dict[int, deque[int]] = defaultdict(deque)
    for index, task in enumerate(tasks):
        queues[task.stream_id].append(index)
    timeline, clocks = Timeline([0] * len(tasks), []), defaultdict[int, int](int)
    records: dict[int, deque[int]] = defaultdict(deque)
    blocked: dict[int, list[int]] = defaultdict(list)
    ready = sorted((False, queue[0]) for queue in queues.values())
    while ready:
        # A wait goes to the back until its event is recorded. If that is never, it just runs.
        is_late, index = heapq.heappop(ready)
        task = tasks[index]
        queue, step = queues[task.stream_id], clocks[task.stream_id]
        if not queue or queue[0] != index:
            continue
        if task.type == TaskType.EVENT_WAIT and records[task.event_id]:
            record = records[task.event_id].popleft()
            timeline.links.append((record, index))
            step = max(step, timeline.steps[record] + 1)
        elif task.type == TaskType.EVENT_WAIT and not is_late:
            blocked[task.event_id].append(index)
            heapq.heappush(ready, (True, index))
            continue
        elif task.type == TaskType.EVENT_RECORD:
            records[task.event_id].append(index)
            for waiting in blocked.pop(task.event_id, ()):
                heapq.heappush(ready, (False, waiting))
        elif task.stream_active:
            started = task.stream_active.active_stream_id
            clocks[started] = max(clocks[started], step + 1)
        timeline.steps[index], clocks[task.stream_id] = step, step + 1
        queue.popleft()
        if queue:
            heapq.heappush(ready, (False, queue[0]))
    return timeline


@dataclass
class Buffer:
    name: str
    role: str  # "input", "output", "tensor" or "workspace"
    offset: int
    size: int
    first: int  # steps
    last: int
    writer: int | None  # a task
    readers: list[int]


class _Run(NamedTuple):
    start: int
    end: int
    buffer: Buffer


class _Arena:
    """Which buffer each byte was last written for. Going by addresses sees through all views."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.buffers: list[Buffer] = []
        self._runs: list[_Run] = []

    def _overlapping(self, start: int, end: int) -> slice:
        first = bisect.bisect_right(self._runs, start, key=attrgetter("end"))
        return slice(first, bisect.bisect_left(self._runs, end, key=attrgetter("start")))

    def write(self, buffer: Buffer) -> None:
        start, end = buffer.offset, buffer.offset + buffer.size
        if not 0 <= start < end <= self.size:  # empty, or in another memory
            return
        self.buffers.append(buffer)
        covered = self._overlapping(start, end)
        old = self._runs[covered]
        before = [run._replace(end=start) for run in old[:1] if run.start < start]
        after = [run._replace(start=end) for run in old[-1:] if run.end > end]
        self._runs[covered] = [*before, _Run(start, end, buffer), *after]

    def read(self, offset: int, size: int) -> list[Buffer]:
        runs = self._runs[self._overlapping(offset, offset + size)] if size else []
        return [run.buffer for run in runs]


def find_buffers(part: Sized, steps: Sequence[int]) -> list[Buffer]:
    model, ops, arena = part.model, all_ops(part.model), _Arena(part.count("memory_size"))
    aliases = {(x.op, x.port): x.name for x in reversed(read_source_names(model).aliases)}

    def write(op: OpDesc, role: str, step: int, task: int | None) -> None:
        for port, (desc, offset) in enumerate(
            zip(op.output_descs, op.output_offsets, strict=False)
        ):
            name = op.name if model.is_vendor else desc.name or aliases.get((op.id, port), op.name)
            arena.write(
                Buffer(name, role, part.size(offset), part.nbytes(desc), step, step, task, [])
            )
        for offset, size in zip(op.workspace_offsets, op.workspace_bytes, strict=False):
            place = part.size(offset), part.size(size)
            arena.write(Buffer(op.name, "workspace", *place, step, step, task, []))

    def read(op: OpDesc) -> Iterator[Buffer]:
        for edge, desc, offset in zip(op.inputs, op.input_descs, op.input_offsets, strict=False):
            if edge.producer not in ops or ops[edge.producer].type != "Const":
                yield from arena.read(part.size(offset), part.nbytes(desc))

    for op in model.data_ops():
        write(op, "input", 0, None)
    for index in sorted(range(len(steps)), key=steps.__getitem__):
        task = model.tasks[index]
        if (owner := op_index(task)) in ops:
            for buffer in read(ops[owner]):
                buffer.last = steps[index]
                buffer.readers += [] if buffer.readers[-1:] == [index] else [index]
            if task.type in _WORKING:
                write(ops[owner], "tensor", steps[index], index)
    end = max(steps, default=0)
    for buffer in (buffer for op in model.output_ops() for buffer in read(op)):
        buffer.role, buffer.last = "output", end
    return arena.buffers
