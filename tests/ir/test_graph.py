"""ComputeGraph keeps its edges consistent."""

import pytest

import ge
from ge.ir.graph import ComputeGraph
from ge.ir.types import FLOAT32, TensorType
from ge.ops.control import NextIteration
from ge.ops.structure import Data, Identity

TYPE = [TensorType(FLOAT32, (2,))]


def chain(graph, *names):
    nodes = [graph.add("input", Data(), [], TYPE)]
    for name in names:
        nodes.append(graph.add(name, Identity(), [nodes[-1].output], TYPE))
    return nodes


def names(graph):
    graph.verify()
    return [node.name for node in graph.nodes()]


def test_a_node_added_late_goes_just_before_its_user():
    graph = ComputeGraph()
    _, first, second, _ = chain(graph, "first", "second", "third")
    late = graph.add("late", Identity(), [first.output], TYPE)
    graph.set_input(second, 0, late.output)
    assert names(graph) == ["input", "first", "late", "second", "third"]


def test_names_may_repeat_and_depth_is_no_limit():
    graph = ComputeGraph()
    nodes = chain(graph, *["same"] * 20_000)
    late = graph.add("late", Data(), [], TYPE)
    graph.add_control_edge(nodes[-1], graph.add("early", Data(), [], TYPE))
    graph.add_control_edge(late, nodes[0])
    assert names(graph)[:3] == ["late", "input", "same"]
    assert len(graph.nodes()) == 20_003


def test_removing_a_node_keeps_the_order_that_it_imposed():
    graph = ComputeGraph()
    after = graph.add("after", Data(), [], TYPE)
    source, middle = chain(graph, "middle")
    graph.add_control_edge(middle, after)
    graph.remove(middle)
    assert after.control_inputs == (source,)
    assert names(graph) == ["input", "after"]


def test_pruning_stops_at_what_is_still_needed():
    graph = ComputeGraph()
    _, shared, _, last = chain(graph, "shared", "only", "last")
    graph.add("other", Identity(), [shared.output], TYPE)
    assert [node.name for node in graph.prune(last)] == ["last", "only"]
    assert names(graph) == ["input", "shared", "other"]


def test_only_a_back_edge_may_close_a_cycle():
    graph = ComputeGraph()
    _, first, second = chain(graph, "first", "second")
    graph.set_input(first, 0, graph.add("next", NextIteration(), [second.output], TYPE).output)
    assert names(graph) == ["input", "first", "second", "next"]
    graph.set_input(first, 0, second.output)
    with pytest.raises(ge.ModelError, match="its own result"):
        graph.nodes()


def test_nodes_are_found_by_the_class_of_their_operator():
    graph = ComputeGraph()
    _, first, second, third = chain(graph, "first", "second", "third")
    assert graph.nodes_of(NextIteration) == []
    graph.set_op(second, NextIteration())
    assert graph.nodes_of(NextIteration) == [second]
    assert graph.nodes_of(Identity) == [first, third]
