"""The runtime model behind a DavinciModel, with its streams, events and labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack

from ge import rt
from ge.errors import GeError, ModelError, describe_node
from ge.loader import attrs
from ge.model.descs import OpDesc
from ge.model.ge_model import GeModel
from ge.model.tasks import TaskType
from ge.rt import Driver


class Streams:
    """Everything here is undone by `release`, in reverse order, however far creation got."""

    def __init__(self, driver: Driver, priority: int) -> None:
        self._driver = driver
        self._priority = priority
        self._undo = ExitStack()
        self._labels_undo = ExitStack()
        self._bindings = ExitStack()
        self._waiting: set[int] = set()
        self._blocking_events: dict[int, int] = {}
        self._activations: Counter[int] = Counter()
        self.model = 0
        self.launcher = 0  # rtModelExecute blocks on this stream
        self.streams: list[int] = []
        self.events: list[int] = []
        self.labels: dict[int, int] = {}
        self.label_count = 0

    def release(self) -> None:
        self.model = self.launcher = 0
        self.streams, self.events, self.labels = [], [], {}
        with self._undo, self._labels_undo:
            self._bindings.close()

    def create(self, model: GeModel) -> None:
        self.model = self._driver.model_create()
        self._undo.callback(self._driver.model_destroy, self.model)
        self.launcher = self.new_stream(rt.RT_STREAM_FORBIDDEN_DEFAULT)
        huge = set(attrs.get_ints(model.attrs, "huge_stream_list"))
        collective = {task.stream_id for task in model.tasks if task.type == TaskType.HCCL}
        for index in range(attrs.get_count(model.attrs, "stream_num")):
            flags = rt.RT_STREAM_PERSISTENT
            flags |= rt.RT_STREAM_HUGE if index in huge else 0
            flags |= rt.RT_STREAM_FORCE_COPY if index in collective else 0
            self.streams.append(self.new_stream(flags))
        for _ in range(attrs.get_count(model.attrs, "event_num")):
            self.events.append(self.new_event())
        self.label_count = attrs.get_count(model.attrs, "label_num")

    def new_stream(self, flags: int) -> int:
        stream = self._driver.stream_create(self._priority, flags)
        self._undo.callback(self._driver.stream_destroy, stream)
        return stream

    def new_event(self) -> int:
        event = self._driver.event_create()
        self._undo.callback(self._driver.event_destroy, event)
        return event

    def blocking_event(self, stream: int) -> int:
        """The event that a blocking AI CPU op on this stream signals when it is done."""
        if stream not in self._blocking_events:
            self._blocking_events[stream] = self.new_event()
        return self._blocking_events[stream]

    def next_activation(self, op: OpDesc) -> int:
        """A StreamActive op has a task for each stream that it lists. This counts them off."""
        self._activations[op.id] += 1
        return self._activations[op.id] - 1

    def new_secondary_stream(self) -> int:
        """A stream of the model that a collective library starts itself."""
        stream = self.new_stream(rt.RT_STREAM_PERSISTENT | rt.RT_STREAM_FORCE_COPY)
        handles = rt.pointer(self.model), rt.pointer(stream)
        self._driver.call("rtModelBindStream", *handles, rt.RT_MODEL_WAIT_ACTIVE_STREAM)
        self._bindings.callback(self._driver.model_unbind_stream, self.model, stream)
        return stream

    def read_ops(self, ops: Iterable[OpDesc]) -> None:
        """Create the labels, and find the streams that wait until a task starts them."""
        for op in ops:
            try:
                if op.type == "LabelSet":
                    self._create_label(op)
                elif op.type in ("StreamSwitch", "StreamSwitchN") or (
                    op.type == "StreamActive" and "_switch_branch_node_label" in op.attrs
                ):
                    targets = attrs.get_ints(op.attrs, "active_stream_list")
                    if op.type == "StreamSwitch" and len(targets) != 1:
                        raise ModelError(f"it lists {len(targets)} streams, not one")
                    self._waiting.update(targets)
            except GeError as error:
                error.at(describe_node(op.name, op.type))
                raise

    def _create_label(self, op: OpDesc) -> None:
        index = attrs.get(op.attrs, "_label_switch_index", -1)
        if not 0 <= index < self.label_count:
            raise ModelError(f"its label index is missing, or not below {self.label_count}")
        if index in self.labels:
            raise ModelError(f"label {index} is set twice")
        stream = resolve_stream(op.stream_id, self.streams)
        if stream is None:
            raise ModelError(f"the model has no stream {op.stream_id}")
        self.labels[index] = self._driver.label_create(self.model, stream)
        self._labels_undo.callback(self._driver.label_destroy, self.labels[index])

    def bind(self) -> None:
        for index, stream in enumerate(self.streams):
            self._driver.model_bind_stream(self.model, stream, head=index not in self._waiting)
            self._bindings.callback(self._driver.model_unbind_stream, self.model, stream)


def resolve_stream(stream_id: int, streams: list[int]) -> int | None:
    """In a model with one stream, every id means that one."""
    if len(streams) == 1:
        return streams[0]
    return streams[stream_id] if 0 <= stream_id < len(streams) else None
