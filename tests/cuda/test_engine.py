"""The CUDA engine's passes and choices, which need no card."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from ge.compiler import compile_graph
from ge.cuda import plan
from ge.dtypes import DataType
from ge.engines import cpu
from ge.engines.cuda import ENGINE, HALF_ENGINE
from ge.errors import ModelError
from ge.frontend.onnx import import_model
from ge.frontend.stored import restore_graph
from ge.ops.activations import Relu
from ge.ops.elementwise import Add, Cast, Mul, Sin, Sub
from ge.ops.movement import ConcatD, PadV3D, StridedSliceD
from ge.ops.products import BatchMatMulV2
from ge.ops.recurrent import LSTMScan
from ge.ops.reductions import ReduceMeanD
from ge.ops.sampling import BilinearSample
from ge.ops.windows import FusedConv2D
from ge.passes import PIPELINE, PassOptions, run_passes
from ge.session import pass_options
from tests.cuda.kernels.bench import numbers
from tests.cuda.kernels.cases import conv, scan
from tests.cuda.networks import encoder, faint_blocks, residual_network
from tests.onnx.support import parse
from tests.passes.support import SIZES, nodes_of, optimise
from tests.support.graphs import GraphBuilder, assert_same, interpret, op_counts

PASSES = (*PIPELINE, *ENGINE.passes)


def host_tasks(model):
    return [task for task in model.tasks if task.kernel and task.kernel.so_name]


def in_half(b, *outputs):
    graph, feeds = b.finish(*outputs), b.feeds(**SIZES)
    wanted = interpret(graph, feeds)
    run_passes(graph, (*PIPELINE, *HALF_ENGINE.passes), PassOptions())
    assert_same(interpret(graph, feeds), wanted, 5e-3)
    return graph


def test_every_pass_can_be_disabled():
    names = {name for name, _ in HALF_ENGINE.passes}
    assert pass_options.from_keywords(names).disabled == names


@pytest.mark.parametrize("shape", [(1, 5), (3, 1), ("n", "s")])
def test_queries_keys_and_values_are_one_product(shape):
    b = GraphBuilder()
    graph = optimise(b, encoder(b, *shape), passes=PASSES)
    (attention,) = nodes_of(graph, "FusedAttention")
    assert len(set(attention.operands[:3])) == 1


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("paddings", [(0, 0, 2, 1), (1, 0, -1, 9)])
def test_padding_from_inside_becomes_gathers(mode, paddings):
    b = GraphBuilder()
    y = b(PadV3D(paddings=paddings, mode=mode), b.input(3, "s"), b.number(0))
    assert not nodes_of(optimise(b, y, passes=PASSES), "PadV3D")


def test_a_projection_with_another_use_stays():
    b = GraphBuilder()
    y = encoder(b, 1, 5)
    query = nodes_of(b.graph, "BatchMatMulV2")[0].output
    (attention,) = nodes_of(optimise(b, y, query, passes=PASSES), "FusedAttention")
    assert len(set(attention.operands[:3])) == 3


@pytest.mark.parametrize(
    ("channels", "width", "attrs", "wanted"),
    [
        (3, 19, {"strides": (2, 2), "pads": (1, 1, 3, 2)}, 4),
        (3, 19, {"strides": (4, 4)}, 12),
        (1, 22, {"strides": (1, 2), "pads": (0, 0, 1, 0)}, 4),
        (1, 22, {"strides": (1, 2), "dilations": (1, 2)}, 4),
        (3, "s", {"strides": (4, 4), "pads": (0, 0, 2, 2)}, 4),
        (8, 9, {"strides": (2, 2)}, 8),
    ],
)
def test_pixels_become_whole_vectors(channels, width, attrs, wanted):
    b = GraphBuilder()
    y = b(FusedConv2D(**attrs), b.input(2, 6, width, channels), b.weights(5, channels, 3, 7))
    (conv,) = nodes_of(optimise(b, y, passes=PASSES), "FusedConv2D")
    assert conv.operands[0].shape[3] == wanted


def test_half_precision_casts_only_at_the_edges():
    b = GraphBuilder()
    graph = in_half(b, residual_network(b, "n"))
    counts = op_counts(graph)
    assert (counts["StridedElementwise"], counts["Cast"]) == (1, 1)  # the first also transposes
    assert {node.output.dtype.name for node in nodes_of(graph, "FusedConv2D")} == {"float16"}


def test_casts_join_chains_through_moves_and_broadcasts():
    b = GraphBuilder()

    def dense(x):
        return b(BatchMatMulV2(), x, b.weights(x.shape[-1], 8))

    x = dense(b.input(8, 8))
    gated = b(Mul(), x, dense(b(ReduceMeanD(axes=(0,), keep_dims=True), x)))
    joined = b(ConcatD(concat_dim=1), x, b.transpose(b(Mul(), gated, x), (1, 0)))
    counts = op_counts(in_half(b, dense(joined)))
    assert (counts["Cast"], counts["FusedElementwise"]) == (2, 1)


def test_a_mask_stays_float32():
    b = GraphBuilder()
    (attention,) = nodes_of(in_half(b, encoder(b, "n", "s")), "FusedAttention")
    assert [x.dtype.name for x in attention.operands] == ["float16"] * 3 + ["float32"]


def test_large_weights_and_large_values_between_products_stay_float32():
    b = GraphBuilder()
    x = b.input(3, 8)
    large = b(BatchMatMulV2(), x, b.weights(8, 8, scale=1e6))
    scaled = b(Mul(), b(Relu(), b(BatchMatMulV2(), x, b.weights(8, 8))), b.number(1e9))
    products = nodes_of(in_half(b, large, scaled), "FusedMatMul")
    assert sorted(node.output.dtype.name for node in products) == ["float16", "float32"]


def product_types(graph):
    products = (n for n in graph.nodes() if n.op.type in ("FusedMatMul", "FusedConv2D"))
    return [node.output.dtype.name for node in products]


def test_blocks_with_a_faint_layer_scale_multiply_in_float16():
    b = GraphBuilder()
    assert product_types(in_half(b, faint_blocks(b, "n"))) == ["float16"] * 5


@pytest.mark.parametrize("case", ["difference", "zeros first", "zeros last"])
def test_a_faint_result_is_not_lost_in_a_sum(case):
    b = GraphBuilder()

    def dense(x, scale):
        return b(BatchMatMulV2(), x, b.weights(16, 16, scale=scale))

    x = dense(b.input(3, 16), 0.5)
    if case == "difference":
        y = b(Sub(), b(Add(), x, dense(x, 2e-5)), x)
    else:
        terms = dense(dense(b.input(3, 16), 0.5), 0), dense(x, 1e-8)
        y = b(Add(), *terms[:: 1 if case == "zeros first" else -1])
    assert set(product_types(in_half(b, y))) == {"float16"}


@pytest.mark.parametrize("scale", [1e-5, 1e-12, 1e-30])
@pytest.mark.parametrize("is_convolution", [False, True])
def test_faint_weights_keep_the_digits_of_every_channel(scale, is_convolution):
    b = GraphBuilder()
    x = b(BatchMatMulV2(), b.input(2, 5, 5, 8), b.weights(8, 8))
    sizes = scale * np.array([1, 1e-3, 1e-6, 0])
    weights = b.rng.standard_normal((4, 8, 3, 3)) * sizes[:, None, None, None]
    if is_convolution:
        y = b(FusedConv2D(), x, b.const(weights, np.float32))
    else:
        y = b(BatchMatMulV2(), x, b.const(weights[..., 0, 0].T, np.float32))
    y = b(Relu(), b(Add(), y, b.const(sizes, np.float32)))
    graph, feeds = b.finish(y), b.feeds()
    (wanted,) = interpret(graph, feeds).values()
    run_passes(graph, (*PIPELINE, *HALF_ENGINE.passes), PassOptions())
    assert product_types(graph) == ["float16"] * 2
    (found,) = interpret(graph, feeds).values()
    assert (np.abs(found - wanted) <= 5e-3 * wanted.max((0, 1, 2))).all()


def test_faint_weights_do_not_overflow_on_large_values():
    b = GraphBuilder()
    faint = b.const(np.full((64, 3), 2.0**-20 - 2.0**-40), np.float32)
    halves = b(Cast(dst_type=DataType.FLOAT), b.input(2, 64, dtype=np.float16))
    graph = b.finish(*(b(BatchMatMulV2(), x, faint) for x in (halves, b.input(2, 64))))
    feeds = b.feeds() | {"x0": np.full((2, 64), 65504, np.float16)}
    feeds["x1"] *= 1e9
    wanted = interpret(graph, feeds)
    run_passes(graph, (*PIPELINE, *HALF_ENGINE.passes), PassOptions())
    assert sorted(product_types(graph)) == ["float16", "float32"]
    assert_same(interpret(graph, feeds), wanted, 5e-3)


def test_the_angles_of_rotary_embeddings_stay_float32():
    b = GraphBuilder()
    positions = b(Mul(), b.input(1, 1, "s"), b.number(4000))
    in_half(b, b(Sin(), b(BatchMatMulV2(), b.weights(1, 16, 1), positions)))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [("MatMulInteger", [(2, 3, 600), (600, 5)]), ("ConvInteger", [(1, 40, 5, 5), (4, 40, 3, 3)])],
)
def test_integer_products_stay_exact_in_half_precision(op_type, shapes, constant):
    rng = np.random.default_rng(0)
    feeds = {
        x: rng.integers(0, 256, shape, np.uint8) for x, shape in zip("xw", shapes, strict=True)
    }
    inputs = ", ".join(f"uint8{list(feeds[name].shape)} {name}" for name in "xw"[: 2 - constant])
    source = parse(f"g ({inputs}) => (y) {{ y = {op_type} (x, w) }}")
    if constant:
        source.graph.initializer.append(numpy_helper.from_array(feeds.pop("w"), "w"))
    (wanted,) = ReferenceEvaluator(source).run(None, feeds)
    run_passes(graph := import_model(source, {}), (*PIPELINE, *HALF_ENGINE.passes), PassOptions())
    np.testing.assert_array_equal(interpret(graph, feeds)["y"], wanted)


def warp(b, batch):
    points = (b(Mul(), b.input(batch, 40), b.number(3)) for _ in range(2))
    return b(BilinearSample(), b.input(batch, 4, 5, 3), *points)


@pytest.mark.parametrize("network", [residual_network, encoder, warp])
@pytest.mark.parametrize("engine", [ENGINE, HALF_ENGINE], ids=["fp32", "fp16"])
def test_nothing_runs_on_the_host_and_the_graph_can_be_restored(network, engine):
    b = GraphBuilder()
    graph, feeds = b.finish(network(b, "n")), b.feeds(**SIZES)
    wanted, model = interpret(graph, feeds), compile_graph(graph, engine)
    assert not host_tasks(model)
    assert_same(interpret(restore_graph(model), feeds), wanted, 5e-3)


@pytest.mark.parametrize(
    ("attrs", "shape", "cause"),
    [
        ({"begin": [7], "end": [11]}, (4,), "reads elements 7 to 10 of an input that has 8"),
        ({}, (9,), "the model has room for"),
        ({"strides": "text"}, (4,), "is invalid"),
    ],
)
def test_a_task_from_a_file_is_not_trusted(cuda, attrs, shape, cause):
    b = GraphBuilder()
    y = b(StridedSliceD(begin=(7,), end=(3,), strides=(-1,)), b.input(8))
    (op,) = (op for op in compile_graph(b.finish(y), ENGINE).graphs[0].ops if "begin" in op.attrs)
    op.attrs |= {"strides": [1], "begin": [0], "end": [4]} | attrs
    with cuda.current(), pytest.raises(ModelError, match=cause):
        plan(0, op, [(0, (8,)), (0, shape)], [])


def test_float16_weights_alone_are_refused():
    with pytest.raises(ge.UnsupportedError, match='precision="fp16"'):
        ge.compile(b"", device="cuda", weight_dtype="float16")
    with pytest.raises(ge.UnsupportedError, match='device="cuda"'):
        ge.compile(b"", precision="fp16")


@pytest.mark.parametrize(
    "case",
    [
        scan(LSTMScan, 3, 2, 8, ("Sigmoid", "Tanh", "Tanh"), dtype=np.float16),
        (ReduceMeanD(axes=(0, 2)), numbers(3, 4, 5, dtype=np.float16)),
        conv(np.float16, (1, 5, 5, 8), (4, 8, 3, 3)),
    ],
    ids=["scan", "scattered axes", "computed weights"],
)
def test_a_float16_model_stays_on_the_card(case):
    b, (op, *arrays) = GraphBuilder(), case
    graph = b.finish(b(op, *(x if x is None else b.input(*x.shape, dtype=x.dtype) for x in arrays)))
    feeds = b.feeds()
    wanted, model = interpret(graph, feeds), compile_graph(graph, ENGINE)
    assert not host_tasks(model)
    assert_same(interpret(restore_graph(model), feeds), wanted, 2e-3)


def test_float16_that_was_lowered_for_the_cpu_stays_on_the_card():
    b = GraphBuilder()
    x = b.input(4, 8, dtype=np.float16)
    scaled = b(Mul(), b(Mul(), x, x), b.const(np.float16(0.1)))
    graph = b.finish(b(Relu(), b(ReduceMeanD(axes=(1,)), scaled)))
    feeds = b.feeds()
    wanted, saved = interpret(graph, feeds), compile_graph(graph, cpu.ENGINE)
    model = compile_graph(restore_graph(saved), ENGINE)
    assert not host_tasks(model)
    assert_same(interpret(restore_graph(model), feeds), wanted, 2e-3)
