"""Adding, building, running and removing graphs, on one thread and on several."""

import gc
import random
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ge
from ge import op
from ge.errors import Status
from ge.loader import DataBuffer
from ge.session import requests
from tests.session.support import PATIENCE, Answers, Gated, X, counting, failing, scaling


def test_inputs_come_as_a_list_or_by_name(session):
    session.add_graph(0, scaling())
    assert_array_equal(session.run_graph(0, [X]), [2 * X])
    assert_array_equal(session.run_graph(0, {"x": X[:1]}), [2 * X[:1]])
    for inputs in ([], [X, X], X, {"z": X}, [X.T], [X.astype(np.float64)], ["text"]):
        with pytest.raises(ge.GeError, match="graph 0"):
            session.run_graph(0, inputs)


def test_bad_ids_and_unknown_graphs(session):
    for call in (session.build_graph, session.run_graph, session.remove_graph):
        with failing(Status.GE_GRAPH_GRAPH_NOT_EXIST):
            call(7)
        for graph_id in ("a", -1, None, [], 1.0):
            with failing(Status.PARAM_INVALID):
                call(graph_id)


def test_the_first_call_fixes_the_types_that_the_graph_leaves_open(session):
    session.add_graph(0, scaling(shape=None))
    with pytest.raises(ge.ModelError, match="shape is not known"):
        session.build_graph(0)
    assert_array_equal(session.run_graph(0, [np.int64([1, 2])]), [[2, 4]])
    with pytest.raises(ge.GeError):
        session.run_graph(0, [np.int64([1, 2, 3])])


def test_a_failed_add_changes_nothing_and_can_be_retried(session):
    graph = scaling()
    with failing(Status.FAILED):
        session.add_graph(0, None)
    with failing(Status.GE_GRAPH_OPTIONS_INVALID):
        session.add_graph(0, graph, {"ge.runFlag": "2"})
    session.add_graph(0, graph)
    assert graph.attrs["_session_graph_id"] == f"{session.session_id}_0"
    session.add_graph(1, graph.copy())
    assert_array_equal(session.run_graph(0, [X]), session.run_graph(1, [X]))


def test_a_removed_id_is_free_while_its_old_graph_still_runs(session):
    session.executor = executor = Gated()
    executor.gate.clear()
    session.add_graph(0, scaling(2))
    old = [session.run_graph_async(0, [X]) for _ in range(3)]
    session.remove_graph(0)
    session.add_graph(0, scaling(3))
    executor.gate.set()
    assert_array_equal(session.run_graph(0, [X]), [3 * X])
    assert_array_equal([future.result(PATIENCE) for future in old], [[2 * X]] * 3)
    assert executor.events.count(("unload", 0)) == 1


def test_finalize_reports_a_running_graph_and_unloads_it_afterwards(session):
    session.executor = executor = Gated()
    executor.gate.clear()
    session.add_graph(0, counting())
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.run_graph, 0)
        assert executor.entered.acquire(timeout=PATIENCE)
        with failing(Status.GE_GRAPH_GRAPH_IS_RUNNING):
            session.finalize()
        executor.gate.set()
        assert run.result(PATIENCE) == [1]
    assert executor.events[-1] == ("unload", 0)
    for call in (lambda: session.add_graph(1, scaling()), session.get_variables):
        with failing(Status.GE_GRAPH_NOT_INIT):
            call()


def test_a_forgotten_session_frees_the_device(driver):
    gc.collect()
    before, session = driver.live_counts(), ge.Session()
    session.add_graph(0, counting())
    session.run_graph(0)
    del session
    gc.collect()
    assert driver.live_counts() == before


