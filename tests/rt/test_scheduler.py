"""The pool of cores and the order of streams."""

import ctypes
import os
import platform
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ge import rt
from ge.rt import address_of, ffi
from tests.rt.support import fails_with, run_python


def observe(sim, blocks, cap=0):
    """The thread, scratch and float mode of each block of one run."""
    model, rows = sim.model(), sim.memory(32 * blocks)
    sim.launch("observe", model.streams[0], rows, 1000, blocks=blocks)
    sim.driver.model_set_cores(model.handle, cap)
    model.load().run()
    values = sim.read(rows, 4 * blocks)
    return values[0::4], values[1::4], values[3::4]


@pytest.mark.parametrize("cores", [1, 2, 5])
@pytest.mark.parametrize("blocks", [1, 2, 3, 7, 64])
def test_every_block_runs_once_and_before_the_next_task(sim, cores, blocks):
    sim.option("cores", cores)
    model, (a, b) = sim.model(), (sim.cells(*range(blocks)) for _ in range(2))
    counts = sim.cells(*[0] * blocks)
    for digit in range(10):
        sim.launch("append", model.streams[0], b, a, digit, blocks=blocks)
        sim.launch("add", model.streams[0], counts, 1, blocks=blocks)
        a, b = b, a
    model.load()
    for _ in range(100):
        sim.write(a, *range(blocks))
        model.run()
        assert sim.read(a, blocks) == [int(f"{block}0123456789") for block in range(blocks)]
    assert sim.read(counts, blocks) == [1000] * blocks


def test_blocks_and_streams_really_run_together(sim):
    sim.option("cores", 4)
    model, arrived = sim.model(), sim.cells(0)
    sim.launch("meet", model.streams[0], arrived, 4, blocks=4)
    model.load().run()
    model = sim.model(4)
    for stream in model.streams:
        sim.launch("meet", stream, arrived, 8)
    model.load().run()
    assert sim.read(arrived) == [8]


@pytest.mark.parametrize("cap", [1, 2])
def test_a_cap_limits_the_cores_and_each_has_its_own_scratch(sim, cap):
    sim.option("cores", 4)
    threads, scratches, _ = observe(sim, 32, cap)
    assert len(set(threads)) == len(set(scratches)) <= cap
    assert threading.get_ident() in threads
    assert all(scratch % 64 == 0 for scratch in scratches)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets MXCSR through glibc's fenv_t")
def test_kernels_keep_subnormals_whatever_the_caller_has_set(sim):
    libm, normal = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(normal)
    flushing = (ctypes.c_uint32 * 8)(*normal[:7], normal[7] | 0x8040)
    libm.fesetenv(flushing)
    try:
        *_, kept = observe(sim, 8)
        libm.fegetenv(flushing)
    finally:
        libm.fesetenv(normal)
    assert kept == [1] * 8
    assert flushing[7] & 0x8040 == 0x8040


def random_model(sim, seed):
    """A chain of tasks that hops between streams, beside unordered work on all of them."""
    generator = random.Random(seed)
    model, cell, counts = sim.model(4), sim.cells(0), sim.cells(*[0] * 5)
    previous = model.streams[0]
    for digit in range(1, 10):
        stream = generator.choice(model.streams)
        if stream != previous:
            event = sim.event()
            sim.driver.event_record(event, previous)
            sim.driver.stream_wait_event(stream, event)
            sim.driver.event_reset(event, stream)
        sim.append(stream, cell, digit)
        sim.launch("add", generator.choice(model.streams), counts, 1, blocks=5)
        previous = stream
    model.load()

    def check(runs):
        for _ in range(runs):
            sim.write(cell, 0)
            sim.write(counts, *[0] * 5)
            model.run()
            assert sim.read(cell) + sim.read(counts, 5) == [123456789, *[9] * 5]

    return check


@pytest.mark.parametrize("cores", [1, 2, 6])
def test_many_threads_run_their_own_models(sim, cores):
    sim.option("cores", cores)
    checks = [random_model(sim, seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(lambda check: check(200), checks))) == 8


def test_threads_take_turns_at_one_model(sim):
    model, cell = sim.model(), sim.cells(0)
    sim.append(model.streams[0], cell, 1)
    sim.launch("busy", model.streams[0], 200_000)
    sim.append(model.streams[0], cell, 2)
    model.load()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.run, [2] * 4))
    assert sim.read(cell) == [int("12" * 8)]


