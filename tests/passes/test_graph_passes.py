"""The passes that are not sets of rules, and the driver."""

import numpy as np
import pytest

from ge.ops.control import Case, If
from ge.ops.formats import trans_data
from ge.ops.structure import Identity
from ge.passes import PIPELINE, PassOptions
from ge.passes.rewrite import STREAM_LABEL
from tests.passes import patterns as p
from tests.passes.support import ALL_PASSES, SIZES, Storage, nodes_of, optimise, precedes
from tests.support.graphs import GraphBuilder, assert_same, interpret, op_counts, run_compiled


@pytest.fixture
def b():
    return GraphBuilder()


def only(name):
    return [found for found in PIPELINE if found.name == name][:1]


def effect(b):
    return b(Storage(), b.input(1)).producer


def test_dead_nodes_go_but_inputs_and_effects_stay(b):
    x = b.input(3)
    p.tanh(b, p.add(b, p.neg(b, b.input(3)), b.weights(3)))
    b(Storage(), p.sqrt(b, x))
    graph = optimise(b, p.relu(b, x), passes=only("remove_dead_nodes"))
    assert op_counts(graph) == {"Sqrt": 1, "Storage": 1, "Relu": 1}
    assert (len(nodes_of(graph, "Data")), len(nodes_of(graph, "Const"))) == (2, 0)


def test_a_node_that_another_waits_for_is_not_dead(b):
    x = b.input(3)
    b.graph.add_control_edge(p.neg(b, x).producer, (y := p.relu(b, x)).producer)
    assert op_counts(optimise(b, y)) == {"Neg": 1, "Relu": 1}


@pytest.mark.parametrize("size", [3, 50_000])
def test_duplicates_merge_through_equal_constants(b, size):
    x, weights = b.input(size), b.rng.standard_normal(size)
    twins = [p.tanh(b, p.add(b, x, weights.copy())) for _ in range(3)]
    graph = optimise(b, *twins, passes=only("merge_duplicates"))
    assert op_counts(graph) == {"Add": 1, "Tanh": 1}
    assert len(nodes_of(graph, "Const")) == 1


def one_hot(index):
    return np.arange(50_000) == index


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x, i: p.add(b, x, (0.0, -0.0)[i]),
        lambda b, x, i: p.add(b, x, one_hot(i + 1)),
        lambda b, x, i: p.add(b, x, np.zeros((1,) * i)),
        lambda b, x, i: p.pad(b, x, i, 1 - i),
        lambda b, x, i: b(Storage(), x),
    ],
)
def test_nodes_that_differ_or_have_effects_do_not_merge(b, make):
    x = b.input(1)
    graph = optimise(b, make(b, x, 0), make(b, x, 1), passes=only("merge_duplicates"))
    assert list(op_counts(graph).values()) == [2]


@pytest.mark.parametrize("barrier", ["variable", "control edge", "stream"])
def test_twins_stay_apart_across_a_barrier(b, barrier):
    x = b(Storage(), b.input(3)) if barrier == "variable" else b.input(3)
    first, second = p.neg(b, x), p.neg(b, x)
    if barrier == "control edge":
        b.graph.add_control_edge(effect(b), second.producer)
    if barrier == "stream":
        second.producer.attrs[STREAM_LABEL] = "side"
    assert op_counts(optimise(b, first, second))["Neg"] == 2


def test_a_constant_may_be_kept_from_folding(b):
    y = b.node(Identity(), [b.weights(3)]).output
    y = p.neg(b, y)
    y.producer.attrs["no_need_constant_folding"] = True
    assert op_counts(optimise(b, y)) == {"Neg": 1}


@pytest.mark.parametrize("source", ["input", "constant", "producer"])
def test_an_edge_that_orders_nothing_goes(b, source):
    x = b.input(2, 3)
    y = p.relu(b, product := p.dense(b, x))
    before = {"input": x, "constant": b.number(1), "producer": product}[source]
    b.graph.add_control_edge(before.producer, y.producer)
    assert op_counts(optimise(b, y)) == {"FusedMatMul": 1}


