"""Dynamic dims: input_shapes, and the arithmetic that exporters do on shapes."""

import numpy as np
import pytest

import ge
from tests.onnx.support import assert_matches_peer, draw_feeds, parse, peer

SUM = "g (float[n, 3] a, float[n, ?] b) => (y) { y = Concat<axis = 1>(a, b) }"


def shapes(model):
    return [x.shape for x in (*model.inputs, *model.outputs)]


def test_input_shapes_fix_a_name_everywhere():
    assert shapes(ge.compile(parse(SUM))) == [("n", 3), ("n", "b.1"), ("n", None)]
    model = ge.compile(parse(SUM), input_shapes={"b": (4, 2)})
    assert shapes(model) == [(4, 3), (4, 2), (4, 5)]


def test_input_shapes_free_a_static_dim():
    model = ge.compile(parse(SUM), input_shapes={"a": (None, "k")})
    feeds = {"a": np.ones((2, 7), np.float32), "b": np.ones((2, 0), np.float32)}
    assert model.run(feeds)["y"].shape == (2, 7)


@pytest.mark.parametrize("given", [{"c": (1,)}, {"a": (1,)}, {"a": (1, 2.5)}, {"a": 3}])
def test_bad_input_shapes(given):
    with pytest.raises(ge.ArgumentError, match="input_shapes"):
        ge.compile(parse(SUM), input_shapes=given)


def test_an_input_of_unknown_rank_needs_input_shapes():
    model = parse("g (float[] x) => (y) { y = Relu(x) }")
    with pytest.raises(ge.ModelError, match="give it in input_shapes"):
        ge.compile(model)
    assert shapes(ge.compile(model, input_shapes={"x": ["n"]})) == [("n",)] * 2


def test_a_shape_that_does_not_fit_names_its_node():
    source = 'g (float[n] x) => (y) <int64[2] s = {-1, 4}> { ["rows"] y = Reshape(x, s) }'
    model = ge.compile(parse(source))
    with pytest.raises(ge.ShapeError, match="rows"):
        model.run({"x": np.ones(6, np.float32)})
    assert model.run({"x": np.ones(8, np.float32)})["y"].shape == (2, 4)


def filled(steps, k):
    """A model whose output has the length that the steps compute in `size` from the dim n."""
    return parse(f"""
        g (float[n] x) => (y) <float k = {{{k!r}}}, float one = {{1}}, int64[1] zero = {{0}},
                               int64 two = {{2}}, int64 three = {{3}}> {{
            n = Shape(x)
            f = Cast<to = 1>(n)
            {steps}
            length = Cast<to = 7>(size)
            y = ConstantOfShape(length)
        }}""")


@pytest.mark.parametrize(
    ("steps", "k"),
    [
        *(("t = Mul(f, k) size = Floor(t)", k) for k in (2.0, 0.5, 1.5, 0.7, 0.3, 0.9, 1 / 3)),
        *(("t = Mul(k, f) size = Ceil(t)", k) for k in (0.25, 0.7, 1.3)),
        ("size = Mul(f, k)", 0.6),
        ("t = Div(f, k) u = Ceil(t) size = Mul(u, k)", 7.0),
        ("t = Sub(f, one) u = Div(t, k) v = Add(u, one) size = Floor(v)", 3.0),
        ("t = Sub(k, f) u = Relu(t) size = Min(u, f)", 40.5),
        ("t = Concat<axis = 0>(f, f) u = Div(t, k) size = Gather(u, zero)", 49.0),
        ("t = Sub(three, n) u = Div(t, two) size = Abs(u)", 0.0),
        ("t = Sub(three, n) u = Mod(t, three) size = Add(u, n)", 0.0),
        ("t = Less(n, three) size = Where(t, two, n)", 0.0),
        ("size = Mul(f, k)", 1.3),
        ("t = Div(f, k) size = Mul(t, k)", 49.0),
        ("size = Sqrt(f)", 0.0),
    ],
)
def test_computed_sizes_are_those_of_float32(steps, k):
    model = filled(steps, k)
    compiled, expected = ge.compile(model), peer(model)
    for n in [*range(130), 1000, 4410, 65_530, 100_000]:
        feeds = {"x": np.empty(n, np.float32)}
        assert compiled.run(feeds)["y"].shape == expected(feeds)["y"].shape, n


def test_a_dim_too_large_for_float32_is_refused_at_run_time():
    source = """g (float[n, 0] x) => (y) {
        n = Shape(x)  f = Cast<to = 1>(n)  size = Cast<to = 7>(f)  y = ConstantOfShape(size) }"""
    with pytest.raises(ge.ShapeError, match="float"):
        ge.compile(parse(source)).run({"x": np.empty((2**24 + 1, 0), np.float32)})


@pytest.mark.parametrize(
    ("steps", "k"),
    [
        ("t = Div(f, k)  u = Max(t, one)  size = Div(f, u)", 512.0),
        ("t = Mul(f, k)  r = Constant<value_float = 441.0>()  size = Div(t, r)", 160.0),
    ],
)
def test_floats_that_would_refuse_ordinary_sizes_are_read_in_the_run(steps, k):
    model = filled(steps, k)
    assert_matches_peer(model, *({"x": np.zeros(n, np.float32)} for n in (5, 1080, 2**18)))


def test_such_a_size_is_still_followed_for_a_node_that_needs_it(tmp_path):
    model = parse("""g (float[1, t, 1] x) => (y) <float k = {100}> {
        t = Size(x)  f = Cast<to = 1>(t)  more = Mul(f, k)  length = Cast<to = 7>(more)
        y = DFT(x, length) }""")
    ge.compile(model).save(tmp_path / "model.om")
    y = ge.load(tmp_path / "model.om").run({"x": [[[1.0], [2.0], [3.0]]]})["y"]
    np.testing.assert_allclose(y[0] @ [1, 1j], np.fft.fft([1, 2, 3], 300), 1e-6)


def test_such_a_size_is_still_followed_if_it_settles_a_rank(tmp_path):
    model = parse("""g (float[t] x) => (y) <float k = {100}, float[1] one = {1}> {
        t = Shape(x)  f = Cast<to = 1>(t)  more = Mul(f, k)  length = Cast<to = 7>(more)
        single = Div(length, length)  wide = Expand(one, single)  y = Squeeze(wide) }""")
    ge.compile(model).save(tmp_path / "model.om")
    assert ge.load(tmp_path / "model.om").run({"x": [1.0, 2.0]})["y"].shape == ()


def test_float_range_up_to_a_dim():
    model = parse("""g (float[n] x) => (y) <float start = {0.5}, float step = {2}> {
        n = Size(x)  limit = Cast<to = 1>(n)  y = Range(start, limit, step) }""")
    assert_matches_peer(model, *(draw_feeds(model, {"n": n}) for n in range(6)))
