"""ONNX Runtime's own quantised operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import ge
from ge.engines.cuda import ENGINE as CUDA
from ge.frontend.stored import restore_graph
from ge.passes import PIPELINE, PassOptions, run_passes
from tests.onnx.contributed.support import check, contributed, draw, kernels_of
from tests.onnx.support import Input, assert_close, host_tasks, one_node, peer, weights
from tests.support.graphs import interpret, op_counts


def cases(dtype):
    full = np.iinfo(dtype).min, np.iinfo(dtype).max + 1

    def levels(*shape, scale=0.03):
        return Input(*shape, dtype=dtype, between=full), scale, dtype(9)

    image, grid, fine = levels("n", 5, 6, 7), (0.047, dtype(100)), (1 / 256, dtype(full[0]))
    matrix = np.random.default_rng(0).integers(*full, (4, 30)).astype(dtype) // 2
    product = *levels("n", 30), matrix, [0.001, 0.002, 0.003, 0.004], dtype([0] * 4)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    overhang = window | {"ceil_mode": 1, "pads": [0] * 4}
    return [
        ("QLinearAdd", (*image, *levels(7, scale=0.011), *grid), {}),
        ("QLinearMul", (*image, *levels("n", 5, 1, 1, scale=0.011), *grid), {}),
        ("QLinearWhere", (Input(7, dtype=bool), *image, *levels(6, 1), *grid), {}),
        ("QLinearSigmoid", (*image, *fine), {}),
        ("QLinearLeakyRelu", (*image, *grid), {"alpha": 0.2}),
        ("QLinearSoftmax", (*image, *fine), {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", (*image, *fine), {"axis": 2, "opset": 11}),
        ("QLinearConcat", (*grid, *image, *levels("n", 2, 6, 7, scale=0.011)), {"axis": 1}),
        ("QLinearGlobalAveragePool", (*image, *grid), {}),
        ("QLinearGlobalAveragePool", (*image, *grid), {"channels_last": 1}),
        ("QLinearAveragePool", (*image, *grid), window),
        ("QLinearAveragePool", (*image, *grid), window | {"channels_last": 1}),
        ("QLinearAveragePool", (*image, *grid), overhang),
        ("QLinearAveragePool", (*image, *grid), overhang | {"count_include_pad": 1}),
        ("QGemm", (*product, np.int32([900, -70, 0, 5]), *grid), {"transB": 1, "alpha": 0.7}),
        ("QGemm", product, {"transB": 1}),
        ("DequantizeLinear", image, {}),
        ("QuantizeLinear", (Input("n", 3), *grid), {}),
    ]


@pytest.mark.parametrize(("op_type", "operands", "attrs"), cases(np.uint8) + cases(np.int8))
def test_operator(op_type, operands, attrs):
    attrs = dict(attrs)
    own_opset = attrs.pop("opset", None)
    model, inputs = contributed(op_type, operands, **attrs)
    if own_opset:
        model.graph.node[0].attribute.append(helper.make_attribute("opset", own_opset))
    rng = np.random.default_rng(0)
    feeds = {name: x.draw(rng, {"n": 20}) for name, x in inputs.items()}
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        found, wanted = compiled.run(feeds)["y0"], peer(model)(feeds)["y0"]
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if found.dtype == np.float32:
        np.testing.assert_allclose(found, wanted, 1e-6)
    else:  # the peer's own tables and order of factors move a value that is near a tie
        difference = np.abs(found.astype(int) - wanted)
        assert difference.max() <= 1
        assert difference.mean() < 0.02


@pytest.mark.parametrize(
    ("op_type", "index"),
    [
        *(("QGemm", 2), ("QGemm", 5), ("QLinearWhere", 3), ("QLinearWhere", 6)),
        *(("QLinearConcat", 1), ("QLinearGlobalAveragePool", 2)),
    ],
)
def test_a_zero_point_that_is_left_out_is_0(op_type, index):
    """ONNX Runtime insists on these."""
    _, operands, attrs = next(case for case in cases(np.uint8) if case[0] == op_type)
    results = []
    for zero in None, np.uint8(0):
        given = [*operands[:index], zero, *operands[index + 1 :]]
        model, inputs = contributed(op_type, given, **attrs)
        results.append(ge.compile(model).run(draw(inputs, {"n": 3})))
    assert_close(*results)


@pytest.mark.parametrize("bias", [None, weights(9)])
@pytest.mark.parametrize("scale", [0.01, weights(9)])
def test_products_that_give_floats(scale, bias):
    matrix = np.random.default_rng(0).integers(0, 256, (30, 9), np.uint8)
    zero, x = np.full(np.shape(scale), 120, np.uint8), Input("n", "s", 30, dtype=np.uint8)
    check("MatMulIntegerToFloat", [x, matrix, 0.02, scale, np.uint8(3), zero, bias])
    check("DynamicQuantizeMatMul", [Input("n", "s", 30), matrix, scale, zero, bias])


@pytest.mark.parametrize("shape", [(2,), (2, 24)])
def test_a_narrow_lstm_has_the_dequantised_weights(shape):
    rng, x = np.random.default_rng(0), Input("s", "n", 5)
    w, r = (rng.integers(-60, 60, (2, depth, 24), np.int8) for depth in (5, 6))
    grid = np.float32(rng.uniform(0.005, 0.01, shape)), np.zeros(shape, np.int8)
    attrs = {"outputs": 3, "direction": "bidirectional", "hidden_size": 6}
    operands = [x, w, r, weights(2, 48), *[None] * 4, *grid, *grid]
    model, inputs = contributed("DynamicQuantizeLSTM", operands, **attrs)
    floats = [(m * grid[0].reshape(2, 1, -1)).transpose(0, 2, 1) for m in (w, r)]
    plain, _ = one_node("LSTM", [x, *floats, weights(2, 48)], **attrs)
    feeds = draw(inputs, {"s": 7, "n": 3})
    found = ge.compile(model).run(feeds)
    assert_close(found, peer(plain)(feeds))
    assert_close(found, peer(model)(feeds), 1e-2)  # which rounds its activations to 8 bits


def quantised_lstm(hidden, per_channel=False, dtype=np.int8, peepholes=None, **attrs):
    """Its weights are small enough that ONNX Runtime's sums cannot saturate."""
    rng, shape = np.random.default_rng(0), (2, 4 * hidden)[: 1 + per_channel]
    low, high, zero = (-60, 60, 0) if dtype == np.int8 else (0, 256, 101)
    w, r = (rng.integers(low, high, (2, depth, 4 * hidden), dtype) for depth in (50, hidden))
    grid = np.float32(rng.uniform(0.1, 0.2, shape) / (high - low)), np.full(shape, zero, dtype)
    lengths, state = Input("n", dtype=np.int32, between=(1, 4)), Input(2, "n", hidden)
    operands = [Input("s", "n", 50), w, r, weights(2, 8 * hidden), lengths, state, state, peepholes]
    attrs |= {"outputs": 3, "direction": "bidirectional", "hidden_size": hidden}
    return contributed("DynamicQuantizeLSTM", [*operands, *grid, *grid], **attrs)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_an_lstm_rounds_its_input_and_its_state(per_channel, dtype):
    model, inputs = quantised_lstm(53, per_channel, dtype)
    feeds = draw(inputs, {"s": 3, "n": 1}) | {"x4": np.int32([3])}
    with ge.compile(model) as compiled:
        assert {"integer_matmul", "integer_recurrent"} <= set(kernels_of(compiled))
        assert_close(compiled.run(feeds), peer(model)(feeds))


