"""If and Loop that the host drives."""

import _thread
import threading

import numpy as np
import pytest

import ge
from ge.frontend.stored import restore_graph
from ge.ops.control import While
from tests.onnx.support import assert_matches_peer, parse, weights
from tests.segments.models import segment_count


def branches(first, second, shape="n"):
    return parse(f"""g (bool c, float[{shape}] x, float[m] z) => (y) <int64[1] two = {{2}}> {{
        picked = If(c) <then_branch = a () => (r) {{ {first} }},
                        else_branch = b () => (s) {{ {second} }}>
        y = Add(picked, picked) }}""")


def loop(body, controls='turns, ""', outputs="y", rows=""):
    return parse(f"""g (int64 turns, bool go, float[n] x) => ({outputs})
            <int64[1] zero = {{0}}, float level = {{0.25}}, float half = {{0.5}}> {{
        {outputs} = Loop({controls}, x) <body = b (int64 i, bool c, s) => (bool d, t{rows}) {{
            d = Identity(c)  {body} }}> }}""")


def choices(n, m):
    return [{"c": np.array(c), "x": weights(n), "z": weights(m)} for c in (True, False)]


def turns(*counts, go=True):
    return [
        {"turns": np.array(count), "go": np.array(go), "x": weights(n)}
        for count in counts
        for n in (7, 12)
    ]


@pytest.mark.parametrize(
    ("first", "second", "on_host"),
    [
        ("r = Neg(x)", "s = Relu(x)", False),
        ("r = Neg(x)", "s = Relu(z)", True),
        ("r = Identity(x)", "s = Constant<value = float[2] {1, 2}>()", True),
        (
            "p = Relu(x) i = NonZero(p) t = Gather(x, i) r = ReduceSum(t)",
            "u = Flatten(z) s = ReduceSum(u)",
            True,
        ),
        ("size = Shape(z) r = ConstantOfShape(size)", "s = Tile(x, two)", True),
    ],
)
def test_branches(first, second, on_host):
    model = branches(first, second)
    assert (segment_count(ge.compile(model)) is not None) == on_host
    assert_matches_peer(model, *choices(3, 5), *choices(6, 1))


@pytest.mark.parametrize("shape", ["n", "3"])
def test_a_branch_that_cannot_run_fails_only_when_taken(shape):
    taken, avoided = choices(3, 5)
    model = ge.compile(branches("r = Reshape(x, two)", "s = Neg(z)", shape))
    with pytest.raises(ge.ShapeError, match="Reshape"):
        model.run(taken)
    np.testing.assert_array_equal(model.run(avoided)["y"], -2 * avoided["z"])


def test_only_an_empty_input_would_change_the_rank():
    model = parse("""g (float[n, 2] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
        first = Slice(x, zero, one)  rows = Shape<end = 1>(first)  single = Equal(rows, one)
        y = If(single) <then_branch = a () => (r) { r = Squeeze(first, zero) },
                        else_branch = b () => (s) { s = Identity(first) }> }""")
    compiled = ge.compile(model)
    assert segment_count(compiled) is None
    np.testing.assert_array_equal(compiled.run({"x": weights(3, 2)})["y"], weights(3, 2)[0])
    assert compiled.run({"x": weights(0, 2)})["y"].shape == (0, 2)


@pytest.mark.parametrize(
    "body",
    [
        "t = Concat<axis = 0>(s, x)",
        "a = Abs(s) keep = Greater(a, level) b = Compress(s, keep) t = Mul(b, half)",
        "end = Unsqueeze(i, zero) part = Slice(x, zero, end) t = Concat<axis = 0>(s, part)",
        """t = Loop(i, "", s) <body = inner (int64 j, bool e, u) => (bool f, v) {
            f = Identity(e)  v = Concat<axis = 0>(x, u) }>""",
        """top = ReduceMax<keepdims = 0>(s)  high = Greater(top, level)
        t = If(high) <then_branch = p () => (r) { r = Mul(s, level) },
                      else_branch = q () => (o) { o = Concat<axis = 0>(s, x) }>""",
    ],
)
def test_state_that_changes_shape(body):
    model = loop(body, "turns, go")
    assert_matches_peer(model, *turns(0, 1, 4), *turns(3, go=False))


