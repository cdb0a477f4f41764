"""Float16 outside a network, and narrow integers, run on kernels and keep to their own types."""

import math

import numpy as np
import pytest
from onnx import helper

import ge
from ge_native import kernels
from tests.onnx.support import Input, host_tasks, one_node, parse, weights

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
EDGES = np.float16([0, -0.0, np.inf, -np.inf, np.nan, 6e-8, -6e-8, 65504, -65504, 1, -3, 0.1, 777])
NARROW = [np.int8, np.uint8, np.int16, np.uint16]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def run(op_type, *arrays, constants=(), **attrs):
    """The last result of one node, which must need no host."""
    inputs = [Input(*x.shape, dtype=x.dtype) for x in arrays]
    model, names = one_node(op_type, [*inputs, *constants], **attrs)
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        return [*compiled.run(dict(zip(names, arrays, strict=True))).values()][-1]


def assert_same_bits(found, wanted):
    """Except among NaNs."""
    np.testing.assert_array_equal(found, wanted, strict=True)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))


def assert_within_a_step(found, exact):
    wanted = exact.astype(np.float16)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
    np.testing.assert_array_equal(np.isinf(found), np.isinf(wanted))
    assert (np.nextafter(found, wanted) == wanted)[~np.isnan(wanted)].all()


@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        *(("Abs", np.abs), ("Neg", np.negative), ("Sqrt", np.sqrt), ("Reciprocal", np.reciprocal)),
        *(("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint), ("Sign", np.sign)),
        *(("IsNaN", np.isnan), ("IsInf", np.isinf), ("Relu", lambda x: np.where(x <= 0, 0, x))),
    ],
)
def test_exact_functions_of_every_float16(op_type, function):
    assert_same_bits(run(op_type, HALVES), function(HALVES))


@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1, 0), (-1, 1), (2, 1)])
def test_a_clip_gives_the_bound_that_a_value_equals(low, high):
    low, high = np.float16([low, high])
    wanted = np.where(low >= HALVES, low, HALVES)
    wanted = np.where(high <= wanted, high, wanted)
    assert_same_bits(run("Clip", HALVES, constants=[low, high]), wanted)


@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        *(("Exp", np.exp), ("Log", np.log), ("Sin", np.sin), ("Tan", np.tan), ("Tanh", np.tanh)),
        *(("Sinh", np.sinh), ("Acosh", np.arccosh), ("Atanh", np.arctanh)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Gelu", lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))),
    ],
)
def test_other_functions_of_every_float16(op_type, function):
    assert_within_a_step(run(op_type, HALVES), function(HALVES.astype(float)))


@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        *(("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Div", np.divide)),
        *(("Less", np.less), ("Equal", np.equal), ("GreaterOrEqual", np.greater_equal)),
        ("Min", lambda a, b: np.where((a <= b) | np.isnan(a), a, b)),
        ("Max", lambda a, b: np.where((a >= b) | np.isnan(a), a, b)),
    ],
)
def test_float16_arithmetic_is_exact(op_type, function):
    assert_same_bits(run(op_type, HALVES, EDGES[:, None]), function(HALVES, EDGES[:, None]))
    assert_same_bits(run(op_type, HALVES, constants=[EDGES[-1]]), function(HALVES, EDGES[-1]))


@pytest.mark.parametrize("dtype", [*NARROW, np.int32, np.int64, np.bool_])
def test_casts_between_float16_and_integers(dtype):
    whole = np.append(np.arange(-70000, 70000), [2**24 + 1, -(2**62)]).astype(dtype)
    assert_same_bits(run("Cast", whole, to=10), whole.astype(np.float16))
    fitting = HALVES[(whole.min().item() <= HALVES.astype(float)) & np.isfinite(HALVES)]
    fitting = fitting[fitting.astype(float) <= whole.max().item()]
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    assert_same_bits(run("Cast", fitting, to=to), fitting.astype(dtype))


def test_a_float64_is_rounded_once():
    model = parse("g (double[1] x) => (y) { h = Cast<to = 10>(x) y = Neg(h) }")
    with ge.compile(model) as compiled:
        assert compiled.run({"x": np.array([2049 + 2.0**-30])})["y"] == -2050


def test_a_chain_is_one_task_that_rounds_after_each_step(tmp_path, monkeypatch):
    model = parse("""g (float16[n] x, float16[n] z) => (y) {
        three = Constant<value = float16 {16896}>()
        a = Mul(x, three)
        b = Add(a, z)
        c = Div(b, three)
        d = Less(c, x)
        y = Where(d, z, c)
    }""")
    with ge.compile(model) as compiled:
        assert len(compiled._open().ge_model.tasks) == 1
        assert not host_tasks(compiled)
        compiled.save(tmp_path / "model.om")
    for version in kernels.VERSION, -1:
        monkeypatch.setattr(kernels, "VERSION", version)
        with ge.load(tmp_path / "model.om") as loaded:
            for x in HALVES, HALVES[20000:20003], HALVES[:0]:
                z = np.roll(x, 999)
                c = (x * 3 + z) / 3
                assert_same_bits(loaded.run({"x": x, "z": z})["y"], np.where(c < x, z, c))


