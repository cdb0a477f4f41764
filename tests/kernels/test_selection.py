"""What the CPU's engine asks of the kernels for whole graphs."""

import numpy as np
import pytest

from ge.compiler import compile_graph
from ge.compiler.options import CompileOptions
from ge.engines.cpu import HALF_WEIGHTS_ENGINE
from ge.errors import ShapeError
from ge.frontend.stored import restore_graph
from ge.ops.activations import ClipByValueD, Relu, Tanh
from ge.ops.algebra import DFTD
from ge.ops.movement import PadV3D
from ge.ops.products import FusedMatMul
from ge.ops.windows import FusedConv2D
from tests.compiler.support import build, compile_and_check, kernels
from tests.support.graphs import (
    GraphBuilder,
    assert_same,
    interpret,
    load_model,
    op_counts,
    run_compiled,
)


def inverted_residual(b):
    x = b.input("n", "h", "w", 8)
    wide = b(FusedConv2D(activation="Relu"), x, b.weights(48, 8, 1, 1), b.weights(48))
    depthwise = FusedConv2D(groups=48, pads=(1, 1, 1, 1), activation="Relu")
    wide = b(depthwise, wide, b.weights(48, 1, 3, 3))
    return b.finish(b(FusedConv2D(), wide, b.weights(8, 48, 1, 1), None, x))


def test_joined_convolutions_are_restored_apart():
    b = GraphBuilder()
    graph = inverted_residual(b)
    model = compile_and_check(graph, b.feeds(n=2, h=9, w=200), b.feeds(n=1, h=1, w=1), cores=2)
    assert kernels(model) == ["expanded_depthwise_conv2d", "conv2d"]
    assert op_counts(restore_graph(model)) == {"FusedConv2D": 3}


def test_a_fourier_transform_of_dynamic_shapes_is_native():
    b, op = GraphBuilder(), DFTD(axis=0, length=5, onesided=True)
    graph = b.finish(b(op, b.input("n", "h", 2)))
    assert kernels(compile_and_check(graph, b.feeds(n=3, h=67), b.feeds(n=0, h=1))) == ["dft"]


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_from_inside_is_one_kernel(mode):
    b, op = GraphBuilder(), PadV3D(paddings=(0, 0, 4, -1, 1, 2), mode=mode)
    graph = b.finish(b(op, b.input("n", "h", 3), b.number(0)))
    assert kernels(compile_and_check(graph, b.feeds(n=2, h=9), b.feeds(n=0, h=2))) == ["pad"]
    with pytest.raises(ShapeError, match="what is left of axis 1 to copy"):
        run_compiled(graph, b.feeds(n=2, h=1))


def test_an_expansion_that_may_skip_zeros_stays_apart():
    b = GraphBuilder()
    wide = b(FusedConv2D(), b(Relu(), b.input(1, 5, 5, 32)), b.weights(64, 32, 1, 1))
    graph = b.finish(b(FusedConv2D(groups=64), wide, b.weights(64, 1, 3, 3)))
    assert kernels(compile_and_check(graph, b.feeds()))[1:] == ["conv2d", "depthwise_conv2d"]


def test_an_expansion_may_have_float16_weights():
    b = GraphBuilder()
    graph, feeds = inverted_residual(b), b.feeds(n=1, h=5, w=9)
    wanted = interpret(graph, feeds)
    model = compile_graph(graph, HALF_WEIGHTS_ENGINE, CompileOptions())
    formats = [op.attrs["value"].format for op in model.graphs[0].ops if op.type == "Const"]
    assert formats.count("FILTER_PANELS_16_FLOAT16") == 2
    with load_model(model) as loaded:
        assert_same(loaded.run(feeds), wanted, 2e-3)


@pytest.mark.parametrize(
    ("activation", "skips"),
    [
        (Relu(), True),
        (ClipByValueD(clip_value_min=0, clip_value_max=6), True),
        (ClipByValueD(clip_value_min=-1, clip_value_max=1), False),
        (Tanh(), False),
    ],
)
def test_products_look_for_zeros_after_a_rectifier(activation, skips):
    b = GraphBuilder()
    x = b.reshape(b(activation, b.input(4, 4, 64)), (16, 64))
    model = build(b.finish(b(FusedMatMul(), x, b.weights(64, 64))))
    (product,) = (op for op in model.graphs[0].ops if op.type == "FusedMatMul")
    assert product.attrs["_kernel_params"][5:] == [1] * skips


@pytest.mark.parametrize("weight", [np.inf, -np.inf, np.nan])
def test_zero_times_a_weight_that_is_not_finite_is_nan(weight):
    b, weights = GraphBuilder(), np.ones((64, 64), np.float32)
    weights[3, 7] = weight
    graph = b.finish(b(FusedMatMul(), b(Relu(), b.input(16, 64)), b.const(weights)))
    y = run_compiled(graph, {"x0": np.full((16, 64), -1, np.float32)})["y0"]
    np.testing.assert_array_equal(np.isnan(y), np.tile(np.arange(64) == 7, (16, 1)))
