"""Models in which dynamic dims decide a rank or axes."""

import numpy as np
import onnx
import pytest

import ge
from tests.onnx.support import assert_matches_peer, draw_feeds, parse, weights

BARE = "g (float[n, t, 1] x) => (y) { s = Squeeze(x)  y = Sigmoid(s) }"


def squeezed(x, y):
    """As PyTorch exports `y = x.squeeze(-1)`."""
    return f"""
        {y}_last = Constant<value_ints = [-1]>()  {y}_one = Constant<value_ints = [1]>()
        {y}_size = Shape<start = -1>({x})  {y}_single = Equal({y}_size, {y}_one)
        {y} = If({y}_single) <
            then_branch = g1 () => ({y}_a) {{ {y}_a = Squeeze({x}, {y}_last) }},
            else_branch = g2 () => ({y}_b) {{ {y}_b = Identity({x}) }}>"""


def framed(y, size):
    """An RNN that takes one frame, so that only lengths from `size` to twice that fit."""
    return f"""
        {y}_frames = MaxPool<kernel_shape = [{size}], strides = [{size}]>(x)
        {squeezed(f"{y}_frames", f"{y}_frame")}
        {y}_steps = Unsqueeze({y}_frame, zero)
        {y} = RNN<hidden_size = 2>({y}_steps, w, w)"""


TWO_RATES = f"""
    g (float[n, 2, t] x, bool wide) => (y)
        <int64[1] zero = {{0}}, float[1, 2, 2] w = {{1, -2, 0.5, 1}}> {{
        y = If(wide) <
            then_branch = g3 () => (a) {{ {framed("a", 512)} }},
            else_branch = g4 () => (b) {{ {framed("b", 256)} }}>
    }}"""


def feeds(model, *sizes):
    return [draw_feeds(model, dict(zip("nt", pair, strict=False))) for pair in sizes]


def saved(source, tmp_path, **options):
    with ge.compile(source, **options) as model:
        model.save(tmp_path / "model.om")
    return ge.load(tmp_path / "model.om")


def test_a_squeeze_drops_whichever_dims_are_one():
    model = parse(BARE)
    assert_matches_peer(
        model, *feeds(model, (2, 3), (1, 3), (2, 1), (1, 1), (1, 5), (0, 1), (4, 2))
    )


def test_each_side_compiles_once(compiles):
    model = ge.compile(parse(BARE))
    assert model.outputs[0].shape == ("n", "t")
    for n, t in (2, 3), (1, 3), (1, 7), (3, 3), (1, 2):
        assert model.run({"x": weights(n, t, 1)})["y"].shape == (n, t)[n == 1 :]
    assert model.run({"x": [[[0.0], [0.0]]]})["y"].tolist() == [0.5, 0.5]
    assert len(compiles) == 1


def test_a_saved_model_has_one_side_and_says_how_to_get_the_other(tmp_path):
    x = weights(1, 3, 1)
    with saved(parse(BARE), tmp_path) as model:
        assert model.run({"x": weights(2, 3, 1)})["y"].shape == (2, 3)
        with pytest.raises(ge.ShapeError, match=r"axis 0, which is n, not being 1.*input_shapes"):
            model.run({"x": x})
    with saved(parse(BARE), tmp_path, input_shapes={"x": (1, "t", 1)}) as model:
        assert model.run({"x": x})["y"].shape == (3,)


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("c = Concat<axis = 1>(x, first)  y = Squeeze(c)", 1),
        ("s = Squeeze(x)  u = Unsqueeze(s, zero)  y = Gemm<transB = 1>(u, u)", 2),
        ("s = Squeeze(x)  y = Transpose<perm = [0]>(s)", 1),
    ],
)
def test_the_first_compile_takes_a_batch_of_one_if_nothing_else_fits(body, rank, tmp_path):
    source = parse(
        f"g (float[n, t] x) => (y) <int64[1] zero = {{0}}, float[1, 1] first = {{3}}> {{ {body} }}"
    )
    (given,) = feeds(source, (1, 4))
    with saved(source, tmp_path) as model:
        assert model.run(given)["y"].ndim == rank
    assert_matches_peer(source, given)


def test_an_if_takes_either_rank(tmp_path):
    source = parse(f"g (float[2, n] x) => (y) {{ {squeezed('x', 'y')} }}")
    assert_matches_peer(source, *feeds(source, (1,), (3,), (0,), (1,)))
    with saved(source, tmp_path) as model:
        assert model.outputs[0].shape == (2,)
        with pytest.raises(ge.ShapeError, match=r"decides a rank.*input_shapes"):
            model.run({"x": weights(2, 3)})


