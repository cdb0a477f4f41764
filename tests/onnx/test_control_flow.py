"""If, Loop, Scan and functions, against ONNX Runtime."""

import numpy as np
import pytest

import ge
from tests.onnx.support import assert_matches_peer, draw_feeds, parse

# Static and short loops are unrolled; the others run on the device.
LENGTHS = pytest.mark.parametrize("length", [3, 400, "t"])


def feeds_for(model, **fixed):
    all_sizes = [{"n": 2, "t": 5}, {"n": 3, "t": 1}]
    return [draw_feeds(model, sizes) | fixed for sizes in all_sizes]


def test_nested_branches_read_outer_values():
    model = parse("""
        g (bool a, bool[1] b, float[n, 2] x) => (y) <float[2] w = {2, 3}> {
            y = If(a) <
                then_branch = g1 () => (r) {
                    r = If(b) <
                        then_branch = g2 () => (s) { s = Mul(later, w) },
                        else_branch = g3 () => (t) { t = Expand(w, shape) }>
                },
                else_branch = g4 () => (u) <float[1] own = {7}> { u = Sub(x, own) }>
            later = Exp(x)
            shape = Shape(x)
        }""")
    choices = [{"a": np.array(a), "b": np.array([b])} for a in (True, False) for b in (True, False)]
    assert_matches_peer(model, *(f for choice in choices for f in feeds_for(model, **choice)))


SQUEEZE = """
    g (float[n, 2] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
        n = Shape<end = 1>(x)
        single = Equal(n, one)
        y = If(single) <
            then_branch = g1 () => (r) { r = Squeeze(x, zero) },
            else_branch = g2 () => (s) { s = Identity(x) }>
    }"""


@pytest.mark.parametrize("n", [1, 3])
def test_a_known_branch_may_have_its_own_shape(n):
    model = parse(SQUEEZE)
    assert_matches_peer(model, draw_feeds(model, {"n": n}), input_shapes={"x": (n, 2)})


def test_a_branch_that_is_not_taken_puts_no_condition_on_shapes():
    model = parse("""
        g (float[n] x) => (y) <int64[1] two = {2}, int64[1] zero = {0}, int64[2] pair = {1, 2}> {
            n = Shape(x)
            fits = Equal(n, two)
            y = If(fits) <
                then_branch = g1 () => (r) { m = Reshape(x, pair) r = ReduceSum<keepdims = 0>(m) },
                else_branch = g2 () => (s) { s = ReduceMax<keepdims = 0>(x) }>
        }""")
    two, three = feeds_for(model)
    assert_matches_peer(model, two, three)
    assert_matches_peer(model, three, input_shapes={"x": (3,)})


@LENGTHS
def test_loop_with_state_and_stacked_outputs(length):
    model = parse(f"""
        g (float[{length}, n] x, float[n] first) => (last, rows, counts) <bool go = {{1}}> {{
            turns = Shape<end = 1>(x)
            last, rows, counts = Loop(turns, go, first) <
                body = b (int64 i, bool c, float[n] s) => (bool d, next, old, j) {{
                    row = Gather(x, i)
                    total = Add(s, row)
                    next = Tanh(total)
                    d = Identity(c)
                    old = Identity(s)
                    j = Identity(i)
                }}>
        }}""")
    assert_matches_peer(model, *feeds_for(model))


DOUBLING = """
    g (int64 most, bool go, float[n] x) => (y{0}) <float limit = {{100}}, int64 four = {{4}}> {{
        y{0} = Loop({1}, x) <body = b (int64 i, bool c, float[n] s) => (bool d, next{2}) {{
            next = Add(s, s)
            row = Neg(s)
            size = ReduceL1<keepdims = 0>(next)
            d = Less(size, limit)
        }}>
    }}"""


@pytest.mark.parametrize("controls", ["most, go", '"", go', "four, go", 'four, ""'])
def test_loop_that_the_data_ends(controls):
    model = parse(DOUBLING.format("", controls, ""))
    settings = [(3, True), (99, True), (0, True), (5, False)]
    fixed = ({"most": np.array(most), "go": np.array(go)} for most, go in settings)
    assert_matches_peer(model, *(feeds for given in fixed for feeds in feeds_for(model, **given)))


@pytest.mark.parametrize("controls", ["most, go", 'four, ""', '"", ""'])
def test_such_a_loop_stacks_as_many_rows_as_it_has_turns(controls):
    model = parse(DOUBLING.format(", rows", controls, ", row"))
    for most in (2, 99):
        assert_matches_peer(model, *feeds_for(model, most=np.array(most), go=np.array(True)))


