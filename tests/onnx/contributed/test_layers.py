"""The layers that ONNX Runtime's optimisers fuse, against ONNX Runtime."""

import numpy as np
import pytest

import ge
from ge.frontend.onnx import signatures
from ge.frontend.onnx.contributed.domain import DOMAIN
from ge.frontend.onnx.converter import CONVERTERS
from tests.onnx.contributed.support import check, contributed, draw
from tests.onnx.support import Input, weights

X, VECTOR, OTHER = Input("n", "s", 24), weights(24), weights(2, 24)[0]
IDS, SEGMENTS = (Input("n", "s", dtype=np.int32, between=(0, end)) for end in (30, 2))
TABLES = weights(30, 24), weights(9, 24), weights(2, 24)
IMAGE, FILTERS = Input("n", 3, 7, 6), weights(4, 3, 3, 3)
SUM = {"outputs": 4, "unnamed": (1, 2)}


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, VECTOR], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, VECTOR], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 0.6}),
        ("FusedMatMul", [X, weights(7, 24)], {"transB": 1, "alpha": 0.3}),
        ("FusedMatMul", [X, Input("n", "s", 2)], {"transA": 1}),
        ("FusedMatMul", [Input("s", 2, 3, 4), Input(2, 3, 4, 6)], {"transBatchA": 1}),
        ("FusedMatMul", [Input(2, 3, 4), Input(6, 2, 4)], {"transBatchB": 1, "transB": 1}),
        ("FusedMatMul", [X, VECTOR], {"transB": 1}),
        ("TransposeMatMul", [X, X], {"transB": 1}),
        ("FusedGemm", [Input("n", 9), TABLES[1], VECTOR], {"activation": "Relu", "beta": 2.0}),
        (
            "FusedGemm",
            [Input("n", 24), TABLES[1]],
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4}
            | {"transB": 1},
        ),
        ("FusedConv", [IMAGE, FILTERS], {"activation": "Tanh", "strides": [2, 1]}),
        (
            "FusedConv",
            [IMAGE, FILTERS, weights(4), Input("n", 4, 7, 6)],
            {"activation": "Clip", "activation_params": [-0.5, 1.0], "pads": [1] * 4},
        ),
        ("FusedConv", [IMAGE, FILTERS], {"activation": "LeakyRelu", "activation_params": [0.3]}),
        ("SkipLayerNormalization", [X, X, VECTOR], {}),
        ("SkipLayerNormalization", [X, Input("s", 24), VECTOR, OTHER], {"epsilon": 0.1}),
        ("SkipLayerNormalization", [X, X, VECTOR, None, OTHER], SUM),
        ("SkipSimplifiedLayerNormalization", [X, X, VECTOR], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, X, VECTOR, OTHER], SUM),
        ("SimplifiedLayerNormalization", [X, VECTOR], {"domain": "", "epsilon": 0.1}),
        ("SimplifiedLayerNormalization", [X, VECTOR], {"domain": "", "outputs": 2}),
        ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES, VECTOR, OTHER], {"outputs": 2}),
        (
            "EmbedLayerNormalization",
            [IDS, None, *TABLES[:2], None, VECTOR, OTHER, SEGMENTS, SEGMENTS],
            {"outputs": 3, "epsilon": 0.1},
        ),
    ],
)
def test_layer(op_type, operands, attrs):
    check(op_type, operands, **attrs)


@pytest.mark.parametrize("has_segments", [False, True])
def test_quantised_embeddings(has_segments):
    rng = np.random.default_rng(0)
    tensors = [rng.integers(0, 256, x.shape, np.uint8) for x in (*TABLES, VECTOR, VECTOR)]
    scales, zeros = [0.01, 0.02, 0.03, 0.004, 0.005], [*np.uint8([120, 130, 99, 3, 128])]
    if not has_segments:
        tensors[2] = scales[2] = zeros[2] = None
    operands = [IDS, SEGMENTS if has_segments else None, *tensors, SEGMENTS, *scales, *zeros]
    check("QEmbedLayerNormalization", operands, outputs=2, epsilon=1e-5)


def test_float16_does_not_overflow_inside():
    half = Input("n", "s", 24, dtype=np.float16)
    product, _ = contributed("FusedMatMul", [half, half], transB=1, alpha=2.0**-10)
    x = np.full((1, 2, 24), 256, np.float16)
    np.testing.assert_array_equal(ge.compile(product).run({"x0": x, "x1": x})["y0"], 24 * 64)
    model, _ = contributed("SkipSimplifiedLayerNormalization", [half, half, np.float16(VECTOR)])
    x = np.full((1, 2, 24), 60000, np.float16)
    found = ge.compile(model).run({"x0": x, "x1": x})["y0"]
    np.testing.assert_allclose(found, np.broadcast_to(np.float16(VECTOR), x.shape), 1e-3)


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs", "cause"),
    [
        ("BeamSearch", [X], {}, 'this op type of the domain "com.microsoft" is not supported'),
        ("FusedConv", [IMAGE, FILTERS], {"activation": "Other"}, 'activation "Other"'),
        ("FusedMatMul", [X, X], {"transB": 0.5}, '"transB" must be an integer'),
        ("SkipLayerNormalization", [X, X, VECTOR], {"outputs": 2}, "outputs for training"),
        ("EmbedLayerNormalization", [IDS, None, *TABLES, VECTOR, OTHER], {}, "both segment_ids"),
        ("QEmbedLayerNormalization", [IDS, None, *TABLES], {}, "18 inputs, not 5"),
    ],
)
def test_refusals(op_type, operands, attrs, cause):
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(contributed(op_type, operands, **attrs)[0])


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs"),
    [
        ("FusedMatMul", [X, X], {"alpha": 2.0, "transB": 1}),
        ("LayerNormalization", [X, VECTOR], {"epsilon": 1.0, "axis": -1}),
        ("FusedConv", [IMAGE, FILTERS], {"activation_params": [0.0, 6.0], "strides": [2, 1]}),
    ],
)
def test_a_whole_number_may_have_either_type(op_type, operands, attrs):
    def run(attrs):
        fixed = {"FusedConv": {"activation": "Clip"}, "LayerNormalization": {"domain": ""}}
        model, inputs = contributed(op_type, operands, **attrs, **fixed.get(op_type, {}))
        model.opset_import[0].version = 16
        return ge.compile(model).run(draw(inputs, {"n": 2, "s": 3}))["y0"]

    arrays = {name: np.array(value) for name, value in attrs.items()}
    swapped = {k: x.astype(int if x.dtype == float else float).tolist() for k, x in arrays.items()}
    np.testing.assert_array_equal(run(swapped), run(attrs))


def test_every_signature_can_stand_in_for_a_schema():
    for name, converter in CONVERTERS.items():
        if name.startswith(DOMAIN):
            spec = converter.signature
            kinds = {spec.annotations[key].removesuffix(" | None") for key in spec.kwonlyargs}
            assert kinds <= signatures._KINDS.keys(), name
