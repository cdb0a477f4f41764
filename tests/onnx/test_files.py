"""Model files: unusual ones that must work, and bad ones that must get a clear error."""

import contextlib
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ge
from tests.onnx.cases import CASES
from tests.onnx.support import assert_close, assert_matches_peer, draw_feeds, one_node, parse

SHARED = Path(__file__).parents[3] / "shared/data/onnx-cases"
LAYER = """
    g (float[n, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> {
        t = MatMul(x, w)
        y = Add(t, b)
    }"""
FEEDS, WANTED = {"x": np.float32([[1, -1]])}, {"y": np.float32([[3, 4]])}


@pytest.mark.skipif(not SHARED.is_dir(), reason="the shared edge cases are not here")
@pytest.mark.parametrize("folder", sorted(SHARED.glob("*/")), ids=lambda folder: folder.name)
def test_shared_case(folder):
    found = ge.compile(folder / "model.onnx").run(dict(np.load(folder / "inputs.npz")))
    wanted = np.load(folder / "expected.npz")
    assert_close(found, {name: wanted[name] for name in found})
    assert found.keys() == wanted.keys()


def test_outputs_that_are_inputs_constants_or_each_other():
    source = """g (float s, float[n] x) => (float s, float[2] w, y, z, y) <float[2] w = {1, 2}> {
        y = Mul(x, s)  z = Identity(y) }"""
    model, x = ge.compile(parse(source)), np.float32([1, 2, 3])
    first = model.run({"s": np.float32(2), "x": x})
    model.run({"s": np.float32(9), "x": x})["w"][:] = 0
    assert_close(first, {"s": np.float32(2), "w": np.float32([1, 2]), "y": 2 * x, "z": 2 * x})
    assert not np.shares_memory(first["y"], first["z"])


def test_unsorted_nodes_and_odd_names(tmp_path):
    model = parse("""g (float[n] "a b", float[n] "a_b") => ("输出/0:1", "7") {
        "输出/0:1" = Mul("7", "x.y")
        "7" = Relu("x.y")
        "x.y" = Sub("a b", "a_b")
    }""")
    for node in model.graph.node:
        node.name = "same\n\0"
    ge.compile(model).save(tmp_path / "odd.om")
    feeds = {"a b": np.float32([3, 1]), "a_b": np.float32([1, 2])}
    wanted = {"输出/0:1": np.float32([4, 0]), "7": np.float32([2, 0])}
    assert_close(ge.load(tmp_path / "odd.om").run(feeds), wanted)


def test_an_initializer_that_is_listed_as_an_input_is_a_constant():
    model = parse(LAYER)
    model.graph.input.append(helper.make_tensor_value_info("b", 1, [2]))
    compiled = ge.compile(model)
    assert [x.name for x in compiled.inputs] == ["x"]
    assert_close(compiled.run(FEEDS), WANTED)


def test_sparse_initializer():
    model = parse(LAYER)
    values, places = numpy_helper.from_array(np.float32([9]), "b"), np.int64([1])
    del model.graph.initializer[1]
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [2])
    model.graph.sparse_initializer.append(sparse)
    assert_matches_peer(model, FEEDS)


def test_early_opsets_keep_the_operators_that_had_not_changed():
    assert_close(
        ge.compile(parse("g (float[1, 2] x) => (y) { y = Relu(x) }", 6)).run(FEEDS),
        {"y": np.float32([[1, 0]])},
    )
    with pytest.raises(ge.UnsupportedError, match=r"\(Add\): its meaning before opset 7"):
        ge.compile(parse(LAYER, opset=6))


def save_with_data(folder, **fields):
    """The layer, with both its tensors in one side file. `fields` override those of the second."""
    model, folder = parse(LAYER), folder / "model"
    folder.mkdir()
    arrays = [*map(numpy_helper.to_array, model.graph.initializer)]
    (folder / "data.bin").write_bytes(b"".join(x.tobytes() for x in arrays))
    for tensor, entries in zip(
        model.graph.initializer, ({}, {"offset": 16, **fields}), strict=True
    ):
        tensor.ClearField("float_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ({"location": "data.bin"} | entries).items():
            tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    path = save_with_data(tmp_path, length=8)
    assert_close(ge.compile(path).run(FEEDS), WANTED)
    with pytest.raises(ge.ModelError, match="pass the model's path"):
        ge.compile(path.read_bytes())


def test_packed_external_weights_and_narrow_results_survive_saving(tmp_path):
    model = parse(
        """g (float[n, 5] x) => (y, w) <int4[5] w = {0, 0, 0}, float scale = {0.5}> {
        d = DequantizeLinear(w, scale)  t = Mul(x, d)  y = Cast<to = 17>(t) }""",
        opset=21,
    )
    tensor = model.graph.initializer[0]
    tensor.ClearField("int32_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    (tmp_path / "w.bin").write_bytes(b"\x81\x7f\x02")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    ge.compile(tmp_path / "model.onnx").save(tmp_path / "model.om")
    y, w = ge.load(tmp_path / "model.om").run({"x": np.float32([[1, 200, 1, 1, 1.03]])}).values()
    assert (y.dtype.name, np.float32(y).tolist()) == ("float8_e4m3fn", [[0.5, -448, -0.5, 3.5, 1]])
    assert (w.dtype.name, np.int8(w).tolist()) == ("int4", [1, -8, -1, 7, 2])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, "cannot read"),
        ({"location": ""}, "cannot read"),
        ({"location": "a\0b"}, "does not fit|cannot read"),
        ({"offset": 20}, "truncated"),
        ({"offset": -1}, "offset"),
        ({"offset": "x"}, "does not fit"),
        ({"length": 4}, "8 bytes are needed"),
    ],
)
def test_bad_external_data(tmp_path, fields, message):
    path = save_with_data(tmp_path, **fields)
    (tmp_path / "outside.bin").write_bytes(bytes(64))
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(ge.GeError, match=message):
        ge.compile(path)


