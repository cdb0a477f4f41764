"""Tasks that touch no data: events, brackets, timestamps and the ends of a run."""

from __future__ import annotations

from ge.errors import ModelError, Status
from ge.loader.task_info.base import TaskInfo
from ge.model.tasks import LogTimeStampDef, TaskDef


class _EventTaskInfo(TaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        events = self.model.streams.events
        if not 0 <= task_def.event_id < len(events):
            cause = f"it uses event {task_def.event_id}, but the model has {len(events)} events"
            raise ModelError(cause, status=Status.INTERNAL_ERROR)
        self.event = events[task_def.event_id]


class EventRecordTaskInfo(_EventTaskInfo):
    def _distribute(self) -> None:
        self.model.driver.event_record(self.event, self.stream)


class EventWaitTaskInfo(_EventTaskInfo):
    def _distribute(self) -> None:
        self.model.driver.stream_wait_event(self.stream, self.event)
        self.model.driver.event_reset(self.event, self.stream)  # for the next record


class ProfilerTraceTaskInfo(TaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        self._stamp = task_def.log_timestamp or LogTimeStampDef()

    def _distribute(self) -> None:
        stamp = self._stamp
        self.model.driver.profiler_trace(stamp.logid, stamp.notify, stamp.flat, self.stream)


class _BareTaskInfo(TaskInfo):
    def _init(self, task_def: TaskDef) -> None:
        """Its stream is all that it has."""


class FusionStartTaskInfo(_BareTaskInfo):
    def _distribute(self) -> None:
        self.model.driver.fusion_start(self.stream)


class FusionEndTaskInfo(_BareTaskInfo):
    def _distribute(self) -> None:
        self.model.driver.fusion_end(self.stream)


class CacheHintTaskInfo(_BareTaskInfo):
    def _distribute(self) -> None:
        """CMO and BARRIER tasks move no data, and the runtime's ABI has no call for them."""

    def read_ids(self) -> None:
        """The runtime's latest task is another's."""


class EndGraphTaskInfo(_BareTaskInfo):
    def _distribute(self) -> None:
        self.model.driver.end_graph(self.model.streams.model, self.stream)


class ModelExitTaskInfo(_BareTaskInfo):
    def _distribute(self) -> None:
        self.model.driver.model_exit(self.model.streams.model, self.stream)