IMAGE = weights(1, 8, 6, 40, dtype=np.float16)


@pytest.mark.parametrize(
    ("op_type", "constants", "attrs", "function"),
    [
        ("ReduceMax", [[1, 3]], {}, lambda x: x.max((1, 3), keepdims=True)),
        ("ReduceSum", [[3]], {}, lambda x: x.sum(3, keepdims=True)),
        ("CumSum", [3], {}, lambda x: x.cumsum(3)),
        ("LogSoftmax", [], {}, lambda x: x - np.logaddexp.reduce(x, 3, keepdims=True)),
        ("MaxPool", [], {"kernel_shape": [6, 1]}, lambda x: x.max(2, keepdims=True)),
        ("AveragePool", [], {"kernel_shape": [6, 1]}, lambda x: x.mean(2, keepdims=True)),
    ],
)
def test_float16_along_axes(op_type, constants, attrs, function):
    found = run(op_type, IMAGE, constants=constants, **attrs)
    assert_within_a_step(found, function(IMAGE.astype(float)))


def test_float16_is_ranked():
    np.testing.assert_array_equal(run("ArgMax", IMAGE, axis=3, keepdims=0), IMAGE.argmax(3))
    wanted = np.argsort(-IMAGE, kind="stable")[..., :5]
    np.testing.assert_array_equal(run("TopK", IMAGE, constants=[[5]], outputs=2), wanted)


def test_products_of_computed_float16():
    x = abs(IMAGE)
    w = x[0, :, 0, :8]
    assert_within_a_step(run("MatMul", x, x.mT.copy()), x.astype(float) @ x.mT)
    wanted = np.einsum("oi,nihw->nohw", w.astype(float), x)
    assert_within_a_step(run("Conv", x, w[..., None, None].copy()), wanted)


def test_a_result_overflows_between_two_kernels():
    model = parse("g (float16[1, 1] x) => (y) { p = MatMul(x, x) s = ReduceMax(p) y = Div(s, x) }")
    x = np.float16([[300]])
    with ge.compile(model) as compiled:
        found = ge.intermediates(compiled, {"x": x}, ["y"])
    assert_same_bits(found["y"], np.float16([[np.inf]]))


def test_gelu_keeps_its_tail_after_a_control_edge():
    x = HALVES[(HALVES < -3) & (HALVES > -9)]
    data = ge.op.Data(shape=x.shape, dtype="float16", name="x")
    graph = ge.Graph({"y": ge.op.Gelu(data, control_inputs=[ge.op.Neg(data)])})
    exact = np.array([v / 2 * math.erfc(-v / 2**0.5) for v in x.tolist()])
    assert_within_a_step(ge.compile(graph).run({"x": x})["y"], exact)


@pytest.mark.parametrize("reader", ["Transpose", "Neg", "Softmax"])
def test_a_float16_tensor_keeps_its_name_and_type(reader):
    model = parse(f"g (float16[2, 2] x) => (y) {{ p = MatMul(x, x) y = {reader}(p) }}")
    x = np.float16([[0.1, 0.2], [0.3, 0.7]])
    with ge.compile(model) as compiled:
        found = ge.intermediates(compiled, {"x": x}, ["p"])
    assert_within_a_step(found["p"], x.astype(float) @ x)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_a_variable_keeps_to_its_type(dtype):
    start, step = np.array([[2048, 255], [1, 1]]).astype(dtype)
    total = ge.op.Variable(start, name="total")
    with ge.Session() as session:
        session.add_graph(
            0, ge.Graph([ge.op.AssignAdd(total, ge.op.Data(shape=(2,), dtype=dtype))])
        )
        found = [session.run_graph(0, [step])[0] for _ in range(2)]
    assert_same_bits(found[1], start + step + step)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_chain_of_narrow_integers_wraps_after_each_step(dtype):
    model = parse(
        """g (T[n, 3] x, T[3] z) => (y) <T low = {3}, T high = {100}> {
            a = Mul(x, high)
            b = Sub(a, z)
            c = Div(b, low)
            d = Clip(c, low, high)
            e = BitwiseXor(d, x)
            y = Cast<to = 1>(e)
        }""".replace("T", np.dtype(dtype).name)
    )
    x, z = np.arange(3 << 16).astype(dtype).reshape(-1, 3), np.array([1, 7, 120], dtype)
    with ge.compile(model) as compiled:
        assert len(compiled._open().ge_model.tasks) == 1
        assert not host_tasks(compiled)
        found = compiled.run({"x": x, "z": z})["y"]
    assert_same_bits(found, (np.clip((x * 100 - z) // 3, 3, 100) ^ x).astype(np.float32))
