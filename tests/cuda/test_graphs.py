"""Models on a card: plans, graphs, faults, and the host's work between graphs."""

import ctypes
import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ge import rt
from ge.dtypes import DataType
from ge.errors import DeviceError, GeError, ShapeError, UnsupportedError
from ge.loader import DataBuffer, DavinciModel, Dump, PreparedModel, card_work
from ge.model.shapes import Opcode
from ge.model.tasks import MemcpyAsyncDef, TaskType
from tests.cuda.plans import Builder, Counts, longs, rolls
from tests.loader.support import Bench
from tests.rt.support import ROOT


def check_rolls(model, length, shift=3):
    x = np.random.default_rng().integers(1 << 60, size=length)
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.roll(x, shift))


def hand_over(builder, event, source, target):
    builder.task(TaskType.EVENT_RECORD, source, event_id=event)
    builder.task(TaskType.EVENT_WAIT, target, event_id=event)


def branches(count):
    """Row i of y is x rolled by 1 + i, on a stream of its own."""
    builder = Builder()
    start = builder.apply("roll", builder.longs("x", 32), params=[1])
    rows = []
    for index in range(count):
        hand_over(builder, 2 * index, 0, 1 + index)
        rows.append(builder.apply("roll", start, params=[index], stream=1 + index))
    for index in range(count):
        hand_over(builder, 2 * index + 1, 1 + index, 0)
    builder.output("y", builder.apply("join", *rows, shape=(count, 32)))
    return builder


def test_a_shape_is_eager_then_captured_then_replayed(card, plans):
    model, counts = card.load(rolls(5)), Counts()
    assert plans.planned[0] == ("roll0", [(DataType.INT64, (5,))] * 2, [1])
    for expected in ({"eager": 1}, {"captured": 1, "replayed": 1}, {"replayed": 1}):
        check_rolls(model, 5)
        counts.expect(**expected)
    assert (len(plans.planned), plans.enqueued) == (3, ["roll0", "roll1", "roll2"] * 2)


def test_a_replay_is_one_launch_and_one_wait(card, plans, mock):
    model = card.load(branches(3))
    for _ in range(2):
        model.run({"x": np.arange(32)})
    names = [b"cuGraphLaunch", b"cuStreamSynchronize", b"cuMemcpyAsync", b"cuMemHostAlloc"]
    before = [mock.mockCalls(name) for name in names]
    model.run({"x": np.arange(32)})
    after = [mock.mockCalls(name) for name in names]
    assert np.subtract(after, before).tolist() == [1, 1, 2, 0]
    assert mock.mockGraphWidth() == 4


@pytest.mark.parametrize("count", [2, 20])
def test_streams_become_branches_with_their_edges(card, plans, count):
    model, counts = card.load(branches(count)), Counts()
    for run in range(4):
        x = np.arange(32) + 100 * run
        expected = [np.roll(x, 1 + index) for index in range(count)]
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected, err_msg=f"run {run}")
    counts.expect(eager=1, captured=1, replayed=3)


@pytest.mark.parametrize("length", [0, 1, 200_000])
def test_host_arrays_of_any_size(card, plans, length):
    model = card.load(rolls("n"))
    for size in (length, 3, length, length):
        check_rolls(model, size)


