"""Turns a ComputeGraph into a GeModel."""

from __future__ import annotations

from collections.abc import Callable

from ge.compiler import emit, memory, schedule
from ge.compiler.options import CompileOptions
from ge.compiler.sizes import Sizes
from ge.engines.base import Engine
from ge.ir.graph import ComputeGraph
from ge.model.ge_model import GeModel
from ge.passes import PIPELINE


def compile_graph(
    graph: ComputeGraph,
    engine: Engine,
    options: CompileOptions | None = None,
    announce: Callable[[str], None] = lambda stage: None,
) -> GeModel:
    """Run every stage. The graph is changed in place; `announce` hears of each stage's start."""
    for name, run in (*PIPELINE, *engine.passes):
        announce(name)
        run(graph)
    announce("choose kernels")
    steps = schedule.make_steps(graph, engine)
    announce("plan memory")
    sizes = Sizes(graph)
    plan = memory.plan_memory(steps, sizes)
    announce("pack weights")
    return emit.build_model(graph.name, engine, steps, plan, sizes)
