"""The Summary and Save callbacks, which hear of the outputs of training graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ge.errors import ArgumentError
from ge.frontend.graphs import Graph
from ge.ir.types import Array
from ge.session.graph_node import GraphNode
from ge.session.options import is_training
from ge.session.requests import logging_failure

Listener = Callable[[int, dict[str, Array]], object]


def _summaries(graph: Graph, outputs: Sequence[Array]) -> dict[str, Array]:
    named = zip(graph.outputs.items(), outputs, strict=False)
    return {name: array for (name, x), array in named if x.node.type == "Summary"}


def _checkpoint(graph: Graph, outputs: Sequence[Array]) -> dict[str, Array]:
    """By the names of the variables, so that `set_variables` takes it back."""
    if any(node.type not in ("Variable", "Identity", "NoOp") for node in graph.nodes):
        return {}
    found = {}
    for x, array in zip(graph.outputs.values(), outputs, strict=False):
        while x.node.operands:
            x = x.node.operands[0]
        found[x.node.name] = array
    return found


_SELECTIONS = {"Summary": _summaries, "Save": _checkpoint}


class Listeners:
    def __init__(self) -> None:
        self._by_key: dict[str, Listener] = {}

    def register(self, key: str, listener: Listener) -> None:
        if not isinstance(key, str) or key not in _SELECTIONS:
            raise ArgumentError(f"there is no callback {key!r}", remedy='use "Summary" or "Save"')
        if not callable(listener):
            raise ArgumentError(f"the callback is a {type(listener).__name__}, not a function")
        self._by_key = self._by_key | {key: listener}

    def tell(self, node: GraphNode, outputs: Sequence[Array]) -> None:
        """The run must have let go of the variables, since a listener may ask for them."""
        if not (self._by_key and node.graph and is_training(node.options)):
            return
        for key, listener in self._by_key.items():
            if selected := _SELECTIONS[key](node.graph, outputs):
                logging_failure(partial(listener, node.graph_id, selected))