def test_idle_graphs_make_room_and_are_loaded_again(session, driver):
    session.executor = executor = Gated()
    x = op.Data(shape=(1024, 1024))
    graph, feed = ge.Graph(op.ReduceSum(op.Exp(x), [0, 1])), [np.zeros((1024, 1024), np.float32)]
    for graph_id in range(2):
        session.add_graph_with_copy(graph_id, graph)
    free, total = driver.memory_info()
    session.build_graph(0)
    needed, limit = free - driver.memory_info()[0], driver.get_option("max_memory")
    driver.set_option("max_memory", total - free + needed * 3 // 2)
    try:
        for graph_id in (1, 0):
            assert session.run_graph(graph_id, feed) == [1 << 20]
    finally:
        driver.set_option("max_memory", limit)
    assert executor.events == [("load", 0), ("unload", 0), ("load", 1), ("unload", 1), ("load", 0)]


def test_runs_on_a_stream_are_ordered_with_other_uses_of_the_variables(session, driver):
    total = op.Variable(np.zeros_like(X), name="total")
    session.add_graph(0, ge.Graph(op.AssignAdd(total, op.Data(shape=X.shape))))
    streams = [driver.stream_create() for _ in range(2)]
    source, result = (DataBuffer(driver.malloc(X.nbytes), X.nbytes) for _ in range(2))
    driver.write(source.address, X)
    for stream in streams * 5:
        assert session.run_graph_with_stream_async(0, stream, [source], [result]) == [X.shape]
    assert_array_equal(session.get_variables()["total"], 10 * X)
    driver.stream_synchronize(streams[-1])
    assert driver.read(result.address, X.nbytes) == (10 * X).tobytes()
    for arguments in (
        (streams[0], [X], [result]),
        (streams[0], [source], [DataBuffer(result.address, 4)]),
        ("stream", [source], [result]),
        (12345, [source], [result]),
    ):
        with pytest.raises(ge.GeError):
            session.run_graph_with_stream_async(0, *arguments)
    assert_array_equal(session.run_graph(0, [X]), [11 * X])
    for stream, buffer in zip(streams, (source, result), strict=True):
        driver.stream_destroy(stream)
        driver.free(buffer.address)


def test_each_request_is_answered_once_and_no_failure_stops_the_queue(session, caplog):
    session.add_graph(0, scaling())
    session.add_graph(1, ge.Graph())
    answers = Answers()
    calls = (7, [X]), (0, [X]), (1, []), (0, []), (0, [X.T]), (0, [X])
    session.run_graph_async(0, [X], lambda status, outputs: 1 / 0)
    futures = [session.run_graph_async(*call, answers) for call in calls]
    session.finalize()
    statuses = [f.exception().status if f.exception() else Status.SUCCESS for f in futures]
    assert sorted(answers.statuses) == sorted(statuses)
    assert statuses[:4] == [
        *(Status.GE_GRAPH_GRAPH_NODE_NULL, Status.SUCCESS),
        *(Status.GE_GRAPH_INIT_FAILED, Status.PARAM_INVALID),
    ]
    assert statuses[4] != Status.SUCCESS
    assert all(bool(outputs) == (status == Status.SUCCESS) for status, outputs in answers)
    assert_array_equal(futures[-1].result(), [2 * X])
    assert "ZeroDivisionError" in caplog.text


def test_requests_keep_their_order_and_their_inputs(session, monkeypatch):
    monkeypatch.setattr(requests, "QUEUE_DEPTH", 4)
    v = op.Variable(0, name="v")
    session.add_graph(0, ge.Graph(targets=[op.Assign(v, op.Data(shape=(), dtype="int32"))]))
    session.add_graph(1, ge.Graph(v))
    answers, buffer = Answers(), np.zeros((), np.int32)
    for number in range(50):
        buffer[()] = number
        session.run_graph_async(0, [buffer])
        session.run_graph_async(1, [], answers)
    session.finalize()
    assert [int(outputs[0]) for _, outputs in answers] == list(range(50))


def test_each_add_admits_one_more_run_and_a_queued_one_can_be_cancelled(session):
    session.executor = executor = Gated()
    executor.gate.clear()
    for _ in range(2):
        session.add_graph(0, scaling())
    futures = [session.run_graph_async(0, [X], answers) for answers in [Answers()] * 3]
    assert all(executor.entered.acquire(timeout=PATIENCE) for _ in range(2))
    cancelled = session.run_graph_async(0, [X], answers := Answers())
    assert [future.running() for future in futures] == [True, True, False]
    assert cancelled.cancel()
    executor.gate.set()
    session.finalize()
    assert answers == [(Status.FAILED, [])]
    assert_array_equal([future.result() for future in futures], [[2 * X]] * 3)


def test_a_callback_may_run_queue_and_remove_its_graph(session):
    session.add_graph(0, counting())
    seen = []

    def callback(status, outputs):
        seen.extend([*outputs, *session.run_graph(0), session.run_graph_async(0)])
        session.remove_graph(0)

    session.run_graph_async(0, [], callback).result(PATIENCE)
    assert [*seen[:2], *seen[2].result(PATIENCE)] == [1, 2, 3]


def test_a_careless_executor_cannot_answer_twice(session):
    class Careless(ge.Executor):
        def push_graph(self, node, inputs, done):
            done([X])
            done([])
            raise RuntimeError

    session.executor = Careless()
    session.add_graph(0, scaling())
    session.run_graph_async(0, [X], answers := Answers())
    session.finalize()
    assert answers.statuses == [Status.SUCCESS]


def test_a_program_ends_only_when_its_requests_are_answered():
    program = """
import ge
session = ge.Session()
session.add_graph(0, ge.Graph(ge.op.AssignAdd(ge.op.Variable(0), 1)))
for _ in range(3):
    session.run_graph_async(0, [], lambda status, outputs: print(status, *outputs))
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (ended.stdout, ended.stderr) == ("0 1\n0 2\n0 3\n", "")


@pytest.mark.unverified
def test_eight_threads_add_run_and_remove_graphs_10000_times(session):
    """Threads fight over ids. Each id always gets the same graph, and every run adds to a count."""
    graphs = [
        ge.Graph(
            op.Mul(op.Data(shape=(None, 3)), graph_id),
            targets=[op.AssignAdd(op.Variable(0, name=f"runs{graph_id % 2}"), 1)]
            * (graph_id % 3 > 0),
        )
        for graph_id in range(12)
    ]
    absent = Status.GE_GRAPH_GRAPH_NOT_EXIST, Status.GE_GRAPH_GRAPH_NODE_NULL
    added, threads = [], threading.active_count()

    def work(seed):
        chance, runs = random.Random(seed), np.zeros(len(graphs), int)
        for _ in range(1250):
            graph_id, x = chance.randrange(len(graphs)), X[: chance.randint(1, 2)] + seed
            try:
                match chance.choices("arsfb", (3, 1, 8, 4, 1))[0]:
                    case "a":
                        session.add_graph(graph_id, graph := graphs[graph_id].copy())
                        added.append(weakref.ref(graph))
                        continue
                    case "r":
                        session.remove_graph(graph_id)
                        continue
                    case "b":
                        session.build_graph(graph_id)
                        continue
                    case "s":
                        outputs = session.run_graph(graph_id, [x])
                    case "f":
                        outputs = session.run_graph_async(graph_id, [x]).result(PATIENCE)
            except ge.GeError as error:
                if error.status in absent:
                    continue
                raise
            assert_array_equal(outputs, [graph_id * x])
            runs[graph_id] += 1
        return runs

    with ThreadPoolExecutor(8) as pool:
        runs = sum(pool.map(work, range(8), timeout=5 * PATIENCE))
    assert runs.sum() > 4000
    runs[::3] = 0
    assert session.get_variables() == {"runs0": runs[::2].sum(), "runs1": runs[1::2].sum()}
    session.finalize()
    for thread in threading.enumerate():
        if thread.name.startswith("ge-"):
            thread.join(PATIENCE)
    gc.collect()
    assert threading.active_count() == threads
    assert not any(graph() for graph in added)
