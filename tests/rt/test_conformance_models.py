"""What every driver does alike, through rt* calls alone: models and their control flow."""

import operator
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ge import rt
from tests.rt.support import fails_with

CONDITIONS = [operator.eq, operator.ne, operator.gt, operator.ge, operator.lt, operator.le]


def hand_over(rig, source, target):
    event = rig.event()
    rig.driver.event_record(event, source)
    rig.driver.stream_wait_event(target, event)
    rig.driver.event_reset(event, target)


@pytest.fixture
def rig_with_immediates(rig, request):
    if rig.generation == "2025":
        request.applymarker(pytest.mark.xfail(reason="the 2025 ABI has no immediate switches"))
    return rig


def test_tasks_are_captured_and_args_are_read_by_each_run(rig):
    model, cell = rig.model(), rig.cells(0)
    (stream,) = model.streams
    rig.driver.fusion_start(stream)
    args = rig.launch("append", stream, cell, cell, 1)
    assert rig.driver.model_last_task(model.handle) == (1, rig.driver.stream_id(stream))
    rig.driver.fusion_end(stream)
    rig.driver.end_graph(model.handle, stream)
    rig.append(stream, cell, 9)
    model.load()
    assert rig.read(cell) == [0]
    model.run(2)
    rig.write(args + 16, 2)
    model.run()
    assert rig.read(cell) == [112]


def test_a_run_is_ordered_in_its_stream(rig):
    model, cell = rig.model(), rig.cells(0)
    rig.append(model.streams[0], cell, 2)
    model.load()
    stream = rig.stream()
    release = rig.hold(stream)
    rig.append(stream, cell, 1)
    rig.driver.model_execute(model.handle, stream)
    rig.append(stream, cell, 3)
    release()
    rig.driver.stream_synchronize(stream)
    rig.append(model.runner, cell, 4)
    model.run()
    assert rig.read(cell) == [12342]


def test_events_order_a_models_streams(rig):
    model, cell = rig.model(3), rig.cells(0)
    a, b, c = model.streams
    for digit, (source, target) in enumerate([(c, a), (a, b), (b, c)], 1):
        rig.append(source, cell, digit)
        hand_over(rig, source, target)
    rig.append(c, cell, 4)
    model.load().run(4)
    assert rig.read(cell) == [int("1234" * 4)]


def test_a_model_and_plain_streams_can_share_events(rig):
    model, cell, inward, outward = rig.model(), rig.cells(0), rig.event(), rig.notify()
    (bound,) = model.streams
    rig.driver.stream_wait_event(bound, inward)
    rig.append(bound, cell, 2)
    rig.call("rtNotifyRecord", outward, bound)
    runner, before, after = rig.stream(), rig.stream(), rig.stream()
    rig.call("rtNotifyWait", outward, after)
    rig.append(after, cell, 3)
    rig.driver.model_execute(model.load().handle, runner)
    rig.append(before, cell, 1)
    rig.driver.event_record(inward, before)
    rig.driver.stream_synchronize(after)
    assert rig.read(cell) == [123]


def test_a_copy_through_cells_follows_them(rig):
    model, data = rig.model(), rig.cells(1, 2, 0, 0)
    cells = rig.cells(data, data + 16)
    kind = rt.RT_MEMCPY_ADDR_DEVICE_TO_DEVICE
    rig.driver.memcpy_async(cells + 8, 8, cells, 8, kind, model.streams[0])
    model.load().run()
    rig.write(cells, data + 8, data + 24)
    model.run()
    assert rig.read(data, 4) == [1, 2, 1, 2]
    rig.write(cells, data, data + 25)
    with fails_with("PARAM_INVALID"):
        model.run()


