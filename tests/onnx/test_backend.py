import numpy as np
import onnx
import pytest
from onnx import helper

import ge
from ge import onnx_backend
from tests.onnx.support import parse

RESHAPE = "g (float[12] x, int64[2] shape) => (float[?, ?] y, float[12] z) {"
RESHAPE += " y = Reshape(x, shape) z = Neg(x) }"
X = np.arange(12, dtype=np.float32)


def test_inputs_come_in_order_or_by_name():
    prepared = onnx_backend.prepare(parse("g (float[n] a, float[n] b) => (y, y) { y = Sub(a, b) }"))
    for inputs in ([X, X * 3], {"b": X * 3, "a": X}):
        np.testing.assert_array_equal(prepared.run(inputs), [X * -2] * 2)
    with pytest.raises(ge.ArgumentError, match="has 2 inputs, not 1"):
        prepared.run([X])


def test_an_input_may_decide_a_shape_only_in_the_backend():
    with pytest.raises(ge.UnsupportedError, match='from the values of "shape"'):
        ge.compile(parse(RESHAPE))
    model = parse(RESHAPE)
    prepared = onnx_backend.prepare(model)
    for shape in ([3, 4], [2, -1], [3, 4]):
        y, _ = prepared.run([X, np.array(shape)])
        np.testing.assert_array_equal(y, X.reshape(shape))
    assert model == parse(RESHAPE)
    with pytest.raises(ge.ShapeError):
        prepared.run([X, np.array([5, 5])])
    with pytest.raises(ge.ArgumentError, match="float64, not int64"):
        prepared.run([X, np.array([3.0, 4.0])])
    with pytest.raises(ge.ArgumentError, match='"shape" is missing'):
        prepared.run({"x": X})


def test_only_recent_compiles_are_kept(monkeypatch):
    prepared = onnx_backend.prepare(parse("g (int64[1] n) => (y) { y = ConstantOfShape(n) }"))
    compiles = []

    def counting(model, **options):
        compiles.append(None)
        return ge.compile(model, **options)

    monkeypatch.setattr(onnx_backend, "compile_model", counting)
    lengths = range(onnx_backend.MAX_COMPILES + 1)
    for length in [*lengths, *lengths[1:], 0]:
        assert prepared.run([np.array([length])])[0].shape == (length,)
    assert len(compiles) == len(lengths) + 1


def test_run_node():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = onnx_backend.run_node(node, [X, np.float32(4)])
    np.testing.assert_array_equal(y, X.clip(max=4))
    node = helper.make_node("Softmax", ["x"], ["y"])
    (y,) = onnx_backend.run_node(node, [np.zeros((1, 2, 2), np.float32)], opset_version=11)
    np.testing.assert_array_equal(y, 0.25)


def test_devices():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.is_compatible(onnx.ModelProto(), "CUDA")
    with pytest.raises(ge.UnsupportedError, match="CUDA"):
        onnx_backend.prepare(parse(RESHAPE), "CUDA")
