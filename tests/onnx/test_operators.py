"""Each converter against ONNX Runtime."""

import numpy as np
import pytest

import ge
from tests.onnx.cases import CASES, EMPTY, SIZES
from tests.onnx.support import (
    Input,
    assert_close,
    assert_matches_peer,
    draw_feeds,
    host_tasks,
    one_node,
    parse,
    peer,
    weights,
)

# Real models spend their time in these, so no case of them may use AI_CPU.
HOT = {
    *("Conv", "ConvTranspose", "AveragePool", "Resize", "GridSample", "Pad", "Einsum", "Attention"),
    *("TopK", "ArgMax", "CumSum", "GatherElements", "GatherND", "ReduceSum", "Softplus", "LRN"),
    *("ScatterND", "ScatterElements"),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op_type + "-")
def test_operator(case, tmp_path):
    model, inputs = one_node(case.op_type, case.operands, **case.attrs)
    expected, rng = peer(model), np.random.default_rng(0)
    all_sizes = [*SIZES, EMPTY] if case.empty else SIZES
    all_feeds = [{name: x.draw(rng, sizes) for name, x in inputs.items()} for sizes in all_sizes]
    with ge.compile(model) as dynamic:
        assert case.op_type not in HOT or not host_tasks(dynamic)
        dynamic.save(tmp_path / "model.om")
    with ge.load(tmp_path / "model.om") as dynamic:
        for feeds in all_feeds:
            assert_close(dynamic.run(feeds), expected(feeds))
    feeds = all_feeds[0]
    with ge.compile(model, input_shapes={name: x.shape for name, x in feeds.items()}) as static:
        assert_close(static.run(feeds), expected(feeds))


@pytest.mark.parametrize(
    "functions", [["HardSigmoid", "Tanh", "Tanh"], ["Sigmoid", "Relu", "Affine"]]
)
def test_the_activations_of_keras_layers_have_a_kernel(functions):
    operands = Input("t", "n", 3), weights(1, 20, 3), weights(1, 20, 5)
    values = {"activation_alpha": [1.0], "activation_beta": [0.0]}
    model, _ = one_node("LSTM", operands, hidden_size=5, activations=functions, **values)
    assert not host_tasks(ge.compile(model))
    assert_matches_peer(model, draw_feeds(model, {"t": 9, "n": 2}))


@pytest.mark.parametrize("op_type", ["GatherND", "ScatterND"])
def test_the_length_of_index_tuples_may_be_dynamic(op_type):
    operands = [Input(3, 4, 2), Input(1, "k", dtype=np.int64), Input(1, 2)]
    model, _ = one_node(op_type, operands[: 2 + (op_type == "ScatterND")])
    feeds = draw_feeds(model, {"k": 2}) | {"x1": np.int64([[2, -1]])}
    assert_close(ge.compile(model).run(feeds), peer(model)(feeds))


def test_index_tuples_must_suit_the_updates():
    model, _ = one_node("ScatterND", [Input(3, 4, 2), Input(1, "k", dtype=np.int64), Input(1, 2)])
    with pytest.raises(ge.ShapeError, match="the length of an index tuple"):
        ge.compile(model).run(draw_feeds(model, {"k": 3}))


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(
    ("index", "updates", "axis"),
    [
        ("m, 1, 1", "m, 4, w", 0),
        ("m, 1", "3, m, w", 1),
        ("m, 1, 1", "m, 2, w", 0),
        ("w", "2, 4, w", 0),
    ],
)
def test_a_scatter_whose_indices_are_spread_over_rows(index, updates, axis, reduction):
    model = parse(f"""g (float[5, 4, w] x, int64[{index}] i, float[{updates}] u) => (y) {{
        shape = Shape(u)
        spread = Expand(i, shape)
        y = ScatterElements<axis={axis}, reduction="{reduction}">(x, spread, u)
    }}""")
    for sizes in {"m": 7, "w": 3}, {"m": 1, "w": 1}:
        feeds = draw_feeds(model, sizes)
        assert_matches_peer(model, feeds | {"i": feeds["i"] % 8 - 4})


def test_the_indices_of_a_pool_have_kernels():
    model, _ = one_node("MaxPool", [Input("n", 2, "h", "w")], 2, kernel_shape=[2, 3])
    assert not host_tasks(ge.compile(model))


@pytest.mark.parametrize("reduction", ["min", "max"])
def test_a_scatter_keeps_a_nan_on_either_side(reduction):
    x, updates = np.float32([np.nan, 1, 2]), np.float32([5, np.nan, 7])
    model, _ = one_node("ScatterND", [Input(3), [[0], [1], [1]], updates], reduction=reduction)
    np.testing.assert_array_equal(ge.compile(model).run({"x0": x})["y0"], [np.nan, np.nan, 2])


def test_values_between_quantised_operators_are_never_stored():
    model = parse("""g (float[n, 2] x) => (y, z) <float s = {0.02}, int8 zero = {-3},
                                                  int8[2, 2] w = {1, -128, 127, 4}> {
        q = QuantizeLinear(x, s, zero)
        y = DequantizeLinear(q, s, zero)
        u, scale, middle = DynamicQuantizeLinear(x)
        z = MatMulInteger(u, w, middle)
    }""")
    assert not host_tasks(ge.compile(model))
    assert_matches_peer(model, draw_feeds(model, {"n": 50}))


def test_parameters_by_group_keep_an_image_channels_last():
    model = parse("""g (float[n, 8, 3, 5] x, float[2] bias) => (y) <float[2] scale = {2, -3}> {
        image = MaxPool<kernel_shape = [2, 2]>(x)
        normal = GroupNormalization<num_groups = 2>(image, scale, bias)
        y = MaxPool<kernel_shape = [2, 2]>(normal)
    }""")
    assert_matches_peer(model, draw_feeds(model, {"n": 2}))
    with ge.compile(model) as compiled:
        ops = compiled._open().ge_model.graphs[0].ops
    assert [op.type for op in ops].count("TransposeD") == 2
