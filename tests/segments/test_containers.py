"""Sequences and optional values as a model's inputs and outputs."""

import json
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import ge
from ge import onnx_backend
from ge.model import om
from ge.tools.cli import main
from ge.tools.containers import spread
from tests.onnx.support import assert_close, parse, peer, weights

EVERY_KIND = """every_kind (seq(float[n, 2]) xs, optional(float[n, 2]) bias,
        optional(seq(float[?, 2])) more, float[2] scale)
    => (seq(float[?, 2]) ys, optional(float[?, 2]) same, optional(seq(float[?, 2])) rest, y) {
    ys = SequenceMap(xs, scale) <body = each (float[?, 2] x, float[2] s) => (float[?, 2] z) {
        z = Mul(x, s) }>
    same = Identity(bias)  rest = Identity(more)  has = OptionalHasElement(bias)
    y = If(has) <then_branch = p () => (r) { b = OptionalGetElement(bias) r = Add(b, scale) },
                 else_branch = q () => (t) { t = ConcatFromSequence<axis = 0>(ys) }> }"""
FIRST = """g (seq(float[2]) xs) => (y, seq(float[2]) twice) <int64 zero = {0}> {
    y = SequenceAt(xs, zero)  twice = SequenceConstruct(y, y) }"""
A, B, SCALE = weights(3, 2), weights(1, 2), weights(2)
FULL = {"xs": [A, B], "bias": A, "more": [B, A, B], "scale": SCALE}
BARE = {"xs": [B], "scale": SCALE}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("containers") / "model.om"
    with ge.compile(parse(EVERY_KIND)) as model:
        model.save(path)
    return path


@pytest.fixture
def model(saved):
    with ge.load(saved) as model:
        yield model


def test_results_are_those_of_onnx_runtime(model):
    found = model.run(FULL)
    assert [*map(type, found.values())] == [list, np.ndarray, list, np.ndarray]
    assert_close(spread(found), spread(peer(parse(EVERY_KIND))(FULL)))


@pytest.mark.parametrize("empty", [{}, {"bias": None, "more": None}])
def test_an_optional_input_may_be_none_or_left_out(model, empty):
    found = model.run(BARE | empty)
    assert (found["same"], found["rest"]) == (None, None)
    np.testing.assert_array_equal(found["y"], B * SCALE)


def test_an_empty_sequence_is_not_an_empty_optional(model):
    found = model.run(FULL | {"xs": (), "more": []})
    assert (found["ys"], found["rest"]) == ([], [])


def test_records_tell_the_kind_and_still_unpack_into_three(model):
    kinds = ["sequence", "optional", "optional sequence", "tensor"]
    for infos in (model.inputs, model.outputs, pickle.loads(pickle.dumps(model.inputs))):
        assert [info.kind for info in infos] == kinds
    assert model.inputs[0] == ("xs", np.float32, (None, 2))
    assert '"more" optional sequence of float32[None, 2]' in repr(model)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"xs": A}, ge.ArgumentError, "expected a list of arrays, but got ndarray"),
        ({"xs": None}, ge.ArgumentError, "but got NoneType"),
        ({"xs": [A, None]}, ge.ArgumentError, 'item 1 of input "xs"'),
        ({"xs": [A.astype(np.float64)]}, ge.ArgumentError, "expected dtype float32"),
        ({"more": [A, A.T]}, ge.ShapeError, r"(?s)item 1 .*\(\?, 2\), but got \(2, 3\)"),
        ({"bias": SCALE}, ge.ShapeError, r'(?s)input "bias".*but got \(2,\)'),
        ({"scale": A}, ge.ShapeError, 'input "scale"'),
        ({"other": A}, ge.ArgumentError, 'no input "other"'),
    ],
)
def test_wrong_inputs(model, change, error, message):
    with pytest.raises(error, match=message):
        model.run(FULL | change)


def test_a_sequence_may_not_be_left_out(model):
    with pytest.raises(ge.ArgumentError, match=r'\] input "xs" is missing\n'):
        model.run({"scale": SCALE})


def test_outputs_share_memory_with_nothing():
    x = SCALE.copy()
    found = ge.compile(parse(FIRST)).run({"xs": [x]})
    for array in spread(found).values():
        array += 1
    np.testing.assert_array_equal([x, *spread(found).values()], [SCALE, *[SCALE + 1] * 3])


def test_out_takes_tensors_that_overlap_no_item():
    model, x, y = ge.compile(parse(FIRST)), SCALE.copy(), np.empty_like(SCALE)
    assert model.run({"xs": [x]}, {"y": y})["y"] is y
    with pytest.raises(ge.ArgumentError, match='overlaps that of input "xs"'):
        model.run({"xs": [x, y]}, {"y": y})
    with pytest.raises(ge.ArgumentError, match="only tensors"):
        model.run({"xs": [x]}, {"twice": [x, y]})


def without_rank(text):
    source = parse(text)
    source.graph.input[0].type.sequence_type.elem_type.tensor_type.ClearField("shape")
    return source


