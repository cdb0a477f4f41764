"""The part of a GraphManager that loads compiled graphs and runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ge.ir.types import Array
from ge.loader import DataBuffer, DavinciModel, PreparedModel
from ge.rt import open_driver
from ge.session.arguments import thread_cap
from ge.session.graph_node import GraphNode
from ge.session.requests import Done, start_thread


class Executor:
    """Runs each graph on a pool of DavinciModels. Subclass it to replace any of its steps.

    The manager loads a graph before it runs it, and never unloads one that is running. It may run
    one graph from several threads at once.
    """

    device, threads = "cpu", None

    def __init__(self, device: str = "cpu", threads: int | None = None) -> None:
        self.device, self.threads = device, thread_cap(threads)

    def load_graph(self, node: GraphNode) -> None:
        assert node.model is not None
        prepared = PreparedModel(node.model, open_driver(self.device))
        node.handle = _Pool(prepared, self.threads, node.variables)

    def unload_graph(self, node: GraphNode) -> None:
        pool, node.handle = node.handle, None
        if isinstance(pool, _Pool):
            pool.release()

    def run_graph(self, node: GraphNode, inputs: Sequence[Any]) -> list[Array]:
        with node.handle.borrow() as instance:
            feeds = dict(zip(node.handle.input_names, inputs, strict=True))
            return list(instance.run(feeds).values())

    def run_graph_with_stream(
        self,
        node: GraphNode,
        stream: int,
        inputs: Sequence[DataBuffer],
        outputs: Sequence[DataBuffer],
    ) -> list[tuple[int, ...]]:
        with node.handle.borrow() as instance:
            return list(instance.execute(inputs, outputs, stream=stream))

    def push_graph(self, node: GraphNode, inputs: Sequence[Any], done: Done) -> None:
        """Start a run, and have `done` called with its outputs or its exception when it ends."""

        def run() -> None:
            done(outcome_of(lambda: self.run_graph(node, inputs)))

        start_thread(run, f"ge-run-{node.graph_id}")


def outcome_of(function: Callable[[], list[Array]]) -> list[Array] | BaseException:
    try:
        return function()
    except BaseException as error:
        return error


class _Pool:
    """It grows to the number of runs that have overlapped."""

    def __init__(
        self, prepared: PreparedModel, threads: int | None, variables: DataBuffer | None
    ) -> None:
        self.input_names = [desc.name for desc in prepared.inputs]
        self._prepared, self._threads, self._variables = prepared, threads, variables
        self._idle: list[DavinciModel] = []
        try:
            self._idle.append(self._grow())
        except BaseException:
            prepared.release()
            raise

    @contextmanager
    def borrow(self) -> Iterator[DavinciModel]:
        try:
            instance = self._idle.pop()
        except IndexError:
            instance = self._grow()
        try:
            yield instance
        finally:
            self._idle.append(instance)

    def release(self) -> None:
        while self._idle:
            self._idle.pop().release()
        self._prepared.release()

    def _grow(self) -> DavinciModel:
        return DavinciModel.load(self._prepared, self._threads, self._variables)
