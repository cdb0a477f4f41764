"""ge.profile: where a model's time goes, by the device's own clock."""

from __future__ import annotations

import csv
import io
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from ge.errors import ArgumentError, plain
from ge.files import Path, write_atomically
from ge.loader.host_program import Action, Array, Segments
from ge.model.descs import OpDesc
from ge.model.tasks import TaskType
from ge.session.model import Model, model_for
from ge.tools.ops import kernel_name, sources_of, task_name
from ge.tools.probes import Arrays, Probe, ProbedModel, probed
from ge.tools.text import counted, table
from ge.tools.work import Work, work_of

_HOST = -1  # in place of a part's index
_WARM_UP_RUNS = 2
_EVENT_TASKS = (TaskType.EVENT_RECORD.name, TaskType.EVENT_WAIT.name)


class OpTime(NamedTuple):
    """One op's share of a run, or that of all the ops of one type."""

    name: str
    type: str
    kernel: str
    calls: int
    seconds: float
    flops: int
    bytes: int

    @property
    def gflop_per_s(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gb_per_s(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


class _Task(NamedTuple):
    part: int
    number: int  # in its task list; on the host, the id of its op
    stream: int
    type: str
    kernel: str
    op: OpDesc | None
    event: int = 0


class _Span(NamedTuple):
    """A task in one execution of its list. Times are in nanoseconds."""

    task: _Task
    start: int  # of its last turn, in a loop
    end: int
    total: int
    turns: int
    work: Work  # of one turn


class _Run(NamedTuple):
    nanoseconds: int
    spans: list[_Span]


def profile(model: Model, inputs: Mapping[str, Any], *, runs: int = 10) -> Profile:
    """Time each task of a model, over several runs that follow a warm-up."""
    if not isinstance(runs, int) or runs < 1:
        raise ArgumentError(f"runs must be a positive integer, not {runs!r}")
    timer, measured = _Timer(), []
    with probed(model_for(model, inputs), timer) as run:
        for _ in range(_WARM_UP_RUNS + runs):
            timer.spans, timer.overhead, start = [], 0, time.monotonic_ns()
            run(inputs)
            measured.append(_Run(time.monotonic_ns() - start - timer.overhead, timer.spans))
    return Profile(measured[_WARM_UP_RUNS:])


class _Timer(Probe):
    def __init__(self) -> None:
        self.spans: list[_Span] = []
        self.overhead = 0  # the time spent here, which is not the model's
        self._tasks: dict[int, dict[tuple[int, int], _Task]] = {}

    def loaded(self, instance: ProbedModel) -> None:
        assert instance.prepared
        instance.driver.model_set_profiling(instance.streams.model, True)
        tasks = self._tasks[instance.part] = {}
        pairs = zip(instance.prepared.ge_model.tasks, instance.tasks, strict=True)
        for number, (task, info) in enumerate(pairs):
            facts = task.stream_id, task_name(task), kernel_name(task, info.op), info.op
            described = _Task(instance.part, number, *facts, task.event_id)
            tasks.setdefault((info.stream_id, info.task_id), described)

    def ran(self, instance: ProbedModel, inputs: Mapping[str, Any], outputs: Arrays) -> None:
        start, tasks = time.monotonic_ns(), self._tasks[instance.part]
        for timed in instance.driver.model_profile(instance.streams.model):
            stream_id, task_id, _, turns, first, last, total = timed
            if turns and (task := tasks.get((stream_id, task_id))):
                work = work_of(task.op, instance.size) if task.op and task.kernel else Work()
                shifted = first - self.overhead, last - self.overhead
                self.spans.append(_Span(task, *shifted, total, turns, work))
        self.overhead += time.monotonic_ns() - start

    def wrap(self, op: OpDesc, action: Action) -> Action:
        task = _Task(_HOST, op.id, 0, op.type, "host", op)

        def step(segments: Segments, arrays: list[Any]) -> list[Array]:
            start = time.monotonic_ns() - self.overhead
            results = action(segments, arrays)
            end = time.monotonic_ns() - self.overhead
            work = Work(0, sum(getattr(array, "nbytes", 0) for array in (*arrays, *results)))
            self.spans.append(_Span(task, start, end, end - start, 1, work))
            return results

        # Segments, branches and loops spend their time in steps that are timed themselves.
        return action if op.type == "Segment" or op.subgraph_names else step


class Profile:
    """Made by `ge.profile`. Each time is a median over the runs."""

    def __init__(self, runs: Sequence[_Run]) -> None:
        self._runs = len(runs)
        self._typical = sorted(runs, key=lambda run: run.nanoseconds)[(len(runs) - 1) // 2]
        self.seconds = self._typical.nanoseconds / 1e9
        samples: dict[tuple[int, int], list[OpTime]] = defaultdict(list)
        for run in runs:
            spans = defaultdict(list)
            for span in run.spans:
                if span.task.kernel:
                    spans[span.task.part, span.task.number].append(_op_time(span))
            for key, times in spans.items():
                samples[key].append(_sum(times[0].name, times))
        self.ops = _slowest_first(
            times[0]._replace(seconds=statistics.median(x.seconds for x in times))
            for times in samples.values()
        )
        by_type = defaultdict(list)
        for op in self.ops:
            by_type[op.type].append(op)
        self.op_types = _slowest_first(_sum(type, ops) for type, ops in by_type.items())

    def report(self, top: int | None = 20) -> str:
        """The tables that `ge profile` prints, with at most `top` single ops."""
        if not isinstance(top, Integral | None):
            raise ArgumentError(f"top must be an integer, not {top!r}")
        total = sum(op.seconds for op in self.ops)

        def figures(op: OpTime) -> tuple[object, ...]:
            share = f"{op.seconds / total:.1%}" if total else "-"
            rates = (f"{rate:,.1f}" if rate else "-" for rate in (op.gflop_per_s, op.gb_per_s))
            return op.calls, f"{op.seconds * 1e6:,.1f}", share, *rates

        columns = "calls", "us", "share", "GFLOP/s", "GB/s"
        shown = self.ops[:top]
        lines = [
            f"{self.seconds * 1e6:,.1f} us a run, the median of {self._runs}; "
            f"its ops add up to {total * 1e6:,.1f} us",
            "",
            *table(("type", *columns), ((op.type, *figures(op)) for op in self.op_types)),
            "",
            *table(("op", "type", "kernel", *columns), ((*x[:3], *figures(x)) for x in shown), 3),
        ]
        if rest := len(self.ops) - len(shown):
            lines.append(f"and {counted(rest, 'faster op')}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.report()

    def save_csv(self, path: Path) -> None:
        """One row for each op. No cell can be taken for a formula."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([*OpTime._fields, "gflop_per_s", "gb_per_s"])
        for op in self.ops:
            writer.writerow([*map(_inert, op[:3]), *op[3:], op.gflop_per_s, op.gb_per_s])
        write_atomically(path, [text.getvalue().encode("utf-8-sig")])

    def save_trace(self, path: Path) -> None:
        """The median run in Chrome's trace format, with a lane for each stream."""
        trace = {"displayTimeUnit": "ns", "traceEvents": [*_trace_events(self._typical.spans)]}
        write_atomically(path, [json.dumps(trace).encode()])


def _op_time(span: _Span) -> OpTime:
    op, turns = span.task.op, span.turns
    name, type = (op.name, op.type) if op else ("", span.task.type)
    flops, traffic = span.work
    return OpTime(
        name, type, span.task.kernel, turns, span.total / 1e9, flops * turns, traffic * turns
    )


def _sum(name: str, ops: Sequence[OpTime]) -> OpTime:
    kernels = ", ".join(dict.fromkeys(op.kernel for op in ops))
    totals: list[Any] = [*map(sum, zip(*(op[3:] for op in ops), strict=True))]
    return OpTime(name, ops[0].type, kernels, *totals)


def _slowest_first(ops: Iterable[OpTime]) -> tuple[OpTime, ...]:
    return tuple(sorted(ops, key=lambda op: -op.seconds))


def _inert(name: str) -> str:
    """A spreadsheet evaluates a cell that starts with a sign, unless an apostrophe comes first."""
    text = plain(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _trace_events(spans: Sequence[_Span]) -> Iterator[dict[str, Any]]:
    origin = min((span.start for span in spans), default=0)
    lanes = sorted({(span.task.part, span.task.stream) for span in spans})
    is_split = any(part for part, _ in lanes)
    threads = {lane: {"pid": 1, "tid": number} for number, lane in enumerate(lanes, 1)}
    yield {"ph": "M", "pid": 1, "tid": 0, "name": "process_name", "args": {"name": "GE"}}
    for (part, stream), thread in threads.items():
        name = f"segment {part}, stream {stream}" if is_split else f"stream {stream}"
        args = {"name": "host" if part == _HOST else name}
        yield {"ph": "M", **thread, "name": "thread_name", "args": args}

    recorded: dict[tuple[int, int], dict[str, Any]] = {}
    for number, span in enumerate(sorted(spans, key=lambda span: (span.end, span.task.number))):
        task = span.task
        place = {**threads[task.part, task.stream], "ts": (span.start - origin) / 1000}
        timed = {"ph": "X", **place, "dur": (span.end - span.start) / 1000}
        if task.op and task.kernel:
            op = _op_time(span)
            details = {
                "type": op.type,
                "kernel": op.kernel,
                "sources": sources_of(task.op),
                "calls": op.calls,
                "GFLOP/s": round(op.gflop_per_s, 3),
                "GB/s": round(op.gb_per_s, 3),
            }
            yield {**timed, "name": op.name or op.type, "cat": "op", "args": details}
        elif task.type not in _EVENT_TASKS:
            yield {**timed, "name": task.type, "cat": "control"}
        else:
            yield {**timed, "name": f"{task.type} {task.event}", "cat": "event"}
            if task.type == TaskType.EVENT_RECORD.name:
                recorded[task.part, task.event] = place
            elif source := recorded.pop((task.part, task.event), None):
                arrow = {"name": f"event {task.event}", "cat": "event", "id": number}
                yield {"ph": "s", **source, **arrow}
                yield {"ph": "f", **place, **arrow, "bp": "e", "ts": (span.end - origin) / 1000}