def test_every_unsupported_node_is_listed_by_its_name():
    model = parse("""
        g (float[n] x, int64[1] shape, bool c, string text) => (y, z, w, v) {
            ["first"] a = vendor.Magic(x)
            ["second"] y = Cast<to = 8>(x)
            ["third"] z = Squeeze(x, shape)
            ["call"] w = local.F(x)
            v = If(c) <
                then_branch = g1 () => (r) { ["fourth"] r = vendor.Magic(x) },
                else_branch = g2 () => (s) { s = StringNormalizer(x) }>
        }
        <domain: "local", opset_import: ["" : 18]> F (x) => (y) {
            ["inner"] y = ImageDecoder(x) }""")
    with pytest.raises(ge.UnsupportedError) as raised:
        ge.compile(model)
    assert raised.value.cause.split("\n  ") == [
        "7 nodes are not supported:",
        'input "text": the element type string is not supported',
        'node "first" (Magic): the domain "vendor" is not supported',
        'node "second" (Cast): the element type string is not supported',
        'node "third" (Squeeze): the axes are only known at run time, from the values of "shape"',
        'node "call/inner" (ImageDecoder): image files are not decoded',
        'node "fourth" (Magic): the domain "vendor" is not supported',
        'node "s" (StringNormalizer): text is not supported',
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(absent)", 'nothing computes its input "absent"'),
        ("z = Relu(x)", 'nothing computes the output "y"'),
        ("y = Relu(z) z = Relu(y)", "cycle"),
        ("y = Relu(x) y = Neg(x)", "defined twice"),
        ("y = Relu(x, x)", "input size 2"),
        ("y = Relu<alpha = 1.0>(x)", "alpha"),
        ("y = Concat(x, x)", "axis"),
        ("y = Softmax<axis = 5>(x)", "axis 5 is out of range"),
        ("y = ReduceSum<keepdims = 2>(x)", "must be 0 or 1"),
        ("y = SpaceToDepth<blocksize = 2>(x)", r"ranks .* float32\[2, 3\]"),
        ("y = MatMul(x, x)", "inner dims"),
        ("s = Shape(x) y = Add(x, s)", "one dtype"),
        ("y = Gelu(x)", "opset 18 has no such op type"),
        ('y = Einsum<equation = "ij->k">(x)', "new or repeated label"),
    ],
)
def test_malformed_graph(body, message):
    with pytest.raises((ge.ModelError, ge.ShapeError), match=message):
        ge.compile(parse(f"g (float[2, 3] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "no graph"), (b"\xff" * 9, "not an ONNX model"), (b"version https://git-lfs", "LFS")],
)
def test_not_a_model(data, message):
    with pytest.raises(ge.ModelError, match=message):
        ge.compile(data)


def test_every_truncation_is_refused_or_harmless():
    data = parse(LAYER).SerializeToString()
    for length in range(len(data)):
        with contextlib.suppress(ge.ModelError):
            assert_close(ge.compile(data[:length]).run(FEEDS), WANTED)


def mutate(chance, node):
    number = chance.choice([-7, -1, 0, 1, 2, 3, 40])
    attribute = chance.choice([None, *node.attribute])
    if attribute is None and node.input:
        node.input[chance.randrange(len(node.input))] = chance.choice(["", *node.input])
    elif attribute is None or chance.random() < 0.2:
        del node.attribute[-1:]
    elif attribute.ints:
        start = chance.randrange(len(attribute.ints))
        attribute.ints[start : start + 1] = [number] * chance.choice([0, 1, 1, 1, 2])
    elif attribute.type == attribute.INT:
        attribute.i = number
    elif attribute.type == attribute.STRING:
        attribute.s = b"\xff?"


@pytest.mark.unverified
def test_damaged_nodes_raise_only_our_errors():
    chance, refused = random.Random(0), 0
    for case in CASES:
        model, _ = one_node(case.op_type, case.operands, **case.attrs)
        mutate(chance, model.graph.node[0])
        try:
            with ge.compile(model) as compiled:
                compiled.run(draw_feeds(model, {"n": 2, "h": 7, "w": 6}))
        except ge.GeError:
            refused += 1
    assert 0 < refused < len(CASES)
