"""Converters of the small groups of operators that ONNX Runtime's optimisers fuse."""

from __future__ import annotations

from collections.abc import Sequence

from ge.errors import ModelError, UnsupportedError, quote
from ge.frontend.onnx.contributed.domain import DOMAIN
from ge.frontend.onnx.converter import Ints, OnnxBuilder, composes
from ge.frontend.onnx.networks import conv, gemm, matmul
from ge.frontend.onnx.norms import layer_norm, rms_norm
from ge.frontend.onnx.quantized import dequantize
from ge.ir.types import INT32, is_half
from ge.ops import activations as act
from ge.ops.checks import require_rank
from ge.ops.compose import terms
from ge.ops.compose.terms import Term, positions

EPSILON = 1e-12

_ACTIVATIONS: dict[str, tuple[type[act.Activation], tuple[str, ...]]] = {
    "Relu": (act.Relu, ()),
    "Tanh": (act.Tanh, ()),
    "Sigmoid": (act.Sigmoid, ()),
    "HardSwish": (act.HardSwish, ()),
    "LeakyRelu": (act.LeakyRelu, ("negative_slope",)),
    "HardSigmoid": (act.HardSigmoid, ("alpha", "beta")),
    "Clip": (act.ClipByValueD, ("clip_value_min", "clip_value_max")),
}


def _activated(x: Term, name: str, values: Sequence[float | None]) -> Term:
    if not name:
        return x
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {quote(name)} is not supported")
    op, attributes = _ACTIVATIONS[name]
    given = zip(attributes, values, strict=False)
    return x.apply(op(**{key: value for key, value in given if value is not None}))


@composes(DOMAIN + "Gelu")
@composes(DOMAIN + "BiasGelu")
def gelu(b: OnnxBuilder, x: Term, bias: Term | None = None) -> Term:
    return (x + bias if bias else x).apply(act.Gelu())


@composes(DOMAIN + "FastGelu")
def fast_gelu(b: OnnxBuilder, x: Term, bias: Term | None = None) -> Term:
    return (x + bias if bias else x).apply(act.GeluTanh())


@composes(DOMAIN + "QuickGelu")
def quick_gelu(b: OnnxBuilder, x: Term, *, alpha: float = 1.702) -> Term:
    return x.apply(act.Swish(scale=alpha))


@composes(DOMAIN + "FusedMatMul")
@composes(DOMAIN + "TransposeMatMul")
def fused_matmul(
    b: OnnxBuilder,
    x: Term,
    y: Term,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Term:
    def arranged(operand: Term, batch_last: int, swapped: int) -> Term:
        operand = operand.move_axis(0, -2) if batch_last else operand
        return operand.move_axis(-1, -2) if swapped and operand.rank > 1 else operand

    x, y = arranged(x, transBatchA, transA), arranged(y, transBatchB, transB)
    if alpha != 1 and is_half(x.dtype):  # the product may overflow where the result does not
        return (matmul(b, x.widened(), y.widened()) * alpha).cast(x.dtype)
    return matmul(b, x, y) if alpha == 1 else matmul(b, x, y) * alpha


@composes(DOMAIN + "FusedGemm")
def fused_gemm(
    b: OnnxBuilder,
    x: Term,
    y: Term,
    addend: Term | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    result = gemm(b, x, y, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(result, activation, (activation_alpha, activation_beta))


@composes(DOMAIN + "FusedConv")
def fused_conv(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    residual: Term | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    window = {
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    y = conv(b, x, weights, bias, auto_pad=auto_pad, group=group, **window)
    return _activated(y + residual if residual else y, activation, activation_params)


def _skip_sum(b: OnnxBuilder, x: Term, skip: Term, bias: Term | None) -> Term:
    if any(b.wanted[1:3]):
        raise UnsupportedError("its outputs for training are not supported")
    return (x.widened() + bias.widened() if bias else x.widened()) + skip.widened()


@composes(DOMAIN + "SkipLayerNormalization")
def skip_layer_norm(
    b: OnnxBuilder,
    x: Term,
    skip: Term,
    gamma: Term,
    beta: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = EPSILON,
) -> list[Term]:
    total = _skip_sum(b, x, skip, bias)
    y, *_ = layer_norm(b, total, gamma, beta, epsilon=epsilon)
    return [y, y, y, total.cast(x.dtype)]  # the two between have no names


@composes(DOMAIN + "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: OnnxBuilder,
    x: Term,
    skip: Term,
    gamma: Term,
    bias: Term | None = None,
    *,
    epsilon: float = EPSILON,
) -> list[Term]:
    total = _skip_sum(b, x, skip, bias)
    y = rms_norm(b, total, gamma, epsilon=epsilon)
    return [y, y, y, total.cast(x.dtype)]


def _places(ids: Term) -> Term:
    require_rank(ids.value.type, 2, "input_ids")
    return positions(ids.b, ids.shape[1])


def _embedded(
    b: OnnxBuilder, rows: list[Term], gamma: Term, beta: Term, mask: Term | None, epsilon: float
) -> list[Term]:
    """The normalised sum, the number of tokens that the mask keeps in each row, and the sum."""
    summed = terms.total(rows)
    y, *_ = layer_norm(b, summed, gamma, beta, epsilon=epsilon)
    if mask is None:
        return [y, y.like(0).cast(INT32).broadcast(y.shape[0]), summed]
    return [y, mask.equals(1).cast(INT32).sum(1), summed]


@composes(DOMAIN + "EmbedLayerNormalization")
def embed(
    b: OnnxBuilder,
    ids: Term,
    segment_ids: Term | None,
    words: Term,
    places: Term,
    segments: Term | None,
    gamma: Term,
    beta: Term,
    mask: Term | None = None,
    position_ids: Term | None = None,
    *,
    epsilon: float = EPSILON,
    mask_index_type: int = 1,
) -> list[Term]:
    rows = [words.take(ids, 0), places.take(position_ids or _places(ids), 0)]
    if segment_ids and segments:
        rows.append(segments.take(segment_ids, 0))
    elif segment_ids or segments:
        raise ModelError("it needs both segment_ids and segment_embedding, or neither")
    return _embedded(b, rows, gamma, beta, mask, epsilon)


@composes(DOMAIN + "QEmbedLayerNormalization")
def embed_quantized(
    b: OnnxBuilder, ids: Term, segment_ids: Term | None, *inputs: Term, epsilon: float = EPSILON
) -> list[Term]:
    """Five tensors and the mask are followed by five scales and by five zero points."""
    if len(inputs) != 16:
        raise ModelError(f"it needs 18 inputs, not {len(inputs) + 2}")
    rows = [
        dequantize(b, inputs[i].take(indices, 0), inputs[6 + i], inputs[11 + i])
        for i, indices in enumerate((ids, _places(ids), segment_ids))
        if indices
    ]
    gamma, beta = (dequantize(b, inputs[i], inputs[6 + i], inputs[11 + i]) for i in (3, 4))
    return _embedded(b, rows, gamma, beta, inputs[5], epsilon)[:2]