@pytest.mark.parametrize("data_type", [rt.RT_SWITCH_INT32, rt.RT_SWITCH_INT64])
def test_stream_switch(rig, data_type):
    for condition, holds in enumerate(CONDITIONS):
        model, cell, values = rig.model(1, 1), rig.cells(0), rig.cells(0, 0)
        head, target = model.streams
        rig.driver.stream_switch(values, condition, values + 8, target, head, data_type)
        rig.append(head, cell, 1)
        rig.append(target, cell, 2)
        model.load()
        for left in (-1, 0, 1, 1 << 32):
            rig.write(cell, 0)
            rig.write(values, left)
            model.run()
            seen = 0 if left >> 32 == 1 and data_type == rt.RT_SWITCH_INT32 else left
            assert rig.read(cell) == [2 if holds(seen, 0) else 1]


def test_stream_switch_n(rig):
    model, cell, key = rig.model(1, 2), rig.cells(0), rig.cells(0, 0)
    head, *targets = model.streams
    rig.driver.stream_switch_n(key, [[1, 8], [1, 16]], targets, head)
    for digit, stream in enumerate(model.streams, 1):
        rig.append(stream, cell, digit)
    model.load()
    for row in ([1, 16], [2, 8], [1, 8]):
        rig.write(key, *row)
        model.run()
    assert rig.read(cell) == [312]


def test_a_model_may_write_the_cells_of_its_own_copy(rig):
    model, data, source = rig.model(), rig.cells(1, 2, 0), rig.shared_cell()
    (stream,) = model.streams
    target, other = rig.shared_cell(), rig.cells(data + 8)
    rig.write(source, data)
    rig.write(target, data + 16)
    rig.driver.memcpy_async(source, 8, other, 8, rt.RT_MEMCPY_DEVICE_TO_DEVICE, stream)
    rig.driver.memcpy_async(target, 8, source, 8, rt.RT_MEMCPY_ADDR_DEVICE_TO_DEVICE, stream)
    model.load().run()
    assert rig.read(data, 3) == [1, 2, 2]


def test_a_loop_of_streams(rig):
    model, count, limit = rig.model(1, 1), rig.cells(0), rig.cells(1000)
    test, body = model.streams
    rig.driver.stream_switch(count, rt.RT_LESS, limit, body, test, rt.RT_SWITCH_INT64)
    rig.append(test, count, 7)
    rig.launch("add", body, count, 1)
    rig.driver.stream_active(test, body)
    model.load().run()
    assert rig.read(count) == [10007]


def test_switches_against_immediates(rig_with_immediates):
    rig = rig_with_immediates
    model, count = rig.model(1, 1), rig.cells(0)
    head, tail = model.streams
    top = rig.label(model, head)
    rig.driver.label_set(top, head)
    rig.launch("add", head, count, 1)
    rig.call("rtLabelSwitch", count, rt.RT_LESS, 500, top, head)
    rig.call("rtStreamSwitch", count, rt.RT_EQUAL, 500, tail, head)
    rig.append(tail, count, 7)
    model.load().run()
    assert rig.read(count) == [5007]


def test_label_switch_by_index(rig):
    model, cell, index, table = rig.model(1, 1), rig.cells(0), rig.cells(0), rig.memory(60)
    head, side = model.streams
    labels = [rig.label(model, head), rig.label(model, head), rig.label(model, side)]
    end = rig.label(model, head)
    rig.driver.label_list_copy(labels, table, 60)
    rig.driver.label_switch_by_index(index, 3, table, head)
    rig.append(side, cell, 9)
    for digit, (label, stream) in enumerate(zip(labels, (head, head, side), strict=True), 1):
        rig.driver.label_set(label, stream)
        rig.append(stream, cell, digit)
        rig.driver.label_goto(end, stream)
    with fails_with("LABEL_CONTEXT"):
        model.load()
    rig.driver.label_set(end, head)
    rig.append(head, cell, 0)
    model.load()
    for choice in (1, 2, 0):
        rig.write(index, choice)
        model.run()
    assert rig.read(cell) == [203010]
    rig.write(index, 3)
    with fails_with("PARAM_INVALID"):
        model.run()


