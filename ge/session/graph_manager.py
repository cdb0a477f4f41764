"""GraphManager: graphs by id, from adding through building and running to removal."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import deepcopy
from enum import IntEnum
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from ge.errors import ArgumentError, GeError, ModelError, Status, UnsupportedError, quote
from ge.frontend.graphs import Graph
from ge.ir.types import Array
from ge.loader import DataBuffer
from ge.loader.ports import on_host
from ge.rt import address_of, ffi, open_driver, tables
from ge.session.arguments import thread_cap
from ge.session.executor import Executor
from ge.session.graph_compiler import compile_node
from ge.session.graph_node import GraphNode
from ge.session.options import GivenOptions, checked, flag, global_options
from ge.session.requests import Callback, Request, RequestQueue, is_in_callback
from ge.session.residence import Residence
from ge.session.shape_rules import RANGES
from ge.session.training import Listener, Listeners
from ge.session.variable_store import VariableStore

Inputs = Sequence[Any] | Mapping[str, Any]

_ADDED_MARK = "_graph_has_been_added"
_marking = threading.Lock()  # a graph may be offered to several managers at once


class AddState(IntEnum):
    NOT_ADDED = 0
    ADDING = 1
    ADDED = 2


class GraphManager:
    """Any thread may call any method. The device is not opened until a graph is built."""

    session_id = -1

    def __init__(
        self,
        options: GivenOptions = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        executor: Executor | None = None,
    ) -> None:
        if tables.parse_device(device)[0] == "ascend":
            raise UnsupportedError("GE does not produce Ascend binaries", remedy='use "cpu"')
        self._options = {**global_options(), **checked(options)}
        self._device, self._threads = device, thread_cap(threads)
        self._changed = threading.Condition()
        self._states: dict[int, AddState] = {}
        self._nodes: dict[int, GraphNode] = {}
        self._users = 0  # calls in progress and queued requests, removed graphs' included
        self._is_finalized = False
        self._store = VariableStore(device)
        self._residence = Residence(self._store)
        self._queue = RequestQueue()
        self._listeners = Listeners()
        self.executor = Executor(device, threads) if executor is None else executor

    @property
    def executor(self) -> Executor | None:
        return self._residence.executor

    @executor.setter
    def executor(self, executor: Executor | None) -> None:
        if not isinstance(executor, Executor | None):
            raise ArgumentError(f"the executor is a {type(executor).__name__}, not a ge.Executor")
        self._residence.executor = executor

    # Adding and removing

    def add_graph(self, graph_id: int, graph: Graph, options: GivenOptions = None) -> None:
        """Adding an id again ignores the graph, and lets one more asynchronous run overlap."""
        self._add(_checked_id(graph_id), graph, options, copy=False)

    def add_graph_with_copy(
        self, graph_id: int, graph: Graph, options: GivenOptions = None
    ) -> None:
        """Add a copy, so that the graph can be added again. The id must be new."""
        self._add(_checked_id(graph_id), graph, options, copy=True)

    def remove_graph(self, graph_id: int) -> None:
        """The id is free at once. Runs that have begun or are queued finish first."""
        with self._using(graph_id) as node, self._changed:
            if node.is_removed:
                raise _unknown(node.graph_id)
            self._forget(node)

    def finalize(self) -> None:
        """Answer the queued requests, then unload every graph and free the variables."""
        self._queue.stop()
        with self._changed:
            running = [str(node.graph_id) for node in self._nodes.values() if node.users]
            nodes = [self._enter(node) for node in self._nodes.values()]
            for node in nodes:
                self._forget(node)
            self._is_finalized = True
            self._users += 1
        for node in nodes:
            self._leave(node)
        self._leave(None)
        if running and not is_in_callback():
            raise GeError(
                f"graph {', '.join(running)} is still running, and will be unloaded when it ends",
                status=Status.GE_GRAPH_GRAPH_IS_RUNNING,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()

    # Building and running

    def build_graph(self, graph_id: int, inputs: Inputs | None = None) -> None:
        """Compile and load a graph now. `inputs` give the shapes that the graph leaves open."""
        with self._using(graph_id) as node:
            self._build(node, None if inputs is None else _in_order(node, inputs))
            if flag(node.options, "ge.runFlag", default=True):
                self._residence.begin(node)
                self._residence.end(node)

    def run_graph(self, graph_id: int, inputs: Inputs = ()) -> list[Array]:
        """Run a graph on host arrays, building it first if need be."""
        with self._using(graph_id) as node:
            arrays = _in_order(node, inputs)
            self._build(node, arrays)
            outputs = self._residence.run(node, arrays)
        self._listeners.tell(node, outputs)
        return outputs

    def run_graph_with_stream_async(
        self,
        graph_id: int,
        stream: int,
        inputs: Sequence[DataBuffer],
        outputs: Sequence[DataBuffer],
    ) -> list[tuple[int, ...]]:
        """Queue a run on the caller's stream and device buffers. Returns the outputs' shapes."""
        with self._using(graph_id) as node:
            handle, buffers = _as_stream(stream), _in_order(node, inputs)
            if not isinstance(outputs, list | tuple) or not all(
                isinstance(buffer, DataBuffer) for buffer in (*buffers, *outputs)
            ):
                raise ArgumentError("its inputs and outputs must be lists of ge.loader.DataBuffer")
            self._build(node, buffers)
            return self._residence.run_on_stream(node, handle, buffers, outputs)

    def run_graph_async(
        self, graph_id: int, inputs: Inputs = (), callback: Callback | None = None
    ) -> Future[list[Array]]:
        """Queue a run on copies of the inputs.

        `callback(status, outputs)` is called once, on another thread, before the future is done.
        """
        if callback is not None and not callable(callback):
            raise ArgumentError(f"the callback is a {type(callback).__name__}, not a function")
        try:
            node = self._find(graph_id, Status.GE_GRAPH_GRAPH_NODE_NULL)
        except GeError as error:
            request = Request(None, 1, partial(_refuse, error), callback)
        else:
            request = self._request(node, inputs, callback)
        try:
            self._queue.push(request)
        except BaseException:
            for undo in request.cleanup:
                undo()
            raise
        return request.future

    def is_graph_need_rebuild(self, graph_id: int) -> bool:
        """Whether the graph is unknown, not yet built, or stale."""
        node = self._nodes.get(_checked_id(graph_id))
        return node is None or node.model is None or bool(self._residence.stale_variables(node))

    def register_callback(self, key: str, callback: Listener) -> None:
        """In training, `callback(graph_id, arrays by name)` hears of "Summary" or "Save" runs."""
        self._listeners.register(key, callback)

    def _request(self, node: GraphNode, inputs: Inputs, callback: Callback | None) -> Request:
        def start(arrays: list[Any], request: Request) -> None:
            with _naming(node):
                self._build(node, arrays)
                self._residence.push(node, arrays, request)

        def answer(status: int, outputs: list[Array]) -> None:
            self._listeners.tell(node, outputs)
            if callback is not None:
                callback(status, outputs)

        try:
            with _naming(node):
                work = partial(start, [_copied(item) for item in _in_order(node, inputs)])
        except Exception as error:
            work = partial(_refuse, error)
        request = Request(node, node.add_count, work, answer)
        request.cleanup.append(lambda: self._leave(node))
        return request

    def _build(self, node: GraphNode, inputs: Sequence[Any] | None) -> None:
        """Compile a graph unless that has been done. A stale one is not compiled again."""
        if node.model is None:
            with node.build_lock:
                if node.model is None:
                    driver = open_driver(self._device)
                    compile_node(node, inputs, self._store, driver, self._threads)
        self._residence.require_fresh(node)

    # The table of graphs

    def _add(self, graph_id: int, graph: Graph, options: GivenOptions, *, copy: bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._add_state(graph_id) != AddState.ADDING)
            self._require_open()
            if graph_id in self._nodes:
                if copy:
                    status = Status.GE_GRAPH_GRAPH_ALREADY_EXIST
                    raise ArgumentError(f"there is already a graph {graph_id}", status=status)
                self._nodes[graph_id].add_count += 1
                return
            self._set_add_state(graph_id, AddState.ADDING)
        node = None
        try:
            node = self._admit(graph_id, graph, options, copy)
        finally:
            with self._changed:
                if node and not self._is_finalized:
                    self._nodes[graph_id] = node
                is_added = graph_id in self._nodes
                self._set_add_state(graph_id, AddState.ADDED if is_added else AddState.NOT_ADDED)
        self._require_open()

    def _admit(self, graph_id: int, graph: Graph, given: GivenOptions, copy: bool) -> GraphNode:
        """Nothing is changed unless everything is accepted."""
        if not isinstance(graph, Graph):
            raise ArgumentError(f"{type(graph).__name__} is not a ge.Graph", status=Status.FAILED)
        options = self._options | checked(given)
        if options.get(RANGES) and not (copy or graph.has_valid_indexes):
            raise ModelError(
                f"with {RANGES}, the Data nodes need the indexes 0 to {len(graph.inputs) - 1}",
                status=Status.GRAPH_PARAM_INVALID,
            )
        with _marking:
            if graph.attrs.get(_ADDED_MARK):
                raise ArgumentError(
                    f"the graph {quote(graph.name)} has been added before",
                    status=Status.FAILED,
                    remedy="add graph.copy()",
                )
            self._store.declare(graph.variables())
            graph = graph.copy() if copy else graph
            graph.attrs |= {_ADDED_MARK: True, "_session_graph_id": f"{self.session_id}_{graph_id}"}
        return GraphNode(graph_id, graph, options)

    def _add_state(self, graph_id: int) -> AddState:
        return self._states.get(graph_id, AddState.NOT_ADDED)

    def _set_add_state(self, graph_id: int, state: AddState) -> None:
        with self._changed:
            self._states[graph_id] = state
            if state == AddState.NOT_ADDED:
                del self._states[graph_id]
            self._changed.notify_all()

    def _forget(self, node: GraphNode) -> None:
        node.is_removed = True
        del self._nodes[node.graph_id]
        self._set_add_state(node.graph_id, AddState.NOT_ADDED)

    def _require_open(self) -> None:
        if self._is_finalized:
            raise GeError(
                "it has been finalized", where="the session", status=Status.GE_GRAPH_NOT_INIT
            )

    def _find(self, graph_id: int, status: int = Status.GE_GRAPH_GRAPH_NOT_EXIST) -> GraphNode:
        """The caller must `_leave` the node."""
        graph_id = _checked_id(graph_id)
        with self._changed:
            self._require_open()
            if graph_id not in self._nodes:
                raise _unknown(graph_id, status)
            return self._enter(self._nodes[graph_id])

    def _enter(self, node: GraphNode) -> GraphNode:
        node.users += 1
        self._users += 1
        return node

    def _leave(self, node: GraphNode | None) -> None:
        """The last user of a removed graph unloads it, and the very last frees the variables."""
        try:
            if node is not None:
                with self._changed:
                    node.users -= 1
                    is_last = node.is_removed and not node.users
                if is_last:
                    self._residence.unload(node)
        finally:
            with self._changed:
                self._users -= 1
                if self._is_finalized and not self._users:
                    self._store.release()

    @contextmanager
    def _using(self, graph_id: int) -> Iterator[GraphNode]:
        node = self._find(graph_id)
        try:
            with _naming(node):
                yield node
        finally:
            self._leave(node)

    @contextmanager
    def _using_variables(self) -> Iterator[VariableStore]:
        with self._changed:
            self._require_open()
            self._users += 1
        try:
            yield self._store
        except MemoryError:
            status = Status.OUT_OF_MEMORY
            raise GeError("out of memory", where="the variables", status=status) from None
        finally:
            self._leave(None)


@contextmanager
def _naming(node: GraphNode) -> Iterator[None]:
    try:
        yield
    except GeError as error:
        error.at(f"graph {node.graph_id}")
        raise
    except MemoryError:
        status = Status.OUT_OF_MEMORY
        raise GeError("out of memory", where=f"graph {node.graph_id}", status=status) from None


def _refuse(error: BaseException, request: Request) -> None:
    raise error


def _unknown(graph_id: int, status: int = Status.GE_GRAPH_GRAPH_NOT_EXIST) -> ArgumentError:
    return ArgumentError(f"there is no graph {graph_id}", status=status, remedy="add it first")


def _checked_id(graph_id: object) -> int:
    if not isinstance(graph_id, Integral) or isinstance(graph_id, bool) or int(graph_id) < 0:
        raise ArgumentError(f"a graph's id must be an integer from 0 up, not {graph_id!r}")
    return int(graph_id)


def _as_stream(stream: Any) -> int:
    """From a handle as a Driver gives it, or as the raw calls do."""
    if isinstance(stream, ffi.CData):
        return address_of(stream)
    if not isinstance(stream, int) or isinstance(stream, bool) or not 0 <= stream < 1 << 64:
        raise ArgumentError(f"{stream!r} is not the handle of a stream")
    return stream


def _in_order(node: GraphNode, inputs: Inputs) -> list[Any]:
    names = list(node.graph.inputs) if node.graph else []
    wanted = f"the graph's inputs are {', '.join(map(quote, names)) or 'none'}"
    if isinstance(inputs, Mapping):
        if inputs.keys() != set(names):
            raise ArgumentError(f"got {', '.join(map(quote, inputs)) or 'nothing'}, but {wanted}")
        return [inputs[name] for name in names]
    if not isinstance(inputs, list | tuple):
        cause = f"the inputs are a {type(inputs).__name__}"
        raise ArgumentError(cause, remedy="pass a list with one entry for each input")
    if len(inputs) != len(names):
        raise ArgumentError(f"got {len(inputs)} inputs, but {wanted}")
    return list(inputs)


def _copied(item: Any) -> Any:
    """Python's numbers stay as they are, since they take the dtype of their input."""
    item = on_host(item)
    return np.array(item) if hasattr(item, "__array__") else deepcopy(item)
