"""The cases of graph_manager_unittest.cc. States that they preset are reached for real here."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge
from ge import op
from ge.errors import Status
from ge.frontend.graphs import lower
from ge.passes.cleanup import remove_dead_nodes
from ge.session.graph_compiler import type_constants
from ge.session.graph_manager import AddState
from tests.session.support import PATIENCE, Answers, Gated, failing, make_stale

upstream = pytest.mark.upstream
IMAGE = np.ones((1, 3, 4, 4), np.float32)


@pytest.fixture
def manager():
    with ge.GraphManager(executor=Gated()) as opened:
        yield opened


def flatten(index=0):
    return ge.Graph(op.Flatten(op.Data(shape=IMAGE.shape, index=index)))


@upstream("set_and_get_add_graph_flag")
def test_the_add_state_is_kept_by_id(manager):
    manager._set_add_state(1, AddState.ADDING)
    assert (manager._add_state(1), manager._add_state(2)) == (1, 0)


@upstream("test_add_graph_1")
def test_a_graph_is_added_and_marked(manager):
    manager.add_graph(1, graph := flatten())
    assert graph.attrs == {"_graph_has_been_added": True, "_session_graph_id": "-1_1"}
    assert manager._add_state(1) == AddState.ADDED


@upstream("test_add_graph_2")
def test_adding_an_id_again_ignores_the_new_graph(manager):
    manager.add_graph(1, flatten())
    manager.add_graph(1, other := ge.Graph(op.Const(0)))
    assert not other.attrs
    assert manager.run_graph(1, [IMAGE])[0].shape == (1, 48)


@upstream("test_add_graph_3")
def test_two_threads_add_one_graph(manager):
    barrier = threading.Barrier(2)

    def add(graph_id, graph):
        barrier.wait(PATIENCE)
        manager.add_graph(graph_id, graph)

    with ThreadPoolExecutor(2) as pool:
        for graph_id in range(100):
            list(pool.map(add, [graph_id] * 2, [flatten()] * 2))
            assert manager._nodes[graph_id].add_count == 2


@upstream("test_add_graph_4")
def test_a_marked_graph_is_refused(manager):
    graph = flatten()
    graph.attrs["_graph_has_been_added"] = True
    with failing(Status.FAILED, "added before"):
        manager.add_graph(1, graph)


@upstream("test_add_graph_5")
def test_indexes_are_not_renumbered_under_a_shape_range(manager):
    with failing(Status.GRAPH_PARAM_INVALID):
        manager.add_graph(1, graph := flatten(index=1), {"ge.exec.dataInputsShapeRange": "0:[-1]"})
    manager.add_graph(1, graph)
    assert manager.run_graph(1, [IMAGE])[0].shape == (1, 48)


@upstream("test_add_graph_with_copy_1")
def test_a_copy_needs_a_new_id(manager):
    manager.add_graph(1, flatten())
    with failing(Status.GE_GRAPH_GRAPH_ALREADY_EXIST):
        manager.add_graph_with_copy(1, flatten())


@upstream("test_remove_graph_1")
def test_removal_of_an_unknown_and_of_a_running_graph(manager):
    with failing(Status.GE_GRAPH_GRAPH_NOT_EXIST):
        manager.remove_graph(1)
    executor = manager.executor
    executor.gate.clear()
    manager.add_graph(1, flatten())
    future = manager.run_graph_async(1, [IMAGE])
    assert executor.entered.acquire(timeout=PATIENCE)
    manager.remove_graph(1)
    assert executor.events == [("load", 1)]
    executor.gate.set()
    assert future.result(PATIENCE)[0].shape == (1, 48)
    assert executor.events == [("load", 1), ("unload", 1)]


@upstream("test_remove_graph_2")
def test_the_executor_unloads_a_removed_graph(manager):
    for _ in range(2):
        manager.add_graph(1, flatten())
    manager.build_graph(1)
    manager.remove_graph(1)
    assert manager.executor.events == [("load", 1), ("unload", 1)]
    assert manager.is_graph_need_rebuild(1)


@upstream("test_pre_run_thread")
def test_a_request_for_a_graph_that_was_not_added_is_accepted_and_fails(manager):
    future = manager.run_graph_async(1, [])
    assert future.exception(PATIENCE).status == Status.GE_GRAPH_GRAPH_NODE_NULL
    manager.finalize()
    with failing(Status.FAILED, "stopped"):
        manager.run_graph_async(1, [])


@upstream("test_pre_run_thread_2")
def test_requests_without_an_executor_or_a_graph_are_both_answered():
    with ge.GraphManager({"ge.runFlag": 0}) as manager:
        for _ in range(2):
            manager.add_graph(1, flatten())
        manager.build_graph(1)
        manager.executor, answers = None, Answers()
        for graph_id in (1, 2):
            manager.run_graph_async(graph_id, [IMAGE], answers)
    assert answers == [(Status.PARAM_INVALID, []), (Status.GE_GRAPH_GRAPH_NODE_NULL, [])]


@upstream("test_check_incre_build_and_pre_run_1")
def test_a_built_graph_is_not_compiled_again(manager):
    manager.add_graph(1, flatten())
    manager.build_graph(1)
    model = manager._nodes[1].model
    manager.build_graph(1)
    assert manager._nodes[1].model is model
    assert not manager.is_graph_need_rebuild(1)


@upstream("test_check_incre_build_and_pre_run_2")
def test_a_stale_graph_is_not_rebuilt_in_place(manager):
    make_stale(manager, 1)
    with failing(Status.PARAM_INVALID, "stale"):
        manager.build_graph(1)


@upstream("test_check_incre_build_and_pre_run_3")
def test_a_node_without_a_graph_cannot_be_built(manager):
    manager.add_graph(1, flatten())
    manager._nodes[1].graph = None
    with failing(Status.PARAM_INVALID, "no graph to compile"):
        manager.build_graph(1)


@upstream("test_add_graph_with_copy_success")
def test_an_empty_graph_is_copied_and_fails_only_when_built(manager):
    manager.add_graph_with_copy(1, graph := ge.Graph())
    assert (graph.attrs, manager._add_state(1)) == ({}, AddState.ADDED)
    with failing(Status.GE_GRAPH_INIT_FAILED):
        manager.build_graph(1)


@upstream("test_add_graph_with_copy_fail")
def test_the_mark_outlives_removal(manager):
    manager.add_graph(1, graph := flatten())
    manager.remove_graph(1)
    with failing(Status.FAILED):
        manager.add_graph_with_copy(1, graph)


@upstream("test_prerunthread_failed_1")
def test_the_callback_hears_of_a_stale_graph(manager):
    make_stale(manager, 1)
    manager.run_graph_async(1, [], answers := Answers())
    manager.finalize()
    assert answers == [(Status.PARAM_INVALID, [])]


@upstream("test_prerunthread_failed_2")
def test_a_callback_may_stop_the_worker(manager, monkeypatch):
    monkeypatch.setenv("ENABLE_NETWORK_ANALYSIS_DEBUG", "1")
    make_stale(manager, 1)
    answers = Answers()

    def stop(status, outputs):
        manager.finalize()
        answers(status, outputs)

    manager.run_graph_async(1, [], stop).exception(PATIENCE)
    assert answers == [(Status.PARAM_INVALID, [])]
    assert sorted(manager.executor.events[2:]) == [("unload", 1), ("unload", 101)]


@upstream("ChangeAndDeleteConst_success")
def test_training_retypes_constants_and_an_isolated_one_is_removed():
    graph = lower(ge.Graph(op.Relu(op.Data(shape=(1,))), targets=[op.Const(1)]))
    type_constants(graph, {"ge.graphRunMode": "1"})
    assert [node.op.type for node in graph.nodes()] == ["Data", "Relu", "Constant", "NetOutput"]
    assert remove_dead_nodes(graph)
    assert len(graph) == 3
