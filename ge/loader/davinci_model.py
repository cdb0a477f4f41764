"""DavinciModel: one loaded instance of a model, with its own memory, args and streams."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Self

from ge.errors import ArgumentError, DeviceError, GeError, ModelError, Status, describe_node
from ge.loader import attrs, buffers, constants
from ge.loader.dump import Dump, Dumper
from ge.loader.kernels import KernelStore, binary_key
from ge.loader.memory import DataBuffer, ModelMemory, check_buffer
from ge.loader.prepared import PreparedModel
from ge.loader.streams import Streams
from ge.loader.super_kernel import SuperKernelGroup, super_kernels_wanted
from ge.loader.task_info.base import TaskInfo
from ge.loader.task_info.factory import TaskInfoFactory
from ge.loader.task_info.hccl import Collective
from ge.model.descs import OpDesc
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.rt import Driver, TaskError, open_driver
from ge_native.loader import callbacks
from ge_native.loader.args import ArgsPool
from ge_native.loader.binder import Binder
from ge_native.loader.executor import Executor
from ge_native.loader.layout import READS

if TYPE_CHECKING:
    from ge.loader.card_work import CardWork

_PRIORITIES = range(8)


class DavinciModel(Executor):
    """Loading records the model's tasks on its streams, and each execution replays them.

    `threads` caps the cores that one execution uses. Calls from several threads take turns.
    """

    _undo: ExitStack | None = None

    def __init__(
        self, driver: Driver | None = None, *, priority: int = 0, threads: int | None = None
    ) -> None:
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise ArgumentError(f"threads must be a positive integer or None, not {threads!r}")
        self.driver = driver or open_driver()
        self.priority = priority
        self.threads = threads
        self._source: GeModel | PreparedModel | None = None
        self._allow_code = False
        self._reset(None)

    @classmethod
    def load(
        cls,
        prepared: PreparedModel,
        threads: int | None = None,
        variables: DataBuffer | None = None,
    ) -> Self:
        """A further instance of a prepared model, ready to run."""
        model = cls(prepared.driver, threads=threads)
        model.assign(prepared)
        model.init(variables=variables)
        return model

    def _reset(self, prepared: PreparedModel | None, cores: int = 1) -> None:
        """Start afresh. Even without a model there is enough here to load single tasks."""
        ge_model = prepared.ge_model if prepared else GeModel()
        self.memory = ModelMemory(self.driver, ge_model)
        self.layout = self.memory.layout
        self.pool = ArgsPool(self.driver)
        self.binder = Binder(self.layout, self.pool, cores, self.memory.feature_map.reserve)
        self.streams = Streams(self.driver, self.priority)
        self.kernels = prepared.kernels if prepared else KernelStore(self.driver, ge_model, False)
        self.super_kernel = SuperKernelGroup(self.driver, self.binder)
        self.prepared = prepared
        self.engine = ge_model.attrs.get("_engine")
        self.card: CardWork | None = None
        self.op_list: dict[int, OpDesc] = prepared.ops if prepared else {}
        self.tasks: list[TaskInfo] = []
        self.model_id = 0
        self.session_id = attrs.get_count(ge_model.attrs, "session_id")
        self.dynamic = bool(prepared and prepared.ports.dynamic)
        self.known_node = False
        self.dumper: Dumper | None = None
        self.collectives: Callable[[Collective], None] | None = None
        self.unsettled = False
        self._runnable = False
        self._done_event = 0
        self._buffers: list[DataBuffer] | None = None
        self._undo = ExitStack()
        self._undo.callback(prepared.remove_instance if prepared else self.kernels.release)
        self._undo.callback(self.memory.release)
        self._undo.callback(self.pool.release)
        if self.driver.is_cuda:
            from ge.loader.card_work import CardWork

            self.card = CardWork(self.memory, self.binder, self.kernels, ge_model.shapes)
            self._undo.callback(self.card.release)

    @property
    def movable(self) -> bool:
        """Whether operands can move after the tasks are recorded."""
        return self.dynamic or self.known_node

    # Loading

    def assign(self, model: GeModel | PreparedModel | None, *, allow_code: bool = False) -> None:
        """Choose the model that `init` loads. `allow_code` applies to a GeModel."""
        if not isinstance(model, GeModel | PreparedModel):
            cause = f"expected a GeModel, but got {type(model).__name__}"
            raise ArgumentError(cause, status=Status.FAILED)
        if isinstance(model, PreparedModel) and model.driver is not self.driver:
            raise ArgumentError("the model was prepared for another device")
        self._source, self._allow_code = model, allow_code

    def init(
        self,
        *,
        feature_map: DataBuffer | None = None,
        weights: DataBuffer | None = None,
        variables: DataBuffer | None = None,
        known_node: bool = False,
        dump: Dump | None = None,
        collectives: Callable[[Collective], None] | None = None,
    ) -> None:
        """Load the assigned model. After a failure, nothing of it is left on the device."""
        with self._exclusive():
            if self.priority not in _PRIORITIES:
                raise ArgumentError(f"the priority must be from 0 to 7, not {self.priority!r}")
            if self._source is None:
                raise ArgumentError("no model has been assigned")
            if self.prepared:
                cause = "the model is already loaded"
                raise ArgumentError(cause, status=Status.INTERNAL_ERROR, remedy="release it first")
            try:
                with collection_paused(), _malformed_as_model_error():
                    prepared = self._begin(self._source)
                    if known_node and self.dynamic:
                        raise ArgumentError("a known node has fixed shapes, unlike this model")
                    self.known_node, self.collectives = known_node, collectives
                    self._init_resources(prepared, dump)
                    self._init_memory(prepared, feature_map, weights, variables)
                    self._init_nodes(prepared)
                    self._init_tasks(prepared.ge_model)
                    if not known_node:  # which has no feature map until its first update
                        self._start_running(prepared)
            except BaseException:
                with suppress(GeError):
                    self._release()
                raise

    def _begin(self, source: GeModel | PreparedModel) -> PreparedModel:
        self._release()
        cores = min(self.driver.core_count(), self.threads or sys.maxsize)
        if isinstance(source, PreparedModel):
            prepared = source
        else:
            prepared = PreparedModel(source, self.driver, allow_code=self._allow_code)
        prepared.add_instance()
        with ExitStack() as on_failure:
            on_failure.callback(prepared.remove_instance)
            self._reset(prepared, cores)
            on_failure.pop_all()
        if prepared is not source:
            prepared.release()  # so that it goes with its one instance
        return prepared

    def _init_resources(self, prepared: PreparedModel, dump: Dump | None) -> None:
        self.streams.create(prepared.ge_model)
        self.model_id = self.driver.model_id(self.streams.model)
        if self.driver.host_kernels:
            self.driver.model_set_interrupt_handler(self.streams.model, callbacks.INTERRUPT_HANDLER)
        if self.threads and self.driver.host_kernels:
            cores = min(self.threads, self.driver.core_count())
            self.driver.model_set_cores(self.streams.model, cores)
        if dump:
            self.dumper = Dumper(dump, self.driver, self.layout, self.streams.model)
        if not dump and not self.card:  # where a graph does more for small kernels
            self.super_kernel.enabled = super_kernels_wanted(prepared.ge_model)

    def _init_memory(
        self,
        prepared: PreparedModel,
        feature_map: DataBuffer | None,
        weights: DataBuffer | None,
        variables: DataBuffer | None,
    ) -> None:
        size = prepared.weights.size
        if weights:
            check_buffer(self.driver, weights, size, "weights", Status.FAILED)
            if size:
                self.driver.write(weights.address, prepared.weights)
        self.memory.set_weights(weights.address if weights else prepared.weights_address(), size)
        self.memory.feature_map.owns_memory = not self.known_node
        if feature_map:
            self.memory.feature_map.use(feature_map)
        self.memory.set_variables(variables, list(self.op_list.values()))

    def _init_nodes(self, prepared: PreparedModel) -> None:
        for port in prepared.ports.inputs:
            with _at(port.where):
                self.layout.add_boundary(self.memory.output(port.op, port.index, READS), False)
        for port in prepared.ports.outputs:
            with _at(port.where):
                self.layout.add_boundary(self.memory.input(port.op, port.index, READS), True)
        self.streams.read_ops(self.op_list.values())
        for op in self.op_list.values():
            if op.type == "Constant":
                with _at(describe_node(op.name, op.type)):
                    constants.load_constant(op, prepared, self.memory)
            elif "imply_type" in op.attrs:
                with _at(describe_node(op.name, op.type)):
                    self.kernels.register_binary(op, self.binary_key(op))

    def binary_key(self, op: OpDesc) -> str:
        graph_attrs = self.prepared.ge_model.graphs[0].attrs if self.prepared else {}
        return binary_key(op, attrs.get(graph_attrs, "_session_graph_id", ""), self.model_id)

    def _init_tasks(self, ge_model: GeModel) -> None:
        if ge_model.tasks:
            self.streams.bind()
        factory, index = TaskInfoFactory(), 0
        try:
            for index, task_def in enumerate(ge_model.tasks):  # noqa: B007
                self.tasks.append(task := factory.create(task_def.type))
                if self.known_node:
                    task.calculate_args(task_def, self)
                task.init(task_def, self)
        except GeError as error:
            error.at(self._place_of(index))
            raise
        self.unsettled = True
        self.settle()
        try:
            for index, task in enumerate(self.tasks):  # noqa: B007
                task.distribute()
            self.super_kernel.launch()
        except GeError as error:
            error.at(self._place_of(index))
            raise
        self.driver.model_load_complete(self.streams.model)

    def _place_of(self, index: int) -> str:
        op = self.tasks[index].op if index < len(self.tasks) else None
        return describe_node(op.name, op.type) if op else f"task {index}"

    def settle(self) -> None:
        """Fill in what the tasks have declared, as far as that needs no input shapes."""
        if self.unsettled:
            if self.dynamic:
                self.pool.flush()
            else:
                self.binder.bind(self.driver.zero_copy)
            self.unsettled = False

    def _start_running(self, prepared: PreparedModel) -> None:
        model = self.streams.model
        courier = self.card.courier(model, len(prepared.outputs)) if self.card else None
        self._attach(self.binder, prepared.ports, model, self.streams.launcher, courier)
        self._runnable = True

    # Running. `run` comes from the native base class.

    def execute(
        self,
        inputs: Sequence[DataBuffer] | None = None,
        outputs: Sequence[DataBuffer] = (),
        *,
        stream: int | None = None,
    ) -> list[tuple[int, ...]]:
        """Run on device buffers, by default the latest ones, and return the outputs' shapes.

        With a `stream`, the execution is only queued on it.
        """
        with self._exclusive():
            if not self._runnable or self.prepared is None:
                raise ArgumentError(
                    "the model is not loaded, or has been released",
                    status=Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID,
                    remedy="call update_known_node_args first" if self.known_node else "",
                )
            count = len(self.prepared.inputs)
            if inputs is None:
                latest = self._buffers or []
                inputs, outputs = latest[:count], latest[count:]
            given = self._use_buffers(self.prepared, inputs, outputs)
            if stream is None:
                self._drain()
                self._execute_now(given, count)
            else:
                self._execute_on(stream, given, count)
            places = (self.layout.boundary_place(i)[0] for i in range(count, len(given)))
            return [self.layout.shape(operand) for operand in places]

    def _use_buffers(
        self, prepared: PreparedModel, inputs: Sequence[DataBuffer], outputs: Sequence[DataBuffer]
    ) -> list[DataBuffer]:
        self._set_shapes(buffers.input_shapes(prepared.ports, inputs, outputs))
        given = [*inputs, *outputs]
        buffers.check(self.driver, self.layout, prepared.ports, given)
        self.layout.set_buffers([buffer.address for buffer in given])
        self._buffers = given
        return given

    def _execute_now(self, given: list[DataBuffer], input_count: int) -> None:
        self.binder.patch_slots()
        for copy in buffers.copies_in(self.layout, given, input_count):
            self.driver.memcpy(*copy)
        try:
            self.driver.model_execute(self.streams.model, self.streams.launcher)
        except DeviceError as error:
            failure = self._explain(error)
        else:
            for copy in buffers.copies_out(self.layout, given, input_count):
                self.driver.memcpy(*copy)
            return
        raise failure

    def _execute_on(self, stream: int, given: list[DataBuffer], input_count: int) -> None:
        """Earlier executions may still be reading the args, so the stream does the patching."""
        driver = self.driver
        self._done_event = self._done_event or self.streams.new_event()
        if self._in_flight:
            driver.stream_wait_event(stream, self._done_event)
        try:
            buffers.patch_on_stream(driver, self.binder, stream)
            for copy in buffers.copies_in(self.layout, given, input_count):
                driver.memcpy_async(*copy, stream)
            driver.model_execute(self.streams.model, stream)
            for copy in buffers.copies_out(self.layout, given, input_count):
                driver.memcpy_async(*copy, stream)
        finally:
            driver.event_record(self._done_event, stream)
            self._in_flight = True

    def synchronize(self, stream: int) -> None:
        """Wait for a stream. Unlike the driver's own call, this names the node that failed."""
        try:
            self.driver.stream_synchronize(stream)
        except DeviceError as error:
            failure = self._explain(error)
        else:
            return
        raise failure

    def update_known_node_args(
        self, inputs: Sequence[DataBuffer], outputs: Sequence[DataBuffer], feature_map: DataBuffer
    ) -> None:
        """Give a known node the memory for its next executions."""
        with self._exclusive():
            if not self.known_node or self.prepared is None:
                raise ArgumentError("the model is not loaded as a known node", status=Status.FAILED)
            if len(inputs) > len(self.prepared.inputs):
                cause = f"got {len(inputs)} inputs for {len(self.prepared.inputs)} Data nodes"
                raise ArgumentError(cause, status=Status.FAILED)
            self._drain()
            self.memory.feature_map.use(feature_map)
            if not self._runnable:
                self._start_running(self.prepared)
            try:
                self._use_buffers(self.prepared, inputs, outputs)
            finally:  # whatever the buffers, no task may point into the old feature map
                for task in self.tasks:
                    task.update_args()
                self.pool.flush()

    def _drain(self) -> None:
        """Wait for the queued executions. Their failures are their streams' to report."""
        if self._in_flight:
            with suppress(DeviceError):
                self.driver.event_synchronize(self._done_event)
            self._in_flight = False

    def _explain(self, error: DeviceError) -> BaseException:
        """The runtime's error, in terms of the node whose task failed."""
        if interruption := callbacks.take_interruption():
            return interruption
        if self.dumper and (failure := self.dumper.take_failure()):
            return failure
        if isinstance(error, TaskError):
            ids = error.task.task_id, error.task.stream_id
            members = [task for task in self.tasks if (task.task_id, task.stream_id) == ids]
            if error.task.member < len(members):
                return members[error.task.member].explain(error)
        return error

    # Releasing

    def release(self) -> None:
        """Free all that the model owns, once its executions have ended. It can be repeated."""
        with self._exclusive():
            self._source = None
            self._release()

    def _release(self) -> None:
        self._detach()
        self._drain()
        assert self._undo is not None
        with self._undo as undo:
            undo.callback(self._reset, None)
            for task in self.tasks:
                if task.owns_resources:
                    undo.callback(task.release)
            self.streams.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __del__(self) -> None:
        if self._undo is not None and not sys.is_finalizing():
            self.release()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        self._acquire()
        try:
            yield
        finally:
            self._let_go()


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except GeError as error:
        error.at(where)
        raise


@contextmanager
def _malformed_as_model_error() -> Iterator[None]:
    """Records are plain data, and a field of the wrong type or range can fail anywhere."""
    try:
        yield
    except (TypeError, ValueError, OverflowError, struct.error) as error:
        raise ModelError(f"the model is malformed: {error}") from error
    except MemoryError:
        status = Status.ACL_ERROR_GE_MEMORY_ALLOCATION
        raise GeError("out of memory on the host", status=status) from None
