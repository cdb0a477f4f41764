"""Weights stored as float16."""

import numpy as np
import pytest

import ge
from ge.model import om
from tests.api.models import parse


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(weights):
    return weights.astype(np.float16).astype(np.float32)


def product(w):
    graph = "g (float[n, 70] x) => (float[n, 37] y) { y = MatMul(x, w) }"
    return parse(graph, w=w), normal(9, 70)


def convolution(w):
    graph = """g (float[n, 6, 20, 20] x) => (float[n, 40, 18, 18] y) {
        y = Conv<group = 2>(x, w)
    }"""
    return parse(graph, w=w), normal(2, 6, 20, 20)


def run(model, x):
    return model.run({"x": x})["y"]


def stored_layouts(model, path):
    model.save(path)
    return [op.attrs["value"].format for op in om.load(path).graphs[0].ops if op.type == "Const"]


@pytest.mark.parametrize(
    ("make", "shape", "layout"),
    [
        (product, (70, 37), "PANELS_16_FLOAT16"),
        (convolution, (40, 3, 3, 3), "FILTER_PANELS_16_FLOAT16"),
    ],
)
def test_only_the_weights_are_rounded_and_they_stay_so(tmp_path, make, shape, layout):
    w, path = normal(*shape), tmp_path / "half.om"
    source, x = make(w)
    expected = run(ge.compile(make(rounded(w))[0]), x)
    assert not np.array_equal(expected, run(ge.compile(source), x))

    model = ge.compile(source, weight_dtype="float16")
    for version_changes in (False, True, True, False):
        assert stored_layouts(model, path) == [layout]
        np.testing.assert_array_equal(run(model, x), expected)
        if version_changes:
            stored = om.load(path)
            stored.attrs["_kernel_version"], stored.tasks = 0, []
            om.save(stored, path)
        model = ge.load(path)


@pytest.mark.parametrize(
    ("column", "fits"),
    [(65504, True), (2.0**-14, True), (0, True), (-7e4, False), (1e-6, False), (np.inf, False)],
)
def test_a_weight_beyond_the_range_of_float16_keeps_float32(tmp_path, column, fits):
    w = normal(70, 37)
    w[:, 5] = column
    source, x = product(w)
    model = ge.compile(source, weight_dtype="float16")
    layouts = stored_layouts(model, tmp_path / "m.om")
    assert layouts == ["PANELS_16_FLOAT16" if fits else "PANELS_16"]
    expected = run(ge.compile(product(rounded(w) if fits else w)[0]), x)
    np.testing.assert_array_equal(run(model, x), expected)


def test_other_readers_of_a_weight_see_it_unrounded():
    w = normal(70, 37)
    graph = """g (float[n, 70] x, int64[n] ids) => (float[n, 37] y, float[n, 37] rows) {
        y = MatMul(x, w)
        rows = Gather(w, ids)
    }"""
    model = ge.compile(parse(graph, w=w), weight_dtype="float16")
    outputs = model.run({"x": np.eye(70, dtype=np.float32), "ids": np.arange(70)})
    np.testing.assert_array_equal(outputs["y"], rounded(w))
    np.testing.assert_array_equal(outputs["rows"], w)