def test_each_branch_finds_the_rank_that_its_nodes_need(tmp_path, compiles):
    source = parse(TWO_RATES)
    runs = [{"x": weights(2, 2, t), "wide": np.array(t > 511)} for t in (576, 288, 512)]
    assert_matches_peer(source, *runs)
    with saved(source, tmp_path) as model:
        assert [model.run(given)["y"].shape for given in runs] == [(1, 1, 2, 2)] * 3
    with ge.compile(source) as model:
        ge.profile(model, runs[0], runs=1)
        assert not compiles
        with pytest.raises(ge.ShapeError, match="X must have rank 3"):
            model.run({"x": weights(2, 2, 2000), "wide": True})
        assert model.run(runs[0])["y"].shape == (1, 1, 2, 2)


@pytest.mark.parametrize("other", ["Identity(x)", "Squeeze(x)", "ReduceMax<keepdims = 0>(x, zero)"])
def test_a_branch_for_a_batch_of_one_leaves_the_rest_to_other_batches(other, tmp_path):
    source = parse(f"""g (float[n, 3] x, bool single) => (y, z) <int64[1] zero = {{0}}> {{
        y = If(single) <
            then_branch = a () => (u) {{ s = Squeeze(x)  u = Transpose<perm = [0]>(s) }},
            else_branch = b () => (v) {{ v = {other} }}>
        z = Squeeze(x) }}""")
    runs = [{"x": weights(n, 3), "single": np.array(n == 1)} for n in (2, 1, 3)]
    assert_matches_peer(source, *runs)
    with saved(source, tmp_path) as model:
        assert model.run(runs[0])["z"].shape == (2, 3)


def test_a_placeholder_does_not_choose_the_compile():
    model = ge.compile(
        parse("""g (float[n, 3] past, float[n, 3] x, bool cached) => (y, z) {
        y = If(cached) <then_branch = a () => (u) { u = Concat<axis = 0>(past, x) },
                        else_branch = b () => (v) { v = Identity(x) }>
        z = Squeeze(x) }""")
    )
    for n in 2, 1, 2:
        outputs = model.run({"past": weights(1, 3), "x": weights(n, 3), "cached": False})
        assert outputs["z"].shape == (n, 3)[n == 1 :]


def test_inputs_must_agree_on_a_dim_that_is_fixed_by_each_run():
    source = "g (float[1, n, t] x, float[1, n, n] w) => (y) { y = Conv(x, w) }"
    with pytest.raises(ge.ShapeError, match="disagree on the dim n"):
        ge.compile(parse(source)).run({"x": weights(1, 2, 5), "w": weights(1, 2, 3)})


def test_changed_external_data_is_not_mixed_in(tmp_path):
    source = parse("g (float[n, 3] x) => (y) { s = Squeeze(x)  y = Add(s, w) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights(3), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(source, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    with ge.compile(path) as model:
        (tmp_path / "w.bin").write_bytes(bytes(16))
        with pytest.raises(ge.FileError, match=r"w\.bin.* has changed"):
            model.run({"x": weights(1, 3)})


def test_a_model_that_fits_no_side_is_refused_at_once():
    source = "g (float[n, 3] x) => (y) <float[2] two = {1, 2}> { s = Squeeze(x)  y = Add(s, two) }"
    with pytest.raises(ge.ShapeError, match=r"\[n, 3\] and \[2\] do not broadcast"):
        ge.compile(parse(source))


@pytest.mark.parametrize(
    "text",
    [
        "g (float[1, 1, t] x, float[1, 1, n] w) => (y) { y = Conv(x, w) }",
        "g (float[n, t, 2] x) => (y) { axis = Shape<end = 1>(x)  y = ReduceSum(x, axis) }",
    ],
)
def test_a_dim_that_must_be_static_is_fixed_by_each_run(text, compiles, tmp_path):
    source = parse(text)
    runs = feeds(source, (1, 5), (2, 5), (2, 7), (1, 4))
    with ge.compile(source) as model:
        for given in runs:
            model.run(given)
        assert len(compiles) == 2
        with pytest.raises(ge.UnsupportedError, match=r"(?s)each value of n,.*input_shapes"):
            model.save(tmp_path / "model.om")
    assert_matches_peer(source, *runs)


def test_a_file_is_read_again_unless_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(source := parse(BARE), "model.onnx")
    model, from_memory = ge.compile("model.onnx"), ge.compile(source)
    source.Clear()
    monkeypatch.chdir("/")
    assert model.run({"x": weights(1, 3, 1)})["y"].shape == (3,)
    onnx.save(parse(BARE.replace("Sigmoid", "Neg")), tmp_path / "model.onnx")
    with pytest.raises(ge.FileError, match=r"model\.onnx.* has changed"):
        model.run({"x": weights(2, 1, 1)})
    assert model.run({"x": weights(1, 4, 1)})["y"].shape == (4,)
    assert from_memory.run({"x": weights(2, 1, 1)})["y"].shape == (2,)


@pytest.mark.parametrize("n", [1, 2])
def test_tools_examine_the_compile_that_takes_the_run(n):
    source, given = parse(BARE), {"x": weights(n, 3, 1)}
    with ge.compile(source) as model:
        assert ge.intermediates(model, given, ["y"])["y"].shape == (n, 3)[n == 1 :]
        assert "Sigmoid" in str(ge.profile(model, given, runs=1))
        for reference in source, None, model:
            assert ge.compare(model, reference, given).first is None


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"x": weights(1, 3)}, ge.ShapeError, '"x"'),
        ({"x": weights(1, 3, 2)}, ge.ShapeError, '"x"'),
        ({"x": np.ones((1, 3, 1))}, ge.ArgumentError, "float32, but got float64"),
        ({"x": "text"}, ge.ArgumentError, '"x"'),
        ({}, ge.ArgumentError, '"x" is missing'),
        ([weights(1, 3, 1)], ge.ArgumentError, "mapping"),
    ],
)
def test_bad_inputs_leave_it_usable(warm, inputs, error, message):
    with ge.compile(parse(BARE)) as model:
        if warm:
            model.run({"x": weights(1, 2, 1)})
        with pytest.raises(error, match=message):
            model.run(inputs)
        assert model.run({"x": weights(1, 2, 1)})["y"].shape == (2,)
    with pytest.raises(ge.GeError, match="closed"):
        model.run({"x": weights(1, 2, 1)})


