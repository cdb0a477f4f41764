"""cuDNN can choose engines and make plans for a card that is only described to it."""

import json
from types import SimpleNamespace

import pytest

from ge.cuda import cudnn
from ge.cuda.plans import FLOAT, HALF, Site
from ge.cuda.problems import Problem
from ge.cuda.windows import Slide
from ge.errors import DeviceError
from ge.ops.activations import Relu

DESCRIPTION, ITS_TEXT = 38, (2702, 24, "B")
OF_HEURISTIC, OF_PLAN = (204, 15, "Q"), (407, 15, "Q")
H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3",
    "deviceVer": 900,
    "driverVer": 13000,
    "cudaDeviceId": 0,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "supportCoopLaunch": 1,
    "multiProcessorCount": 132,
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "totalGlobalMem": 80 << 30,
    "l2CacheSize": 50 << 20,
    "smClockRateKHz": 1980000,
    "memClockRateKHz": 2619000,
    "memoryBusWidth": 5120,
}
SITE = Site(SimpleNamespace(function=lambda *_: 1, shared_limit=0), aligned=True, fixed=True)


def convolution(dtype, side=14, channels=64):
    slide = Slide((side, side), (side, side), (3, 3), before=(1, 1), after=(1, 1))
    return Problem(dtype, side * side, channels, 9 * channels, True, True, Relu(), slide)


@pytest.fixture
def dnn(monkeypatch):
    """cuDNN, with the description wherever a handle would go."""
    if (library := cudnn.library()) is None:
        pytest.skip("cuDNN is not installed")
    card = cudnn._Descriptor(library, DESCRIPTION).finish({ITS_TEXT: json.dumps(H100).encode()})
    finish = cudnn._Descriptor.finish

    def without_handle(descriptor, attributes):
        handles = cudnn._GRAPH_HANDLE, cudnn._PLAN_HANDLE
        kept = {key: value for key, value in attributes.items() if key not in handles}
        for sign, place in ((cudnn._HEURISTIC_MODE, OF_HEURISTIC), (cudnn._PLAN_CONFIG, OF_PLAN)):
            if sign in kept:
                kept[place] = card
        return finish(descriptor, kept)

    monkeypatch.setattr(cudnn._Descriptor, "finish", without_handle)
    monkeypatch.setattr(cudnn, "_handle", lambda *_: 0)
    return library


@pytest.mark.parametrize("layer", [(56, 64), (14, 64), (7, 512)], ids=str)
@pytest.mark.parametrize("dtype", [HALF, FLOAT])
def test_the_epilogue_is_fused_and_only_halves_use_tensor_cores(dnn, dtype, layer):
    ways = list(cudnn.ways(SITE, convolution(dtype, *layer)))
    assert (ways[0].name, ways[-1].name) == ("cudnn fused 0", "cudnn bare 1")
    notes = set()
    for way in ways:
        way.build()
        engine = cudnn._Descriptor(dnn, cudnn.Kind.ENGINE)
        way.build.args[0].get(cudnn._ENGINE, [engine])
        notes.update(engine.get(cudnn._NUMERICAL_NOTES, [0] * 16))
    assert (cudnn._TENSOR_CORES in notes) == (dtype == HALF)


def test_a_cudnn_that_cannot_start_leaves_the_work_to_others(monkeypatch):
    def refuse(*_):
        raise DeviceError("cudnnCreate failed")

    monkeypatch.setattr(cudnn, "library", object)
    monkeypatch.setattr(cudnn, "_handle", refuse)
    assert not list(cudnn.ways(SITE, convolution(HALF)))