@pytest.mark.parametrize("dtype", [np.dtype(bool), np.dtype(ml_dtypes.bfloat16)])
def test_items_of_any_rank_pass_through(dtype, tmp_path):
    source = without_rank(f"g (seq({dtype.name}[1]) xs) => (ys) {{ ys = Identity(xs) }}")
    ge.compile(source).save(tmp_path / "model.om")
    model, items = ge.load(tmp_path / "model.om"), [np.ones((2,) * n, dtype) for n in range(3)]
    assert (model.inputs[0].shape, model.outputs[0].shape) == (None, None)
    assert_close(spread(model.run({"xs": items})), spread({"ys": items}))


def test_input_shapes_give_the_shape_of_the_items():
    with pytest.raises(ge.UnsupportedError, match="input_shapes"):
        ge.compile(without_rank(FIRST))
    model = ge.compile(without_rank(FIRST), input_shapes={"xs": (None, 2)})
    np.testing.assert_array_equal(model.run({"xs": [A, B]})["y"], A)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("seq(seq(float[1]))", "sequence values within sequences"),
        ("optional(map(int64, float[1]))", "map values within optionals"),
        ("seq(string[1])", "string"),
    ],
)
def test_other_contents_are_refused(declared, message):
    with pytest.raises(ge.UnsupportedError, match=message):
        ge.compile(parse(f"g ({declared} x) => (y) {{ y = Identity(x) }}"))


def test_in_a_model_that_compiles_as_it_runs():
    model = ge.compile(
        without_rank("""g (seq(float[1]) xs, optional(float[n]) o, float[2] x, int64[1] axes)
            => (seq(float[?]) ys) { y = Unsqueeze(x, axes)  ys = SequenceInsert(xs, y) }""")
    )
    assert [(x.kind, x.shape) for x in model.inputs[:2]] == [
        ("sequence", None),
        ("optional", (None,)),
    ]
    assert model.outputs[0].kind == "sequence"
    feeds = {"xs": [A, SCALE], "x": SCALE, "axes": [1]}
    assert [y.shape for y in model.run(feeds)["ys"]] == [(3, 2), (2,), (2, 1)]
    assert ge.compare(model, None, feeds).first is None


def test_one_that_decides_a_rank_is_refused():
    source = parse("""g (optional(int64[1]) o, float[2] x) => (y) {
        axes = OptionalGetElement(o)  y = Unsqueeze(x, axes) }""")
    with pytest.raises(ge.UnsupportedError, match='from the values of "o"'):
        ge.compile(source)


def test_compare_looks_at_lengths_and_items(model):
    names = [x.name for x in ge.compare(model, parse(EVERY_KIND), FULL).tensors]
    assert {"len(ys)", "ys[0]", "ys[1]", "same", "rest[2]", "y"} <= set(names)
    outputs = model.run(FULL)
    assert ge.compare(model, outputs, FULL).first is None
    for change, culprit in [
        ({"ys": outputs["ys"][:1]}, "len(ys)"),
        ({"rest": [B, A, -B]}, "rest[2]"),
        ({"same": None}, "len(same)"),
        ({"ys": ()}, "len(ys)"),
        ({"rest": (B, A, -B)}, "rest[2]"),
        ({"same": (-outputs["same"]).tolist()}, "same"),
    ]:
        assert ge.compare(model, outputs | change, FULL).first.name == culprit
    with pytest.raises(ge.ArgumentError, match="must have a list of arrays, not ndarray"):
        ge.compare(model, {"ys": A}, FULL)


@pytest.mark.parametrize("length", [0, 1, 2])
def test_compare_counts_the_items_in_a_file(model, tmp_path, length):
    runs = [FULL | {"xs": [A, B][:count]} for count in range(3)]
    np.savez(tmp_path / "y.npz", **spread(model.run(runs[length])), unread=np.array([None]))
    with np.load(tmp_path / "y.npz") as saved:
        firsts = [ge.compare(model, saved, feeds).first for feeds in runs]
    assert [x and x.name for x in firsts] == [None if n == length else "len(ys)" for n in range(3)]


def test_a_record_keeps_its_kind(model):
    info = model.inputs[0]
    assert info._replace(name="other").kind == "sequence"
    assert info == tuple(info) == info._replace() != info._replace(kind=model.inputs[3].kind)
    assert hash(info) == hash(tuple(info))
    assert repr(info).endswith("kind='sequence')")


def test_inspect_does_not_call_them_tensors(saved, tmp_path, capsys):
    onnx.save(parse(EVERY_KIND), tmp_path / "model.onnx")
    for path in (saved, tmp_path / "model.onnx"):
        assert main(["inspect", str(path), "--json"]) == 0
        ports = json.loads(capsys.readouterr().out)["inputs"]
        assert [x["dtype"] for x in ports] == ["sequence", "optional", "optional", "float32"]
        assert ports[2] == {
            "name": "more",
            "dtype": "optional",
            "data_type": "UNDEFINED",
            "shape": None,
            "item": {"dtype": "float32", "data_type": "FLOAT", "shape": [None, 2]},
            "kind": "optional sequence",
            "format": "ND",
        }