def test_exit_is_the_end_of_the_data(rig):
    model, cell = rig.model(), rig.cells(0)
    rig.append(model.streams[0], cell, 1)
    rig.driver.model_exit(model.handle, model.streams[0])
    rig.append(model.streams[0], cell, 2)
    with fails_with("END_OF_SEQUENCE"):
        model.load().run()
    assert rig.read(cell) == [1]


def test_abort_stops_an_endless_loop(rig):
    model, count = rig.model(2), rig.cells(0)
    for stream in model.streams:
        top = rig.label(model, stream)
        rig.driver.label_set(top, stream)
        rig.launch("add", stream, count, 1)
        rig.call("rtLabelGoto", top, stream)
    model.load()
    rig.driver.model_abort(model.handle)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(model.run)
        while rig.read(count) == [0]:
            time.sleep(0.001)
        rig.driver.model_abort(model.handle)
        with fails_with("MODEL_ABORT_NORMAL"):
            run.result()
    stream = rig.stream()
    release = rig.hold(stream)
    rig.driver.model_execute(model.handle, stream)
    rig.driver.model_abort(model.handle)
    release()
    with fails_with("MODEL_ABORT_NORMAL"):
        rig.driver.stream_synchronize(stream)


def test_a_model_runs_again_after_a_failure(rig):
    model, cell, culprit = rig.model(2), rig.cells(0), rig.cells(5)
    first, second = model.streams
    rig.launch("fail", first, culprit, blocks=8)
    rig.launch("busy", second, 1_000_000)
    rig.append(second, cell, 1)
    hand_over(rig, second, first)
    rig.append(first, cell, 2)
    model.load()
    with fails_with("AICORE_EXCEPTION"):
        model.run()
    rig.write(culprit, -1)
    rig.write(cell, 0)
    model.run(2)
    assert rig.read(cell) == [1212]


def test_misuse_of_a_model_is_refused(rig):
    model, other, plain = rig.model(), rig.model(), rig.stream()
    (bound,) = model.streams
    host_args = rt.ffi.new("int64_t[2]")
    with fails_with("MODEL_EXECUTE"):
        model.run()
    with fails_with("PARAM_INVALID"):
        rig.driver.kernel_launch(rig.stubs["add"], 1, rt.address_of(host_args), 16, bound)
    for mistake in (
        lambda: rig.driver.stream_destroy(bound),
        lambda: rig.driver.model_bind_stream(other.handle, bound),
        lambda: rig.driver.model_unbind_stream(other.handle, bound),
        lambda: rig.driver.end_graph(model.handle, plain),
        lambda: rig.driver.stream_active(bound, plain),
        lambda: rig.driver.model_execute(other.load().handle, bound),
        lambda: rig.launch("empty", other.streams[0]),
    ):
        with fails_with("STREAM_MODEL"):
            mistake()
    rig.driver.stream_active(plain, bound)
    with fails_with("STREAM_MODEL"):
        model.load()


def test_an_unbound_stream_is_plain_again(rig):
    model, cell = rig.model(), rig.cells(0)
    (stream,) = model.streams
    rig.append(stream, cell, 1)
    rig.driver.model_execute(model.load().handle, rig.stream())
    rig.driver.model_unbind_stream(model.handle, stream)
    rig.append(stream, cell, 2)
    rig.driver.stream_synchronize(stream)
    assert rig.read(cell) == [12]


def test_dump_buffers_are_checked(rig):
    model, buffer = rig.model(), rig.memory(64)
    rig.call("rtModelExecutorSet", model.handle, rt.EXECUTOR_TS)
    rig.call("rtDatadumpInfoLoad", buffer, 64)
    rig.call("rtDumpAddrSet", model.handle, buffer, 64, 0)
    with fails_with("PARAM_INVALID"):
        rig.call("rtDatadumpInfoLoad", buffer, 65)
    with fails_with("PARAM_INVALID"):
        rig.call("rtDumpAddrSet", model.handle, buffer, 65, 0)
