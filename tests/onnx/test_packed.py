"""DequantizePacked, against ONNX's reference."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from tests.onnx.support import Input, assert_close, host_tasks, make_model, one_node, weights

pytestmark = pytest.mark.skipif(
    not onnx.defs.has("DequantizePacked"), reason="the installed onnx has no DequantizePacked"
)

# The elements and the bytes of a block, and the most bits that a product stores for a weight.
FORMATS = {
    "q4_0": (32, 18, 4.5),
    "q4_1": (32, 20, 6),
    "q5_0": (32, 22, 8.5),
    "q5_1": (32, 24, 10),
    "q8_0": (32, 34, 8.5),
    "q8_1": (32, 36, 8.5),
    "q2_k": (256, 84, 8),
    "q3_k": (256, 110, 6),
    "q4_k": (256, 144, 6),
    "q5_k": (256, 176, 10),
    "q6_k": (256, 210, 10),
    "q8_k": (256, 292, 8.125),
    "iq4_nl": (32, 18, 8.5),
    "iq4_xs": (256, 136, 9),
    "tq1_0": (256, 54, 4.0625),
    "tq2_0": (256, 66, 4.0625),
    "mxfp4": (32, 17, 9),
    "nvfp4": (64, 36, 9),
    "q1_0": (128, 18, 4.125),
    "q2_0": (64, 18, 4.25),
}
DTYPES = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
SHAPE = 64, 512


def unpacking(x, name="q4_0", shape=(2, 32), **attrs):
    model, _ = one_node("DequantizePacked", [x], opset=29, format=f"gguf:{name}", **attrs)
    model.graph.node[0].attribute.append(
        helper.make_attribute("shape", shape, attr_type=onnx.AttributeProto.INTS)
    )
    return model


def reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)[0]


def random_payload(name, count):
    return np.random.default_rng(0).integers(0, 256, count * FORMATS[name][1], np.uint8)


def moderate_payload(name):
    """For SHAPE. It repeats some blocks whose values are below 1000, so that none hides another."""
    elements, length, _ = FORMATS[name]
    blocks = random_payload(name, 100)
    values = reference(unpacking(blocks, name, (100, elements)), {})
    blocks = blocks.reshape(100, length)[(np.abs(values) < 1000).all(1)]
    return np.random.default_rng(1).choice(blocks, np.prod(SHAPE) // elements).ravel()


def reading(payload, name, x, *nodes, **attrs):
    """A model whose nodes compute y from the input x and from the unpacked w."""
    unpack = helper.make_node(
        "DequantizePacked", ["p"], ["w"], format=f"gguf:{name}", shape=SHAPE, **attrs
    )
    outputs, constants = [onnx.ValueInfoProto(name="y")], [numpy_helper.from_array(payload, "p")]
    return make_model(
        helper.make_graph([unpack, *nodes], "g", [x.info("x")], outputs, constants), 29
    )


def saved(model, path):
    """The model after a trip through a file, and that file's bits for each weight."""
    with ge.compile(model) as compiled:
        compiled.save(path / "model.om")
    return ge.load(path / "model.om"), 8 * (path / "model.om").stat().st_size / np.prod(SHAPE)


def assert_same_bits(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    numbers, bits = wanted == wanted, f"u{wanted.itemsize}"
    np.testing.assert_array_equal(found == found, numbers)
    np.testing.assert_array_equal(found.view(bits)[numbers], wanted.view(bits)[numbers])


GEMM = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
TRANSPOSE = helper.make_node("Transpose", ["w"], ["t"])
MATMUL = helper.make_node("MatMul", ["x", "t"], ["y"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FORMATS)
def test_values_are_exact(name, dtype):
    payload, shape = random_payload(name, 60), (5, 4, 3 * FORMATS[name][0])
    constant = unpacking(payload, name, shape, output_dtype=dtype)
    wanted = reference(constant, {})
    with ge.compile(constant) as compiled:
        assert_same_bits(compiled.run({})["y0"], wanted)
    with ge.compile(unpacking(Input("n", dtype="u1"), name, shape, output_dtype=dtype)) as compiled:
        assert_same_bits(compiled.run({"x0": payload})["y0"], wanted)
        assert dtype != TensorProto.FLOAT or not host_tasks(compiled)


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "tq1_0"])
def test_every_byte_is_read_exactly(name):
    elements, length, _ = FORMATS[name]
    payload = (np.arange(256)[:, None] + np.arange(length)).astype(np.uint8).ravel()
    model, feeds = unpacking(Input("n", dtype="u1"), name, (256, elements)), {"x0": payload}
    with ge.compile(model) as compiled:
        assert_same_bits(compiled.run(feeds)["y0"], reference(model, feeds))


