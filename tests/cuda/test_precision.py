"""Models that float16 would spoil if the passes narrowed all that touches a product."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ge.engines.cuda import HALF_ENGINE
from ge.frontend.onnx import import_model
from ge.passes import PIPELINE, PassOptions, run_passes
from tests.onnx.support import parse, weights
from tests.passes.support import nodes_of
from tests.support.graphs import assert_same, interpret

_rng = np.random.default_rng(0)
KEEP = (_rng.random((6, 32)) > 0.5) & (np.arange(6) != 2)[:, None]
POSITIONS = _rng.integers(0, 9000, (6, 32))
INPUTS = {
    "x": weights(6, 32),
    "keep": KEEP,
    "mask": np.float32(KEEP - 1) * 1e9,
    "positions": POSITIONS,
    "ids": np.arange(6),
    "bytes": _rng.integers(0, 256, (6, 32), np.uint8),
    "image": _rng.integers(0, 256, (1, 32, 4, 4), np.uint8),
    "fed_groups": np.full((8, 8, 3, 3), 99, np.int8),
}
CONSTANTS = {
    "w": weights(32, 32),
    "gamma": weights(32),
    "grid": np.float32(POSITIONS),
    "table": weights(9, 32),
    "matrix": _rng.integers(0, 128, (32, 8), np.int8),
    "filters": _rng.integers(0, 128, (8, 32, 3, 3), np.int8),
    "groups": INPUTS["fed_groups"],
    "one": np.float32(1),
    "unsigned": np.uint8(0),
    "signed": np.int8(0),
    "pads": np.array([0, 1, 0, 1]),
    "zero": np.float32(0),
    "lowest": np.float32(-1e9),
    "large": np.float32([32768]),
    "tiny": np.float32(1e-9),
    "mean": np.full(32, 20001, np.float32),
}


def half_products(body):
    """The products that are float16, once the result has been found to be right."""
    source = parse(f"g () => (y) {{ {body} }}")
    used = {name for node in source.graph.node for name in node.input}
    feeds = {name: x for name, x in INPUTS.items() if name in used}
    for name, x in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        source.graph.input.append(helper.make_tensor_value_info(name, element, x.shape))
    source.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in CONSTANTS.items())
    (wanted,) = ReferenceEvaluator(source).run(None, feeds)
    run_passes(graph := import_model(source, {}), (*PIPELINE, *HALF_ENGINE.passes), PassOptions())
    assert_same(interpret(graph, feeds), {"y": wanted}, 1e-2)
    products = (*nodes_of(graph, "FusedMatMul"), *nodes_of(graph, "FusedConv2D"))
    return [node for node in products if node.output.dtype == np.float16]


@pytest.mark.parametrize(
    "rest",
    [
        "m = Where (keep, zero, lowest)  s = Add (a, m)  y = Softmax (s)",
        "s = Add (a, mask)  y = Softmax (s)",
        "p = Cast <to = 1> (positions)  s = Add (a, p)  y = Sin (s)",
        "s = Add (a, grid)  r = Relu (s)  y = Sin (r)",
        "s = Add (a, mean)  y = Sin (s)",
        "e = Gather (table, ids)  f = Mul (e, lowest)  y = Add (a, f)",
        "c = Concat <axis = 1> (a, grid)  y = Sin (c)",
        "p = Pad (a, pads, tiny)  b = Abs (p)  y = Log (b)",
        "g = Add (mean, large)  y = LayerNormalization (a, g)",
    ],
)
def test_what_follows_a_product_stays_float32(rest):
    assert half_products(f"a = MatMul (x, w)  {rest}")


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul (x, w)  y = Mul (a, large)",
        "a = MatMul (x, w)  y = Mul (a, tiny)",
        "a = MatMulInteger (bytes, matrix)  y = Cast <to = 1> (a)",
        "a = ConvInteger (image, filters)  y = Cast <to = 1> (a)",
        *(
            f"a = QLinearConv <group = 4> (image, one, unsigned, {w}, one, signed, large, unsigned)"
            "  y = Cast <to = 1> (a)"
            for w in ("groups", "fed_groups")
        ),
    ],
)
def test_a_product_whose_result_would_not_fit_stays_float32(body):
    assert not half_products(body)


@pytest.mark.parametrize(
    "start",
    [
        "r = Identity (x)  n = Identity (x)",
        "r = LayerNormalization (x, gamma)  n = Relu (r)",
        "e = Gather (table, ids)  r = Add (e, gamma)  n = LayerNormalization (r, gamma)",
        "r = Identity (x)  a = MatMul (x, w)  n = Relu (a)",
    ],
)
def test_an_ordinary_residual_stays_in_its_product(start):
    *_, last = half_products(f"{start}  p = MatMul (n, w)  y = Add (p, r)")
    assert last.inputs[3]
