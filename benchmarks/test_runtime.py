"""What the runtime itself costs. Each round makes COUNT of its unit, so µs read as ns a unit."""

import ctypes
import time

import pytest

from ge import rt
from tests.rt.support import HERE, Rig, build_caller, build_library

COUNT = 1000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runtime")


@pytest.fixture(scope="module")
def kernels(folder):
    return build_library(HERE / "kernels.c", folder / "kernels.so")


@pytest.fixture(scope="module")
def caller(folder):
    """C code that calls libruntime.so. PyDLL keeps the GIL for as long as a call lasts."""
    return ctypes.PyDLL(str(build_caller(folder)))


@pytest.fixture
def rig(kernels):
    with Rig(rt.open_driver(), kernels) as rig:
        yield rig


def chain(rig, kernel, *words, blocks=1, streams=1):
    model = rig.model(streams)
    for index in range(COUNT):
        rig.launch(kernel, model.streams[index % streams], *words, blocks=blocks)
    return model.load()


def test_replay_of_empty_kernels(benchmark, rig):
    benchmark(chain(rig, "empty").run)
    if benchmark.stats:
        assert benchmark.stats["median"] / COUNT <= 100e-9


@pytest.mark.parametrize("blocks", [1, 2])
def test_fork_and_join_around_blocks_of_2_us(benchmark, rig, blocks):
    rig.option("cores", 2)
    benchmark(chain(rig, "busy", 2000, blocks=blocks).run)


@pytest.mark.parametrize("streams", [1, 4])
def test_streams_of_1_us_kernels_on_two_cores(benchmark, rig, streams):
    rig.option("cores", 2)
    benchmark(chain(rig, "busy", 1000, streams=streams).run)


def test_execute_of_a_tiny_model_from_c(benchmark, rig, caller):
    model = rig.model()
    for _ in range(3):
        rig.launch("empty", model.streams[0])
    handles = map(ctypes.c_void_p, (model.load().handle, model.runner))
    assert benchmark(caller.execute_repeatedly, *handles, COUNT) == 0


def test_stream_query_from_c(benchmark, rig, caller):
    assert benchmark(caller.query_repeatedly, ctypes.c_void_p(rig.stream()), COUNT) == 0


def test_host_register_and_unregister_from_c(benchmark, caller):
    assert benchmark(caller.register_repeatedly, COUNT) == 0


def test_calls_from_c_while_another_thread_holds_the_gil(benchmark, caller):
    """A unit is seven calls. If any took the GIL, this would never return."""
    assert caller.register_repeatedly(1) == 0  # the very first call does ask Python for the table
    assert benchmark(caller.call_from_another_thread, COUNT) == 0


def test_cpu_time_in_the_idle_second_after_a_run(benchmark, rig):
    model = chain(rig, "empty", blocks=64)

    def idle():
        start = time.process_time()
        time.sleep(1)
        benchmark.extra_info["cpu_seconds"] = time.process_time() - start

    benchmark.pedantic(idle, setup=model.run)
    assert benchmark.extra_info["cpu_seconds"] < 0.010
