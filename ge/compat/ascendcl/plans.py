"""DavinciModels that are each bound to some shapes, and described so that C can run them."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ge.compat.ascendcl import native
from ge.compat.ascendcl.native import Dims, pointer
from ge.compat.ascendcl.shapes import SMALLEST_MEMORY, measure
from ge.dtypes import item_bits
from ge.errors import DeviceError
from ge.loader import DataBuffer, DavinciModel, PreparedModel
from ge.loader.memory import allocate
from ge.loader.task_info.kernel import PYTHON_LIBRARY
from ge.model.ge_model import GeModel
from ge_native.acl_bridge import ffi

_TAG = 1 << 47  # the distance between the made-up buffers that show which slot follows which
_live: weakref.WeakSet[Plan] = weakref.WeakSet()
_live_lock = threading.Lock()


class Plan(DavinciModel):
    """Its `record` is a geAclPlan. C does the running, so the model's own methods never do."""

    def __init__(self, prepared: PreparedModel, work: DataBuffer) -> None:
        super().__init__(prepared.driver)
        self.assign(prepared)
        self.init(feature_map=work)
        if self.driver.host_kernels:  # the handler takes the GIL to look for signals
            self.driver.model_set_interrupt_handler(self.streams.model, 0)
        self.record = ffi.new(
            "geAclPlan *", [pointer(self.streams.model), pointer(self.streams.launcher)]
        )
        self._ports = prepared.ports.inputs + prepared.ports.outputs
        self._labels = [native.c_text(port.where) for port in self._ports]
        with _live_lock:
            _live.add(self)

    def bind(self, shapes: Sequence[Dims]) -> None:
        layout, indexes = self.layout, range(len(self._ports))
        self._set_shapes(list(shapes))
        self.binder.bind(False)  # which puts every input and output in its own place
        operands = [layout.boundary_place(index)[0] for index in indexes]
        places = list(map(layout.address, operands))
        if self.driver.zero_copy:
            self.binder.bind(True)
        self._bindings = ffi.new("geAclBinding[]", len(indexes))
        for index, operand in enumerate(operands):
            dtype, binding = layout.dtype(operand), self._bindings[index]
            binding.tensor = native.tensor(dtype, layout.shape(operand))
            binding.label, binding.size = self._labels[index], layout.byte_count(operand)
            binding.alignment = min(max(item_bits(dtype) // 8, 1), 8)
            binding.place, binding.copied = pointer(places[index]), layout.boundary_place(index)[1]
        layout.set_buffers([index * _TAG for index in indexes])
        offset = self.driver.table.ext.address_offset
        slots = [
            (pointer(address), pointer(address + offset), *divmod(content, _TAG))
            for address, content in self.binder.slot_values()
        ]
        self._slots = ffi.new("geAclSlot[]", slots)
        self.record.bindings = self._bindings
        self.record.slots, self.record.slot_count = self._slots, len(slots)


def explain(error: DeviceError) -> BaseException:
    """The failure of a task, in terms of its node if it is one of a plan's."""
    with _live_lock:
        plans = list(_live)
    explained = (plan._explain(error) for plan in plans)
    return next((better for better in explained if better is not error), error)


def note_python_kernels(model: GeModel) -> None:
    """From the first one on, the C half lets go of a GIL that its caller holds."""
    if any(task.kernel and task.kernel.so_name == PYTHON_LIBRARY for task in model.tasks):
        native.bridge.has_python_kernels = True


def new_runner(model: Any, allocates_outputs: bool) -> Any:
    """A geAclRunner without plans, for a PreparedModel or PreparedSegments."""
    record = ffi.new("geAclRunner *", [len(model.inputs), len(model.outputs)])
    record.allocates_outputs = allocates_outputs
    return record


class Runner:
    """Keeps the `capacity` plans that ran last. Its caller allows one call or run at a time.

    They share one work memory: the caller's while that is large enough, and then our own.
    """

    def __init__(
        self, prepared: PreparedModel, record: Any, capacity: int, lent: DataBuffer | None = None
    ) -> None:
        self._undo = ExitStack()
        self._work_undo = ExitStack()
        self._prepared, self._driver = prepared, prepared.driver
        self._plans: list[Plan] = []
        self._work = lent or DataBuffer(0, 0)
        self.record = record
        self.on_release = self._undo.callback
        self._undo.callback(prepared.release)
        self._done = self._driver.event_create()
        self._undo.callback(self._driver.event_destroy, self._done)
        record.plans = self._table = ffi.new("geAclPlan *[]", capacity)
        record.done = pointer(self._done)
        record.lent_work = [pointer(self._work.address), self._work.size]
        note_python_kernels(prepared.ge_model)

    def reserve(self, size: int) -> None:
        """Room to spare keeps a sequence that grows by steps from starting afresh at each."""
        if max(size, 1) <= self._work.size:
            return
        size = max(size + size // 2 if self._plans else size, SMALLEST_MEMORY)
        self._drop_work()
        address = allocate(self._driver, size, "the model's work memory")
        self._work_undo.callback(self._driver.free, address)
        self._work = DataBuffer(address, size)

    def plan(self, shapes: Sequence[Dims]) -> Any:
        """A new geAclPlan, which the runner's record also lists."""
        self.reserve(measure(self._prepared.ge_model, self._prepared.ports, shapes).work)
        if len(self._plans) < len(self._table):
            plan = Plan(self._prepared, self._work)
        else:
            self._drain()
            plan = min(self._plans, key=lambda plan: int(plan.record.last_run))
            self._plans.remove(plan)
        try:
            plan.bind(shapes)
            self._plans.append(plan)
        except BaseException:
            plan.release()
            raise
        finally:
            self._publish()
        return plan.record

    def release(self) -> None:
        with self._undo:
            self._drop_work()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.release()

    def _publish(self) -> None:
        self._table[0 : len(self._plans)] = [plan.record for plan in self._plans]
        self.record.plan_count = len(self._plans)

    def _drain(self) -> None:
        """Wait for the queued runs. Their failures are their streams' to report."""
        if self.record.in_flight:
            with suppress(DeviceError):
                self._driver.event_synchronize(self._done)
            self.record.in_flight = False

    def _drop_work(self) -> None:
        self._drain()
        plans, self._plans, self._work = self._plans, [], DataBuffer(0, 0)
        self.record.plan_count, self.record.lent_work = 0, [ffi.NULL, 0]
        with self._work_undo as undo:
            for plan in plans:
                undo.callback(plan.release)
