"""The rules of CUDA that the driver relies on. On a real card, this shows that the mock is true."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

NON_BLOCKING, NO_TIMING, RELAXED = 1, 2, 2


@pytest.fixture
def streams(cuda):
    with cuda.current():
        made = [cuda.ask("cuStreamCreate", NON_BLOCKING) for _ in range(2)]
        yield made
        for stream in made:
            cuda.call("cuStreamDestroy_v2", stream)


@pytest.fixture
def memory(cuda, streams):
    address = cuda.ask("cuMemAlloc_v2", 8)
    yield address
    cuda.call("cuMemFree_v2", address)


def hand_over(cuda, source, target):
    event = cuda.ask("cuEventCreate", NO_TIMING)
    cuda.call("cuEventRecord", event, source)
    cuda.call("cuStreamWaitEvent", target, event, 0)
    cuda.call("cuEventDestroy_v2", event)


def end_capture(cuda, stream):
    graph = ctypes.c_uint64()
    code = cuda.library.cuStreamEndCapture(ctypes.c_uint64(stream), ctypes.byref(graph))
    return code, graph.value


def test_a_new_thread_has_no_context(cuda):
    with ThreadPoolExecutor(1) as pool, pytest.raises(AssertionError, match="returned 201"):
        pool.submit(cuda.ask, "cuMemAlloc_v2", 8).result()


def test_a_captured_graph_keeps_its_edges(cuda, streams, memory):
    first, second = streams
    cuda.call("cuStreamBeginCapture_v2", first, RELAXED)
    hand_over(cuda, first, second)
    cuda.call("cuMemsetD8Async", memory, 1, 8, second)
    hand_over(cuda, second, first)
    cuda.call("cuMemsetD8Async", memory, 2, 4, first)
    code, graph = end_capture(cuda, first)
    assert code == 0
    runnable = cuda.ask("cuGraphInstantiateWithFlags", graph, 0)
    cuda.call("cuGraphDestroy", graph)
    cuda.call("cuGraphLaunch", runnable, first)
    cuda.call("cuStreamSynchronize", first)
    cuda.call("cuGraphExecDestroy", runnable)
    assert cuda.ask("cuMemcpyDtoH_v2", memory, 8) == 0x0101010102020202


def test_a_branch_must_be_joined(cuda, streams, memory):
    first, second = streams
    cuda.call("cuStreamBeginCapture_v2", first, RELAXED)
    hand_over(cuda, first, second)
    cuda.call("cuMemsetD8Async", memory, 1, 8, second)
    assert end_capture(cuda, first)[0] == 904


def test_waiting_spoils_a_capture(cuda, streams):
    cuda.call("cuStreamBeginCapture_v2", streams[0], RELAXED)
    code = cuda.library.cuStreamSynchronize(ctypes.c_uint64(streams[0]))
    assert (code, end_capture(cuda, streams[0])[0]) == (900, 901)
