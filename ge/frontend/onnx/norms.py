"""Converters of normalisation layers."""

from __future__ import annotations

import numpy as np

from ge.frontend.onnx.converter import OnnxBuilder, composes
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ops.checks import normalize_axis
from ge.ops.compose.terms import Term
from ge.ops.reductions import BNInfer, FusedLayerNorm
from ge.ops.windows import AvgPoolV2


@composes("BatchNormalization")
def batch_norm(
    b: OnnxBuilder,
    x: Term,
    *parameters: Term,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Term]:
    rows = x.widened()
    if not spatial or x.rank == 1:
        rows = rows.reshape(x.shape[0], dims.product(x.shape[1:]))
    scale, offset, *stored = (p.reshape(p.size).cast(rows.dtype) for p in parameters)
    used, running = stored, []
    if training_mode or any(b.wanted[1:]):
        used = [m.reshape(m.size) for m in rows.moments(0, *range(2, rows.rank))]
        for old, new, given in zip(stored, used, parameters[2:], strict=True):
            running.append((old * momentum + new * (1 - momentum)).cast(given.dtype))
    y = rows.apply(BNInfer(epsilon=epsilon), scale, offset, *used)
    return [y.reshape(*x.shape).cast(x.dtype), *running]


def _affine(x: Term, scale: Term, bias: Term | None) -> Term:
    y = x * scale.cast(x.dtype)
    return (y if bias is None else y + bias.cast(x.dtype)).cast(scale.dtype)


@composes("LayerNormalization")
def layer_norm(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Term]:
    axis = normalize_axis(axis, x.rank)
    x = x.widened()
    y = _affine(x.apply(FusedLayerNorm(begin_norm_axis=axis, epsilon=epsilon)), scale, bias)
    if not any(b.wanted[1:]):
        return [y]
    mean, variance = x.moments(*range(axis, x.rank))
    return [y, *(z.cast(element_type(stash_type)) for z in (mean, 1 / (variance + epsilon).sqrt()))]


@composes("RMSNormalization")
def rms_norm(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Term:
    op = FusedLayerNorm(begin_norm_axis=normalize_axis(axis, x.rank), epsilon=epsilon, rms=True)
    return _affine(x.widened().apply(op), scale, None)


@composes("SimplifiedLayerNormalization")
def simplified_layer_norm(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Term]:
    y = rms_norm(b, x, scale, axis=axis, epsilon=epsilon)
    if not any(b.wanted[1:]):
        return [y]
    x = x.widened()
    squares = (x * x).mean(*range(normalize_axis(axis, x.rank), x.rank), keep=True)
    return [y, (1 / (squares + epsilon).sqrt()).cast(element_type(stash_type))]


def _normalized_groups(x: Term, groups: dims.Dim, epsilon: float) -> Term:
    """[N, groups, elements of a group]"""
    rows = x.widened().reshape(x.shape[0], groups, dims.product(x.shape[1:]) // groups)
    return rows.apply(FusedLayerNorm(begin_norm_axis=2, epsilon=epsilon))


@composes("InstanceNormalization")
def instance_norm(
    b: OnnxBuilder, x: Term, scale: Term, bias: Term, *, epsilon: float = 1e-5
) -> Term:
    by_channel = (x.shape[1], *[1] * (x.rank - 2))
    y = _normalized_groups(x, x.shape[1], epsilon).reshape(*x.shape)
    scale, bias = scale.reshape(*by_channel), bias.reshape(*by_channel)
    if np.all(scale.value.const == 1) and np.all(bias.value.const == 0):  # an exported group norm
        return y.cast(scale.dtype)
    return _affine(y, scale, bias)


@composes("GroupNormalization")
def group_norm(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    bias: Term,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Term:
    b.checks.equal(x.shape[1] % num_groups, 0, "the channels modulo the groups, and 0")
    y = _normalized_groups(x, num_groups, epsilon).reshape(*x.shape)
    if b.opset < 21:  # the parameters are by group, which would not suit a channels-last image
        groups = num_groups, x.shape[1] // num_groups
        scale, bias = (p.reshape(num_groups, 1).broadcast(*groups) for p in (scale, bias))
    by_channel = (x.shape[1], *[1] * (x.rank - 2))
    return _affine(y, scale.reshape(*by_channel), bias.reshape(*by_channel))


@composes("LRN")
def local_response_norm(
    b: OnnxBuilder,
    x: Term,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Term:
    # An image whose rows are the channels, so that the pooling kernel averages across them.
    image = x.widened().reshape(*x.shape[:2], 1, dims.product(x.shape[2:]))
    across = AvgPoolV2(
        data_format="NHWC",
        ksize=(1, size, 1, 1),
        strides=(1, 1, 1, 1),
        pads=((size - 1) // 2, size // 2, 0, 0),
        exclusive=False,
    )
    base = (image * image).apply(across) * alpha + bias
    if beta == 0.75:  # as nearly always, and two roots are several times cheaper than a power
        root = base.sqrt()
        y = image / (root * root.sqrt())
    else:
        y = image * base**-beta
    return y.reshape(*x.shape).cast(x.dtype)
