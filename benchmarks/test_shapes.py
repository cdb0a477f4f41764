"""What shapes that minilm has not seen cost in time and in memory.

The model is read from $GE_MODELS, or else from benchmarks/models.
"""

import itertools
import math
import mmap
import statistics
import time
from pathlib import Path

import numpy as np
import pytest

import ge
from tests.test_benchmark_models import find_model


@pytest.fixture
def minilm(tmp_path):
    with ge.compile(find_model("minilm", tmp_path), threads=1) as model:
        yield model


def feeds(batch, length):
    ones = np.ones((batch, length), np.int64)
    return {"input_ids": 1000 * ones, "attention_mask": ones, "token_type_ids": 0 * ones}


def milliseconds(model, inputs):
    """Of the processor's time, which other processes disturb less than the clock's."""
    start = time.process_time()
    model.run(inputs)
    return 1e3 * (time.process_time() - start)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


@pytest.mark.parametrize("order", ["rising", "falling"])
def test_a_new_length(benchmark, minilm, order):
    """Each length's first run beside its second. Rising lengths also make the arena grow."""
    minilm.run(feeds(1, 1))
    lengths = iter(sorted(range(2, 129), reverse=order == "falling"))
    added = []

    def run_twice():
        inputs = feeds(1, next(lengths))
        added.append(milliseconds(minilm, inputs) - milliseconds(minilm, inputs))

    benchmark.pedantic(run_twice, rounds=127)
    benchmark.extra_info["added_ms"] = median = statistics.median(added)
    print(f"\nA new length adds {median:.3f} ms (median; mean {statistics.mean(added):.3f})")


def test_memory_over_1000_shapes(benchmark, minilm):
    """Large shapes come first, so that later growth is what the model keeps for each shape."""
    shapes = sorted(itertools.product(range(1, 281), repeat=2), key=math.prod)[:1000]
    minilm.run(feeds(1, max(length for _, length in shapes)))
    resident = [resident_megabytes()]

    def run_next():
        minilm.run(feeds(*shapes.pop()))
        resident.append(resident_megabytes())

    benchmark.pedantic(run_next, rounds=len(shapes))
    benchmark.extra_info["resident_mb"] = samples = [round(size, 1) for size in resident[::250]]
    print(f"\nResident MB at the start and after every 250 shapes: {samples}")
