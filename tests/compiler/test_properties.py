"""Streams, memory and control flow on random graphs. $GE_RANDOM_GRAPHS asks for more of them."""

import copy
import math
import os
import random
from dataclasses import replace

import pytest

from ge.compiler import compile_graph
from ge.compiler.options import CompileOptions, Limits
from ge.engines.cpu import ENGINE
from ge.model.descs import Edge
from ge.model.tasks import TaskType
from ge.verifier import Kind, verify
from tests.compiler import traces
from tests.compiler.random_graphs import VARIABLE_OFFSETS, random_graph
from tests.compiler.support import arena_size, build, device_option, task_counts
from tests.support.graphs import assert_same, interpret, load_model

SEEDS = range(int(os.environ.get("GE_RANDOM_GRAPHS", "8")))
ORDERS = range(13)  # 0 is the ordinary scheduler, with its threads
EVENT_TASKS = (TaskType.EVENT_RECORD, TaskType.EVENT_WAIT)

# These kernels are too quick to be worth parallel streams, unless the compiler is told otherwise.
SLOW_ENGINE = ENGINE._replace(cost=lambda node: 100 * ENGINE.cost(node), wide_cost=math.inf)

# How each graph is made and compiled.
SETTINGS = {
    "labelled": ({}, {}),
    "parallel": ({"labelled": False}, {"cores": 4}),
    "dynamic": ({"dynamic": True}, {}),
    "split": ({"labelled": False}, {"cores": 2, "limits": Limits(tasks_per_stream=96)}),
}


def compiled(seed, setting):
    graph_options, options = SETTINGS[setting]
    graph, _ = random_graph(seed, **graph_options)
    return compile_graph(graph, SLOW_ENGINE, CompileOptions(**options))


