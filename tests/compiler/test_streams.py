"""Parallel streams, events and splitting."""

import numpy as np
import pytest

import ge
from ge.compiler.options import Limits
from ge.compiler.stream_allocator import Cut
from ge.model.descs import Edge, GraphDesc, OpDesc
from ge.ops.elementwise import Add
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import SoftmaxV2
from ge_native.ordering import Order
from tests.compiler.support import build, compile_and_check, device_option, task_counts
from tests.support.graphs import GraphBuilder


def branches(count, depth, width=32):
    b = GraphBuilder()
    x, ends = b.input(width, width), []
    for _ in range(count):
        y = x
        for _ in range(depth):
            y = b(SoftmaxV2(), b(BatchMatMulV2(), y, b.weights(width, width, scale=3)))
        ends.append(y)
    total = ends[0]
    for y in ends[1:]:
        total = b(Add(), total, y)
    return b.finish(total), b.feeds()


def test_independent_branches_share_the_cores_evenly():
    model = compile_and_check(*branches(4, 50), cores=2)
    loads = np.bincount([task.stream_id for task in model.tasks])
    assert len(loads) == 2
    assert loads.min() > 0.9 * loads.max()
    assert model.attrs["event_num"] <= 2


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4, 50), {"cores": 1}),
        ((4, 50), {"cores": 2, "single_stream": True}),
        ((1, 50), {"cores": 2}),
        ((2, 2, 4), {"cores": 2}),  # too little work to wake a core for
        ((4, 3, 256), {"cores": 2}),  # each kernel fills the cores by itself
    ],
)
def test_one_stream_where_more_would_not_pay(shape, options):
    graph, _ = branches(*shape)
    assert build(graph, **options).attrs["stream_num"] == 1


def test_stream_labels_are_honoured():
    graph, feeds = branches(2, 2)
    products = [node for node in graph.nodes() if node.op.type == "BatchMatMulV2"]
    products[0].attrs["_stream_label"] = products[3].attrs["_stream_label"] = "side"
    model = compile_and_check(graph, feeds)
    labelled = [op for op in model.graphs[0].ops if "_stream_label" in op.attrs and op.inputs]
    assert [op.stream_id for op in labelled] == [1, 1]


def test_a_graph_longer_than_a_stream_is_split_and_stays_right():
    with device_option("max_tasks", 1024):
        model = compile_and_check(*branches(1, 600), limits=Limits(tasks_per_stream=1024))
    assert model.attrs["stream_num"] == 4
    assert task_counts(model)["EVENT_WAIT"] == 3


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (Limits(streams=3, tasks_per_stream=30), "streams, but the device allows 3"),
        (Limits(events=2, tasks_per_stream=30), "events, but the device allows 2"),
    ],
)
def test_a_model_that_cannot_fit_fails_to_compile(limits, message):
    with pytest.raises(ge.UnsupportedError, match=message):
        build(branches(1, 50)[0], limits=limits)


def reachable(streams, edges):
    count = len(streams)
    matrix = np.triu(np.equal.outer(streams, streams), 1)
    for first, second in edges:
        matrix[first, second] = True
    for middle in range(count):
        matrix |= np.outer(matrix[:, middle], matrix[middle])
    return matrix


@pytest.mark.parametrize("seed", range(30))
def test_events_order_every_dependency_and_none_is_implied(seed):
    rng = np.random.default_rng(seed)
    streams = rng.integers(0, 4, 30).tolist()
    after = [rng.integers(0, i, rng.integers(4)).tolist() if i else [] for i in range(30)]
    order = Order(streams, after, {})
    wanted = reachable(streams, [(u, v) for v, before in enumerate(after) for u in before])
    assert np.array_equal(reachable(streams, order.events), wanted)
    assert np.array_equal([[order.before(u, v) for v in range(30)] for u in range(30)], wanted)
    for event in order.events:
        assert not reachable(streams, set(order.events) - {event})[event]


def make_ops(*rows):
    """Each row is a name, a stream, the names of its inputs, and attributes."""
    ids = {row[0]: index for index, row in enumerate(rows)}
    return {
        name: OpDesc(
            name,
            attrs.pop("type", "Test"),
            ids[name],
            stream,
            [Edge(ids[x], 0) for x in inputs],
            attrs=attrs,
        )
        for name, stream, inputs, attrs in rows
    }