@pytest.mark.parametrize("attrs", [{}, {"clip": 0.5}, {"peepholes": weights(2, 3 * 64)}])
def test_an_lstm_of_several_sequences_is_near_the_peer(attrs):
    """The peer rounds all their states to one set of levels."""
    model, inputs = quantised_lstm(64, **attrs)
    feeds = draw(inputs, {"s": 4, "n": 5})
    assert_close(ge.compile(model).run(feeds), peer(model)(feeds), 1e-2)


@pytest.mark.parametrize("padding", [1e4, np.nan])
def test_the_padding_of_an_lstm_changes_nothing(padding):
    model, inputs = quantised_lstm(64)
    feeds = draw(inputs, {"s": 4, "n": 2}) | {"x4": np.int32([3, 2])}
    with ge.compile(model) as compiled:
        before = compiled.run(feeds)
        feeds["x0"][3] = feeds["x0"][2, 1] = padding
        np.testing.assert_equal(compiled.run(feeds), before)


@pytest.mark.parametrize("hidden", [6, 64])
def test_both_directions_of_an_lstm_may_share_a_scale(hidden):
    levels = np.random.default_rng(0).integers(-60, 60, (2, hidden, 4 * hidden), np.int8)
    results = []
    for count in 1, 2:
        grid = np.full(count, 0.002, np.float32), np.zeros(count, np.int8)
        operands = [Input(3, 1, hidden), levels, levels, *[None] * 5, *grid, *grid]
        model, inputs = contributed("DynamicQuantizeLSTM", operands, direction="bidirectional")
        results.append(ge.compile(model).run(draw(inputs, {})))
    np.testing.assert_equal(*results)


def test_a_saved_lstm_is_restated_in_floats_for_cuda():
    model, inputs = quantised_lstm(64, dtype=np.uint8)
    feeds = draw(inputs, {"s": 4, "n": 2})
    with ge.compile(model) as compiled:
        graph = restore_graph(compiled._open().ge_model)
        run_passes(graph, (*PIPELINE, *CUDA.passes), PassOptions())
        assert op_counts(graph)["LSTMScan"] == 2
        assert_close(interpret(graph, feeds), compiled.run(feeds), 1e-2)


@pytest.mark.parametrize(
    ("op_type", "count", "cause"),
    [
        ("QLinearAdd", 2, "its input 3 is missing"),
        ("QLinearConcat", 4, "each part needs"),
    ],
)
def test_refusals(op_type, count, cause):
    attrs = {"axis": 0} if op_type == "QLinearConcat" else {}
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(contributed(op_type, [Input(2, dtype=np.uint8)] * count, **attrs)[0])