def test_each_shape_has_its_plans_and_its_graph(card, plans):
    builder = Builder()
    x = builder.longs("x", "n")
    half = builder.compute(Opcode.FLOOR_DIV, x.desc.shape[0], 2)
    builder.output("y", builder.apply("roll", x, params=[half]))
    model, counts = card.load(builder), Counts()
    for length in (8, 4, 6) * 3:
        check_rolls(model, length, length // 2)
    counts.expect(eager=3, captured=3, replayed=6)
    assert [params for _, _, params in plans.planned] == [[4], [2], [3]]


def test_graphs_and_plans_are_bounded(card, cuda, plans, monkeypatch):
    alive = weakref.WeakSet()

    def plan(*arguments):
        alive.add(made := plans(*arguments))
        return made

    monkeypatch.setattr("ge.cuda.plan", plan)
    graphs = cuda.library.mockLiveGraphs if cuda.is_mock else int
    before, model = graphs(), card.load(rolls("n", count=1))
    for length in range(150, 0, -1):
        for _ in range(2):
            check_rolls(model, length, 1)
    assert len(alive) == 128
    assert graphs() - before <= 128
    model.release()
    gc.collect()
    assert (len(alive), graphs()) == (0, before)


def test_a_graph_is_not_replayed_once_its_plans_are_gone(card, plans, monkeypatch):
    monkeypatch.setattr(card_work, "_KEPT_SHAPES", 1)
    model, counts = card.load(rolls("n")), Counts()
    for length in (8, 8, 4, 8):
        check_rolls(model, length)
    counts.expect(eager=3, captured=1, replayed=1)


def test_scratch_starts_as_zeros_and_lasts(card, plans):
    builder = Builder()
    builder.output("y", builder.apply("delay", builder.longs("x", 1)))
    model = card.load(builder)
    assert [model.run({"x": longs([x])})["y"].item() for x in (5, 6, 7, 8)] == [0, 5, 6, 7]


def test_a_plan_that_fails_names_its_node(card, plans):
    builder = Builder()
    builder.output("y", builder.apply("roll", builder.longs("x", 2), params=[-1], name="odd"))
    with pytest.raises(GeError, match=r'(?s)node "odd".*negative'):
        card.load(builder)


def test_a_model_for_cuda_is_refused_elsewhere():
    with Bench(rt.open_driver()) as bench, pytest.raises(UnsupportedError, match="for CUDA"):
        bench.load(rolls(2))


@pytest.mark.parametrize("good_runs", [0, 1])
def test_what_enqueue_raises_reaches_the_caller(card, plans, good_runs):
    def refuse(stream):
        if plans.enqueued[-1] == "roll1":
            raise ShapeError("too wide")

    model = card.load(rolls(4))
    for _ in range(good_runs):
        check_rolls(model, 4)
    plans.before_enqueue, harmless = refuse, plans.before_enqueue
    with pytest.raises(ShapeError, match=r'(?s)node "roll1".*too wide'):
        check_rolls(model, 4)
    plans.before_enqueue = harmless
    for _ in range(3):
        check_rolls(model, 4)


def test_an_interrupt_under_capture_is_not_lost(card, plans):
    def interrupt(stream):
        plans.before_enqueue = harmless
        raise KeyboardInterrupt

    model, harmless = card.load(rolls(4)), plans.before_enqueue
    check_rolls(model, 4)
    plans.before_enqueue = interrupt
    with pytest.raises(KeyboardInterrupt):
        check_rolls(model, 4)
    check_rolls(model, 4)


def test_a_spoiled_capture_is_tried_again(card, cuda, plans):
    model = card.load(branches(2))
    x = np.arange(32)
    expected = model.run({"x": x})["y"]
    harmless, counts = plans.before_enqueue, Counts()
    plans.before_enqueue = lambda stream: cuda.library.cuStreamSynchronize(ctypes.c_uint64(stream))
    np.testing.assert_array_equal(model.run({"x": x + 1})["y"], expected + 1)
    counts.expect(eager=1, failed_captures=1)
    plans.before_enqueue = harmless
    np.testing.assert_array_equal(model.run({"x": x + 2})["y"], expected + 2)
    counts.expect(captured=1, replayed=1)


def test_bad_data_fails_the_task_that_met_it(card, plans):
    builder = Builder()
    value = builder.apply("roll", builder.longs("x", 2), params=[1])
    builder.apply("complain", value, name="picky")
    builder.output("y", value)
    model = card.load(builder)
    for run in range(3):
        assert model.run({"x": longs([run, 0])})["y"].tolist() == [0, run]
        with pytest.raises(DeviceError, match=r'(?s)node "picky".*-7 is bad data') as caught:
            model.run({"x": longs([-7, plans.tag])})
        assert caught.value.status == rt.ACL_ERROR_RT_AICORE_EXCEPTION
    with pytest.raises(DeviceError, match="wrong tag"):
        model.run({"x": longs([0, 3])})


def test_a_hard_fault_in_the_first_run_names_its_node(card, plans, mock):
    def fault(stream):
        if plans.enqueued[-1] == "roll1":
            mock.mockFault(ctypes.c_uint64(stream))

    model = card.load(rolls(4))
    card.callback(mock.mockClearFault)
    plans.before_enqueue = fault
    with pytest.raises(DeviceError, match=r'(?s)node "roll1".*CUDA_ERROR_ILLEGAL_ADDRESS'):
        check_rolls(model, 4)


LATE_FAULT = """
import ctypes, ge.cuda, os
from tests.cuda.card import find_card
from tests.cuda.plans import Plans, longs, rolls
from tests.loader.support import Bench

cuda = find_card()
ge.cuda.plan = plans = Plans(cuda)
model = Bench(cuda.driver).load(rolls(4))
model.run({"x": longs(range(4))})

def fault(stream):
    if plans.enqueued[-1] == "roll1":
        cuda.library.mockFault(ctypes.c_uint64(stream))

plans.before_enqueue = fault
try:
    model.run({"x": longs(range(4))})
except ge.DeviceError as error:
    print(error, flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("blocking", ["0", "1"])
def test_a_later_hard_fault_is_named_when_launches_block(mock, blocking):
    env = os.environ | {"CUDA_LAUNCH_BLOCKING": blocking}
    said = subprocess.check_output([sys.executable, "-c", LATE_FAULT], env=env, cwd=ROOT, text=True)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in said
    assert ('node "roll1"' in said) == (blocking == "1")
    assert ("CUDA_LAUNCH_BLOCKING=1" in said) == (blocking == "0")


def test_host_kernels_lie_between_graphs(card, plans):
    builder = Builder()
    first = builder.apply("roll", builder.longs("x", "n"), params=[1])
    negated, copied = (builder.tensor(first.desc.shape, "int64") for _ in range(2))
    builder.python("Neg", [first], [negated])
    copy = builder.op("MemcpyAsync", [negated], [copied])
    builder.task(TaskType.MEMCPY_ASYNC, memcpy_async=MemcpyAsyncDef(op_index=copy.id))
    builder.output("y", builder.apply("roll", copied, params=[1]))
    model, counts = card.load(builder), Counts()
    for run, length in enumerate((40, 4, 40, 40)):
        x = np.arange(length) + run
        np.testing.assert_array_equal(model.run({"x": x})["y"], -np.roll(x, 2))
    counts.expect(eager=4, captured=2, replayed=4)


def test_device_buffers_share_one_graph(card, plans):
    model, stream, counts = card.load(rolls(3)), card.stream(), Counts()
    targets = [card.buffer(24) for _ in range(4)]
    for run, target in enumerate(targets):
        source = card.buffer(24)
        card.driver.write(source.address, longs([run, 1, 2]))
        model.execute([source], [DataBuffer(*target)], stream=stream if run % 2 else None)
    model.synchronize(stream)
    for run, target in enumerate(targets):
        assert card.driver.read(target.address, 24) == longs([run, 1, 2]).tobytes()
    counts.expect(eager=1, captured=1, replayed=3)


def test_a_dump_sees_each_result(card, plans):
    seen = []
    model = card.load(rolls(3), dump=Dump(lambda tensor: seen.append(tensor.array.tolist())))
    model.run({"x": longs([1, 2, 3])})
    assert seen == [[3, 1, 2], [2, 3, 1], [1, 2, 3]]


def test_profiles_are_timed_on_the_card(card, plans):
    model, counts = card.load(rolls(100_000)), Counts()
    card.driver.model_set_profiling(model.streams.model, True)
    for run in range(3):
        check_rolls(model, 100_000)
        times = card.driver.model_profile(model.streams.model)
        assert [(time.task_id, time.runs) for time in times] == [(0, 1), (1, 1), (2, 1)]
        assert all(time.total == time.end - time.start > 0 for time in times), (run, times)
        assert times[0].start < times[1].start < times[2].start, (run, times)
    counts.expect(eager=1, captured=1, replayed=2)


def test_instances_run_from_several_threads(card, plans):
    prepared = PreparedModel(rolls("n").build(), card.driver)
    card.callback(prepared.release)

    def work(_):
        with DavinciModel.load(prepared) as model:
            for length in (9, 5) * 5:
                check_rolls(model, length)

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(8)))) == 8
