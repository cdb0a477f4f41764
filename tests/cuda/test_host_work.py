"""Compiled models whose work is the host's: custom ops, variables, control flow and segments."""

import ctypes

import numpy as np
import onnx.parser
import pytest

import ge
from ge import op
from ge.loader import DavinciModel
from ge_native.cuda.arrays import empty_pool, upload
from tests.cuda.test_arrays import Foreign, address_of
from tests.rt.support import ROOT, build_library


@pytest.fixture(autouse=True)
def no_kernels(card, monkeypatch):
    """Every op is staged, and nothing has to be compiled."""
    monkeypatch.setattr("ge.cuda.supports", lambda *arguments: False)


def compiled(text):
    header = '<ir_version: 8, opset_import: ["": 17, "test": 1]>'
    return ge.compile(onnx.parser.parse_model(header + text), device="cuda")


def floats(values):
    return np.array(values, np.float32)


def test_custom_ops_in_c_and_in_python(tmp_path):
    library = build_library(ROOT / "examples" / "custom_op.c", tmp_path / "custom.so")
    attributes = {"scale": 1.0, "shift": 0.0}
    ge.register_op("StagedInC", library=library, kernel="scale_shift", attributes=attributes)
    ge.register_op("StagedInPython", lambda x: x[::-1], infer=lambda x: (x.dtype, x.shape))
    with compiled(
        """g (float[n] x) => (float[n] y) {
            scaled = test.StagedInC <scale = 2.0, shift = 1.0> (x)
            y = test.StagedInPython (scaled)
        }"""
    ) as model:
        for length in (3, 50_000, 3, 3):
            x = np.random.default_rng().integers(100, size=length).astype(np.float32)
            np.testing.assert_array_equal(model.run({"x": x})["y"], (2 * x + 1)[::-1])


def test_a_loop_decides_on_the_cards_values():
    with compiled(
        """g (float[2] x, int64 n) => (float[2] y) {
            y = Loop (n, "", x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] s) {
                on = Identity (go)
                s = Add (a, a)
            }>
        }"""
    ) as model:
        for turns in (0, 3, 5):
            y = model.run({"x": floats([1, 3]), "n": np.int64(turns)})["y"]
            assert y.tolist() == [2**turns, 3 * 2**turns]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "g (int64[4] x) => (int64[1, m] y) { a = Neg (x) b = NonZero (a) y = Neg (b) }",
            [[0, -2]],
        ),
        (
            """g (int64[n] x) => (int64[] y) <int64[1] zero = {0}, int64[1] one = {1}> {
                axes = Slice (x, zero, one)
                y = Unsqueeze (x, axes)
            }""",
            [[1], [0], [1], [0]],
        ),
    ],
    ids=["segments", "compiled lazily"],
)
def test_a_host_program_takes_and_gives_device_arrays(text, expected):
    x = np.array([1, 0, 1, 0])
    with compiled(text) as model:
        assert model.run({"x": x})["y"].tolist() == expected
        assert model.run({"x": Foreign(upload(x, 0))})["y"].numpy().tolist() == expected
        out = Foreign(upload(np.zeros_like(expected), 0))
        assert model.run({"x": x}, {"y": out})["y"] is out
        assert out.array.numpy().tolist() == expected
        with pytest.raises(ge.ShapeError, match="must have shape"):
            model.run({"x": x}, {"y": upload(x, 0)})


def test_sequences_are_on_the_host():
    text = "g (seq(float[n]) xs, float[n] x) => (ys, y) { y = Neg (x) ys = SequenceInsert (xs, y) }"
    x = floats(range(2000))
    with compiled(text) as model:
        found = model.run({"xs": [x, Foreign(upload(x, 0))], "x": upload(x, 0)})
    assert [*map(type, (*found["ys"], found["y"]))] == [*[np.ndarray] * 3, ge.DeviceArray]
    np.testing.assert_array_equal(found["ys"], [x, x, -x])


PASSING = """g (float[n] x, int64[4] flags) => (y, same, twin, where) {
    a = Neg (x)  where = NonZero (flags)  picked = Gather (a, where)
    total = ReduceSum <keepdims = 0> (picked)
    y = Add (a, total)  same = Identity (x)  twin = Identity (y) }"""


