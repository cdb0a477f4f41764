"""Random operators, by their distributions. Bounds are at least six standard errors wide."""

import numpy as np
import pytest

import ge
from tests.onnx.support import Input, one_node

COUNT = 40_000
ONES = np.ones(COUNT, np.float32)


def compiled(op_type, *operands, **attrs):
    return ge.compile(one_node(op_type, operands, **attrs)[0])


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize(
    ("op_type", "attrs", "mean", "deviation"),
    [
        ("RandomUniform", {"low": 1.0, "high": 4.0}, 2.5, 0.75**0.5),
        ("RandomNormal", {"mean": -2.0, "scale": 0.5}, -2, 0.5),
    ],
)
def test_moments(op_type, attrs, mean, deviation, like):
    if like:
        y = compiled(f"{op_type}Like", Input("n"), **attrs).run({"x0": ONES})["y0"]
    else:
        y = compiled(op_type, shape=[COUNT], **attrs).run({})["y0"]
    assert (y.dtype, y.shape) == (np.float32, (COUNT,))
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.03)


def test_half_precision_stays_below_one():
    assert compiled("RandomUniform", shape=[COUNT], dtype=10).run({})["y0"].max() < 1


@pytest.mark.parametrize("seed", [0.0, 1.5, None])
def test_runs_differ_and_a_seed_repeats_them(seed):
    first, second = (compiled("RandomNormal", shape=[9], seed=seed) for _ in range(2))
    draws = [model.run({})["y0"].tolist() for model in (first, first, second, second)]
    assert draws[0] != draws[1]
    assert (draws[:2] == draws[2:]) == (seed is not None)


def test_bernoulli():
    p = np.float32([0, 0.2, 1])
    y = compiled("Bernoulli", Input("n", 3)).run({"x0": np.tile(p, (COUNT, 1))})["y0"]
    np.testing.assert_allclose(y.mean(0), p, rtol=0.07)


def test_multinomial():
    logits = np.float32([[0, -np.inf, np.log(3), -np.inf]])
    y = compiled("Multinomial", Input(1, 4), sample_size=COUNT).run({"x0": logits})["y0"]
    np.testing.assert_allclose(np.bincount(y[0], minlength=4) / COUNT, [0.25, 0, 0.75, 0], 0.06)


def test_dropout_in_training():
    model = compiled("Dropout", Input("n"), 0.75, Input(dtype=bool), outputs=2)
    y, kept = model.run({"x0": ONES, "x2": np.array(True)}).values()
    np.testing.assert_array_equal(y, 4 * kept)
    assert kept.mean() == pytest.approx(0.25, abs=0.015)
    np.testing.assert_array_equal(model.run({"x0": ONES, "x2": np.array(False)})["y0"], ONES)
