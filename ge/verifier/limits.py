"""What a device can hold, against what a model asks for."""

from __future__ import annotations

from typing import NamedTuple, Self

from ge.rt import Driver
from ge.verifier.findings import Findings, Kind
from ge.verifier.program import Action, Program, integers


class Limits(NamedTuple):
    streams: int
    events: int
    tasks: int  # on one stream
    huge_tasks: int  # on a stream in `huge_stream_list`
    memory: int

    @classmethod
    def of(cls, driver: Driver) -> Self:
        streams, tasks = driver.max_streams_and_tasks()
        _, huge_tasks = driver.max_streams_and_tasks(huge=True)
        events, memory = driver.get_option("max_events"), driver.get_option("max_memory")
        return cls(streams, events, tasks, huge_tasks, memory)


def check_counts(program: Program, limits: Limits, findings: Findings) -> None:
    for what, count, limit in (
        ("streams", program.stream_count, limits.streams),
        ("events", program.event_count, limits.events),
    ):
        if count > limit:
            findings.add(Kind.LIMIT, f"the model has {count} {what}, and the device allows {limit}")
    huge = set(integers(program.model.attrs, "huge_stream_list"))
    for stream_id, steps in zip(program.stream_ids, program.streams, strict=False):
        count = len(steps) + sum(step.action is Action.WAIT for step in steps)  # each also clears
        if count > (limit := limits.huge_tasks if stream_id in huge else limits.tasks):
            text = f"stream {stream_id} holds {count} run-time tasks, and the device allows {limit}"
            findings.add(Kind.LIMIT, text)


def check_memory(size: int, limits: Limits, findings: Findings) -> None:
    if size > limits.memory:
        text = f"the model needs {size} bytes of memory, and the device has {limits.memory}"
        findings.add(Kind.LIMIT, text, about="memory")
