"""Shapes that the values of tensors decide."""

import numpy as np
import pytest

import ge
from tests.onnx.support import (
    Input,
    assert_close,
    assert_matches_peer,
    one_node,
    parse,
    peer,
    weights,
)
from tests.segments.models import segment_count

X = weights(2, 3, 4)
END = 2**63 - 1


def given(op_type, *rows, **attrs):
    """A node whose operands are all inputs, except for tuples, and the feeds of each row."""

    def array(x):
        return np.asarray(x, np.float32 if np.asarray(x).dtype.kind == "f" else None)

    def operand(x):
        if x is None or isinstance(x, tuple):
            return x and list(x)
        return Input(*array(x).shape, dtype=array(x).dtype)

    model, inputs = one_node(op_type, [*map(operand, rows[0])], **attrs)
    return model, [{name: array(row[int(name[1:])]) for name in inputs} for row in rows]


def each(first, *seconds):
    return [(first, second) for second in seconds]


IMAGE = weights(1, 2, 5, 6)
CASES = {
    "Reshape": (each(X, [6, 4], [0, -1], [-1, 1], [-1, 3]), {}),
    "Reshape-allowzero": (each(X[:0], [5, 0], [0, 0]), {"allowzero": 1}),
    "Expand": (each(X[:, :1], [1, 2, 5, 4], [3, 1, 1, 1], [0, 1, 2, 1]), {}),
    "Tile": (each(X, [1, 2, 3], [2, 0, 1]), {}),
    "ConstantOfShape": ([([2, 3],), ([0, 7],)], {}),
    "Pad": (each(X, [0, 1, 2, 1, 0, 0], [0, -1, 2, 0, 1, -3]), {}),
    "Pad-edge": (each(X, [0, 1, 2, 1, 0, 0], [0, 0, 0, 0, 0, 0]), {"mode": "edge"}),
    "TopK": (each(X, [1], [4], [0]), {"outputs": 2}),
    "OneHot": ([([0, 2, -1], depth, (0.0, 1.0)) for depth in (3, 5)], {}),
    "Split": (each(X, [1, 3], [4, 0]), {"outputs": 2, "axis": 2}),
    "Range": ([(0, 5, 1), (7, -3, -4), (2**40, 2**40 + 7, 3), (4, 1, 2), (1, 4, -2)], {}),
    "Range-float": ([(0.5, 3.0, 0.5), (1.0, -1.0, -0.75), (1.0, 0.0, 1.0)], {}),
    "Resize-sizes": ([(IMAGE, None, None, s) for s in ([1, 2, 9, 4], [1, 2, 5, 6])], {}),
    "Resize-scales": (
        [(IMAGE, None, s) for s in ([1, 1, 1.3, 2.0], [1, 1, 0.7, 0.5])],
        {"mode": "linear"},
    ),
    "Upsample": (each(IMAGE, [1, 1, 2.0, 1.5], [1, 1, 1, 3.0]), {"opset": 9}),
    "Slice-steps": (
        [
            (X, [begin, 0], [end, 3], (-1, 1), [step, 2])
            for begin in (0, -1, -9, 2, END)
            for end in (0, 3, -2, 9, -END - 1)
            for step in (1, 3, -1, -2, 2**40)
        ],
        {},
    ),
    **{
        f"Slice-{step}": (
            [
                (X, [begin], [end], (2,), (step,))
                for begin in (0, 1, -1, -3, 9, END, -END)
                for end in (0, 2, -1, -9, 9, -END - 1)
            ],
            {},
        )
        for step in (1, 2, -1)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_an_input_gives_the_shape(name):
    rows, attrs = CASES[name]
    model, all_feeds = given(name.partition("-")[0], *rows, **attrs)
    assert_matches_peer(model, *all_feeds)


@pytest.mark.parametrize(
    ("op_type", "good", "bad", "message"),
    [
        ("Reshape", (X, [6, 4]), (X, [5, -1]), r"cannot take the shape \[5, -1\]"),
        ("Reshape", (X, [6, 4]), (X, [-1, -1]), "cannot take the shape"),
        ("Reshape", (X, [6, 4]), (X, [-6, -4]), "cannot take the shape"),
        ("Expand", (X, [2, 3, 4]), (X, [2, 2, 4]), "do not broadcast"),
        ("ConstantOfShape", ([1],), ([-1],), "but is -1"),
        ("ConstantOfShape", ([1],), ([2**40],), "a size must be from 0"),
        ("ConstantOfShape", ([1, 1],), ([2**30, 2**30],), "too large"),
        ("Pad", (X, [0] * 6), (X, [-3, 0, 0, 0, 0, 0]), "must be at least 0"),
        ("Range", (0, 5, 1), (0, 5, 0), "the step is 0"),
        ("Resize", (IMAGE, None, [1.0] * 4), (IMAGE, None, [1, 1, 0.0, 1]), "not a positive"),
    ],
)
def test_a_bad_value_fails_only_its_run(op_type, good, bad, message):
    model, (good, bad) = given(op_type, good, bad)
    with ge.compile(model) as compiled:
        with pytest.raises(ge.GeError, match=message):
            compiled.run(bad)
        assert_close(compiled.run(good), peer(model)(good))


def test_what_is_known_of_a_shape_stays_known():
    model = parse("""g (float[n, 1, 1] x, int64[1] k) => (y)
            <int64[1] minus = {-1}, int64[1] three = {3}, int64[3] ones = {1, 1, 1}> {
        wanted = Concat<axis = 0>(minus, three, k)
        kept = Equal(wanted, minus)
        shape = Where(kept, ones, wanted)
        y = Expand(x, shape) }""")
    assert ge.compile(model).outputs[0].shape == ("n", 3, None)
    assert_matches_peer(model, {"x": weights(2, 1, 1), "k": np.array([5])})


def test_a_shape_of_unknown_length_that_no_input_decides_is_refused():
    with pytest.raises(ge.UnsupportedError, match="the shape is only known at run time"):
        ge.compile(
            parse("""g (float[n] x) => (y) <int64 one = {1}> {
            n = Size(x)  s = Range(one, n, one)  y = Reshape(x, s) }""")
        )


def test_a_name_in_the_model_is_never_taken_for_a_new_dim():
    model = parse(
        "g (float[n] x) => (y) { a = NonZero(x) f = Cast<to = 1>(a) y = Concat<axis = 1>(f, f) }"
    )
    assert_matches_peer(model, {"x": np.float32([1, 0, 1])}, input_shapes={"x": ["size#1"]})


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("y = NonZero(x)", 0),
        ("unused = NonZero(x) y = Neg(x)", 1),
        ("a = NonZero(x) b = Neg(x) y = Gather(b, a)", 1),
        ("p = Relu(x) q = Neg(x) a = NonZero(p) b = NonZero(q) y = Concat<axis = 1>(a, b)", 2),
        ("p = Relu(x) a = NonZero(p) b = NonZero(a) y = Neg(b)", 2),
        ("p = Relu(x) a = NonZero(p) q = Neg(a) b = NonZero(q) y = Neg(b)", 3),
    ],
)
def test_there_are_as_few_segments_as_possible(body, count):
    model = parse(f"g (float[n] x) => (y) {{ {body} }}")
    assert segment_count(ge.compile(model)) == count
    assert_matches_peer(model, *({"x": np.float32(x)} for x in ([1, 0, -2, 3], [0], [-1, -1])))


