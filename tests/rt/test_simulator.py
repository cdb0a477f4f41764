"""The simulator's checks, its reports and its extensions."""

import os
import random
import threading
import time

import pytest

from ge import rt
from ge.errors import ArgumentError
from ge.rt import address_of, ffi, host, tables
from tests.rt.support import fails_with


def test_device_names():
    assert rt.open_driver("cpu") is rt.open_driver("cpu:0") is not rt.open_driver("cpu:1")
    for name in ("gpu", "cpu:", "cpu:-1", "cpu:x", "cpu:99999999999", "", None):
        with pytest.raises(ArgumentError, match="no device"):
            rt.open_driver(name)
    with fails_with("INVALID_DEVICEID"):
        rt.open_driver("cpu:64")


def test_raw_calls_return_numbers_and_keep_a_text():
    assert rt.rtStreamDestroy(ffi.NULL) == rt.ACL_ERROR_RT_INVALID_HANDLE
    assert b"live stream" in ffi.string(rt.geGetLastError())
    assert {"rtMalloc", "RT_MEMORY_HBM", "geSetOption"} <= set(dir(rt))
    assert not hasattr(rt, "rtAbsent")


def test_no_call_crashes_on_nulls_or_on_handles_of_the_wrong_kind(sim):
    """Pointers to the caller's own memory are null here, since no runtime could check them."""
    ends_something = {"rtSetDevice", "rtDeviceReset", "rtProcessReport", "rtConfigureCall"}
    generator, table = random.Random(0), sim.driver.table
    stale = sim.driver.event_create()
    sim.driver.event_destroy(stale)
    for name in sorted(set(tables.function_names("geDriverTable")) - ends_something):
        function = getattr(table, name)
        takes_names = "Launch" in name or name in ("rtFunctionRegister", "rtSetupArgument")
        # AddressSanitizer maps the range of handles, without access, so a copy would accept one.
        may_fault = "Memcpy" in name and "libasan" in os.environ.get("LD_PRELOAD", "")
        for handle in [0] if takes_names or may_fault else [0, stale]:
            args = [
                ffi.cast(t, handle if t.cname == "void *" else 0)
                if t.kind in ("pointer", "function")
                else ffi.cast(t, generator.choice([0, 1, 2**32 - 1]))
                for t in ffi.typeof(function).args
            ]
            code = function(*args)
            assert code == 0 or rt.error_name(code).startswith("ACL_ERROR_RT_"), name
    table.rtStreamSynchronize(ffi.NULL)


def test_host_data_that_is_not_mapped_is_refused(sim):
    sim.call("rtConfigureCall", 1, 0, sim.stream())
    with fails_with("PARAM_INVALID", "not mapped"):
        sim.call("rtSetupArgument", 8, 8, 0)
    sim.call("rtLaunch", sim.stubs["empty"])
    with fails_with("PARAM_INVALID", "not mapped"):
        sim.call("rtLabelListCpy", 8, 1, sim.memory(20), 20)


def test_only_the_documented_features_are_missing(sim):
    for name in (
        "rtFftsTaskLaunch",
        "rtModelBindQueue",
        "rtFreeHostSharedMemory",
        "rtDebugRegister",
    ):
        arity = len(ffi.typeof(getattr(sim.driver.table, name)).args)
        with fails_with("FEATURE_NOT_SUPPORT", "does not support"):
            sim.call(name, *[0] * arity)


@pytest.mark.parametrize(
    ("option", "make", "error"),
    [
        ("max_streams", "stream", "NO_STREAM_RESOURCE"),
        ("max_events", "event", "NO_EVENT_RESOURCE"),
        ("max_notifies", "notify", "NO_NOTIFY_RESOURCE"),
        ("max_models", "model", "NO_MODEL_RESOURCE"),
    ],
)
def test_limits_on_handles(sim, option, make, error):
    sim.option(option, 0)
    with fails_with(error, "limit is 0"):
        getattr(sim, make)()


def test_limits_on_tasks_and_memory(sim):
    (stream,) = sim.model().streams
    sim.option("max_tasks", 2)
    sim.launch("empty", stream)
    sim.launch("empty", stream)
    with fails_with("STREAM_TASK_FULL"):
        sim.launch("empty", stream)
    assert sim.driver.max_streams_and_tasks()[1] == 2
    free, total = sim.driver.memory_info()
    sim.option("max_memory", total - free + 100)
    sim.memory(60)
    with fails_with("MEMORY_ALLOCATION", "41 bytes .* 40 free"):
        sim.memory(41)
    with fails_with("PARAM_INVALID"):
        sim.driver.set_option("cores", 0)
    with pytest.raises(ArgumentError, match="max_streams"):
        sim.driver.set_option("colour", 1)


