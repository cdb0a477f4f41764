"""Resident memory over 100,000 runs and 1,000 load-close cycles. Run with -s to see it."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

import ge

RELEASED = Path(__file__).parents[1] / "tests/released/v1"
MODELS = ["vision", "text", "control"]
FLAT_BYTES = 1 << 20


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def assert_flat(benchmark, work, times):
    def repeat(count):
        for _ in range(count):
            work()

    repeat(times // 10)
    before = resident_bytes()
    benchmark.pedantic(repeat, (times,), rounds=1)
    growth = benchmark.extra_info["growth_bytes"] = resident_bytes() - before
    print(f"{benchmark.name}: {growth / 1024:+.0f} KiB after {times:,}")
    assert growth < FLAT_BYTES


@pytest.fixture(params=MODELS)
def case(request):
    path = RELEASED / f"{request.param}.om"
    with ge.load(path) as model, np.load(path.with_suffix(".npz")) as arrays:
        return path, {info.name: arrays[info.name] for info in model.inputs}


def test_100000_runs(benchmark, case):
    path, inputs = case
    with ge.load(path, threads=1) as model:
        assert_flat(benchmark, lambda: model.run(inputs), 100_000)


def test_1000_load_close_cycles(benchmark, case):
    path, inputs = case

    def cycle():
        with ge.load(path, threads=1) as model:
            model.run(inputs)

    assert_flat(benchmark, cycle, 1000)
