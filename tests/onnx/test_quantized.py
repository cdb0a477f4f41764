"""Quantised models run on the integer kernels, and give what ONNX's reference does.

ONNX Runtime is no oracle here: on some processors its products of uint8 and int8 saturate. Scales
are powers of two, so that no rounding can move a value to another level.
"""

from unittest import mock

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from ge.engines.cuda import ENGINE as CUDA
from ge.frontend.onnx import import_model, integers
from ge.frontend.stored import restore_graph
from ge.passes import PIPELINE, PassOptions, run_passes
from tests.onnx.support import assert_close, assert_matches_peer, draw_feeds, host_tasks, parse
from tests.support.graphs import interpret, op_counts

TYPES = [(x, w) for x in ("uint8", "int8") for w in ("uint8", "int8")]
MINOR = None, "copy", "reduce", "elementwise"
each_pair_of_types = pytest.mark.parametrize(("x_type", "w_type"), TYPES)


def check(source, kernels, x_type, w_type, w_shape, channels, tmp_path):
    """The constants w, w_zero, w_scale, zero, step, coarse and bias are there for the graph."""
    model, rng = parse(source, 21), np.random.default_rng(0)

    def levels(dtype, *shape):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    constants = {
        "w": levels(w_type, *w_shape),
        "w_zero": levels(w_type, channels),
        "w_scale": np.float32(2.0 ** -rng.integers(6, 9, channels)),
        "zero": np.array(70, x_type),  # even: the reference adds it before it rounds a tie
        "step": np.array(1 / 32, np.float32),
        "coarse": np.array(1 / 4, np.float32),
        "bias": rng.integers(-999, 999, channels, np.int32),
    }
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    feeds, reference = draw_feeds(model, {"n": 3}), ReferenceEvaluator(model)
    wanted = dict(zip(reference.output_names, reference.run(None, feeds), strict=True))
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        compiled.save(tmp_path / "model.om")
    with ge.load(tmp_path / "model.om") as loaded:
        assert_close(loaded.run(feeds), wanted)
        stored = loaded._open().ge_model
        names = [op.attrs.get("_kernelname") for op in stored.graphs[0].ops]
        assert [name for name in names if name not in MINOR] == kernels
        graph = restore_graph(stored)
    run_passes(graph, (*PIPELINE, *CUDA.passes), PassOptions())
    assert not {"IntegerMatMul", "IntegerConv2D"} & set(op_counts(graph))
    assert_close(interpret(graph, feeds), wanted)


@pytest.mark.parametrize("w_type", ["uint8", "int8"])
def test_dynamic_quantisation(w_type, tmp_path):
    source = """g (float[n, 5, 301] x) => (sums, y) {
        q, scale, middle = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, middle, w_zero)
        more = MatMulInteger(q, w, middle)
        floats = Cast<to = 1>(more)
        factor = Mul(scale, w_scale)
        product = Mul(floats, factor)
        y = Add(product, w_scale)
    }"""
    check(source, ["integer_matmul"] * 2, "uint8", w_type, (301, 19), 19, tmp_path)


@each_pair_of_types
@pytest.mark.parametrize(
    ("product", "axis"),
    [("MatMul(d, v)", 1), ("Gemm(d, v, w_scale)", 1), ("Gemm<transB = 1>(d, v)", 0)],
)
def test_products_between_quantisers(x_type, w_type, product, axis, tmp_path):
    source = f"""g (float[n, 70] x) => (y) {{
        q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero)
        v = DequantizeLinear<axis = {axis}>(w, w_scale, w_zero)
        p = {product}
        y = QuantizeLinear(p, coarse, zero)
    }}"""
    shape = (70, 19) if axis else (19, 70)
    check(source, ["integer_matmul"], x_type, w_type, shape, 19, tmp_path)