def test_objects_of_different_devices_do_not_mix(sim):
    model, event, handles = sim.model().load(), sim.event(), ffi.new("void *[2]")
    opened = []
    hook = ffi.callback("rtDeviceStateCallback", lambda *change: opened.append(change))
    sim.call("rtRegDeviceStateCallback", b"test", hook)
    sim.callback(sim.call, "rtRegDeviceStateCallback", b"test", 0)
    assert rt.rtCtxCreate(handles, 0, 6) == rt.rtStreamCreate(handles + 1, 0) == 0
    with fails_with("STREAM_CONTEXT", "device 0.*device 6"):
        sim.driver.event_record(event, address_of(handles[1]))
    with fails_with("STREAM_CONTEXT"):
        sim.driver.model_execute(model.handle, address_of(handles[1]))
    assert rt.rtCtxDestroy(handles[0]) == 0
    assert opened == [(6, True), (6, False)]


def test_a_failure_names_its_task_and_has_the_kernels_text(sim):
    model = sim.model()
    sim.launch("empty", model.streams[0])
    sim.launch("fail", model.streams[0], sim.cells(99), blocks=100)
    with fails_with("AICORE_EXCEPTION", "task 1 on stream .*block 99 objects") as caught:
        model.load().run()
    stream_id = sim.driver.stream_id(model.streams[0])
    assert caught.value.task == (stream_id, 1, 0, 42, "block 99 objects")


def cross_waits(sim, first, second):
    """Issue two waits that each come before the other's record, and give the expected report."""
    events = sim.event(), sim.event()
    for stream, event in zip((first, second), events, strict=True):
        sim.driver.stream_wait_event(stream, event)
    for stream, event in zip((second, first), events, strict=True):
        sim.driver.event_record(event, stream)
    ids = zip(
        map(sim.driver.stream_id, (first, second)), map(sim.driver.event_id, events), strict=True
    )
    return "deadlock" + "".join(f"(?=.*stream {s} waits at task 0 for event {e})" for s, e in ids)


def test_a_deadlock_inside_a_model_is_reported_without_waiting(sim):
    sim.option("deadlock_ms", 2**32 - 1)
    model = sim.model(2)
    report = cross_waits(sim, *model.streams)
    model.load()
    for _ in range(2):
        with fails_with("MODEL_EXECUTE", report):
            model.run()


def test_a_deadlock_of_plain_streams_is_reported_and_cleared(sim):
    sim.option("deadlock_ms", 10)
    streams, cell = (sim.stream(), sim.stream()), sim.cells(0)
    report = cross_waits(sim, *streams)
    sim.append(streams[0], cell, 1)
    for stream in streams:
        with fails_with("WAIT_TIMEOUT", report):
            sim.driver.stream_synchronize(stream)
    sim.append(streams[0], cell, 2)
    sim.driver.stream_synchronize(streams[0])
    assert sim.read(cell) == [2]


def test_queued_runs_that_wait_for_nobody_are_reported(sim):
    sim.option("deadlock_ms", 10)
    model, streams = sim.model(), [sim.stream() for _ in range(3)]
    sim.call("rtNotifyWait", sim.notify(), model.streams[0])
    model.load()
    for stream in streams:
        sim.driver.model_execute(model.handle, stream)
    for stream in streams:
        with fails_with("MODEL_EXECUTE", "for notify"):
            sim.driver.stream_synchronize(stream)


def test_more_runs_may_wait_than_there_are_threads_for_streams(sim):
    sim.option("cores", 1)
    model, event, streams = sim.model(), sim.event(), [sim.stream() for _ in range(24)]
    sim.driver.stream_wait_event(model.streams[0], event)
    model.load()
    for stream in streams:
        sim.driver.model_execute(model.handle, stream)
    sim.driver.event_record(event, sim.stream())
    for stream in streams:
        sim.driver.stream_synchronize(stream)


def test_changing_a_model_does_not_hang_behind_a_stalled_run(sim):
    sim.option("deadlock_ms", 10)
    model, stalled, free = sim.model().load(), sim.stream(), sim.stream()
    sim.driver.stream_wait_event(stalled, sim.event())
    for stream in (stalled, free):
        sim.driver.model_execute(model.handle, stream)
    sim.driver.model_unbind_stream(model.handle, model.streams[0])
    with fails_with("WAIT_TIMEOUT"):
        sim.driver.stream_synchronize(stalled)


