"""What every task does on its way onto a stream."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ge.errors import (
    ArgumentError,
    DeviceError,
    GeError,
    ModelError,
    ShapeError,
    Status,
    describe_node,
)
from ge.loader.memory import Operands
from ge.loader.streams import resolve_stream
from ge.model.descs import OpDesc
from ge.model.tasks import TaskDef
from ge.rt import TaskError
from ge_native.loader.args import Args

if TYPE_CHECKING:
    from ge.loader.card_work import Stage
    from ge.loader.davinci_model import DavinciModel

ADDRESS_SIZE = 8
NO_ID = 0xFFFFFFFF
_FAIL_AS_ON_AI_CPU = ("ChannelsLastROIAlign",)  # a bad box is a ShapeError on every engine


class TaskInfo(ABC):
    """`init` checks a task and declares its args, and `distribute` records it on its stream."""

    model: DavinciModel  # a weak proxy: a model that is dropped is released at once
    op: OpDesc | None = None
    stream = 0
    task_id = NO_ID
    stream_id = NO_ID  # the runtime's number, not the model's
    _ready = False
    _cells = (0, 0)
    _reserved: Args | None = None
    _stage: Stage | None = None
    _undo: ExitStack | None = None

    def calculate_args(self, task_def: TaskDef, model: DavinciModel) -> int:
        """For a known node: reserve the task's args in the model's block, and return their size."""
        size = self._args_size(task_def, _required(model))
        self._reserved = model.pool.allocate(size) if size else None
        return size

    def init(self, task_def: TaskDef, model: DavinciModel) -> None:
        self._ready = False
        self.model = weakref.proxy(_required(model))
        self.set_stream(task_def.stream_id, model.streams.streams)
        first = model.binder.cell_count
        self._init(task_def)
        self._cells = first, model.binder.cell_count
        self._ready = model.unsettled = True

    def set_stream(self, stream_id: int, streams: list[int]) -> None:
        stream = resolve_stream(stream_id, streams)
        if stream is None:
            cause = f"it is on stream {stream_id}, but the model has {len(streams)} streams"
            raise ModelError(cause, status=Status.FAILED)
        self.stream = stream

    def distribute(self) -> None:
        self._require_ready()
        self.model.super_kernel.launch()  # nothing may overtake the launches that are held back
        self._record()

    def _record(self, *, needs_ids: bool = False) -> None:
        if self._stage:
            self._stage.inward.launch(self.stream)
        self._distribute()
        if needs_ids:
            self.task_id, self.stream_id = self.model.driver.last_task()
        else:
            self.read_ids()
        if self._stage:
            self._stage.outward.launch(self.stream)

    def update_args(self) -> None:
        """For a known node: write the task's current addresses, for the model to upload."""
        self.model.binder.write_cells(*self._cells)

    def release(self) -> None:
        """Free what the task allocated for itself. Its args belong to the model."""
        self._ready = False
        if self._undo:
            self._undo.close()

    @property
    def owns_resources(self) -> bool:
        return self._undo is not None

    def get_task_id(self) -> int:
        return self.task_id

    def read_ids(self) -> None:
        """The ids only name a failed task, so a runtime that withholds them is no fault."""
        try:
            self.task_id, self.stream_id = self.model.driver.last_task()
        except DeviceError:
            return

    def explain(self, error: TaskError) -> BaseException:
        """This task's failure, as the user should see it."""
        if not self.op:
            return error
        error.cause = error.task.cause or error.cause
        shown = ShapeError(error.cause) if self.op.type in _FAIL_AS_ON_AI_CPU else error
        return shown.at(describe_node(self.op.name, self.op.type))

    @abstractmethod
    def _init(self, task_def: TaskDef) -> None: ...

    @abstractmethod
    def _distribute(self) -> None: ...

    def _args_size(self, task_def: TaskDef, model: DavinciModel) -> int:
        return 0

    def _require_ready(self) -> None:
        if not self._ready:
            raise GeError("the task has not been initialised", status=Status.FAILED)
        self.model.settle()

    def _new_args(self, size: int) -> Args:
        reserved, self._reserved = self._reserved, None
        return reserved if reserved and reserved.size == size else self.model.pool.allocate(size)

    def _use_on_host(self, operands: Operands) -> None:
        """Declare that host code works on these operands. On a card, it gets copies of them."""
        if self.model.card:
            self._stage = self.model.card.stage(operands, self.stream)

    def _add_addresses(self, args: Args, offset: int, first: int, count: int) -> None:
        (self._stage or self.model.binder).add_addresses(args, offset, first, count)

    def _find_op(self, index: int, status: int = Status.INTERNAL_ERROR) -> OpDesc:
        self.op = self.model.op_list.get(index)
        if self.op is None:
            raise ModelError(f"it refers to op {index}, which does not exist", status=status)
        return self.op

    def _on_release(self, function: Callable[..., None], *args: Any) -> None:
        self._undo = self._undo or ExitStack()
        self._undo.callback(function, *args)


def _required(model: DavinciModel | None) -> DavinciModel:
    if model is None:
        raise ArgumentError("a task needs a model")
    return model