def test_a_tensor_of_computed_shape_crosses_a_border():
    model = parse("""g (float[n] x, float[m] z) => (y) <float zero = {0}> {
        both = Concat<axis = 0>(x, z)  high = Greater(both, zero)  y = Compress(both, high) }""")
    assert_matches_peer(model, *({"x": weights(n), "z": weights(m)} for n, m in [(3, 4), (0, 9)]))


def test_unique_takes_all_nans_for_one_value():
    model, _ = one_node("Unique", [Input("n")], outputs=4)
    values, first, groups, counts = ge.compile(model).run({"x0": [np.nan, 1, np.nan]}).values()
    np.testing.assert_array_equal(values, [1, np.nan])
    assert (first.tolist(), groups.tolist(), counts.tolist()) == ([1, 0], [1, 0, 1], [1, 2])


@pytest.mark.parametrize(
    "node",
    [
        "end = Add(list, one)  y = Slice(x, list, end, zero)",
        "y = Slice(x, list, nine)",
        "y = Tile(x, list)",
        "y, order = TopK(x, list)",
        "pads = Concat<axis = 0>(list, one)  y = Pad(x, pads)",
    ],
)
def test_a_list_of_unknown_length_has_the_one_that_its_node_needs(node, tmp_path):
    model = parse(f"""g (float[5] x, int64[n] all, int64[1] first) => (y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] nine = {{9}}> {{
        list = Slice(all, first, nine)  {node} }}""")
    feeds = [{"x": weights(5), "all": np.arange(n), "first": np.array([n - 1])} for n in (2, 4)]
    assert_matches_peer(model, *feeds)
    with ge.compile(model) as compiled:
        compiled.save(tmp_path / "model.om")
        with pytest.raises(ge.ShapeError):
            compiled.run(feeds[1] | {"first": np.array([1])})


def test_the_data_may_decide_how_many_axes_a_slice_cuts(tmp_path):
    model = parse("""g (float[2, 3, 4] x, int32[n] all, int64[1] first) => (y)
        <int64[1] nine = {9}, int32 two = {2}> {
        starts = Slice(all, first, nine)  ends = Add(starts, two)  y = Slice(x, starts, ends) }""")
    feeds = [{"x": X, "all": np.int32([0, 1, 1, 0]), "first": np.array([i])} for i in range(4)]
    assert_matches_peer(model, *feeds[1:])
    with ge.compile(model) as compiled:
        compiled.save(tmp_path / "model.om")
        with pytest.raises(ge.ShapeError, match="number of starts"):
            compiled.run(feeds[0])
