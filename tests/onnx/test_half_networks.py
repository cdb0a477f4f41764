"""Networks with 16-bit weights run on the float32 kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from ge_native import kernels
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


def small_network(steps, type="float16", outputs="y"):
    """h is x times 3, from a product whose weights are float16."""
    return parse(
        f"""g (float16[n, 1] x, {type}[n, 1] z) => ({outputs}) <int64[1] flat = {{-1}}> {{
            three = Constant<value = float16[1, 1] {{16896}}>()
            most = Constant<value = float16 {{31743}}>()
            h = MatMul(x, three)
            {steps}
        }}""",
        26,
    )


def assert_as_if_rounded(model, feeds):
    reference = ReferenceEvaluator(model)
    with ge.compile(model) as compiled, np.errstate(all="ignore"):
        found = compiled.run(feeds)
        for name, wanted in zip(reference.output_names, reference.run(None, feeds), strict=True):
            np.testing.assert_array_equal(found[name], wanted, name, strict=True)


@pytest.mark.parametrize("type", ["float", "double", "int32"])
@pytest.mark.parametrize(
    "steps",
    [
        "a = Cast<to = 10>(z) y = Cast<to = 1>(a)",
        "a = CastLike(z, x) y = Cast<to = 11>(a)",
        "a = Cast<to = 16>(z) y = Cast<to = 1>(a)",
        "a = Cast<to = 10>(z) t = Transpose(a) r = Reshape(t, flat) y = Cast<to = 1>(r)",
        "a = Cast<to = 10>(z) y = Sub(a, h)",
    ],
)
def test_a_cast_in_the_source_rounds_once(type, steps):
    z = np.array([[2049], [70000], [2049 + 2.0**-30], [0.1], [-3e-9]])
    dtype = {"float": np.float32, "double": np.float64, "int32": np.int32}[type]
    feeds = {"x": np.full((5, 1), 682, np.float16), "z": z.astype(dtype)}
    assert_as_if_rounded(small_network(steps, type, "y, h"), feeds)


@pytest.mark.parametrize(
    "steps",
    [
        "i = IsInf(h) y = Where(i, most, h)",
        "w = Cast<to = 11>(h) y = IsInf(w)",
        "w = Cast<to = 1>(h) y = IsInf(w)",
        "y = Equal(h, z)",
        "y = Less(h, z)",
        "y = GreaterOrEqual(h, z)",
        "y = Floor(h)",
        "c = Min(h, most) y = Cast<to = 6>(c)",
        "y = BitCast<to = 5>(h)",
        "y = BitCast<to = 16>(x) unused = Neg(h)",
    ],
)
def test_tests_and_whole_numbers_see_the_rounded_value(steps):
    x = np.float16([[30000], [1 / 3], [0.7], [2]])
    feeds = {"x": x, "z": np.float16([[np.inf], [1], [2.1], [6]])}
    assert_as_if_rounded(small_network(steps, outputs="y, h"), feeds)


def test_a_cast_in_a_graph_of_ge_rounds():
    x = ge.op.Data(shape=(1, 1), dtype="float32", name="x")
    half = ge.op.Cast(x, dst_type="float16")
    product = ge.op.MatMul(half, ge.op.Const(np.float16([[2]])))
    graph = ge.Graph({"y": ge.op.Cast(half, dst_type="float32"), "product": product})
    with ge.compile(graph) as compiled:
        assert compiled.run({"x": np.float32([[2049]])})["y"] == 2048


def test_an_attention_whose_softmax_the_source_widens_is_fused():
    model = parse("""g (float16[2, 8, 8] x) => (y) {
        q = MatMul(x, w)
        s = MatMul(q, q)
        wide = Cast<to = 1>(s)
        p = Softmax(wide)
        narrow = Cast<to = 10>(p)
        y = MatMul(narrow, q)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(weights(8, 8, dtype=np.float16), "w"))
    with ge.compile(model) as compiled:
        assert "FusedAttention" in [op.type for op in compiled._open().ge_model.graphs[0].ops]


def test_tensors_keep_their_names():
    model = small_network("a = Softmax<axis = 0>(h) y = ReduceSum(a)")
    x = np.float16([[1], [2]])
    with ge.compile(model) as compiled:
        found = ge.intermediates(compiled, {"x": x, "z": x}, ["h", "a"])
        assert found["h"].tolist() == [[3], [6]]
        comparison = ge.compare(compiled, model, {"x": x, "z": x})
    assert [tensor.name for tensor in comparison.tensors] == ["h", "a", "y"]
    assert comparison.first is None


def test_a_saved_model_that_rounds_is_not_widened_later(tmp_path, monkeypatch):
    model, x = small_network("y = Div(h, x)"), np.float16([[30000]])
    with ge.compile(model, disabled_passes=["widen_half_networks"]) as compiled:
        compiled.save(tmp_path / "model.om")
    monkeypatch.setattr(kernels, "VERSION", -1)
    with ge.load(tmp_path / "model.om") as loaded:
        assert loaded.run({"x": x, "z": x})["y"] == np.inf


def test_a_variable_is_rounded_and_read_in_order():
    total = ge.op.Variable(np.float16([[2048]]), name="total")
    product = ge.op.MatMul(ge.op.Data(shape=(1, 1), dtype="float16"), np.float16([[1]]))
    before = ge.op.Mul(total, product)
    write = ge.op.Assign(total, ge.op.Add(total, product), control_inputs=[before])
    after = ge.op.Sub(total, product, control_inputs=[write])
    with ge.Session() as session:
        session.add_graph(0, ge.Graph([before, after]))
        runs = [session.run_graph(0, [np.float16([[x]])]) for x in (1, 2, 1)]
    assert np.reshape(runs, (3, 2)).tolist() == [[2048, 2047], [4096, 2048], [2050, 2052]]
