"""Every rewrite rule fires where it should, declines where it must, and keeps the results."""

import itertools

import pytest

from ge.engines.cpu import ENGINE
from ge.passes import PIPELINE
from ge.passes.dump import format_graph
from ge.passes.rewrite import STREAM_LABEL, Rules
from tests.passes import (  # noqa: F401  (they add to the two tables)
    attention_cases,
    integer_cases,
    lowering_cases,
)
from tests.passes.cases import DECLINES, FIRES
from tests.passes.support import (
    ALL_PASSES,
    SIZES,
    MutableInputs,
    Storage,
    nodes_of,
    optimise,
    precedes,
    without,
)
from tests.support.graphs import GraphBuilder, assert_same, interpret, run_compiled


def rules_of(passes):
    return {e.rule.__name__ for _, run in passes if isinstance(run, Rules) for e in run.entries}


ENGINE_RULES = rules_of(ENGINE.passes) | (rules_of(ENGINE.variants) - rules_of(PIPELINE))


def cases(table):
    return [pytest.param(*row, id=f"{row[0]}-{i}") for i, row in enumerate(table)]


each_that_fires = pytest.mark.parametrize(("rule", "remaining", "case"), cases(FIRES))


def outputs_of(case, b):
    outputs = case(b)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def passes_for(rule):
    return ALL_PASSES if rule in ENGINE_RULES else PIPELINE


def optimised(case, passes):
    b = GraphBuilder()
    return optimise(b, *outputs_of(case, b), passes=passes)


def working(graph):
    idle = ("Data", "Const", "NetOutput", "Storage")
    return [node for node in graph.nodes() if node.op.type not in idle]


def history(case, passes):
    """The graph after each pass, since a later one may do what an earlier one left undone."""
    b = GraphBuilder()
    graph, texts = b.finish(*outputs_of(case, b)), []
    for _, run in passes:
        run(graph)
        texts.append(format_graph(graph))
    return texts


def test_every_rule_has_cases():
    assert rules_of(ALL_PASSES) == {row[0] for row in FIRES} == {row[0] for row in DECLINES}


@each_that_fires
def test_fires(rule, remaining, case):
    passes = passes_for(rule)
    assert sorted(node.op.type for node in working(optimised(case, passes))) == sorted(remaining)
    assert history(case, passes) != history(case, without(rule, passes))


@pytest.mark.parametrize(("rule", "case"), cases(DECLINES))
def test_declines(rule, case):
    optimised(case, ALL_PASSES)
    assert history(case, ALL_PASSES) == history(case, without(rule, ALL_PASSES))


@each_that_fires
def test_any_intermediate_may_be_an_output(rule, remaining, case):
    for index in itertools.count():
        b = GraphBuilder()
        outputs = outputs_of(case, b)
        if index >= len(nodes := working(b.graph)):
            break
        optimise(b, *outputs, nodes[index].output)


@each_that_fires
def test_the_reader_of_a_variable_stays_as_it_is(rule, remaining, case):
    b = MutableInputs()
    outputs = outputs_of(case, b)

    def readers():
        return {
            node: node.op for node in working(b.graph) if any(x.is_mutable for x in node.operands)
        }

    before = readers()
    optimise(b, *outputs, disabled=["read_variables_in_place"])  # which drops needless copies
    assert readers() == before


@each_that_fires
def test_control_edges_keep_their_order(rule, remaining, case):
    for index in itertools.count():
        b = GraphBuilder()
        outputs = outputs_of(case, b)
        if index >= len(nodes := working(b.graph)):
            break
        first, last = (b(Storage(), b.input(1)).producer for _ in range(2))
        b.graph.add_control_edge(first, nodes[index])
        b.graph.add_control_edge(nodes[index], last)
        graph = optimise(b, *outputs, last.output)
        (end,) = nodes_of(graph, "NetOutput")
        assert precedes(first, last)
        waiting = {node for node in graph.nodes() if precedes(first, node)} - {last}
        assert end in first.control_outputs or waiting & {y.producer for y in end.operands}


@each_that_fires
def test_new_nodes_keep_the_stream_label(rule, remaining, case):
    b = GraphBuilder()
    outputs = outputs_of(case, b)
    for node in working(b.graph):
        node.attrs[STREAM_LABEL] = "side"
    graph = optimise(b, *outputs, passes=passes_for(rule))
    assert [node.attrs.get(STREAM_LABEL) for node in working(graph)] == ["side"] * len(remaining)


@each_that_fires
def test_the_device_agrees(rule, remaining, case):
    b = GraphBuilder()
    graph, feeds = b.finish(*outputs_of(case, b)), b.feeds(**SIZES)
    wanted = interpret(graph, feeds)
    assert_same(run_compiled(graph, feeds), wanted)
