"""Resident memory over 100,000 runs and 1,000 load-close cycles. Run with -s to see it."""

import gc
import os
from pathlib import Path

import pytest

import ge
from tests.support.released import NAMES, saved_again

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


@pytest.fixture(params=NAMES)
def case(request, tmp_path):
    return saved_again(request.param, tmp_path)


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
