"""Converters of the operators that ONNX Runtime's quantiser writes beside ONNX's own.

Each is a float operator behind dequantisers, and most quantise its result again.
"""

from __future__ import annotations

from ge.errors import ModelError
from ge.frontend.onnx.contributed.domain import DOMAIN
from ge.frontend.onnx.converter import Ints, OnnxBuilder, composes
from ge.frontend.onnx.networks import rounds_up, slides_for
from ge.frontend.onnx.quantized import dequantize, matmul_integer, quantize, quantize_to_fit
from ge.ir.types import FLOAT32
from ge.ops.activations import LeakyRelu, Sigmoid
from ge.ops.checks import normalize_axis
from ge.ops.compose import windows
from ge.ops.compose.terms import Term, concat
from ge.ops.reductions import SoftmaxV2

composes(DOMAIN + "QuantizeLinear")(quantize)
composes(DOMAIN + "DequantizeLinear")(dequantize)


def _like(b: OnnxBuilder, y: Term, x: Term, scale: Term, zero: Term | None) -> Term:
    """y quantised to the type of x."""
    return quantize(b, y, scale, zero or x.like(0))


@composes(DOMAIN + "QLinearAdd")
def add(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    y: Term,
    y_scale: Term,
    y_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
) -> Term:
    total = dequantize(b, x, x_scale, x_zero) + dequantize(b, y, y_scale, y_zero)
    return _like(b, total, x, scale, zero)


@composes(DOMAIN + "QLinearMul")
def multiply(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    y: Term,
    y_scale: Term,
    y_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
) -> Term:
    product = dequantize(b, x, x_scale, x_zero) * dequantize(b, y, y_scale, y_zero)
    return _like(b, product, x, scale, zero)


@composes(DOMAIN + "QLinearWhere")
def where(
    b: OnnxBuilder,
    condition: Term,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    y: Term,
    y_scale: Term,
    y_zero: Term | None,
    scale: Term,
    zero: Term,
) -> Term:
    chosen = dequantize(b, x, x_scale, x_zero).where(condition, dequantize(b, y, y_scale, y_zero))
    return _like(b, chosen, x, scale, zero)


@composes(DOMAIN + "QLinearSigmoid")
def sigmoid(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
) -> Term:
    return _like(b, dequantize(b, x, x_scale, x_zero).apply(Sigmoid()), x, scale, zero)


@composes(DOMAIN + "QLinearLeakyRelu")
def leaky_relu(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
    *,
    alpha: float = 0.01,
) -> Term:
    y = dequantize(b, x, x_scale, x_zero).apply(LeakyRelu(negative_slope=alpha))
    return _like(b, y, x, scale, zero)


@composes(DOMAIN + "QLinearSoftmax")
def softmax(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    scale: Term,
    zero: Term,
    *,
    opset: int,
    axis: int = -1,
) -> Term:
    axis = normalize_axis(axis, x.rank)
    op = SoftmaxV2(axes=(axis,) if opset >= 13 else tuple(range(axis, x.rank)))
    return _like(b, dequantize(b, x, x_scale, x_zero).apply(op), x, scale, zero)


@composes(DOMAIN + "QLinearConcat")
def concatenate(b: OnnxBuilder, scale: Term, zero: Term | None, *triples: Term, axis: int) -> Term:
    if not triples or len(triples) % 3:
        raise ModelError("each part needs a scale and a zero point")
    parts = [dequantize(b, *triples[i : i + 3]) for i in range(0, len(triples), 3)]
    return _like(b, concat(parts, axis), triples[0], scale, zero)


@composes(DOMAIN + "QLinearGlobalAveragePool")
def global_average_pool(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    scale: Term,
    zero: Term,
    *,
    channels_last: int = 0,
) -> Term:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _like(b, dequantize(b, x, x_scale, x_zero).mean(*axes, keep=True), x, scale, zero)


@composes(DOMAIN + "QLinearAveragePool")
def average_pool(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    scale: Term,
    zero: Term | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    """Unlike AveragePool, it counts as padding what a window overhangs in ceil mode."""
    image = dequantize(b, x, x_scale, x_zero)
    image = image.move_axis(-1, 1) if channels_last else image
    slides = slides_for(image.shape[2:], kernel_shape, strides, (), pads, auto_pad)
    slides = windows.whole_windows(image, slides, rounds_up(ceil_mode, auto_pad))
    y = windows.average_pool(image, slides, count_padding=bool(count_include_pad))
    return _like(b, y.move_axis(1, -1) if channels_last else y, x, scale, zero)


@composes(DOMAIN + "QGemm")
def gemm(
    b: OnnxBuilder,
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    y: Term,
    y_scale: Term,
    y_zero: Term | None,
    bias: Term | None = None,
    scale: Term | None = None,
    zero: Term | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    """Without a scale of its own, the result is float32."""
    x, y = x.transpose(1, 0) if transA else x, y.transpose(1, 0) if transB else y
    sums = matmul_integer(b, x, y, x_zero, y_zero)
    sums = (sums + bias if bias else sums).cast(FLOAT32)
    factor = x_scale * alpha * y_scale
    if scale is None:
        return sums * factor
    return _like(b, sums * (factor / scale), x, scale.like(1), zero)


@composes(DOMAIN + "MatMulIntegerToFloat")
def matmul_to_float(
    b: OnnxBuilder,
    x: Term,
    y: Term,
    x_scale: Term,
    y_scale: Term,
    x_zero: Term | None = None,
    y_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    sums = matmul_integer(b, x, y, x_zero, y_zero).cast(FLOAT32)
    result = sums * (x_scale.widened() * y_scale.widened())
    return (result + bias.widened() if bias else result).cast(y_scale.dtype)


@composes(DOMAIN + "DynamicQuantizeMatMul")
def quantize_and_multiply(
    b: OnnxBuilder,
    x: Term,
    y: Term,
    y_scale: Term,
    y_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    levels, scale, zero = quantize_to_fit(b, x)
    return matmul_to_float(b, levels, y, scale, y_scale, zero, y_zero, bias)