@each_pair_of_types
@pytest.mark.parametrize(
    ("window", "shape", "kernels"),
    [
        ("strides = [2, 1], pads = [1, 0, 2, 1]", (6, 12, 3, 2), ["pad", "integer_conv2d"]),
        ("group = 12", (12, 1, 3, 3), ["depthwise_conv2d"]),
        ("group = 1", (6, 12, 1, 1), ["conv2d"]),
    ],
)
def test_convolutions_between_quantisers(x_type, w_type, window, shape, kernels, tmp_path):
    source = f"""g (float[n, 12, 6, 7] x) => (y) <int64[8] margins = {{0, 0, 1, 0, 0, 0, 0, 2}}> {{
        q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero)
        padded = Pad(d, margins)
        r = QuantizeLinear(padded, step, zero)
        e = DequantizeLinear(r, step, zero)
        v = DequantizeLinear<axis = 0>(w, w_scale, w_zero)
        p = Conv<{window}>(e, v, w_scale)
        s = QuantizeLinear(p, coarse, zero)
        y = DequantizeLinear(s, coarse, zero)
    }}"""
    check(source, kernels, x_type, w_type, shape, shape[0], tmp_path)


@each_pair_of_types
@pytest.mark.parametrize(
    ("window", "shape", "kernel"),
    [
        ("dilations = [2, 1], pads = [1, 0, 2, 1]", (6, 40, 3, 3), "integer_conv2d"),
        ("group = 40", (40, 1, 3, 3), "depthwise_conv2d"),
        ("group = 2", (6, 20, 3, 3), "conv2d"),
        ("group = 10", (40, 4, 3, 3), "grouped_conv2d"),
        ("pads = [1, 1, 1, 2]", (20, 40, 3, 3), "integer_conv2d"),
    ],
)
def test_quantised_convolutions(x_type, w_type, window, shape, kernel, tmp_path):
    source = f"""g ({x_type}[n, 40, 6, 7] x) => (y) {{
        c = QLinearConv<{window}>(x, step, zero, w, w_scale, w_zero, coarse, zero, bias)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
    }}"""
    check(source, [kernel, "pool2d"], x_type, w_type, shape, shape[0], tmp_path)


def convolve_constants(level, weights, group=1, bias=None):
    """The results of QLinearConv at a scale of 1 / 3, and of ConvInteger, for a flat image."""
    inputs = f"uint8[1, {weights.shape[1] * group}, 14, 14] x"
    model = parse(f"""g ({inputs}) => (y, sums) <float one = {{1}}, float three = {{3}}> {{
        y = QLinearConv<group = {group}>(x, one, zero, w, one, w_zero, three, zero, bias)
        sums = ConvInteger<group = {group}>(x, w)
    }}""")
    constants = {"w": np.int8(weights), "zero": np.uint8(0), "w_zero": np.int8(0)}
    constants["bias"] = np.full(len(weights), bias or 0, np.int32)
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    with ge.compile(model) as compiled:
        x = np.full(compiled.inputs[0].shape, level, np.uint8)
        return [np.unique(y).tolist() for y in compiled.run({"x": x}).values()]


@pytest.mark.parametrize("channels", [224, 228, 232])
@pytest.mark.parametrize(("level", "weight"), [(0, -128), (255, -128), (255, 127)])
def test_sums_are_exact_on_both_sides_of_winograds_limit(channels, level, weight):
    _, sums = convolve_constants(level, np.full((32, channels, 3, 3), weight))
    assert sums == [9 * channels * level * weight]