GROWING = """
    g (int64 most, float[2] x) => (y) <int64 three = {{3}}> {{
        y = Loop({}, "", x) <body = b (int64 i, bool c, s) => (bool d, next) {{
            next = Concat<axis = 0>(s, x)
            d = Identity(c)
        }}>
    }}"""


@pytest.mark.parametrize("limit", ["three", "most"])
def test_a_loop_may_change_shapes(limit):
    with ge.compile(parse(GROWING.format(limit))) as model:
        y = model.run({"most": np.array(3), "x": np.float32([1, 2])})["y"]
    np.testing.assert_array_equal(y, [1, 2] * 4)


@LENGTHS
def test_scan_along_any_axis_and_direction(length):
    model = parse(f"""
        g (float[n, {length}] x, float[{length}, 1] z, float[n] first) => (last, up, down) {{
            last, up, down = Scan(first, x, z) <
                num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [0, 1], scan_output_directions = [0, 1],
                body = b (s, a, b) => (next, u, d) {{
                    u = Mul(a, b)
                    total = Sum(s, u, first)
                    next = Tanh(total)
                    d = Identity(next)
                }}>
        }}""")
    assert_matches_peer(model, *feeds_for(model))


@pytest.mark.parametrize("length", [3, "t"])
def test_scan_of_opset_8_has_a_batch_axis(length):
    source = f"""
        g (float[n, 2] first, float[n, {length}, 2] x)
          => (float[n, 2] y, float[n, {length}, 2] z) {{
            y, z = Scan("", first, x) <num_scan_inputs = 1, directions = [1],
                body = b (float[2] s, float[2] a) => (float[2] next, float[2] row) {{
                    next = Add(s, a)
                    row = Neg(next)
                }}>
        }}"""
    model = parse(source, opset=8)
    assert_matches_peer(model, *feeds_for(model))


FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_functions_with_attributes_defaults_and_omitted_inputs():
    model = parse(f"""
        g (float[n, 4] x) => (a, b, c) <float high = {{0.5}}> {{
            a = local.Outer<slope = 0.25>(x, high)
            b = local.Outer(x)
            c = local.Inner(x)
        }}
        {FUNCTION} Outer <slope: float = 3.0> (x, high) => (y) {{
            a = Clip(x, "", high)
            y = local.Inner<alpha: float = @slope>(a)
        }}
        {FUNCTION} Inner <alpha> (x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}""")
    x = np.float32([[-2, -1, 0.25, 2]])
    with ge.compile(model) as compiled:
        a, b, c = compiled.run({"x": x}).values()
    np.testing.assert_allclose(a, [[-0.5, -0.25, 0.25, 0.5]])
    np.testing.assert_allclose(b, [[-6, -3, 0.25, 2]])
    np.testing.assert_allclose(c, [[-0.02, -0.01, 0.25, 2]], 1e-6)


def test_a_function_inside_a_loop_and_a_branch_inside_a_function():
    model = parse(f"""
        g (int64 turns, float[n] x) => (float[n] y) {{
            y = Loop(turns, "", x) <
              body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) {{
                t = local.Step<gain = 1.5>(s, x)
                d = Identity(c)
            }}>
        }}
        {FUNCTION} Step <gain> (s, x) => (y) {{
            a = ReduceSum<keepdims = 0>(s)
            b = ReduceMax<keepdims = 0>(x)
            low = Less(a, b)
            y = If(low) <
                then_branch = g1 () => (r) {{ r = Elu<alpha: float = @gain>(s) }},
                else_branch = g2 () => (q) {{ q = Sub(s, x) }}>
        }}""")
    assert_matches_peer(model, *feeds_for(model, turns=np.array(4)))


def test_recursive_and_explosive_functions_are_refused():
    main = "g (float x) => (y) { y = local.F0(x) }"
    with pytest.raises(ge.ModelError, match="calls itself"):
        ge.compile(parse(f"{main} {FUNCTION} F0 (x) => (y) {{ y = local.F0(x) }}"))
    doubling = " ".join(
        f"{FUNCTION} F{i} (x) => (y) {{ t = local.F{i + 1}(x) y = local.F{i + 1}(t) }}"
        for i in range(40)
    )
    with pytest.raises(ge.UnsupportedError, match="expand to over"):
        ge.compile(parse(f"{main} {doubling}"))
    deep = " ".join(f"{FUNCTION} F{i} (x) => (y) {{ y = local.F{i + 1}(x) }}" for i in range(2000))
    with pytest.raises(ge.ModelError, match="nest too deeply"):
        ge.compile(parse(f"{main} {deep}"))