def test_another_thread_may_release_a_stalled_wait(sim):
    sim.option("deadlock_ms", 60_000)
    waiting, other, event, cell = sim.stream(), sim.stream(), sim.event(), sim.cells(0)
    sim.driver.stream_wait_event(waiting, event)
    sim.append(waiting, cell, 1)
    timer = threading.Timer(0.05, sim.driver.event_record, (event, other))
    timer.start()
    sim.driver.stream_synchronize(waiting)
    timer.join()
    assert sim.read(cell) == [1]


@pytest.mark.parametrize("in_model", [False, True])
def test_waiting_for_a_slow_model_is_no_deadlock(sim, in_model):
    sim.option("deadlock_ms", 10 * in_model)
    model, other, event, started = sim.model(), sim.model(), sim.event(), sim.cells(0)
    waiting = other.streams[0] if in_model else sim.stream()
    sim.driver.stream_wait_event(waiting, event)
    sim.launch("add", model.streams[0], started, 1)
    sim.launch("observe", model.streams[0], sim.memory(32), 50_000)
    sim.driver.event_record(event, model.streams[0])
    runner = threading.Thread(target=model.load().run)
    runner.start()
    while sim.read(started) == [0]:
        runner.join(0.001)
    if in_model:
        other.load().run()
    sim.driver.stream_synchronize(waiting)
    runner.join()
    sim.call("rtEventQuery", event)


def test_an_event_follows_the_model_that_records_it(sim):
    sim.option("order_seed", 1)
    waiting, recording, event, cell = sim.model(), sim.model(), sim.event(), sim.cells(0)
    sim.driver.stream_wait_event(waiting.streams[0], event)
    sim.append(recording.streams[0], cell, 1)
    sim.driver.event_record(event, recording.streams[0])
    sim.driver.model_execute(recording.load().handle, sim.stream())
    sim.driver.event_synchronize(event)
    assert sim.read(cell) == [1]


def test_an_event_forgets_a_model_that_is_gone(sim):
    sim.option("deadlock_ms", 60_000)
    model, stream, event, gone = sim.model(), sim.stream(), sim.event(), sim.driver.model_create()
    sim.driver.model_bind_stream(gone, stream)
    sim.driver.event_record(event, stream)
    sim.driver.model_destroy(gone)
    sim.driver.stream_wait_event(model.streams[0], event)
    timer = threading.Timer(0.02, sim.driver.event_record, (event, stream))
    timer.start()
    model.load().run()
    timer.join()


def test_an_early_wait_means_the_next_record_under_every_seed(sim):
    waiting, recording, other = (sim.stream() for _ in range(3))
    sim.option("order_seed", 0)
    for seed in range(1, 21):
        event, cell = sim.event(), sim.cells(0)
        sim.driver.set_option("order_seed", seed)
        sim.driver.stream_wait_event(waiting, event)
        sim.append(waiting, cell, 2)
        sim.append(recording, cell, 1)
        sim.driver.event_record(event, recording)
        sim.driver.event_reset(event, recording)
        if seed > 10:
            sim.driver.event_record(event, other)
        sim.call("rtDeviceSynchronize")
        assert sim.read(cell) == [12]


@pytest.mark.parametrize("ahead", [1, 2, 4])
@pytest.mark.parametrize("resets_itself", [True, False])
def test_a_stream_may_wait_for_several_records_ahead(sim, resets_itself, ahead):
    """Notifies order every step, so that the event's flag alone would give this result too."""
    waiting, recording, other = (sim.stream() for _ in range(3))
    resetting = waiting if resets_itself else other
    seen, cleared, done = (sim.notify() for _ in range(3))
    sim.option("order_seed", 0)
    for seed in range(1, 7):
        event, cell = sim.event(), sim.cells(0)
        sim.driver.set_option("order_seed", seed)
        for step in range(3 + ahead):
            if step < 4:
                sim.driver.stream_wait_event(waiting, event)
                sim.append(waiting, cell, 2)
                sim.call("rtNotifyRecord", seen, waiting)
                sim.call("rtNotifyWait", seen, resetting)
                sim.driver.event_reset(event, resetting)
                sim.call("rtNotifyRecord", cleared, resetting)
                sim.call("rtNotifyWait", cleared, waiting)
                sim.call("rtNotifyRecord", done, waiting)
            if step >= ahead - 1:
                sim.append(recording, cell, 1)
                sim.driver.event_record(event, recording)
                sim.call("rtNotifyWait", done, recording)
        sim.call("rtDeviceSynchronize")
        assert sim.read(cell) == [12121212]


