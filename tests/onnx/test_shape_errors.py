"""A run with mismatched shapes names the dims that bear on the mismatch, and no others."""

import numpy as np
import pytest

import ge
from tests.onnx.support import parse

NAMES = [f"x{index}" for index in range(40)]
ALL = ", ".join(NAMES)


def failure(body, usual=2, **lengths):
    inputs = ", ".join(f"float[?, 4] {name}" for name in [*NAMES, "z"])
    feeds = {name: np.ones((lengths.get(name, usual), 4), np.float32) for name in [*NAMES, "z"]}
    with pytest.raises(ge.ShapeError) as caught:
        ge.compile(parse(f"g ({inputs}) => (y) {{ {body} }}")).run(feeds)
    return caught.value


def listed(error):
    return error.cause.partition(" (with ")[2].removesuffix(")").split(", ")


def test_two_dims_that_differ_are_named_alone():
    error = failure(f"y = Concat<axis = 1>({ALL})", x30=3)
    assert error.cause.startswith("the dims beside axis 1 must be equal, but are x0.0 and x30.0 (")
    assert sorted(listed(error)) == ["x0.0 = 2", "x30.0 = 3"]


@pytest.mark.parametrize("length", [0, 5])
@pytest.mark.parametrize("culprit", ["x0", "x17", "x39"])
def test_a_broadcast_is_explained_by_the_input_that_gave_its_value(culprit, length):
    error = failure(f"s = Sum({ALL})  y = Mul(s, z)", usual=1, z=3, **{culprit: length})
    assert "Mul" in error.where
    assert error.cause.startswith("[broadcast(...), 4] and [z.0, 4] do not broadcast (")
    assert sorted(listed(error)) == [f"{culprit}.0 = {length}", "z.0 = 3"]


def test_of_a_long_sum_the_unusual_dims_are_listed():
    error = failure(f"s = Concat<axis = 0>({ALL})  y = Mul(s, z)", x11=3, z=80)
    assert sorted(listed(error)[:2]) == ["x11.0 = 3", "z.0 = 80"]
    assert listed(error)[7:] == ["and 34 more = 2"]
    assert len(error.cause) < 200


def test_sizes_that_overflow_name_their_factors():
    model = parse("""g (float[a, 0] x, float[other] z) => (y, w) <float one = {1}> {
        n = Shape<end = 1>(x)  s = Concat<axis = 0>(n, n, n)  y = Expand(one, s)  w = Neg(z) }""")
    with pytest.raises(ge.ShapeError, match=rf"\(with a = {2**30}\)"):
        ge.compile(model).run({"x": np.ones((2**30, 0), np.float32), "z": np.ones(1, np.float32)})