def test_an_edge_that_orders_something_stays(b):
    y = p.relu(b, p.dense(b, b.input(2, 3)))
    b.graph.add_control_edge(first := effect(b), y.producer)
    graph = optimise(b, y)
    assert op_counts(graph) == {"FusedMatMul": 1, "Relu": 1, "Storage": 1}
    assert y.producer.control_inputs == (first,)


@pytest.mark.parametrize("is_constant", [True, False])
def test_an_idle_node_hands_its_edges_on(b, is_constant):
    x = b.input(3)
    idle = b.weights(3) if is_constant else b(Identity(), p.neg(b, x))
    first, last, y = effect(b), effect(b), p.add(b, x, idle)
    b.graph.add_control_edge(first, idle.producer)
    b.graph.add_control_edge(idle.producer, last)
    graph = optimise(b, y, passes=only("simplify_control_edges"))
    assert "Identity" not in op_counts(graph)
    assert first in y.producer.control_inputs
    assert first in last.control_inputs
    assert is_constant or precedes(nodes_of(graph, "Neg")[0], last)


def test_edges_do_not_pile_up_along_a_chain(b):
    y = b.input(3)
    for _ in range(50):
        y = b(Identity(), y)
        b.graph.add_control_edge(effect(b), y.producer)
    graph = optimise(b, y)
    assert max(len(node.control_inputs) for node in graph.nodes()) < 10
    (end,) = nodes_of(graph, "NetOutput")
    assert all(precedes(node, end) for node in nodes_of(graph, "Storage"))


def test_the_ordered_read_of_a_variable_stays(b):
    read = b(Identity(), effect(b).output)
    b.graph.add_control_edge(read.producer, last := effect(b))
    optimise(b, p.neg(b, read))
    assert last.control_inputs == (read.producer,)


def test_a_convolution_with_control_edges_still_gets_its_kernel(b):
    inner = p.conv(b, b.input(1, 3, 4, 4))
    b.graph.add_control_edge(first := effect(b), inner.producer)
    b.graph.add_control_edge(inner.producer, last := effect(b))
    graph = optimise(b, p.conv(b, inner))
    assert op_counts(graph) == {"Storage": 2, "TransposeD": 2, "FusedConv2D": 2}
    conv = nodes_of(graph, "FusedConv2D")[0]
    assert (conv.control_inputs, conv.control_outputs) == ((first,), (last,))


def test_stages_get_streams_and_do_not_fuse(b):
    product = p.dense(b, b.input(2, 3))
    values = [product, y := p.relu(b, product), y := p.neg(b, y), p.tanh(b, y)]
    for value, level in zip(values, (0, 1, 1, 2), strict=True):
        value.producer.attrs["_stage_level"] = level
    values[-1].producer.attrs[STREAM_LABEL] = "mine"
    graph = optimise(b, values[-1])
    labels = {n.op.type: n.attrs[STREAM_LABEL] for n in graph.nodes() if n.inputs and n.outputs}
    assert labels == {"FusedMatMul": "stage 0", "FusedElementwise": "stage 1", "Tanh": "mine"}


def branch(b, op, selector, arguments):
    bodies = [
        lambda b, x, y, z: [p.sub(b, x, z)],
        lambda b, x, y, z: [p.neg(b, y) and p.relu(b, z)],
    ]
    return b.call(op, [selector, *arguments], [b.subgraph(arguments, body) for body in bodies])


@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize("op", [If(), Case()])
@pytest.mark.parametrize("repeated", [False, True])
def test_branches_lose_unused_and_repeated_inputs(op, choice, repeated):
    def build():
        b = GraphBuilder()
        selector, x, z = b.input(dtype=np.int32), b.input(3), b.input(3)
        node = branch(b, op, selector, [x, p.tanh(b, x), x if repeated else z])
        b.graph.add_control_edge(first := p.neg(b, z).producer, node)
        return b, node.output, first, b.feeds() | {"x0": np.int32(choice)}

    b, y, first, feeds = build()
    graph = optimise(b, y, feeds=feeds)
    (owner,) = nodes_of(graph, op.type)
    assert (len(owner.inputs), owner.control_inputs) == (2 if repeated else 3, (first,))
    assert "Tanh" not in op_counts(graph)
    b, y, _, feeds = build()
    assert_same(run_compiled(b.finish(y), feeds), interpret(graph, feeds))


