"""What a run costs beyond its kernels. Without a card, the mock shows the host's share alone."""

import numpy as np
import pytest

from ge_native.cuda.arrays import upload
from tests.cuda.card import find_card
from tests.cuda.plans import Builder, Plans
from tests.loader.support import Bench


@pytest.mark.parametrize("on_card", [True, False])
@pytest.mark.parametrize("tasks", [1, 100])
def test_replay_of_tasks_that_enqueue_nothing(benchmark, monkeypatch, tasks, on_card):
    card, builder = find_card(), Builder()
    monkeypatch.setattr("ge.cuda.plan", Plans(card))
    value = builder.longs("x", 128)
    for _ in range(tasks - 1):
        value = builder.apply("nothing", value)
    builder.output("y", builder.apply("roll", value, params=[0]))
    x = np.arange(128)
    benchmark.extra_info["mock"] = card.is_mock
    with Bench(card.driver) as bench:
        benchmark(bench.load(builder).run, {"x": upload(x, 0) if on_card else x})