@pytest.mark.parametrize("controls", ['turns, ""', "turns, go"])
def test_a_counted_loop_of_fixed_shapes_stacks_on_the_device(controls):
    model = loop("t = Add(s, x) row = Neg(s)", controls, "y, rows", ", row")
    compiled = ge.compile(model)
    assert len(compiled._open().ge_model.graphs) == 1
    assert_matches_peer(model, *turns(1, 5))
    assert compiled.run(turns(-1)[0])["rows"].shape == (0, 7)


def test_rows_of_a_length_that_the_body_decides():
    body = "t = Mul(s, half) a = Abs(s) big = Greater(a, level) row = NonZero(big)"
    model = loop(body, outputs="y, rows", rows=", row")
    assert_matches_peer(model, *turns(1))
    compiled = ge.compile(model)
    assert compiled.run(turns(0)[0])["rows"].shape == (0, 1, 0)
    with pytest.raises(ge.ShapeError, match=r"(?s)Loop.*cannot stack"):
        compiled.run(turns(9)[0])


def test_no_turn_gives_rows_of_the_shape_that_they_would_have():
    model = loop("t = Concat<axis = 0>(s, x) row = Neg(x)", outputs="y, rows", rows=", row")
    assert ge.compile(model).run(turns(0)[0])["rows"].shape == (0, 7)
    assert_matches_peer(model, *turns(3))


def test_an_endless_loop_can_be_interrupted():
    model = ge.compile(loop("t = Unique(s)"))
    timer = threading.Timer(0.05, _thread.interrupt_main)
    endless = turns(2**62)[0]
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.run(endless)
    timer.join()
    assert model.run(turns(2)[0])["y"].shape == (7,)


def test_loops_that_would_take_exponential_time_are_refused():
    body = "t0 = Concat<axis = 0>(s0, x)"
    for k in range(1, 20):
        body = f"""v{k} = Loop(turns, "", x) <body = b (int64 i{k}, bool c{k}, s{k - 1})
            => (c{k}, t{k - 1}) {{ {body} }}>  t{k} = Concat<axis = 0>(s{k}, v{k})"""
    with pytest.raises(ge.UnsupportedError, match="nested too deeply"):
        ge.compile(loop(body.replace("t19", "t").replace("s19", "s")))


LARGEST = """v = Loop(k, "", zero) <body = b (int64 i, bool go, int64 s) => (go, int64 t) {
    at = ArgMax<keepdims = 0>(x)  t = Add(s, at) }>"""


@pytest.mark.parametrize(
    "body",
    [
        LARGEST + " y = Identity(v)",
        """v, y = Loop(k, "", zero) <body = b (int64 i, bool go, int64 s) => (go, s, int64 at) {
            at = ArgMax<keepdims = 0>(x) }>""",
        f"""some = Greater(k, zero)
        y = If(some) <then_branch = p () => (v) {{ {LARGEST.replace("(k", "(many")} }},
                      else_branch = q () => (r) {{ r = Identity(zero) }}>""",
    ],
)
def test_a_body_that_never_runs_need_not_suit_the_shapes(body):
    constants = "<int64 zero = {0}, int64 many = {2000}>"
    model = parse(f"g (float[n] x, int64 k) => (y) {constants} {{ {body} }}")
    x = np.array([1, 3, 2], np.float32)
    runs = ({"x": x[:n], "k": np.array(k)} for n, k in [(0, 0), (3, 0), (3, 2)])
    assert_matches_peer(model, *runs)
    with pytest.raises(ge.ShapeError, match="ArgMax"):
        ge.compile(model).run({"x": x[:0], "k": np.array(1)})


@pytest.mark.parametrize("backwards", [0, 1])
@pytest.mark.parametrize("batch", ["3", "n"])
def test_scan_with_a_length_for_each_batch(batch, backwards):
    source = f"""g (int64[{batch}] lengths, float[{batch}, 2] s, float[{batch}, t, 2] x)
        => (y, rows) {{
        y, rows = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [{backwards}],
            body = b (float[2] old, float[2] item) => (float[2] new, float[2] row) {{
                new = Add(old, item)  row = Neg(new) }}> }}"""
    model, feeds = parse(source, opset=8), {"s": weights(3, 2), "x": weights(3, 4, 2)}
    assert_matches_peer(model, feeds | {"lengths": np.array([4, 1, 3])})
    with pytest.raises(ge.ShapeError, match="Scan"):
        ge.compile(model).run(feeds | {"lengths": np.array([4, 5, 3])})