@pytest.mark.parametrize("value", [0, 0.5, 1])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_only_a_bool_predicate_is_known_inside_a_branch(b, dtype, value):
    x = b.input(1, dtype=dtype)
    bodies = [b.subgraph([x], lambda b, x: [p.cast(b, x, np.float64)]) for _ in range(2)]
    node = b.call(If(), [p.cast(b, p.reshape(b, x), np.int32), x], bodies)
    (owner,) = nodes_of(optimise(b, node.output, feeds={"x0": np.array([value], dtype)}), "If")
    assert len(owner.inputs) == (1 if dtype is bool else 2)


def test_a_branch_that_reads_a_variable_keeps_its_place(b):
    x = b.input(3)
    node = branch(b, If(), b.input(dtype=bool), [b(Storage(), x), x, x])
    assert node in optimise(b, node.output)


def test_an_input_that_one_branch_reads_stays(b):
    arguments = [b.input(3), b.input(3)]
    bodies = [b.subgraph(arguments, lambda b, *xs, i=i: [xs[i]]) for i in (0, 1)]
    node = b.call(If(), [b.input(dtype=bool), *arguments], bodies)
    assert node in optimise(b, node.output)


def test_a_fused_node_names_only_the_nodes_that_it_stands_for(b):
    y = b.input(1, 4, 3, 3)
    for layer in "abc":
        for name, apply in (("conv", p.conv), ("norm", p.batch_norm), ("relu", p.relu)):
            b.name = f"{layer}/{name}"
            y = apply(b, y)
    last = nodes_of(optimise(b, y), "FusedConv2D")[-1]
    assert (last.name, last.sources) == ("c/conv", ("c/conv", "c/norm", "c/relu"))


LINKS = {
    "products between reshapes": lambda b, x, y: p.reshape(
        b, p.dense(b, y), *((2, 2, 4) if y.rank == 2 else (4, 4))
    ),
    "elementwise": lambda b, x, y: p.add(b, p.tanh(b, y), x),
    "transposes": lambda b, x, y: p.add(b, p.transpose(b, y, 0, 2, 1), x),
    "scales": lambda b, x, y: p.mul(b, p.dense(b, y) if y is x else y, 1.001),
}


@pytest.mark.parametrize("link", LINKS)
def test_the_work_is_linear_in_the_length_of_a_chain(link, monkeypatch):
    def nodes_added(length):
        b = GraphBuilder()
        y = x = b.input(1, 4, 4)
        for _ in range(length):
            y = LINKS[link](b, x, y)
        graph, added = b.finish(y), []
        add = graph.add
        monkeypatch.setattr(graph, "add", lambda *args: added.append(1) or add(*args))
        for _, run in ALL_PASSES:
            run(graph)
        return len(added)

    assert 0 < nodes_added(80) <= 2.2 * nodes_added(40)


def network(b):
    y = p.relu(b, p.batch_norm(b, p.conv(b, p.pad(b, b.input("n", 3, 4, 4), *[0] * 4, *[1] * 4))))
    y = p.pool(b, p.add(b, y, p.hard_swish(b, p.conv(b, y))))
    y = p.transpose(
        b, p.reshape(b, trans_data(b, y, "NCHW", "NC1HWC0"), y.shape[0], 16, 12), 0, 2, 1
    )
    y = p.multi_head(b, p.add(b, p.dense(b, p.norm(b, y), 18), b.weights(18)))
    return p.gelu(b, y), p.cast(b, y, np.float64, np.float32), p.gelu(b, y)


NAMES = sorted({name for name, _ in ALL_PASSES})


@pytest.mark.parametrize("disabled", [*([name] for name in NAMES), NAMES], ids="+".join)
def test_results_are_right_with_any_pass_off(b, disabled):
    graph, feeds = b.finish(*network(b)), b.feeds(**SIZES)
    wanted = interpret(graph, feeds)
    found = run_compiled(graph, feeds, passes=PassOptions(disabled=frozenset(disabled)))
    assert_same(found, wanted, 1e-4)
