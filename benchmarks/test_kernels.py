"""Single kernels on one core, with warm caches, at the sizes that common models give them."""

import numpy as np
import pytest

from ge.dtypes import from_numpy
from ge_native import kernels
from ge_native.kernels import Activation, ElementOp, Reduction
from tests.kernels.harness import encode

RELU = [1, 0, Activation.CLIP, 0.0, np.inf]


def operand(shape, dtype=np.float32):
    """Random values on a cache line's boundary, as the arena and the weights are."""
    size = int(np.prod(shape))
    memory = np.random.default_rng(0).standard_normal(size + 32, np.float32).astype(dtype)
    array = memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(shape)
    return from_numpy(array.dtype), array


def panels(cols):
    return -(-cols // 16)


@pytest.fixture
def measure(benchmark):
    def run(name, input_shapes, output_shape, params, products=0):
        inputs, y = [operand(shape) for shape in input_shapes], operand(output_shape)
        benchmark.group = name
        benchmark(kernels.Launch(name, inputs, [y], encode(params)).run)
        benchmark.extra_info["isa"] = kernels.isa()
        if products and benchmark.stats:
            benchmark.extra_info["gflops"] = 2e-9 * products / benchmark.stats["median"]
        assert np.isfinite(y[1]).all()

    return run


@pytest.mark.parametrize(
    ("rows", "depth", "cols"),
    [
        (1, 64, 64),
        (16, 16, 16),
        (1, 768, 3072),
        (8, 768, 3072),
        (128, 384, 1536),
        (197, 3072, 768),
        (3136, 24, 144),
    ],
)
def test_matmul_packed(measure, rows, depth, cols):
    shapes = [(rows, depth), (panels(cols), depth, 16), (cols,)]
    measure("matmul_packed", shapes, (rows, cols), RELU, rows * depth * cols)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("rows", [1, 4, 8, 64])
def test_matmul_packed_from_memory(benchmark, rows, dtype):
    """Weights that outgrow the caches, as a language model's last product has."""
    inputs, y = [operand((rows, 768)), operand((3072, 768, 16), dtype)], operand((rows, 49152))
    benchmark.group = f"matmul_packed from memory, {rows} rows"
    benchmark(kernels.Launch("matmul_packed", inputs, [y], [0] * 5).run)
    assert np.isfinite(y[1]).all()


@pytest.mark.parametrize("size", [16, 512])
@pytest.mark.parametrize("transpose_b", [0, 1])
def test_matmul(measure, size, transpose_b):
    measure("matmul", [(size, size)] * 2, (size, size), [0, transpose_b], size**3)


@pytest.mark.parametrize(
    ("name", "size", "channels", "outputs", "taps", "stride"),
    [
        ("conv2d", 224, 3, 64, 7, 2),
        ("conv2d", 224, 3, 32, 3, 2),
        ("conv2d", 56, 128, 128, 3, 2),
        ("conv2d", 7, 512, 512, 3, 1),
        ("conv2d_winograd", 56, 64, 64, 3, 1),
        ("conv2d_winograd", 14, 256, 256, 3, 1),
        ("depthwise_conv2d", 112, 96, 96, 3, 2),
        ("depthwise_conv2d", 14, 384, 384, 3, 1),
        ("depthwise_conv2d", 28, 192, 192, 7, 1),
    ],
)
def test_convolution(measure, name, size, channels, outputs, taps, stride):
    depth = taps * taps * channels
    weights = [(1, panels(outputs), depth, 16)]
    if name == "conv2d_winograd":
        weights.append((36, panels(outputs), channels, 16))
    elif name == "depthwise_conv2d":
        depth, weights = taps * taps, [(taps, taps, channels)]
    shapes = [(1, size, size, channels), *weights, (outputs,)]
    params = [*RELU, taps, taps, stride, stride, 1, 1, taps // 2, taps // 2]
    side = size // stride
    measure(name, shapes, (1, side, side, outputs), params, side * side * outputs * depth)


@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [(128, 128, 32), (197, 197, 64), (1, 512, 64)]
)
def test_attention(measure, queries, keys, depth):
    heads = 12
    width = heads * depth
    params = [1, heads, heads, queries, keys, depth, depth, 0.125, 0, 0, *[0, 0, depth, width] * 4]
    shapes = [(queries, width), (keys, width), (keys, width)]
    measure("attention", shapes, shapes[0], params, 2 * queries * keys * width)


@pytest.mark.parametrize(
    ("shape", "other"),
    [((16, 16), (16,)), ((1 << 20,), (1 << 20,)), ((50176, 3), (3,)), ((50176, 3), (50176, 1))],
    ids=str,
)
def test_add(measure, shape, other):
    program = [ElementOp.INPUT, 0, 0, 0, 0, ElementOp.INPUT, 0, 1, 0, 0, ElementOp.ADD, 0, 0, 1, 0]
    measure("elementwise", [shape, other], shape, program)


@pytest.mark.parametrize("shape", [(16, 16), (64, 50257)], ids=str)
def test_softmax(measure, shape):
    measure("softmax", [shape], shape, [1, 2, 0])


def test_layer_norm(measure):
    measure("layer_norm", [(128, 384), (384,), (384,)], (128, 384), [1, 1, 1, 1e-5, 0])


def test_max_pool(measure):
    measure("pool2d", [(1, 112, 112, 64)], (1, 56, 56, 64), [0, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1])


def test_global_average(measure):
    measure("reduce", [(1, 7, 7, 2048)], (1, 2048), [Reduction.MEAN, 1, 3])


@pytest.mark.parametrize(("rows", "cols"), [(3, 50176), (50176, 3), (256, 3136), (1024, 1024)])
def test_transpose(measure, rows, cols):
    measure("copy", [(rows, cols)], (cols, rows), [0, 1, cols])
