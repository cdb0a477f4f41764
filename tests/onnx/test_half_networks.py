"""Networks with 16-bit weights run on the float32 kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import ge
from tests.onnx.support import assert_close, host_tasks, parse, peer, weights

ENCODER = """g ({type}[n, 3, 8, 8] x, int64[n, 16] ids, bool[n, 1, 16] hidden) => (y, best)
        <int64[3] rows = {{0, 256, 16}}> {{
    c = Conv<strides = [2, 2]>(x, filters)
    r = Relu(c)
    f = Reshape(r, rows)
    t = Transpose<perm = [0, 2, 1]>(f)
    e = Gather(table, ids)
    a = Add(t, e)
    l = LayerNormalization(a, gain, gain)
    k = Transpose<perm = [0, 2, 1]>(l)
    s = MatMul(l, k)
    m = CastLike(hidden, s)
    d = Add(s, m)
    p = Softmax(d)
    v = MatMul(p, l)
    y = MatMul(v, matrix)
    best = ReduceMax<keepdims = 0>(y)
}}"""
SHAPES = {"filters": (256, 3, 2, 2), "table": (10, 256), "gain": (256,), "matrix": (256, 512)}


def encoder(type, stored, rounded):
    model = parse(ENCODER.format(type=type))
    for name, shape in SHAPES.items():
        array = (weights(*shape) / 4).astype(rounded).astype(stored)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize(
    ("type", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_only_the_outputs_are_rounded(type, dtype):
    x, ids = weights(2, 3, 8, 8, dtype=dtype), np.arange(32).reshape(2, 16) % 10
    feeds = {"x": x, "ids": ids, "hidden": ids[:, None] > 6}
    wanted = peer(encoder("float", np.float32, dtype))(feeds | {"x": x.astype(np.float32)})
    with ge.compile(encoder(type, dtype, dtype)) as compiled:
        found = compiled.run(feeds)
        assert set(host_tasks(compiled)) <= (set() if type == "float16" else {"Cast"})
        ops = compiled._open().ge_model.graphs[0].ops
    assert {y.dtype for y in found.values()} == {np.dtype(dtype)}
    widened = {name: y.astype(np.float32) for name, y in found.items()}
    assert_close(widened, wanted, float(ml_dtypes.finfo(dtype).eps) * 0.51)
    assert "FusedAttention" in [op.type for op in ops]
    if type == "float16":
        assert "PANELS_16_FLOAT16" in [desc.format for op in ops for desc in op.input_descs]


@pytest.mark.parametrize(
    ("factor", "disabled", "wanted"),
    [("w", [], 300), ("w", ["widen_half_networks"], np.inf), ("x", [], np.inf)],
)
def test_other_graphs_round_after_each_operator(factor, disabled, wanted):
    model = parse(f"g (float16[1, 1] x) => (y) {{ p = MatMul(x, {factor}) y = Div(p, x) }}")
    x = np.float16([[300]])
    model.graph.initializer.append(numpy_helper.from_array(x, "w"))
    with ge.compile(model, disabled_passes=disabled) as compiled:
        assert compiled.run({"x": x})["y"] == wanted