@pytest.mark.unverified
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_order_gives_the_results_of_one_stream_without_reuse(seed, setting):
    model = compiled(seed, setting)
    assert list(map(str, verify(model).findings)) == []

    graph, feeds = random_graph(seed, **SETTINGS[setting][0])
    references = [interpret(graph, inputs) for inputs in feeds]
    with load_model(build(graph, single_stream=True, reuse_memory=False)) as plain:
        wanted = [plain.run(inputs) for inputs in feeds]
    for outputs, reference in zip(wanted, references, strict=True):
        assert_same(outputs, reference, tolerance=1e-4)
    with load_model(model) as loaded:
        for order in ORDERS:
            with device_option("order_seed", order):
                for inputs, outputs in zip(feeds, wanted, strict=True):
                    assert_same(loaded.run(inputs), outputs, tolerance=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_variables_change_in_the_same_way_in_every_order(seed):
    def results(**options):
        graph, feeds = random_graph(seed, stateful=True)
        with load_model(build(graph, variable_offsets=VARIABLE_OFFSETS, **options)) as loaded:
            for order in ORDERS:
                with device_option("order_seed", order):
                    outputs = [loaded.run(inputs) for inputs in feeds]
                yield from outputs

    for pair in zip(results(), results(single_stream=True, reuse_memory=False), strict=True):
        assert_same(*pair, tolerance=0)


@pytest.mark.parametrize("setting", ["labelled", "split"])
@pytest.mark.parametrize("seed", SEEDS)
def test_removing_an_event_that_orders_conflicting_accesses_is_caught(seed, setting):
    model = compiled(seed, setting)
    assert not traces.has_race(model, seed)
    events = range(model.attrs["event_num"])
    for event in random.Random(seed).sample(events, min(len(events), 8)):
        tasks = [t for t in model.tasks if t.type not in EVENT_TASKS or t.event_id != event]
        faulty = replace(model, tasks=tasks)
        if Kind.RACE not in {finding.kind for finding in verify(faulty).findings}:
            assert not any(traces.has_race(faulty, run) for run in range(16)), f"event {event}"


def overlappable(model):
    """Each tensor that a kernel reads, with every kernel that starts during its life."""
    ops = {op.id: op for graph in model.graphs for op in graph.ops}
    kernels = {task.kernel.context.op_index for task in model.tasks if task.kernel}
    shared = {edge.producer for op in ops.values() if op.id not in kernels for edge in op.inputs}
    return [
        (edge.producer, other)
        for reader in sorted(kernels)
        for edge in ops[reader].inputs
        if edge.producer in kernels
        for other in range(edge.producer + 1, reader)
        if other in kernels and other not in shared
    ]


def with_output_moved(model, moved, onto):
    """The readers move with it, so that nothing but the overlap is wrong."""
    model = replace(model, graphs=copy.deepcopy(model.graphs), attrs=dict(model.attrs))
    model.attrs["memory_size"] *= 2
    ops = {op.id: op for graph in model.graphs for op in graph.ops}
    (offset,) = ops[moved].output_offsets = ops[onto].output_offsets
    for op in ops.values():
        for port, edge in enumerate(op.inputs):
            if edge == Edge(moved, 0):
                op.input_offsets[port] = offset
    return model


@pytest.mark.parametrize("setting", ["labelled", "parallel"])
@pytest.mark.parametrize("seed", SEEDS)
def test_overlapping_two_live_buffers_is_caught(seed, setting):
    model = compiled(seed, setting)
    task_of = {t.kernel.context.op_index: i for i, t in enumerate(model.tasks) if t.kernel}
    pairs = overlappable(model)
    for live, other in random.Random(seed).sample(pairs, min(len(pairs), 4)):
        findings = verify(with_output_moved(model, other, live)).findings
        if not any(finding.kind is Kind.RACE for finding in findings):
            blamed = {task for f in findings if f.kind is Kind.OVERLAP for task in f.tasks}
            assert blamed & {task_of[live], task_of[other]}


@pytest.mark.unverified
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_random_graphs_reach_what_they_are_meant_to(setting):
    models = [compiled(seed, setting) for seed in range(6)]
    counts = [task_counts(model) for model in models]
    types = {op.type for model in models for graph in model.graphs[1:] for op in graph.ops}
    assert types >= {"If", "Case", "While"}
    assert sum(count["EVENT_WAIT"] > 0 for count in counts) >= 3
    assert any(count["STREAM_ACTIVE"] for count in counts)
    assert any(map(overlappable, models))


def with_buffers_merged(model, moved, onto):
    """Without reuse, every buffer has an offset of its own."""
    model = replace(model, graphs=copy.deepcopy(model.graphs))
    for op in (op for graph in model.graphs for op in graph.ops):
        for offsets in (op.input_offsets, op.output_offsets):
            offsets[:] = [onto + x - moved.start if x in moved else x for x in offsets]
    return model


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sharing_that_the_verifier_accepts_is_harmless(seed):
    graph, feeds = random_graph(seed, labelled=seed % 2)
    model = build(graph, reuse_memory=False)
    with load_model(model) as loaded:
        wanted = [loaded.run(inputs) for inputs in feeds]
    launched = {task.kernel.context.op_index for task in model.tasks if task.kernel}
    ops = (op for graph in model.graphs for op in graph.ops if op.id in launched)
    spans = {traces.span(op.output_offsets[0], op.output_descs[0]) for op in ops}
    buffers = sorted((x for x in spans if x.stop <= arena_size(model)), key=lambda x: x.start)
    pairs = [(a, b) for i, a in enumerate(buffers) for b in buffers[:i][-12:] if len(a) <= len(b)]
    for moved, onto in random.Random(seed).sample(pairs, min(len(pairs), 12)):
        merged = with_buffers_merged(model, moved, onto.start)
        if verify(merged).findings:
            continue
        with load_model(merged) as loaded:
            for order in (1, 2, 3, 4):
                with device_option("order_seed", order):
                    for inputs, outputs in zip(feeds, wanted, strict=True):
                        assert_same(loaded.run(inputs), outputs, tolerance=0)