@pytest.mark.parametrize("nodes", [[GEMM], [TRANSPOSE, MATMUL]], ids=["gemm", "matmul"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_product_keeps_its_weights_narrow(name, nodes, tmp_path):
    model = reading(moderate_payload(name), name, Input("n", SHAPE[1]), *nodes)
    loaded, bits = saved(model, tmp_path)
    assert bits < FORMATS[name][2] + 1.25  # for the rest of the file
    x = weights(9, SHAPE[1])
    wanted = reference(model, {"x": x})
    with loaded:
        for rows in 1, 9:
            assert_close(loaded.run({"x": x[:rows]}), {"y": wanted[:rows]})


def test_a_block_without_a_scale_keeps_its_offset():
    blocks = moderate_payload("q4_1").reshape(-1, 20)
    blocks[::2, :2] = 0
    model, feeds = reading(blocks.ravel(), "q4_1", Input(2, 512), GEMM), {"x": weights(2, 512)}
    with ge.compile(model) as compiled:
        assert_close(compiled.run(feeds), {"y": reference(model, feeds)})


@pytest.mark.parametrize(("name", "is_narrow"), [("q4_0", True), ("q4_k", False)])
def test_float16_weights_stay_narrow_if_their_scales_fit(name, is_narrow, tmp_path):
    x = Input(2, 512, dtype="f2")
    model = reading(moderate_payload(name), name, x, GEMM, output_dtype=TensorProto.FLOAT16)
    loaded, bits = saved(model, tmp_path)
    assert (bits < 8) == is_narrow
    with loaded:
        feeds = {"x": weights(2, 512, dtype="f2")}
        assert_close(loaded.run(feeds), {"y": reference(model, feeds)})


@pytest.mark.parametrize(
    ("depth", "perms"), [(64, [(0, 1)]), (64, [(1, 0)] * 2), (512, [(1, 0), (0, 1)])]
)
def test_a_product_follows_transposes(depth, perms):
    names = ["w", *"ab"[: len(perms) - 1], "t"]
    nodes = [
        helper.make_node("Transpose", [names[i]], [names[i + 1]], perm=perm)
        for i, perm in enumerate(perms)
    ]
    model = reading(moderate_payload("q4_0"), "q4_0", Input(2, depth), *nodes, MATMUL)
    with ge.compile(model) as compiled:
        feeds = {"x": weights(2, depth)}
        assert_close(compiled.run(feeds), {"y": reference(model, feeds)})


@pytest.mark.parametrize("name", FORMATS)
def test_gather_decodes_only_its_rows(name, tmp_path):
    elements, length, _ = FORMATS[name]
    gather = helper.make_node("Gather", ["w", "x"], ["y"])
    model = reading(moderate_payload(name), name, Input(2, "n", dtype="i8"), gather)
    loaded, bits = saved(model, tmp_path)
    assert bits < 8 * length / elements + 12  # its tasks take as much room as this small table
    feeds = {"x": np.array([[0, 63, -1], [7, 7, -64]])}
    with loaded:
        assert_same_bits(loaded.run(feeds)["y"], reference(model, feeds))
        assert loaded.run({"x": np.zeros((2, 0), np.int64)})["y"].shape == (2, 0, 512)
        with pytest.raises(ge.GeError, match="64"):
            loaded.run({"x": np.array([[0], [64]])})


@pytest.mark.parametrize("shape", [(0,), (0, 256), (3, 0), (2, 0, 512)])
def test_an_empty_shape(shape):
    empty = np.zeros(0, np.uint8)
    for x, feeds in (empty, {}), (Input("n", dtype="u1"), {"x0": empty}):
        with ge.compile(unpacking(x, "q4_k", shape)) as compiled:
            assert_same_bits(compiled.run(feeds)["y0"], np.zeros(shape, np.float32))


@pytest.mark.parametrize("shape", [(2, 32), (0, 32)])
def test_a_dynamic_length_is_checked_in_the_run(shape):
    compiled = ge.compile(unpacking(Input("n", dtype="u1"), shape=shape))
    with compiled, pytest.raises(ge.GeError, match="bytes of the payload"):
        compiled.run({"x0": np.zeros(54, np.uint8)})


@pytest.mark.parametrize(
    "name", ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
)
def test_codebooks_are_refused(name):
    with pytest.raises(ge.UnsupportedError, match=f"gguf:{name}.* needs a codebook"):
        ge.compile(unpacking(Input("n", dtype="u1"), name, (256,)))


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"name": "Q4_0"}, "is not known"),
        ({"shape": ()}, "shape"),
        ({"shape": (-2, 32)}, "no negative dim"),
        ({"shape": (4, 16)}, "multiple of 32"),
        ({"shape": (0, 16)}, "multiple of 32"),
        ({"output_dtype": TensorProto.INT32}, "output_dtype must be"),
        ({"output_dtype": TensorProto.FLOAT8E5M2}, "output_dtype must be"),
        ({"output_dtype": 999}, "not an ONNX element type"),
    ],
)
def test_malformed_attributes(attrs, message):
    with pytest.raises(ge.ModelError, match=message):
        ge.compile(unpacking(np.zeros(36, np.uint8), **attrs))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros(35, np.uint8), "35 and 36"),
        (np.zeros((2, 18), np.uint8), "uint8 of rank 1"),
        (np.zeros(36, np.int8), "uint8 of rank 1"),
    ],
)
def test_a_malformed_payload(x, message):
    with pytest.raises(ge.ShapeError, match=message):
        ge.compile(unpacking(x))
