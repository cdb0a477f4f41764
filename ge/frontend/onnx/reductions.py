"""Converters of reductions and normalisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ge.errors import UnsupportedError
from ge.frontend.onnx.converter import OnnxBuilder, converts, known_ints, static
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ir.graph import Value
from ge.ir.types import is_float
from ge.ops import reductions as rd
from ge.ops.checks import normalize_axes, normalize_axis
from ge.ops.elementwise import Abs, Add, Log, Mul, Reciprocal, Sqrt, Sub

Step = Callable[[OnnxBuilder, Value], Value]


def _unchanged(b: OnnxBuilder, x: Value) -> Value:
    return x


def _square(b: OnnxBuilder, x: Value) -> Value:
    return b(Mul(), x, x)


def _root(b: OnnxBuilder, x: Value) -> Value:
    return b.cast(b(Sqrt(), x if is_float(x.dtype) else b.cast(x, np.dtype(np.float64))), x.dtype)


def _reduction(
    op_type: str, op: type[rd.Reduction], before: Step = _unchanged, after: Step = _unchanged
) -> None:
    @converts(op_type)
    def convert(
        b: OnnxBuilder,
        x: Value,
        which: Value | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        listed = [] if which and which.type.size == 0 else known_ints(which or axes, "the axes")
        if not listed and not noop_with_empty_axes:
            listed = list(range(x.rank))
        x = before(b, x)
        if listed:
            x = b(op(axes=normalize_axes(listed, x.rank), keep_dims=bool(keepdims)), x)
        return after(b, x)


_reduction("ReduceSum", rd.ReduceSumD)
_reduction("ReduceMean", rd.ReduceMeanD)
_reduction("ReduceMax", rd.ReduceMaxD)
_reduction("ReduceMin", rd.ReduceMinD)
_reduction("ReduceProd", rd.ReduceProdD)
_reduction("ReduceSumSquare", rd.ReduceSumD, before=_square)
_reduction("ReduceL1", rd.ReduceSumD, before=lambda b, x: b(Abs(), x))
_reduction("ReduceL2", rd.ReduceSumD, before=_square, after=_root)
_reduction("ReduceLogSum", rd.ReduceSumD, after=lambda b, x: b(Log(), x))


def _arg_extreme(op_type: str, op: type[rd.ArgExtreme]) -> None:
    @converts(op_type)
    def convert(
        b: OnnxBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = normalize_axis(axis, x.rank)
        if select_last_index:
            last = x.shape[axis] - 1
            from_end = b(op(dimension=axis), b.slice(x, {axis: (last, -1, -1)}))
            y = b(Sub(), b.dims(np.array(last, object)), from_end)
        else:
            y = b(op(dimension=axis), x)
        return b.reshape(y, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if keepdims else y


_arg_extreme("ArgMax", rd.ArgMaxD)
_arg_extreme("ArgMin", rd.ArgMinD)


def _softmax(op_type: str, op: type[rd.Softmax]) -> None:
    @converts(op_type)
    def convert(b: OnnxBuilder, x: Value, *, axis: int | None = None) -> Value:
        if b.opset >= 13:
            return b(op(axes=(normalize_axis(-1 if axis is None else axis, x.rank),)), x)
        # Earlier opsets flatten the input to a matrix at `axis`.
        first = normalize_axis(min(1, x.rank - 1) if axis is None else axis, x.rank)
        return b(op(axes=tuple(range(first, x.rank))), x)


_softmax("Softmax", rd.SoftmaxV2)
_softmax("LogSoftmax", rd.LogSoftmaxV2)


@converts("CumSum")
def cumsum(b: OnnxBuilder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    (which,) = known_ints(axis, "the axis")
    which = normalize_axis(which, x.rank)
    return b(rd.CumsumD(axis=which, exclusive=bool(exclusive), reverse=bool(reverse)), x)


@converts("GlobalAveragePool")
def global_average_pool(b: OnnxBuilder, x: Value) -> Value:
    return b(rd.ReduceMeanD(axes=tuple(range(2, x.rank)), keep_dims=True), x)


@converts("GlobalMaxPool")
def global_max_pool(b: OnnxBuilder, x: Value) -> Value:
    return b(rd.ReduceMaxD(axes=tuple(range(2, x.rank)), keep_dims=True), x)


@converts("BatchNormalization")
def batch_norm(
    b: OnnxBuilder,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if training_mode or any(b.wanted[1:]):
        raise UnsupportedError("training mode is not supported")
    vectors = (b.cast(b.reshape(p, (p.type.size,)), x.dtype) for p in parameters)
    rows = x if spatial and x.rank > 1 else b.reshape(x, (x.shape[0], dims.product(x.shape[1:])))
    return b.reshape(b(rd.BNInfer(epsilon=epsilon), rows, *vectors), x.shape)


def _affine(b: OnnxBuilder, x: Value, scale: Value, bias: Value | None) -> Value:
    y = b(Mul(), b.cast(x, scale.dtype), scale)
    return y if bias is None else b(Add(), y, bias)


@converts("LayerNormalization")
def layer_norm(
    b: OnnxBuilder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    y = _affine(b, b(rd.FusedLayerNorm(begin_norm_axis=axis, epsilon=epsilon), x), scale, bias)
    if not any(b.wanted[1:]):
        return [y]
    x = b.cast(x, element_type(stash_type))
    average = rd.ReduceMeanD(axes=tuple(range(axis, x.rank)), keep_dims=True)
    mean = b(average, x)
    variance = b(average, _square(b, b(Sub(), x, mean)))
    return [y, mean, b(Reciprocal(), b(Sqrt(), b(Add(), variance, b.scalar(epsilon, x))))]


@converts("RMSNormalization")
def rms_norm(
    b: OnnxBuilder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    op = rd.FusedLayerNorm(begin_norm_axis=normalize_axis(axis, x.rank), epsilon=epsilon, rms=True)
    return _affine(b, b(op, x), scale, None)


def _group_norm(
    b: OnnxBuilder, x: Value, groups: dims.Dim, scale: Value, bias: Value, epsilon: float
) -> Value:
    rows = b.reshape(x, (x.shape[0], groups, dims.product(x.shape[1:]) // groups))
    y = b.reshape(b(rd.FusedLayerNorm(begin_norm_axis=2, epsilon=epsilon), rows), x.shape)
    by_channel = (x.shape[1], *[1] * (x.rank - 2))
    return _affine(b, y, b.reshape(scale, by_channel), b.reshape(bias, by_channel))


@converts("InstanceNormalization")
def instance_norm(
    b: OnnxBuilder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return _group_norm(b, x, x.shape[1], scale, bias, epsilon)


@converts("GroupNormalization")
def group_norm(
    b: OnnxBuilder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    channels = static(x.shape[1], "the channel count")
    b.checks.equal(channels % num_groups, 0, "the channels modulo the groups, and 0")
    return _group_norm(b, x, num_groups, scale, bias, epsilon)