@pytest.mark.parametrize(("bias", "level"), [(-291464, 0), (-291463, 1), (2**24 + 1, 255)])
def test_a_depthwise_sum_meets_its_bias_before_its_scale(bias, level):
    assert convolve_constants(255, np.full((8, 1, 3, 3), 127), 8, bias) == [[level], [291465]]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("formula", "stores_bytes"),
    [
        ("p = Pad(q, margins, zero)", False),
        ("p = Pad(q, margins)", False),
        ('p = Pad<mode = "reflect">(q, margins)', False),
        ("p, r = Split<axis = 1, num_outputs = 2>(q)", False),
        ("t = Transpose<perm = [0, 1, 3, 2]>(q) p = Concat<axis = 2>(t, q)", False),
        ("p = Resize(q, , twice)", False),
        ("p = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(q)", False),
        ("p = MaxPool<kernel_shape = [2, 1], dilations = [5, 1], pads = [1, 0, 1, 0]>(q)", False),
        ("r = QuantizeLinear(x, step, other) p = Concat<axis = 1>(q, r)", True),
    ],
)
def test_moving_what_was_quantised(formula, stores_bytes, dtype):
    model = parse(f"""g (float[n, 6, 4, 4] x) => (y)
            <float step = {{0.03125}}, {dtype} zero = {{70}}, {dtype} other = {{2}},
             int64[8] margins = {{0, 0, 1, 0, 0, 0, 0, 2}}, float[4] twice = {{1, 1, 2, 2}}> {{
        q = QuantizeLinear(x, step, zero)
        {formula}
        y = DequantizeLinear(p, step, zero)
    }}""")
    graph = import_model(model, {})
    run_passes(graph, PIPELINE, PassOptions())
    computed = [y for node in graph.nodes() for y in node.outputs if y.const is None]
    assert any(y.dtype == dtype for y in computed) == stores_bytes
    assert_matches_peer(model, draw_feeds(model, {"n": 3}))


def test_the_search_for_levels_ends_at_its_first_miss(monkeypatch):
    lines, search = [], mock.Mock(wraps=integers.levels_of)
    for turn in range(3):
        parts = [f"p{turn}_{i}" for i in range(9)]
        lines.append(f"{', '.join(parts)} = Split<num_outputs = 9>(x{turn})")
        lines.append(f"x{turn + 1} = Concat<axis = 0>({', '.join(parts[::-1])})")
    lines.append("y = DequantizeLinear(x3, step)")
    monkeypatch.setattr(integers, "levels_of", search)
    import_model(parse(f"g (uint8[9] x0) => (y) <float step = {{2}}> {{ {' '.join(lines)} }}"), {})
    assert search.call_count == 7


@pytest.mark.parametrize(
    ("formula", "divides"),
    [
        ("p = Add(d, e)", False),
        ("s = Sub(d, e) p = Relu(s)", False),
        ("p = Mul(d, e)", False),
        ("p = Sigmoid(d)", False),
        ("p = Concat<axis = 0>(e, e)", False),
        ("p = Transpose(d)", True),
        ("p = Add(d, x)", True),
        ("p = Pad(e, margins, far)", True),
    ],
)
def test_quantising_again(formula, divides):
    model = parse(f"""g (float[n, 50] x, uint8[50] q) => (y)
            <float fine = {{0.0123}}, float step = {{0.0317}}, uint8 zero = {{99}},
             float far = {{70}}, int64[2] margins = {{1, 2}}> {{
        r = QuantizeLinear(x, fine, zero)
        d = DequantizeLinear(r, fine, zero)
        e = DequantizeLinear(q, step, zero)
        {formula}
        y = QuantizeLinear(p, step, zero)
    }}""")
    assert op_counts(import_model(model, {}))["Div"] == 1 + divides
    assert_matches_peer(model, draw_feeds(model, {"n": 4}))


def test_a_step_too_small_to_join_the_scale_stays_a_division():
    model = parse("""g (uint8[2, 64] q) => (y) <float one = {1}, uint8 zero = {9}> {
        d = DequantizeLinear(q, one, zero)
        v = DequantizeLinear(w, one)
        p = MatMul(d, v)
        y = QuantizeLinear(p, step, zero)
    }""")
    constants = {"w": np.ones((64, 2), np.int8), "step": np.array(1e-39, np.float32)}
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    with ge.compile(model) as compiled:
        found = compiled.run({"q": np.uint8([[9] * 64, [10] * 64])})["y"]
    assert found.tolist() == [[9, 9], [255, 255]]
