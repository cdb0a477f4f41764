"""What AscendCL adds to a model's own time, called from C. A round is COUNT runs: read µs as ns."""

import ctypes
import statistics
import time

import numpy as np
import pytest

import ge
from benchmarks import make_models
from ge.compat.ascendcl import plans
from tests.compat.support import Acl, build_runner
from tests.onnx.support import parse
from tests.rt.support import build_caller

COUNT = 1000


def load(acl, folder, source, arrays):
    """Two functions that each make a round: through aclmdlExecute, and of its bare rtModel."""
    with ge.compile(source) as compiled:
        compiled.save(folder / "model.om")
    others = set(plans._live)
    model = acl.load(folder / "model.om")
    (plan,) = set(plans._live) - others
    size = acl.mdlGetOutputSizeByIndex(acl.describe(model), 0)
    datasets = acl.shaped(*arrays), acl.dataset(acl.buffer(size))
    acl.mdlExecute(model, *datasets)
    datasets = [ctypes.c_void_p(int(acl.ffi.cast("uintptr_t", x))) for x in datasets]
    handles = [ctypes.c_void_p(handle) for handle in (plan.streams.model, plan.streams.launcher)]
    runner, caller = (ctypes.CDLL(str(build(folder))) for build in (build_runner, build_caller))
    return (
        lambda: runner.run_repeatedly(model, *datasets, COUNT),
        lambda: caller.execute_repeatedly(*handles, COUNT),
    )


@pytest.fixture
def acl():
    with Acl() as acl:
        acl.rtSetDevice(0)
        acl.callback(acl.rtResetDevice, 0)
        yield acl


def timed(make_round):
    start = time.perf_counter()
    assert make_round() == 0
    return (time.perf_counter() - start) / COUNT * 1e6


def test_execute_mlp(benchmark, acl, tmp_path):
    """The two take turns, so that their difference does not depend on the machine's mood."""
    source = make_models.build(tmp_path, "mlp")
    execute, bare = load(acl, tmp_path, source, make_models.inputs_of(source).values())
    added = statistics.median(timed(execute) - timed(bare) for _ in range(60))
    benchmark.extra_info["added_us"] = added
    print(f"\naclmdlExecute adds {added:.2f} µs to the mlp's rtModelExecute")
    assert benchmark(execute) == 0


def test_execute_one_element(benchmark, acl, tmp_path):
    """The kernel takes next to no time, so this is all that lies around it, the driver's too."""
    source = parse("g (float[1] x) => (y) { y = Relu(x) }")
    execute, _ = load(acl, tmp_path, source, [np.ones(1, np.float32)])
    assert benchmark(execute) == 0
