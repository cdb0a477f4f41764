"""Edges that random inputs never reach: NaN, infinities, extreme integers and bad indices."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import ge
from tests.onnx.support import Input, one_node, weights

NAN, INF, MOST = np.nan, np.inf, np.iinfo(np.int64).max
EDGES = np.float32([NAN, -INF, INF, 0, -1, -1e-20, 1e-9, -0.999, 0.3, -60, 95, 3e38])


def run(op_type, *operands, **attrs):
    """Arrays are inputs, and everything else is a constant."""
    arrays = {f"x{i}": x for i, x in enumerate(operands) if isinstance(x, np.ndarray)}
    specs = [Input(*x.shape, dtype=x.dtype) if isinstance(x, np.ndarray) else x for x in operands]
    return [*ge.compile(one_node(op_type, specs, **attrs)[0]).run(arrays).values()]


@pytest.mark.parametrize(
    ("op_type", "formula"),
    [("Softplus", lambda x: np.logaddexp(x, 0)), ("Sign", np.sign), ("Tan", np.tan)],
)
def test_functions_built_from_other_kernels(op_type, formula):
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(*run(op_type, EDGES), formula(np.float64(EDGES)), 1e-6)


def test_mish_keeps_its_digits():
    x = np.float32([*EDGES, *np.linspace(-80, 50, 9999)])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(
            *run("Mish", x), x * np.tanh(np.logaddexp(np.float64(x), 0)), 6e-7
        )


@pytest.mark.parametrize(
    "op_type", ["Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "Expm1", "Sinh"]
)
def test_rare_functions_keep_their_digits(op_type):
    steps = np.logspace(-8, 0, 200)
    sizes = [0, 1, 1e-45, INF, NAN, 89.4], np.logspace(-44, 38.5, 9000), np.linspace(0, 3, 9000)
    x = np.concatenate([*sizes, np.linspace(3, 95, 2000), 1 - steps, 1 + steps], dtype=np.float32)
    x = np.concatenate([x, -x])
    (y,) = run(op_type, x, opset=onnx.defs.onnx_opset_version())
    with np.errstate(all="ignore"):
        expected = np.float32(getattr(np, op_type.lower())(np.float64(x)))
    np.testing.assert_allclose(y, expected, 6e-7)
    assert y[expected == 0].tobytes() == expected[expected == 0].tobytes()


@pytest.mark.parametrize(("fmod", "formula"), [(0, np.mod), (1, np.fmod)])
def test_integer_remainders(fmod, formula):
    x = np.int64([-MOST - 1, -MOST, -7, -1, 0, 1, 7, MOST])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(*run("Mod", x[:, None], x, fmod=fmod), formula(x[:, None], x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["native", "reference"])
def test_ranking_is_stable_and_puts_nan_highest(dtype):
    x = dtype([0, -INF, NAN, -0.0, INF, -2, NAN, 0])
    assert run("TopK", x, [8], outputs=2)[1].tolist() == [2, 6, 4, 0, 3, 7, 5, 1]
    assert run("TopK", x, [7], outputs=2, largest=0)[1].tolist() == [1, 5, 0, 3, 7, 4, 2]
    assert run("ArgMax", x) == run("ArgMin", x) == [2]


def test_ranking_and_sums_keep_every_bit_of_an_integer():
    x = np.int64([MOST - 1, -MOST - 1, MOST, -MOST])
    assert run("TopK", x, [4], outputs=2, largest=0)[1].tolist() == [1, 3, 0, 2]
    assert run("CumSum", x, 0)[0].tolist() == x.cumsum().tolist()
    assert run("ReduceSum", x) == [-2]


def test_roi_align_keeps_a_sample_on_the_edge_of_the_image():
    how = {"sampling_ratio": 2, "coordinate_transformation_mode": "output_half_pixel"}
    x, boxes = np.ones((1, 1, 4, 2), np.float32), np.float32([[1.25, 0, 1.5, 2]])
    (y,) = run("RoiAlign", x, boxes, np.int64([0]), output_width=5, **how)
    np.testing.assert_allclose(y.ravel(), [1, 1, 1, 1, 0], 1e-6)


@pytest.mark.parametrize("mode", ["avg", "max"], ids=["native", "reference"])
@pytest.mark.parametrize(("right", "image", "cause"), [(NAN, 0, "not finite"), (1, 3, "index 3")])
def test_a_bad_box_is_a_shape_error(mode, right, image, cause):
    x, boxes = np.ones((1, 1, 4, 4), np.float32), np.float32([[0, 0, right, 1]])
    with pytest.raises(ge.ShapeError, match=cause):
        run("RoiAlign", x, boxes, np.int64([image]), mode=mode)


def test_log_sum_exp_does_not_overflow():
    x = np.float32([[1000, 1000], [-INF, -INF], [INF, 0]])
    (y,) = run("ReduceLogSumExp", x, [1], keepdims=0)
    np.testing.assert_allclose(y, [1000 + np.log(2), -INF, INF], 1e-6)


def test_a_query_that_sees_no_key_gives_zeros():
    q = k = v = np.ones((1, 1, 2, 4), np.float32)
    (y,) = run("Attention", q, k, v, np.array([[False, False], [True, False]]), opset=23)
    assert y[0, 0].tolist() == [[0] * 4, [1] * 4]


DATA, UPDATE = np.zeros((2, 3), np.float32), np.zeros((1, 1), np.float32)


@pytest.mark.parametrize("index", [3, -4, MOST])
def test_an_index_never_reaches_a_neighbouring_row(index):
    for op_type, operands, attrs in [
        ("Gather", [np.int64([index])], {"axis": 1}),
        ("GatherElements", [np.int64([[index]])], {"axis": 1}),
        ("GatherND", [np.int64([[index < 0, index]])], {}),
        ("ScatterElements", [np.int64([[index]]), UPDATE], {"axis": 1}),
        ("ScatterND", [np.int64([[[index < 0, index]]]), UPDATE], {}),
    ]:
        with pytest.raises(ge.GeError, match="out of range"):
            run(op_type, DATA, *operands, **attrs)


@pytest.mark.parametrize("index", [7, -5])
def test_an_error_shows_the_index_along_a_lone_axis(index):
    for op_type, *updates in [("GatherND",), ("ScatterND", DATA[:1])]:
        with pytest.raises(ge.GeError, match=f"index {index} is out of range"):
            run(op_type, DATA, np.int64([[index]]), *updates)


def test_a_sequence_cannot_be_longer_than_its_tensor():
    layer = weights(1, 3, 1).tolist(), weights(1, 3, 1).tolist(), None
    with pytest.raises(ge.GeError, match="between 0 and 2"):
        run("GRU", np.ones((2, 1, 1), np.float32), *layer, np.int32([3]), hidden_size=1)


def test_a_node_cannot_expand_without_bound():
    operands = Input(1, 1, *[2] * 12), Input(*[1] * 13, 12)
    with pytest.raises(ge.UnsupportedError, match="more than 1024 parts"):
        ge.compile(one_node("GridSample", operands, mode="cubic")[0])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_softmax_rounds_as_its_function_body(dtype):
    x = weights(20, 7, dtype=dtype)
    powers = np.exp(np.float64(x - x.max(1, keepdims=True))).astype(dtype)
    wanted = powers / np.float64(powers).sum(1, keepdims=True).astype(dtype)
    np.testing.assert_array_equal(np.float32(*run("Softmax", x)), np.float32(wanted))


def test_a_float16_softmax_whose_sum_exceeds_the_type():
    np.testing.assert_array_equal(*run("Softmax", np.zeros(2**17, np.float16)), 2.0**-17)


@pytest.mark.parametrize("given", ["", "end", "end step"])
def test_a_backward_slice_clamps_the_largest_end(given):
    """ONNX Runtime reads this end as "through the first element". ONNX and NumPy do not."""
    operands = {"start": [-1], "end": [2**63 - 1], "axis": [0], "step": [-1]}
    ports = [Input(1, dtype=np.int64) if k in given.split() else v for k, v in operands.items()]
    model, inputs = one_node("Slice", [Input("n"), *ports])
    values = {f"x{i}": v for i, v in enumerate([np.ones(3, np.float32), *operands.values()])}
    with ge.compile(model) as compiled:
        assert compiled.run({name: values[name] for name in inputs})["y0"].shape == (0,)


def test_quiet_bins_of_an_stft_keep_their_digits():
    """Speech models divide by them for the phase, so none may round to 0."""
    window = np.hanning(21)[:-1].astype(np.float32)
    signal = np.tanh(0.05 * np.sin(np.arange(4000) / 90) - 0.03).astype(np.float32)
    model, _ = one_node("STFT", [Input(1, 4000, 1), 5, window, 20])
    found = ge.compile(model).run({"x0": signal.reshape(1, -1, 1)})["y0"][0] @ [1, 1j]
    frames = np.lib.stride_tricks.sliding_window_view(signal.astype(np.float64), 20)[::5]
    basis = np.exp(-2j * np.pi * np.outer(np.arange(20), np.arange(11)) / 20)
    np.testing.assert_allclose(found, (frames * window) @ basis, rtol=1e-4)
