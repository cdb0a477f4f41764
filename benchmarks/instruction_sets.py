"""Times typical layers on each vector instruction set: `python -m benchmarks.instruction_sets`.

One core, warm caches, and the best of several interleaved rounds. It needs no models.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from benchmarks.compare.report import hardware
from ge.engines.cpu.weighted import WINOGRAD_MAX_STORED
from ge_native import kernels
from ge_native.kernels import Activation
from tests.kernels.harness import launch

ROUNDS, ROUND_SECONDS = 12, 0.004
RELU = 1, 0, Activation.CLIP, 0.0, math.inf
GELU = 1, 0, Activation.GELU, 0.0, 0.0

Shape = tuple[int, ...]


class Layer(NamedTuple):
    title: str
    kernel: str
    shapes: Sequence[Shape]  # of the inputs, then of the output
    params: Sequence[float]
    products: int = 0  # as the direct method counts them
    density: float = 1  # the share of the first input that is not zero


def panels(cols: int) -> int:
    return -(-cols // 16)


def product(rows: int, depth: int, cols: int, epilogue: Sequence[float] = RELU) -> Layer:
    shapes = (rows, depth), (panels(cols), depth, 16), (cols,), (rows, cols)
    title = f"product {rows}x{depth}x{cols}" + " with GELU" * (epilogue is GELU)
    return Layer(title, "matmul_packed", shapes, epilogue, rows * depth * cols)


def sparse_product(rows: int, depth: int, cols: int, density: float) -> Layer:
    dense = product(rows, depth, cols, (*RELU, True))
    return dense._replace(title=f"{dense.title}, {density:.0%} nonzero", density=density)


def convolution(
    kernel: str, size: int, channels: int, outputs: int, taps: int, stride: int, dilation: int = 1
) -> Layer:
    depth, side, pad = taps * taps * channels, size // stride, taps // 2 * dilation
    weights: list[Shape] = [(1, panels(outputs), depth, 16)]
    if kernel == "conv2d_winograd" and channels * outputs <= WINOGRAD_MAX_STORED:
        weights.append((36, panels(outputs), channels, 16))
    elif kernel == "depthwise_conv2d":
        depth, weights = taps * taps, [(taps, taps, channels)]
    shapes = (1, size, size, channels), *weights, (outputs,), (1, side, side, outputs)
    params = *RELU, taps, taps, stride, stride, dilation, dilation, pad, pad
    title = f"{kernel} {size}x{size}x{channels} to {outputs}, {taps}x{taps}/{stride}"
    title += f", dilation {dilation}" * (dilation > 1)
    return Layer(title, kernel, shapes, params, side * side * outputs * depth)


def integer_convolution(size: int, channels: int, outputs: int, taps: int, winograd: bool) -> Layer:
    depth, image, pad = taps * taps * channels, (1, size, size), taps // 2
    weights = panels(outputs), 1 + depth // 4, 16, 4
    shapes = (*image, channels), weights, (outputs,), (outputs,), (), (*image, outputs)
    params = *RELU, 1, 0, taps, taps, 1, 1, 1, 1, pad, pad, winograd
    title = f"integers {size}x{size}x{channels} to {outputs}, {taps}x{taps}"
    title += ", Winograd allowed" * winograd
    return Layer(title, "integer_conv2d", shapes, params, size * size * outputs * depth)


def expansion(size: int, channels: int, wide: int, stride: int) -> Layer:
    side = size // stride
    weights = (1, panels(wide), channels, 16), (wide,), (3, 3, wide), (wide,)
    shapes = (1, size, size, channels), *weights, (1, side, side, wide)
    params = *RELU, 3, 3, stride, stride, 1, 1, 1, 1, 1, *RELU[2:]
    title = f"expansion {size}x{size}x{channels} to {wide}, then depthwise 3x3/{stride}"
    products = (size * size * channels + side * side * 9) * wide
    return Layer(title, "expanded_depthwise_conv2d", shapes, params, products)


def attention(queries: int, keys: int, depth: int, heads: int = 12) -> Layer:
    width = heads * depth
    params = 1, heads, heads, queries, keys, depth, depth, 0.125, 0, 0, *[0, 0, depth, width] * 4
    shapes = (queries, width), (keys, width), (keys, width), (queries, width)
    title = f"attention {queries}x{keys}x{depth}, {heads} heads"
    return Layer(title, "attention", shapes, params, 2 * queries * keys * width)


def pool(mode: int, size: int, channels: int, stride: int) -> Layer:
    shapes = (1, size, size, channels), (1, size // stride, size // stride, channels)
    title = f"{'average' if mode else 'max'} pool {size}x{size}x{channels}, 3x3/{stride}"
    return Layer(title, "pool2d", shapes, (mode, 3, 3, stride, stride, 1, 1, 1, 1, 1, 1))


def layers() -> Iterator[Layer]:
    for sizes in (1, 64, 64), (16, 16, 16), (1, 768, 3072), (8, 384, 1536), (128, 384, 1536):
        yield product(*sizes)
    yield product(128, 384, 1536, GELU)
    for sizes in (197, 3072, 768), (3136, 64, 256), (196, 1024, 256), (49, 512, 2048):
        yield product(*sizes)
    for sizes in (12544, 32, 16), (3136, 24, 144), (3136, 144, 24), (784, 192, 32), (196, 576, 96):
        yield product(*sizes)
    for sizes in (3136, 64, 256), (196, 1024, 256), (49, 512, 2048), (196, 576, 96):
        yield from (sparse_product(*sizes, density) for density in (0.6, 0.4, 0.2))
    yield convolution("conv2d", 224, 3, 64, 7, 2)
    yield convolution("conv2d", 224, 3, 32, 3, 2)
    yield convolution("conv2d", 56, 128, 128, 3, 2)
    yield convolution("conv2d", 7, 512, 512, 3, 1)
    for size, channels in (56, 64), (28, 128), (14, 256), (28, 512), (56, 256):
        yield convolution("conv2d_winograd", size, channels, channels, 3, 1)
    for size, channels, *window in (112, 96, 3, 2), (56, 144, 3, 1), (14, 384, 3, 1):
        yield convolution("depthwise_conv2d", size, channels, channels, *window)
    for size, channels, *window in (
        (28, 240, 5, 1),
        (28, 192, 7, 1),
        (33, 576, 3, 1, 2),
        (64, 256, 3, 1, 4),
    ):
        yield convolution("depthwise_conv2d", size, channels, channels, *window)
    for size, channels, outputs in (1, 768, 3072), (56, 64, 256), (14, 1024, 256):
        yield integer_convolution(size, channels, outputs, 1, False)
    for size, channels in (80, 16), (56, 64), (14, 256), (7, 512):
        yield from (integer_convolution(size, channels, channels, 3, w) for w in (False, True))
    yield from (expansion(112, 16, 96, 2), expansion(56, 24, 144, 1), expansion(14, 96, 576, 1))
    yield from (attention(128, 128, 32), attention(197, 197, 64))
    yield from (pool(0, 112, 64, 2), pool(1, 35, 256, 1))
    yield Layer("softmax 16x16", "softmax", [(16, 16)] * 2, (1, 2, 0))
    shapes = (128, 384), (384,), (384,), (128, 384)
    yield Layer("layer norm 128x384", "layer_norm", shapes, (1, 1, 1, 1e-5, 0))


def aligned_normal(shape: Shape, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Random values on a cache line's boundary, as the arena and the weights are."""
    size = math.prod(shape)
    memory = np.random.default_rng(0).standard_normal(size + 64, np.float32).astype(dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(shape)


def operands(layer: Layer) -> list[NDArray[Any]]:
    x, *others = map(aligned_normal, layer.shapes)
    x[np.random.default_rng(1).random(x.shape) >= layer.density] = 0
    if layer.kernel == "integer_conv2d":
        others[0] = aligned_normal(layer.shapes[1], np.int8)
    return [x, *others]


def seconds(bound: kernels.Launch, repeat: int) -> float:
    start = time.thread_time()
    bound.run(repeat)
    return (time.thread_time() - start) / repeat


def main() -> None:
    names = [name for name in kernels.available_isas() if name != "portable"] or ["portable"]
    print(f"{hardware()}. Microseconds, and GFLOP/s in brackets.\n")
    print(f"| Layer | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for layer in layers():
        *inputs, y = operands(layer)
        best = dict.fromkeys(names, math.inf)
        for name in names * ROUNDS:
            kernels.select_isa(name)  # first, since a plan may depend on it
            bound = launch(layer.kernel, inputs, y, layer.params)
            repeat = math.ceil(ROUND_SECONDS / max(seconds(bound, 1), 1e-6))
            best[name] = min(best[name], seconds(bound, repeat))
        cells = (
            f"{1e6 * t:.4g}" + f" ({2e-9 * layer.products / t:.0f})" * bool(layer.products)
            for t in best.values()
        )
        print(f"| {layer.title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