@pytest.mark.parametrize("in_model", [True, False])
def test_a_seed_fixes_the_order_and_the_next_seed_reverses_it(sim, in_model):
    model, cell = sim.model(3), sim.cells(0)
    streams = model.streams if in_model else [sim.stream() for _ in range(3)]
    sim.option("order_seed", 1)

    def issue():
        for digit, stream in enumerate(streams, 1):
            sim.append(stream, cell, digit)

    def order(seed):
        sim.driver.set_option("order_seed", seed)
        sim.write(cell, 0)
        if in_model:
            model.run()
        else:
            issue()
            sim.call("rtDeviceSynchronize")
        return str(*sim.read(cell))

    if in_model:
        issue()
        model.load()
    orders = [order(seed) for seed in range(1, 41)]
    assert orders == [order(seed) for seed in range(1, 41)]
    assert [text[::-1] for text in orders[::2]] == orders[1::2]
    assert len(set(orders)) == 6


def test_events_hold_under_every_seed(sim):
    checks = [random_model(sim, seed) for seed in range(4)]
    sim.option("order_seed", 0)
    for seed in range(1, 21):
        sim.driver.set_option("order_seed", seed)
        for check in checks:
            check(2)


def test_a_kernel_may_run_another_model_but_not_its_own(sim):
    inner, outer, cell, codes = sim.model(), sim.model(), sim.cells(0, 0), []
    sim.launch("add", inner.streams[0], cell, 1, blocks=2)

    @ffi.callback("geKernelFn")
    def run(_ctx):
        for model in (inner, outer):
            codes.append(rt.rtModelExecute(rt.pointer(model.handle), rt.pointer(model.runner), 0))
        return 0

    name = ffi.new("char[]", b"nested")
    kernel = ffi.new("geKernelDef *", [ffi.sizeof("geKernelDef"), 0, name, run])
    sim.driver.cpu_kernel_register("", address_of(kernel))
    sim.callback(sim.driver.cpu_kernel_unregister, "", "nested")
    sim.driver.aicpu_kernel_launch("", "nested", "", 0, 0, outer.streams[0])
    inner.load()
    outer.load().run()
    assert codes == [0, rt.ACL_ERROR_RT_MODEL_EXECUTE]
    assert sim.read(cell, 2) == [1, 1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_cores_and_streams_although_others_were_busy(sim):
    sim.option("cores", 3)
    stream, check, arrived = sim.stream(), random_model(sim, 0), sim.cells(0)
    together = sim.model()
    sim.launch("meet", together.streams[0], arrived, 3, blocks=3)
    together.load()
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            check(1)

    def child():
        check(5)
        together.run()
        sim.launch("fail", stream, sim.cells(0))
        with fails_with("AICORE_EXCEPTION"):
            sim.driver.stream_synchronize(stream)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        sim.launch("empty", stream)
        sim.driver.stream_synchronize(stream)
        statuses = []
        for _ in range(10):
            if (pid := os.fork()) == 0:
                status = 1
                try:
                    child()
                    status = 0
                finally:
                    os._exit(status)
            statuses.append(os.waitpid(pid, 0)[1])
        stop.set()
        busy.result()
    assert statuses == [0] * 10


def test_workers_start_late_and_do_not_hold_up_the_exit(kernel_library):
    script = f"""
import os
from ge import rt
from tests.rt.support import Rig
rig = Rig(rt.open_driver(), {str(kernel_library)!r})
rig.option("cores", 3)
before = len(os.listdir("/proc/self/task"))
for blocks in (1, 3):
    model = rig.model()
    rig.launch("empty", model.streams[0], blocks=blocks)
    model.load().run()
    print(len(os.listdir("/proc/self/task")) - before)
endless = rig.model()
top = rig.label(endless, endless.streams[0])
rig.driver.label_set(top, endless.streams[0])
rig.launch("empty", endless.streams[0], blocks=3)
rig.driver.label_goto(top, endless.streams[0])
rig.driver.model_execute(endless.load().handle, 0)
"""
    assert run_python("-c", script).split() == ["0", "2"]