def test_input_shapes_for_a_saved_model(saved, capsys):
    assert main(["check", str(saved), "--input-shapes", "xs:5,2"]) == 0
    assert main(["compare", str(saved), "--input-shapes", "xs:5,2;bias:3,2"]) == 0
    assert 'random input "xs[1]" float32[5, 2]' in capsys.readouterr().out
    assert main(["check", str(saved), "--input-shapes", "xs:5,3"]) == 2


def test_an_empty_optional_sequence_has_its_kind():
    model = ge.compile(parse("g (float[2] x) => (y) { y = Optional<type = seq(float[2])>() }"))
    assert (model.outputs[0].kind, model.run({"x": SCALE})) == ("optional sequence", {"y": None})


@pytest.mark.parametrize(
    ("op", "inputs", "wanted"),
    [
        ("SequenceLength", [[A, SCALE]], np.int64(2)),
        ("SequenceAt", [[A, B], np.int64(1)], B),
        ("SequenceInsert", [[], np.int32([4])], [np.int32([4])]),
        ("Identity", [[A, A]], np.stack([A, A])),
    ],
)
def test_run_node(op, inputs, wanted):
    node = onnx.helper.make_node(op, ["a", "b"][: len(inputs)], ["y"])
    (found,) = onnx_backend.run_node(node, inputs)
    assert isinstance(found, list) == isinstance(wanted, list)
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_intermediates_has_the_outputs_as_a_run_gives_them(model):
    found = ge.intermediates(model, BARE, ["ys", "same"])
    assert (len(found["ys"]), found["same"]) == (1, None)


def test_ge_run_names_the_items_in_files(saved, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("full.npz", **spread(FULL))
    np.savez("scale.npz", scale=SCALE)
    np.save("a.npy", A), B.tofile("b.bin")
    for files, feeds in [
        ("full.npz", FULL),
        ("scale.npz xs=a.npy xs=b.bin", {"xs": [A, B], "scale": SCALE}),
        ("scale.npz bias=a.npy", {"xs": [], "bias": A, "scale": SCALE}),
    ]:
        assert main(["run", str(saved), "-o", "out.npz", "-i", *files.split()]) == 0
        with np.load("out.npz") as found:
            assert_close(dict(found), spread(model.run(feeds)))
    assert '"ys" is empty' in capsys.readouterr().out
    for length, status in (0, 0), (3, 2):
        np.savez("length.npz", **{"len(xs)": length}, scale=SCALE, bias=A)
        assert main(["run", str(saved), "-i", "length.npz"]) == status
    np.savez("gap.npz", **{"xs[0]": A, "xs[2]": A}, scale=SCALE)
    assert main(["run", str(saved), "-i", "gap.npz"]) == 2
    assert 'no input "xs[2]"' in capsys.readouterr().err


def test_no_item_takes_the_place_of_a_tensor():
    with pytest.raises(ge.UnsupportedError, match="both a tensor and an item"):
        spread({"y": [A], "y[0]": B})


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("inspect", '"more" optional sequence of float32[?, 2]'),
        ("profile", 'random input "xs[1]" float32[1, 2]'),
        ("compare", "none departing"),
        ("check", "no findings"),
    ],
)
def test_the_other_commands(saved, tmp_path, capsys, command, line):
    onnx.save(parse(EVERY_KIND), tmp_path / "model.onnx")
    for path in (saved, tmp_path / "model.onnx"):
        assert main([command, str(path)]) == 0
        assert line in capsys.readouterr().out


@pytest.mark.parametrize(
    ("output", "kind", "message"),
    [
        (0, "map", "kind of value is unknown"),
        (0, [1], "kind of value is unknown"),
        (0, "tensor", "gives object"),
        (0, "optional sequence", "gives a tensor"),
        (2, "sequence", "gives object"),
        (3, "sequence", "gives a tensor"),
    ],
)
def test_a_file_with_a_wrong_kind(saved, tmp_path, output, kind, message):
    stored = om.load(saved)
    stored.output_ops()[0].input_descs[output].attrs["_sequence"] = kind
    om.save(stored, tmp_path / "wrong.om")
    with pytest.raises(ge.ModelError, match=message):
        ge.load(tmp_path / "wrong.om").run(FULL)


def test_run_node_maps_over_every_list():
    body = onnx.parser.parse_graph("b (float[?, 2] p, float[?, 2] q) => (r) { r = Add(p, q) }")
    node = onnx.helper.make_node("SequenceMap", ["s", "t"], ["y"], body=body)
    (found,) = onnx_backend.run_node(node, [[A, B], [A, B]])
    assert_close(spread({"y": found}), spread({"y": [A + A, B + B]}))
    with pytest.raises(ge.ArgumentError, match="use run_model"):
        onnx_backend.run_node(node, [[A], None])
