"""Runs a list of passes under the caller's options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ge.ir.graph import ComputeGraph


class Pass(NamedTuple):
    name: str  # public: users switch a pass off by it. One that runs twice keeps its name
    run: Callable[[ComputeGraph], bool]


class PassOptions(NamedTuple):
    custom: Sequence[Pass] = ()  # they run first
    disabled: frozenset[str] = frozenset()
    observe: Callable[[str, ComputeGraph], None] | None = None  # sees the graph after each pass


def run_passes(
    graph: ComputeGraph,
    passes: Sequence[Pass],
    options: PassOptions,
    announce: Callable[[str], None] = lambda name: None,
) -> None:
    """Run passes on one graph, and not on its subgraphs."""
    if options.observe:
        options.observe("start", graph)
    for name, run in (*options.custom, *passes):
        if name not in options.disabled:
            announce(name)
            run(graph)
            if options.observe:
                options.observe(name, graph)