def masks(*counts):
    return [{"x": np.float32(np.arange(5) < count)} for count in counts]


def test_a_run_starts_over_if_the_data_give_another_rank(compiles, tmp_path):
    source = parse(f"""g (float[n] x) => (y, z) {{
        found = NonZero(x)  y = Squeeze(found)  {squeezed("found", "z")} }}""")
    runs = masks(3, 1, 0, 1, 2)
    with ge.compile(source) as model:
        assert [model.run(given)["y"].shape for given in runs] == [(3,), (), (0,), (), (2,)]
        assert len(compiles) == 2  # one bet after the other
        assert ge.intermediates(model, runs[1], ["z"])["z"].shape == (1,)
    assert_matches_peer(source, *runs)
    with saved(source, tmp_path) as model, pytest.raises(ge.ShapeError, match="not being 1"):
        model.run(runs[1])


def test_squeezes_of_one_count_change_sides_together():
    source = parse("""g (float[n] x) => (y) <int64[1] zero = {0}> {
        found = NonZero(x)  a = Squeeze(found)  b = Squeeze(found)
        u = Unsqueeze(a, zero)  v = Unsqueeze(b, zero)  y = Concat<axis = 0>(u, v) }""")
    assert_matches_peer(source, *masks(3, 1))


def test_a_branch_that_the_values_rule_out_never_starts():
    source = parse("""g (float[n] x) => (y)
        <float none = {0}, float most = {9}, int64[1] zero = {0}> {
        sum = ReduceSum<keepdims = 0>(x)  grows = Greater(sum, none)
        y = If(grows) <then_branch = a () => (u) {
            all = Loop("", grows, x) <body = c (int64 i, bool go, s) => (bool on, t) {
                t = Add(s, x)  total = ReduceSum<keepdims = 0>(t)  on = Less(total, most) }>
            u = Unsqueeze(all, zero) }, else_branch = b () => (v) { v = Neg(x) }> }""")
    assert_matches_peer(source, *masks(0, 2))


def test_a_branch_that_raises_is_the_unlikely_one(tmp_path):
    source = parse("""g (float[n] x) => (y) <int64[1] least = {3}> {
        n = Shape(x)  short = Less(n, least)
        y = If(short) <then_branch = a () => (u) { u = Constant<value_float = 0.0>() },
                       else_branch = b () => (v) { v = Neg(x) }> }""")
    with saved(source, tmp_path) as model:
        assert model.run(masks(2)[0])["y"].shape == (5,)


def test_turns_that_disagree_on_a_rank_end_in_an_error():
    source = parse("""g (int64 turns) => (y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(turns, "", zero) <body = b (int64 i, bool c, s) => (bool d, t) {
            d = Identity(c)  all = Range(zero, i, one)  some = Squeeze(all)
            sum = ReduceSum<keepdims = 0>(some)  t = Add(s, sum) }> }""")
    with ge.compile(source) as model:
        with pytest.raises(ge.ShapeError, match="lists no axes"):
            model.run({"turns": 3})
        assert model.run({"turns": 1})["y"] == 0