@pytest.mark.upstream("test_split_streams_active")
def test_an_op_that_starts_a_label_also_starts_the_piece_split_from_it():
    chain = [(f"X{i}", 2, [f"X{i - 1}" if i else "C"], {}) for i in range(400)]
    ops = make_ops(
        ("A", 0, [], {}),
        ("B", 1, ["A"], {"_active_label_list": ["1"]}),
        ("C", 2, ["A"], {"_stream_label": "1"}),
        ("D", 1, ["B"], {}),
        ("E", 2, ["X399"], {}),
        ("F", 2, ["D", "E"], {}),
        *chain,
    )
    allocator = ge.StreamAllocator([GraphDesc("g", list(ops.values()))], tasks_per_stream=1024)
    allocator.set_active_streams_by_label()
    allocator.update_active_streams(allocator.split_streams())
    allocator.set_active_streams_for_loop()
    assert 3 in allocator.specific_activated_streams
    assert ops["B"].attrs["active_stream_list"] == [ops["E"].stream_id, 3] == [2, 3]


@pytest.mark.upstream("test_update_active_streams_for_subgraph")
def test_a_subgraph_starts_a_piece_unless_its_origin_is_started_already():
    ops = make_ops(
        ("case", 0, [], {}),
        ("first", 0, [], {"subgraph_first_active": True, "active_stream_list": [0]}),
        ("second", 0, [], {"subgraph_first_active": True, "active_stream_list": [1]}),
    )
    allocator = ge.StreamAllocator([GraphDesc(name, [op]) for name, op in ops.items()])
    cuts = [Cut(0, 2, None, ops["first"]), Cut(-1, 3, None, ops["second"])]
    allocator.update_active_streams_for_subgraphs(cuts)
    assert ops["first"].attrs["active_stream_list"] == [0]
    assert ops["second"].attrs["active_stream_list"] == [1, 3]
    assert allocator.specific_activated_streams == {3}


def allocate(ops, **options):
    launched = ge.StreamAllocator([GraphDesc("g", list(ops.values()))], **options).allocate()
    assert [op.id for op in launched] == list(range(len(launched)))
    return [(op.type if op.type != "Test" else op.name, op.stream_id) for op in launched]


def test_an_activation_after_the_producer_needs_no_event():
    ops = make_ops(
        ("producer", 0, [], {}),
        ("starter", 0, [], {"_active_label_list": ["L"]}),
        ("consumer", 1, ["producer"], {"_stream_label": "L"}),
        ("join", 0, ["consumer"], {}),
    )
    assert allocate(ops) == [
        *(("producer", 0), ("starter", 0), ("consumer", 1)),
        *(("Send", 1), ("Recv", 0), ("join", 0)),
    ]


def test_a_split_branch_of_a_stream_switch_starts_its_own_pieces():
    chain = [(f"X{i}", 1, [], {"_stream_label": "L"}) for i in range(6)]
    ops = make_ops(("switch", 0, [], {"type": "StreamSwitch", "_active_label_list": ["L"]}), *chain)
    assert allocate(ops, tasks_per_stream=12)[4:7] == [("X3", 1), ("StreamActive", 1), ("X4", 2)]
    assert ops["switch"].attrs["active_stream_list"] == [1]


def test_a_back_edge_restarts_the_streams_that_its_switch_has_waited_for():
    ops = make_ops(
        ("work", 0, [], {}),
        ("more", 1, [], {}),
        ("switch", 2, [], {"type": "StreamSwitch", "_active_label_list": ["again"]}),
        ("back", 3, [], {"is_loop_active": True, "_stream_label": "again"}),
    )
    ops["back"].control_inputs = [ops["switch"].id]
    assert allocate(ops).count(("Recv", 2)) == 2
    assert ops["back"].attrs["active_stream_list"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"_active_label_list": ["nobody"]}, "no op has the stream label"),
        ({"active_stream_list": [0]}, "its own stream"),
        ({"is_loop_active": True}, "no StreamSwitch"),
    ],
)
def test_impossible_activations_are_refused(attrs, message):
    with pytest.raises(ge.ModelError, match=message):
        allocate(make_ops(("op", 0, [], attrs)))
