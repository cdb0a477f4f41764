"""Single kernels on one core, with warm caches, at the sizes that common models give them."""

import numpy as np
import pytest

from benchmarks.instruction_sets import Layer, aligned_normal, attention, layers, operands
from ge_native import kernels
from ge_native.kernels import ElementOp, Reduction
from tests.kernels.harness import launch

ADD = ElementOp.INPUT, 0, 0, 0, 0, ElementOp.INPUT, 0, 1, 0, 0, ElementOp.ADD, 0, 0, 1, 0


def other_layers():
    yield attention(1, 512, 64)
    for size in 16, 512:
        for transposed in 0, 1:
            title = f"matmul {size}x{size}" + " by a transpose" * transposed
            yield Layer(title, "matmul", [(size, size)] * 3, (0, transposed), size**3)
    for x, other in (
        ((16, 16), (16,)),
        ((1 << 20,),) * 2,
        ((50176, 3), (3,)),
        ((50176, 3), (50176, 1)),
    ):
        yield Layer(f"add {x} and {other}", "elementwise", (x, other, x), ADD)
    yield Layer("softmax 64x50257", "softmax", [(64, 50257)] * 2, (1, 2, 0))
    yield Layer("global average", "reduce", ((1, 7, 7, 2048), (1, 2048)), (Reduction.MEAN, 1, 3))
    for rows, cols in (3, 50176), (50176, 3), (256, 3136), (1024, 1024):
        yield Layer(f"transpose {rows}x{cols}", "copy", ((rows, cols), (cols, rows)), (0, 1, cols))


@pytest.mark.parametrize("layer", [*layers(), *other_layers()], ids=lambda layer: layer.title)
def test_layer(benchmark, layer):
    *inputs, y = operands(layer)
    benchmark.group = layer.kernel
    benchmark(launch(layer.kernel, inputs, y, layer.params).run)
    benchmark.extra_info["isa"] = kernels.isa()
    if layer.products and benchmark.stats:
        benchmark.extra_info["gflops"] = 2e-9 * layer.products / benchmark.stats["median"]
    assert np.isfinite(y).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("rows", [1, 4, 8, 64])
def test_matmul_packed_from_memory(benchmark, rows, dtype):
    """Weights that outgrow the caches, as a language model's last product has."""
    inputs = aligned_normal((rows, 768)), aligned_normal((3072, 768, 16), dtype)
    y = aligned_normal((rows, 49152))
    benchmark.group = f"matmul_packed from memory, {rows} rows"
    benchmark(launch("matmul_packed", inputs, y, [0] * 5).run)
    assert np.isfinite(y).all()