def test_large_arrays_stay_on_the_card_between_segments(monkeypatch):
    crossing, run = [], DavinciModel.run

    def watched(model, inputs):
        crossing.extend((*inputs.values(), *(outputs := run(model, inputs)).values()))
        return outputs

    monkeypatch.setattr(DavinciModel, "run", watched)
    x, flags = floats(range(2000)), np.array([0, 1, 1, 0])
    with compiled(PASSING) as model:
        found = model.run({"x": (given := upload(x, 0)), "flags": flags})
        assert all(type(array) is ge.DeviceArray for array in crossing if array.shape == x.shape)
        assert all(type(array) is ge.DeviceArray for array in found.values())
        assert len({address_of(array) for array in (given, *found.values())}) == 5
        on_host = model.run({"x": x, "flags": flags})
        with pytest.raises(ge.ArgumentError, match='overlaps that of input "x"'):
            model.run({"x": given, "flags": flags}, {"y": Foreign(given)})
        model.run({"x": given, "flags": flags}, {"y": (out := np.zeros_like(x))})
    for name, wanted in {"y": -x - 3, "same": x, "twin": -x - 3, "where": [[1, 2]]}.items():
        assert type(on_host[name]) is np.ndarray
        np.testing.assert_array_equal(on_host[name], wanted)
        np.testing.assert_array_equal(found[name].numpy(), wanted)
    np.testing.assert_array_equal(out, -x - 3)


def free_memory(cuda):
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    with cuda.current():
        cuda.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def test_closing_frees_what_was_between_segments(cuda, mock):
    empty_pool()
    before = free_memory(cuda)
    with compiled(PASSING) as model:
        model.run({"x": np.zeros(1 << 20, np.float32), "flags": np.array([0, 1, 1, 0])})
    assert free_memory(cuda) == before


@pytest.mark.parametrize(
    "text",
    [
        PASSING,
        "g (float[n] x, int64[4] flags) => (y, z) { a = Neg (x) y = Sin (a) z = Neg (flags) }",
    ],
    ids=["segments", "one task list"],
)
def test_tools_take_arrays_on_the_card(text):
    x = floats(range(2000))
    feeds = {"x": Foreign(upload(x, 0)), "flags": upload(np.array([0, 1, 1, 0]), 0)}
    with compiled(text) as model:
        found = ge.intermediates(model, feeds, ["x", "a"])
        assert ge.compare(model, None, feeds).first is None
    np.testing.assert_array_equal([found["x"], found["a"]], [x, -x])


def test_a_long_loop_keeps_no_rows_on_the_card(cuda, mock):
    text = """g (float[n] x, int64 turns) => (last, rows) {
        last, rows = Loop (turns, "", x) <body = b (int64 i, bool c, float[?] v) => (d, w, row) {
            d = Identity (c)  w = Unique (v)  row = Add (v, v) }> }"""
    empty_pool()
    with compiled(text) as model:
        model.run({"x": (x := floats(range(100_000))), "turns": np.array(3)})
        before = free_memory(cuda)
        model.run({"x": x, "turns": np.array(30)})
        assert free_memory(cuda) == before


def test_the_host_reads_conditions_and_stacks_rows_from_the_card():
    text = """g (float[n] x, int64 turns, bool go) => (last, rows) {
        last, rows = Loop (turns, go, x) <body = b (int64 i, bool c, float[?] v) => (d, w, row) {
            d = Identity (c)  w = Concat <axis = 0> (v, v)  row = Neg (x) }> }"""
    x = floats(range(2000))
    feeds = {"x": x, "turns": np.array(2), "go": np.array(True)}
    with compiled(text) as model:
        found = model.run({name: upload(array, 0) for name, array in feeds.items()})
    np.testing.assert_array_equal(found["last"].numpy(), np.tile(x, 4))
    np.testing.assert_array_equal(found["rows"].numpy(), [-x, -x])


def test_a_session_keeps_its_variables_on_the_card():
    def total():
        return op.Variable(name="total", shape=(2,))

    x = op.Data(name="x", shape=(2,))
    with ge.Session(device="cuda") as session:
        session.add_graph(0, ge.Graph(targets=[op.AssignAdd(total(), x)]))
        session.add_graph(1, ge.Graph(outputs={"y": op.Neg(total())}))
        session.set_variables({"total": floats([10, 20])})
        for value in (
            Foreign(upload(floats([1, 2]), 0)),
            floats([1, 2]),
            upload(floats([1, 2]), 0),
        ):
            session.run_graph(0, [value])
        assert session.run_graph(1)[0].tolist() == [-13, -26]
        assert session.get_variables()["total"].tolist() == [13, 26]
