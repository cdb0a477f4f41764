"""Runs and load-close cycles leave every count as it was. benchmarks/test_memory.py does more."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import ge

RELEASED = Path(__file__).parents[1] / "released/v1"
MODELS = ["vision", "text", "control"]


def counts():
    gc.collect()
    sys._clear_type_cache()  # it keeps the names that it was last asked for
    mappings = Path("/proc/self/maps").read_text().count(str(RELEASED))
    files = len(os.listdir("/proc/self/fd"))
    return ge.rt.open_driver().live_counts(), mappings, files, sys.getallocatedblocks()


def assert_flat(work, times):
    """A leak of one Python object each time would show."""
    for _ in range(times // 2):  # caches fill, and workers start
        work()
    *before, blocks = counts()
    for _ in range(times):
        work()
    *after, more_blocks = counts()
    assert after == before
    assert more_blocks - blocks < times // 2


def inputs_of(name, model):
    with np.load(RELEASED / f"{name}.npz") as arrays:
        return {info.name: arrays[info.name] for info in model.inputs}


@pytest.mark.parametrize("name", MODELS)
def test_runs(name):
    with ge.load(RELEASED / f"{name}.om", threads=1) as model:
        inputs = inputs_of(name, model)
        assert_flat(lambda: model.run(inputs), 400)


@pytest.mark.parametrize("name", MODELS)
def test_load_close_cycles(name):
    def cycle():
        with ge.load(RELEASED / f"{name}.om", threads=1) as model:
            model.run(inputs)

    with ge.load(RELEASED / f"{name}.om") as model:
        inputs = inputs_of(name, model)
    assert_flat(cycle, 100)
