"""Converters of the layers that carry a state of fixed size where attention has a cache."""

from __future__ import annotations

from ge.errors import ModelError, UnsupportedError, quote
from ge.frontend.onnx.contributed.domain import DOMAIN, refuse_if_set
from ge.frontend.onnx.converter import OnnxBuilder, composes, static
from ge.frontend.onnx.networks import conv
from ge.frontend.onnx.norms import rms_norm
from ge.ir import dims
from ge.ops.activations import Sigmoid, Softplus, Swish
from ge.ops.checks import require_rank
from ge.ops.compose.linear_attention import Heads, attend_linearly
from ge.ops.compose.terms import Term, concat

_GATES = {"silu": Swish(scale=1.0), "swish": Swish(scale=1.0), "sigmoid": Sigmoid()}


def _gate(x: Term, activation: str) -> Term:
    if activation not in _GATES:
        raise UnsupportedError(f"the activation {quote(activation)} is not supported")
    return x.apply(_GATES[activation])


@composes(DOMAIN + "CausalConvWithState")
def causal_conv(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    past: Term | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> list[Term]:
    refuse_if_set(channels_last=channels_last, state_window=state_window)
    if ndim != 1:
        raise UnsupportedError(f"it convolves along one axis, not {ndim}")
    if dilation < 1:
        raise ModelError(f"the dilation is {dilation}, but must be positive")
    require_rank(x.value.type, 3, "the input")
    require_rank(weights.value.type, 3, "the weights")
    (batch, channels, length), kept = x.shape, (weights.shape[2] - 1) * dilation
    past = past or x.like(0).broadcast(batch, channels, kept)
    b.checks.equal_shapes(past.shape, (batch, channels, kept), "the shapes of the states")
    whole = concat([past, x], 2)
    groups = static(weights.shape[0], "the number of channels")
    y = conv(b, whole, weights, bias, dilations=[dilation], group=groups)
    y = y if activation == "none" else _gate(y, activation)
    return [y, whole.slice(2, length, length + kept)]


@composes(DOMAIN + "LinearAttentionGate")
def linear_attention_gate(
    b: OnnxBuilder, x: Term, bias: Term, factor: Term, rate: Term | None = None
) -> list[Term]:
    decay = ((x.widened() + bias.widened()).apply(Softplus()) * factor.widened()).cast(x.dtype)
    return [decay, rate.apply(Sigmoid())] if rate else [decay]


@composes(DOMAIN + "LinearAttention")
def linear_attention(
    b: OnnxBuilder,
    q: Term,
    k: Term,
    v: Term,
    past: Term | None = None,
    decay: Term | None = None,
    rate: Term | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 0,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Term]:
    """The keys may have fewer heads than the values, which only their width tells."""
    refuse_if_set(state_window=state_window)
    key_heads = k.shape[-1] // dims.maximum(q.shape[-1] // max(q_num_heads, 1), 1)
    b.checks.at_least(key_heads, 1, "the number of key heads")
    heads = Heads(q_num_heads, key_heads, kv_num_heads)
    return attend_linearly((q, k, v), past, decay, rate, heads, update_rule, scale)


@composes(DOMAIN + "GatedRMSNorm")
def gated_rms_norm(
    b: OnnxBuilder,
    x: Term,
    scale: Term,
    gate: Term,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Term:
    """Of each run of as many elements as the scale has."""
    require_rank(scale.value.type, 1, "the scale")
    b.checks.equal_shapes(gate.shape, x.shape, "the shapes of gate and input")
    b.checks.equal(x.shape[-1] % scale.size, 0, "the width modulo that of the scale, and 0")
    runs = x.widened().reshape(*x.shape[:-1], x.shape[-1] // scale.size, scale.size)
    y = rms_norm(b, runs, scale.widened(), epsilon=epsilon).reshape(*x.shape)
    return (y * _gate(gate.widened(), activation)).cast(x.dtype)
