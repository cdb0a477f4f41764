"""Which built graphs are on the device, and what each run must hold while it lasts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

from ge import rt
from ge.errors import ArgumentError, GeError, Status, quote
from ge.ir.types import Array
from ge.loader import DataBuffer
from ge.session.executor import Executor
from ge.session.graph_node import GraphNode
from ge.session.requests import Outcome, Request
from ge.session.variable_store import VariableStore

Result = TypeVar("Result")

_SHORTAGES = (
    Status.ACL_ERROR_GE_MEMORY_ALLOCATION,
    rt.ACL_ERROR_RT_MEMORY_ALLOCATION,
    rt.ACL_ERROR_RT_NO_STREAM_RESOURCE,
    rt.ACL_ERROR_RT_NO_EVENT_RESOURCE,
)


class Residence:
    """A graph is loaded when it is needed. Idle ones make room, and come back on their next run."""

    def __init__(self, store: VariableStore) -> None:
        self.executor: Executor | None = None
        self._store = store
        self._loaded: dict[GraphNode, Executor] = {}  # each stays with the one that loaded it

    def stale_variables(self, node: GraphNode) -> list[str]:
        return [name for name, slot in node.slots.items() if self._store.slot(name) != slot]

    def require_fresh(self, node: GraphNode) -> None:
        if names := self.stale_variables(node):
            raise ArgumentError(
                f"it is stale: the variable {quote(names[0])} is now stored in another format",
                remedy="remove it, and add graph.copy() in its place",
            )

    def run(self, node: GraphNode, inputs: Sequence[Any]) -> list[Array]:
        executor = self.begin(node)
        try:
            return self._with_room(lambda: executor.run_graph(node, inputs))
        finally:
            self.end(node)

    def run_on_stream(
        self,
        node: GraphNode,
        stream: int,
        inputs: Sequence[DataBuffer],
        outputs: Sequence[DataBuffer],
    ) -> list[tuple[int, ...]]:
        executor = self.begin(node, on_stream=True)
        try:
            with self._store.in_order_on(stream) if node.slots else nullcontext():
                return executor.run_graph_with_stream(node, stream, inputs, outputs)
        finally:
            self.end(node)

    def push(self, node: GraphNode, inputs: Sequence[Any], request: Request) -> None:
        def done(outcome: Outcome) -> None:
            if isinstance(outcome, GeError):
                outcome.at(f"graph {node.graph_id}")
            request.answer(outcome)

        executor = self.begin(node)
        request.cleanup.append(lambda: self.end(node))
        executor.push_graph(node, inputs, done)

    def begin(self, node: GraphNode, *, on_stream: bool = False) -> Executor:
        """Load the graph, and keep it and its variables in place until `end`."""
        if node.slots:
            self._store.access.acquire(exclusive=node.writes_variables or on_stream)
        try:
            if node.slots and not on_stream:
                self._store.await_streams()
            self.require_fresh(node)
            with node.load_lock:
                executor = self._load(node)
                node.executions += 1
            return executor
        except BaseException:
            if node.slots:
                self._store.access.release()
            raise

    def end(self, node: GraphNode) -> None:
        with node.load_lock:
            node.executions -= 1
        if node.slots:
            self._store.access.release()

    def unload(self, node: GraphNode) -> None:
        with node.load_lock:
            if (executor := self._loaded.pop(node, None)) is not None:
                executor.unload_graph(node)

    def _load(self, node: GraphNode) -> Executor:
        region = self._store.region if node.slots else None
        if node.variables != region:
            self.unload(node)
        if node not in self._loaded:
            if (executor := self.executor) is None:
                raise ArgumentError("there is no executor to load it")
            node.variables = region
            self._with_room(lambda: executor.load_graph(node))
            self._loaded[node] = executor
        return self._loaded[node]

    def _with_room(self, work: Callable[[], Result]) -> Result:
        """Both a load and a run get their memory before they compute anything, so may retry."""
        while True:
            try:
                return work()
            except GeError as error:
                if error.status not in _SHORTAGES or not any(map(self._evict, list(self._loaded))):
                    raise

    def _evict(self, node: GraphNode) -> bool:
        if not node.load_lock.acquire(blocking=False):
            return False
        try:
            if is_idle := not node.executions and node in self._loaded:
                self.unload(node)
            return is_idle
        finally:
            node.load_lock.release()
