"""Whatever a file holds, the outcome is a result or a GeError, and nothing stays on the device."""

import gc
import random

import pytest

from tests.fuzz.targets import TARGETS, attempt, small_device

ROUNDS = 100


@pytest.mark.unverified
@pytest.mark.parametrize("name", TARGETS)
def test_changed_inputs(name, tmp_path):
    target, rng = TARGETS[name], random.Random(0)
    seeds = [seed for seed in target.seeds() if len(seed) < 100_000]
    with small_device() as driver:
        assert sum(attempt(target, seed, tmp_path) for seed in seeds)
        gc.collect()
        before = driver.live_counts()
        inputs = (target.mutate(rng.choice(seeds), rng) for _ in range(ROUNDS))
        used = sum(attempt(target, data, tmp_path) for data in inputs)
        gc.collect()
        assert driver.live_counts() == before
    assert 0 < used < ROUNDS
