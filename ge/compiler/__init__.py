"""Turns a ComputeGraph into a GeModel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ge.compiler import collectives, emit, memory, streams
from ge.compiler.options import CompileOptions
from ge.compiler.schedule import Schedule
from ge.compiler.sizes import Sizes
from ge.compiler.source_names import note_source_tensors
from ge.engines.base import Choice, Engine, Launch, Reference
from ge.ir.graph import ComputeGraph, Node
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.passes import control_flow, dataflow, run_passes, variables

Announce = Callable[[str], None]


def compile_graph(
    graph: ComputeGraph,
    engine: Engine,
    options: CompileOptions | None = None,
    announce: Announce = lambda stage: None,
) -> GeModel:
    """Run every stage. The graph is changed in place; `announce` hears of each stage's start."""
    options = options or CompileOptions()
    if options.reference_kernels:
        engine = engine._replace(select=partial(_select_reference, engine.select))
    with collection_paused():
        note_source_tensors(graph)
        graphs = _optimise(graph, engine, options, announce)
        announce("choose kernels")
        schedule = Schedule(graph, engine, options)
        announce("assign streams")
        streams.assign_streams(schedule, engine, options)
        announce("plan memory")
        sizes = Sizes(graphs)
        plan = memory.plan_memory(schedule, sizes, options.reuse_memory)
        announce("write tasks and weights")
        model = emit.build_model(schedule, plan, sizes, engine, options.limits)
        schedule.clear()
        return model


def _select_reference(select: Callable[[Node], Choice], node: Node) -> Choice:
    choice = select(node)
    return Reference() if isinstance(choice, Launch) and not choice.library else choice


def _optimise(
    root: ComputeGraph, engine: Engine, options: CompileOptions, announce: Announce
) -> list[ComputeGraph]:
    """Run the passes on a graph and then on its subgraphs. Gives all that are left."""
    graphs = [root]
    communicates = collectives.give_turns(root)
    for graph in graphs:
        for lower in (
            variables.snapshot_variables,
            dataflow.structure_control_flow,
            control_flow.inline_known_branches,
            control_flow.prepare_subgraphs,
        ):
            if lower(graph) and options.passes.observe:
                options.passes.observe(lower.__name__, graph)
        if communicates:
            collectives.keep_turns(graph)
        run_passes(graph, engine.pipeline, options.passes, announce)
        graphs += [subgraph for node in control_flow.owners(graph) for subgraph in node.subgraphs]
    return graphs