def merged_decoder(rest="y = Identity(picked)"):
    """As Optimum joins a decoder with a cache and one without: each ignores an input."""
    return parse(f"""g (float[n, 2] cache, float[n, 2] source, float[n, 1] mask, bool cached)
            => (y) {{
        picked, fresh = If(cached) <
            then_branch = a () => (r, e) {{
                r = Mul(cache, mask)  e = Constant<value = float[0, 2] {{}}>() }},
            else_branch = b () => (s, f) {{ f = Exp(source)  s = Mul(f, mask) }}>
        {rest} }}""")


def step(cached, cache=5, source=5):
    arrays = {"cache": weights(cache, 2), "source": weights(source, 2), "mask": weights(5, 1)}
    return arrays | {"cached": np.array(cached)}


def test_an_input_for_the_other_branch_may_be_a_placeholder():
    steps = [step(False, cache=0), step(False, cache=1), step(True), step(True, source=1)]
    assert_matches_peer(merged_decoder(), *steps)
    with ge.compile(merged_decoder()) as model:
        assert model.inputs[0].shape == ("n", 2)
        assert ge.profile(model, steps[0], runs=1).op_types
        assert ge.intermediates(model, steps[0])["f"].shape == (5, 2)


@pytest.mark.parametrize(
    ("rest", "inputs", "cause"),
    [
        ("y = Identity(picked)", step(True, cache=1), 'n is 5 here, but 1 in .* input "cache"'),
        ("y = Identity(picked)", step(False, source=1), 'n is 5 here, but 1 in .* input "source"'),
        ("y = Identity(picked)", step(False) | {"cache": weights(5, 3)}, r"but got \(5, 3\)"),
        ("y = Shape(cache)", step(False, cache=1), 'n is 5 here, but 1 in .* input "cache"'),
    ],
)
def test_an_input_that_a_run_depends_on_is_held_to_its_named_dims(rest, inputs, cause):
    model = merged_decoder(rest)
    model.graph.output.add(name="fresh")
    with pytest.raises(ge.ShapeError, match=cause):
        ge.compile(model).run(inputs)


@pytest.mark.parametrize("count", [7, 100])
def test_a_state_that_is_broadcast_from_many_dims_stays_on_the_device(count):
    names = [f"x{index}" for index in range(count)]
    model = parse(f"""g ({", ".join(f"float[?] {name}" for name in names)}) => (y)
            <int64 turns = {{2000}}> {{
        first = Sum({", ".join(names)})
        y = Loop(turns, "", first) <body = b (int64 i, bool c, s) => (c, t) {{
            low = Min(x0, s)  t = Max(low, x{count // 2}) }}> }}""")
    compiled = ge.compile(model)
    assert segment_count(compiled) is None
    assert restore_graph(compiled._open().ge_model).nodes_of(While)
    feeds = {name: weights(1) for name in names}
    assert_matches_peer(model, feeds, feeds | {"x0": weights(5)}, feeds | {"x5": weights(3)})


@pytest.mark.parametrize("limit", ["count", '""'])
def test_the_first_turn_may_change_ranks(limit, tmp_path):
    """As Paddle exports a loop: a counter that becomes a vector, and a scalar placeholder."""
    model = parse(f"""g (float[n, 2] x) => (j, last, rows)
        <int64 zero = {{0}}, int64[1] one = {{1}}, float nothing = {{0}}> {{
        count = Shape<end = 1>(x)  go = Less(zero, count)
        j, last, rows = Loop({limit}, go, zero, nothing) <
            body = b (int64 i, bool c, k, s) => (d, next, sum, row) {{
                next = Add(k, one)  d = Less(next, count)
                row = Gather(x, i)  sum = Add(s, row) }}> }}""")
    x = weights(400, 2)
    with ge.compile(model) as compiled:
        compiled.save(tmp_path / "model.om")
        none = compiled.run({"x": x[:0]})
    assert [y.shape for y in none.values()] == [(), (), (0, 2)]
    with ge.load(tmp_path / "model.om") as loaded:
        for n in 1, 2, 400:
            j, last, rows = loaded.run({"x": x[:n]}).values()
            assert j.tolist() == [n]
            np.testing.assert_allclose(last, x[:n].sum(0), rtol=1e-5)
            np.testing.assert_array_equal(rows, x[:n])
