"""A 0 or a -1 that Reshape's shape computes from dims."""

import itertools

import numpy as np
import pytest

import ge
from tests.onnx.support import assert_matches_peer, draw_feeds, parse, peer


def reshaping(shape, entries, steps="", allowzero=0):
    return parse(f"""g (float[{shape}] x, float[n, m] z) => (y)
        <int64[1] rest = {{-1}}, int64[1] zero = {{0}}, int64[1] two = {{2}},
         int64[1] four = {{4}}> {{
        n = Shape<end = 1>(z)  m = Shape<start = 1>(z)  {steps}
        shape = Concat<axis = 0>({entries})
        y = Reshape<allowzero = {allowzero}>(x, shape) }}""")


@pytest.mark.parametrize(
    ("shape", "entries"),
    [
        ("n, 4", "rest, n"),
        ("n, 4", "four, n"),
        ("n, m", "m, n"),
        ("n, m, 4", "m, rest"),
        ("n, m, 4", "n, four, m"),
        ("n, m, 4", "n, two, rest"),
        ("n, 4", "m, four"),
    ],
)
def test_a_computed_zero_never_gives_another_shape(shape, entries):
    model = reshaping(shape, entries)
    compiled, expected = ge.compile(model), peer(model)
    for n, m in itertools.product((0, 2), repeat=2):
        feeds = draw_feeds(model, {"n": n, "m": m})
        try:
            wanted = expected(feeds)["y"].shape
        except Exception:
            continue
        try:
            found = compiled.run(feeds)["y"].shape
        except ge.ShapeError as error:
            found = error.cause
        assert found == wanted or (0 in (n, m) and "keeps that dim" in found), (n, m)


def test_the_remedy_gives_the_result_of_onnx():
    model = reshaping("n, 4", "rest, n")
    feeds = draw_feeds(model, {"n": 0, "m": 1})
    with pytest.raises(ge.ShapeError, match=r"entry 1 .* input_shapes"):
        ge.compile(model).run(feeds)
    assert ge.compile(model, input_shapes={"x": (0, 4)}).run(feeds)["y"].shape == (0, 4)


@pytest.mark.parametrize(
    ("shape", "entries", "allowzero", "wanted"),
    [
        ("n, m, 4", "n, rest", 0, (0, 12)),
        ("n, m, 4", "n, m, two, two", 0, (0, 3, 2, 2)),
        ("n, 4", "four, n", 0, (4, 0)),
        ("n, m", "m, n", 1, (3, 0)),
    ],
)
def test_an_empty_batch_runs_where_zero_has_one_meaning(shape, entries, allowzero, wanted):
    model = reshaping(shape, entries, allowzero=allowzero)
    assert ge.compile(model).run(draw_feeds(model, {"n": 0, "m": 3}))["y"].shape == wanted


@pytest.mark.parametrize("instruction", ["rest", "zero"])
def test_an_entry_that_is_usually_an_instruction_is_followed(instruction):
    model = reshaping("n, 4", "k, four", f"few = Less(n, two) k = Where(few, n, {instruction})")
    assert_matches_peer(model, *(draw_feeds(model, {"n": n, "m": 1}) for n in (0, 1, 5)))


def test_a_computed_minus_one_is_never_a_size():
    model = reshaping("n, 4", "k, four", "k = Add(m, rest)")
    with pytest.raises(ge.ShapeError, match="Reshape"):
        ge.compile(model).run({"x": np.ones((3, 4), "f"), "z": np.ones((3, 0), "f")})