def test_a_timed_wait_gives_up(sim):
    sim.option("deadlock_ms", 60_000)
    stream = sim.stream()
    sim.call("rtNotifyWaitWithTimeOut", sim.notify(), stream, 1)
    deadline = time.monotonic() + 30
    while rt.rtStreamQuery(rt.pointer(stream)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    with fails_with("WAIT_TIMEOUT", "within 1 s"):
        sim.driver.stream_synchronize(stream)


def test_a_model_notices_what_was_released_after_its_load(sim):
    model, args = sim.model(), sim.driver.malloc(4 << 20)
    sim.driver.kernel_launch(sim.stubs["empty"], 1, args, 8, model.streams[0])
    model.load().run()
    sim.driver.free(args)
    with fails_with("PARAM_INVALID", "released since the load"):
        model.run()

    model = sim.model()
    image = sim.driver.binary_register(rt.GE_DEV_BINARY_MAGIC_HOST, sim.table, sim.table_size)
    sim.driver.function_register(image, 1, "fleeting", "empty")
    sim.driver.kernel_launch(1, 1, 0, 0, model.streams[0])
    sim.driver.binary_unregister(image)
    with fails_with("KERNEL_LOOKUP", '"empty" is not registered'):
        model.load().run()


def test_an_event_leaves_a_failure_for_its_stream_too(sim):
    stream, event = sim.stream(), sim.event()
    for block in (0, 1):
        sim.launch("fail", stream, sim.cells(block), blocks=2)
        sim.driver.event_record(event, stream)
        with fails_with("AICORE_EXCEPTION", f"block {block}"):
            sim.driver.event_synchronize(event)
        sim.driver.event_synchronize(event)
    with fails_with("AICORE_EXCEPTION"):
        sim.driver.stream_synchronize(stream)
    sim.driver.stream_synchronize(stream)


def test_an_ascend_binary_registers_but_does_not_run(sim):
    stream = sim.stream()
    image = sim.driver.binary_register(rt.RT_DEV_BINARY_MAGIC_ELF, sim.table, 8)
    sim.callback(sim.driver.binary_unregister, image)
    sim.driver.function_register(image, 1, "vendor", "te_conv")
    sim.driver.kernel_launch(1, 1, 0, 0, stream)
    with fails_with("FEATURE_NOT_SUPPORT", "te_conv.*Ascend chip"):
        sim.driver.stream_synchronize(stream)


def test_host_ranges(sim):
    buffer, device = ffi.new("int64_t[]", [1, 2]), sim.cells(7, 8)
    copy = rt.RT_MEMCPY_DEVICE_TO_DEVICE
    whole = sim.driver.host_register(address_of(buffer), 16)
    with fails_with("PARAM_INVALID", "read-only"):
        sim.driver.memcpy(whole.address, 8, device, 8, copy)
    half = sim.driver.host_register(address_of(buffer), 8, writable=True)
    sim.driver.memcpy(half.address, 8, device, 8, copy)
    assert sim.read(whole.address, 2) == list(buffer) == [7, 2]
    sim.driver.host_unregister(whole)
    with fails_with("PARAM_INVALID", "past the end"):
        sim.read(half.address, 2)
    sim.driver.host_unregister(half)
    with fails_with("INVALID_HANDLE"):
        sim.driver.host_unregister(half)


def test_sm_desc_is_checked_and_passed_on(sim):
    stream, row, desc = sim.stream(), sim.memory(32), sim.cells(*[0] * 34)
    sim.write(desc, row)
    sim.launch("observe", stream, row, sm_desc=desc)
    sim.driver.stream_synchronize(stream)
    assert sim.read(row, 4)[2] == desc
    sim.write(desc, 64)
    with fails_with("PARAM_INVALID", "L2 mirror"):
        sim.launch("observe", stream, row, sm_desc=desc)


def test_block_count_can_change_after_the_load(sim):
    model, cells = sim.model(), sim.cells(0, 0, 0)
    sim.launch("add", model.streams[0], cells, 1)
    model.load().run()
    sim.driver.set_block_dim(model.streams[0], 0, 3)
    model.run()
    assert sim.read(cells, 3) == [2, 1, 1]
    with fails_with("PARAM_INVALID"):
        sim.driver.set_block_dim(model.streams[0], 1, 3)


def test_super_kernel_runs_members_in_order_with_their_own_blocks(sim):
    model, cells, culprit = sim.model(), sim.cells(0, 0, 0), sim.cells(-1)
    members = [("add", 3, [cells, 4]), ("append", 1, [cells, cells, 2]), ("fail", 2, [culprit])]
    entries, launches = [], []
    for name, blocks, words in members:
        entries += [sim.driver.function_address(sim.stubs[name]) // 4, sim.cells(*words)]
        launches += [blocks | 8 * len(words) << 32, 0]
    args = sim.cells(sim.cells(*entries), 48, sim.cells(*launches))
    sim.driver.kernel_launch(sim.driver.super_kernel(), 1, args, 24, model.streams[0])
    model.load().run()
    assert sim.read(cells, 3) == [42, 4, 4]
    sim.write(culprit, 1)
    with fails_with("AICORE_EXCEPTION") as caught:
        model.run()
    assert caught.value.task.member == 2
    with fails_with("KERNEL_LOOKUP", "member 0"):
        sim.driver.kernel_launch(sim.driver.super_kernel(), 1, sim.cells(cells, 16), 16, 0)


def test_cpu_kernel_registrations_are_counted_and_may_follow_the_load(sim):
    model, cell = sim.model(), sim.cells(0)
    sim.driver.kernel_launch_fwk("add", sim.cells(cell, 1), 16, model.streams[0])
    with fails_with("KERNEL_LOOKUP", "fwk:add"):
        model.load().run()
    for _ in range(2):
        sim.driver.cpu_kernel_register("fwk", sim.definitions["add"])
    rival = ffi.new("geKernelDef *", ffi.cast("geKernelDef *", sim.definitions["add"])[0])
    rival.user_data = rival
    with fails_with("KERNEL_DUPLICATE"):
        sim.driver.cpu_kernel_register("fwk", address_of(rival))
    for _ in range(2):
        model.run()
        sim.driver.cpu_kernel_unregister("fwk", "add")
    assert sim.read(cell) == [2]


def test_dump_handler_surrounds_flagged_launches(sim):
    model, cell, seen = sim.model(), sim.cells(0), []

    @ffi.callback("geDumpFn")
    def handler(_data, _stream, task, after):
        seen.append((task, after, *sim.read(cell)))
        return len(seen) > 2

    sim.append(model.streams[0], cell, 1)
    sim.launch("append", model.streams[0], cell, cell, 2, flags=rt.RT_KERNEL_DUMPFLAG)
    sim.driver.model_set_dump_handler(model.handle, address_of(handler))
    model.load().run()
    assert seen == [(1, False, 1), (1, True, 12)]
    with fails_with("AICPU_DATADUMP_RSP_ERR"):
        model.run()


def test_profile_and_trace_points(sim):
    model = sim.model()
    (stream,) = model.streams
    sim.launch("busy", stream, 100_000)
    sim.call("rtProfilerTraceEx", 7, 8, 9, stream)
    sim.driver.model_set_profiling(model.handle, True)
    points = ffi.new("geTracePoint[4096]")
    sim.ask("geTakeTracePoints", points, 4096, ...)
    model.load().run(2)
    kernel, mark = sim.driver.model_profile(model.handle)
    assert (kernel.task_id, kernel.runs, mark.task_id) == (0, 1, 1)
    assert kernel.total == kernel.end - kernel.start >= 100_000
    assert sim.ask("geTakeTracePoints", points, 4096, ...) == 2
    assert (points[1].id, points[1].model_id, points[1].tag) == (7, 8, 9)
    assert kernel.end <= mark.start <= points[1].time <= mark.end


def test_a_stream_that_gets_more_tasks_loses_its_profile(sim):
    model = sim.model(2)
    sim.launch("empty", model.streams[0])
    sim.driver.model_set_profiling(model.handle, True)
    model.load().run()
    sim.driver.model_set_profiling(model.handle, False)
    sim.driver.model_unbind_stream(model.handle, model.streams[1])
    sim.launch("empty", model.streams[0])
    assert sim.driver.model_profile(model.load().handle) == []


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "600000 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "200\n", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_default_cores_respect_the_quota(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host.usable_cores(str(tmp_path / "membership"), str(tmp_path)) == expected
