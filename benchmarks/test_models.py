"""What a caller pays on whole models: a call, a change of shape, a compile and a load."""

import itertools

import numpy as np
import pytest

import ge
from benchmarks import make_models


@pytest.fixture(scope="module", params=["mlp", "chain"])
def source(request, tmp_path_factory):
    return make_models.build(tmp_path_factory.mktemp("models"), request.param)


def test_call(benchmark, source):
    with ge.compile(source, threads=1) as model:
        benchmark(model.run, make_models.inputs_of(source))


@pytest.mark.parametrize("shapes", [1, 2, 64])
def test_call_with_changing_shapes(benchmark, source, shapes):
    """One shape is the baseline. With more, the batch size changes on every call."""
    width = make_models.inputs_of(source)["x"].shape[1]
    batches = itertools.cycle(
        [{"x": np.ones((rows, width), np.float32)} for rows in range(1, shapes + 1)]
    )
    with ge.compile(source, threads=1, input_shapes={"x": ("batch", width)}) as model:
        benchmark(lambda: model.run(next(batches)))


def test_compile(benchmark, source):
    benchmark(lambda: ge.compile(source).close())


def test_load(benchmark, source, tmp_path):
    with ge.compile(source) as model:
        model.save(tmp_path / "model.om")
    benchmark(lambda: ge.load(tmp_path / "model.om").close())
