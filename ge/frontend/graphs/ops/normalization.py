"""Normalisation, and scaling by channel. Parameters may be wider floats than the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.frontend.graphs.lowering import OpBuilder, choose, known_dims
from ge.frontend.graphs.schema import defines
from ge.ir import dims
from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops.base import Ints
from ge.ops.checks import float_dtype, normalize_axis
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Add, Div, Mul, Reciprocal, Sqrt, Sub
from ge.ops.reductions import BNInfer, FusedLayerNorm, ReduceMeanD


def channel_axis(b: OpBuilder, x: Value) -> int:
    """For an op without `data_format`: axis 1, unless its first input is known to be NHWC."""
    is_last = x.rank == 1 or b.source.operands[0].format == "NHWC"
    return normalize_axis(-1 if is_last else 1, x.rank)


def _format_axis(x: Value, data_format: str) -> int:
    choose("data_format", data_format, "NHWC", "NCHW", "NDHWC", "NCDHW")
    return normalize_axis(1 if data_format.startswith("NC") else -1, x.rank)


def _parameter(b: OpBuilder, parameter: Value, x: Value) -> Value:
    float_dtype(parameter.type)
    return b.cast(parameter, float_dtype(x.type))


def _per_channel(b: OpBuilder, parameter: Value, axis: int, x: Value) -> Value:
    return b.along(_parameter(b, parameter, x), axis, x)


def _wide(b: OpBuilder, x: Value) -> Value:
    """Statistics of 16-bit floats would overflow."""
    return b.cast(x, FLOAT32) if float_dtype(x.type).itemsize < 4 else x


def _moments(b: OpBuilder, x: Value, axes: Ints) -> tuple[Value, Value]:
    mean, variance = Term(b, _wide(b, x)).moments(*axes)
    return mean.value, variance.value


def _inverse_deviation(b: OpBuilder, variance: Value, epsilon: float) -> Value:
    return b(Reciprocal(), b(Sqrt(), b(Add(), variance, b.scalar(epsilon, variance))))


@defines("BiasAdd", "x bias")
def bias_add(b: OpBuilder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = _format_axis(x, data_format)
    what = f"the shape of bias and the channels of {list(x.shape)} as {data_format}"
    b.checks.equal_shapes(bias.shape, (x.shape[axis],), what)
    return b(Add(), x, b.along(bias, axis, x))


def _normalize(
    b: OpBuilder, x: Value, axis: int, parameters: Sequence[Value], epsilon: float
) -> Value:
    for parameter in parameters:
        what = f"a parameter's shape and the channels of {list(x.shape)}"
        b.checks.equal_shapes(parameter.shape, (x.shape[axis],), what)
    wide = _wide(b, x)
    scale, offset, mean, variance = (_parameter(b, p, wide) for p in parameters)
    if axis == 1:
        return b.cast(b(BNInfer(epsilon=epsilon), wide, scale, offset, mean, variance), x.dtype)
    factor = b(Mul(), scale, _inverse_deviation(b, variance, epsilon))
    return b.cast(b(Add(), b(Mul(), b(Sub(), wide, mean), factor), offset), x.dtype)


@defines(
    "BatchNorm",
    "x scale offset mean? variance?",
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def batch_norm(
    b: OpBuilder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value | None,
    variance: Value | None,
    *,
    epsilon: float = 0.0001,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> Sequence[Value]:
    """The reserve spaces hold the mean and the variance that were used, and a zero."""
    axis = _format_axis(x, data_format)
    if not is_training:
        if mean is None or variance is None:
            raise ArgumentError("outside training it needs a mean and a variance")
        used = running = [mean, variance]
    else:
        others = tuple(i for i in range(x.rank) if i != axis)
        used = [b.reshape(m, (x.shape[axis],)) for m in _moments(b, x, others)]
        count = dims.product(x.shape[i] for i in others)
        counts = (b.dims(np.array(n, object)) for n in (count, dims.maximum(count - 1, 1)))
        unbias = b(Div(), *(b.cast(n, used[1].dtype) for n in counts))
        running = [used[0], b(Mul(), used[1], unbias)]
        if exponential_avg_factor != 1 and mean is not None and variance is not None:
            running = [
                _blend(b, old, new, exponential_avg_factor)
                for old, new in zip((mean, variance), running, strict=True)
            ]
    y = _normalize(b, x, axis, (scale, offset, *used), epsilon)
    return y, *running, *used, b.const(np.zeros(1, FLOAT32))


def _blend(b: OpBuilder, old: Value, new: Value, share: float) -> Value:
    kept = b(Mul(), _parameter(b, old, new), b.scalar(1 - share, new))
    return b(Add(), kept, b(Mul(), new, b.scalar(share, new)))


@defines("BNInfer", "x scale offset mean variance")
def bn_infer(b: OpBuilder, x: Value, *parameters: Value, epsilon: float) -> Value:
    return _normalize(b, x, channel_axis(b, x), parameters, epsilon)


@defines("BNInferenceD", "x mean variance scale? b?")
def bn_inference(
    b: OpBuilder,
    x: Value,
    *parameters: Value | None,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    use_global_stats: bool = True,
    mode: int = 1,
) -> Value:
    """The statistics come folded: ((x + mean) * variance) * scale + b."""
    axis = channel_axis(b, x)
    for op, parameter in zip((Add(), Mul(), Mul(), Add()), parameters, strict=True):
        if parameter is not None:
            x = b(op, x, _per_channel(b, parameter, axis, x))
    return x


@defines("Scale", "x scale bias?")
def scale_(
    b: OpBuilder,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = 1,
    num_axes: int = 1,
    scale_from_blob: bool = True,
) -> Value:
    axis = normalize_axis(axis, x.rank)
    count = (x.rank - axis if num_axes == -1 else num_axes) if scale_from_blob else scale.rank
    if not 0 <= count <= x.rank - axis:
        raise ShapeError(f"{x.type} does not have {count} axes from axis {axis}")
    shape = (*x.shape[axis : axis + count], *[1] * (x.rank - axis - count))
    y = b(Mul(), x, b.reshape(scale, () if scale.type.size == 1 else shape))
    return y if bias is None else b(Add(), y, b.reshape(bias, () if bias.type.size == 1 else shape))


def _layer_norm(
    b: OpBuilder,
    x: Value,
    parameters: tuple[Value | None, Value | None],
    axis: int,
    epsilon: float,
    rms: bool = False,
) -> Value:
    op = FusedLayerNorm(begin_norm_axis=axis, epsilon=epsilon, rms=rms)
    gamma, beta = (p and _parameter(b, p, x) for p in parameters)
    if all(p is None or p.shape == x.shape[axis:] for p in (gamma, beta)):
        return b(op, x, gamma, beta)
    y = b(op, x)
    y = y if gamma is None else b(Mul(), y, gamma)
    return y if beta is None else b(Add(), y, beta)


def _with_moments(
    b: OpBuilder, x: Value, gamma: Value, beta: Value, axes: tuple[int, int], epsilon: float
) -> tuple[Value, Value, Value]:
    axis, first_parameter = (normalize_axis(axis, x.rank) for axis in axes)
    for parameter in (gamma, beta):
        padded = (*[1] * (x.rank - first_parameter - parameter.rank), *parameter.shape)
        wanted = x.shape[first_parameter:]
        what = f"a parameter's shape and the axes of {list(x.shape)} from begin_params_axis"
        b.checks.equal_shapes(b.checks.broadcast(padded, wanted), wanted, what)
    y = _layer_norm(b, x, (gamma, beta), axis, epsilon)
    return y, *_moments(b, x, tuple(range(axis, x.rank)))


@defines("LayerNorm", "x gamma beta", "y mean variance")
def layer_norm(
    b: OpBuilder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    begin_norm_axis: int = 0,
    begin_params_axis: int = 0,
    epsilon: float = 1e-7,
) -> Sequence[Value]:
    results = _with_moments(b, x, gamma, beta, (begin_norm_axis, begin_params_axis), epsilon)
    return [b.cast(result, x.dtype) for result in results]


@defines("LayerNormV3", "x gamma beta", "y mean rstd")
def layer_norm_v3(
    b: OpBuilder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    begin_norm_axis: int = 0,
    begin_params_axis: int = 0,
    epsilon: float = 1e-5,
) -> Sequence[Value]:
    y, mean, variance = _with_moments(
        b, x, gamma, beta, (begin_norm_axis, begin_params_axis), epsilon
    )
    return y, b.cast(mean, x.dtype), b.cast(_inverse_deviation(b, variance, epsilon), x.dtype)


@defines("LayerNormV4", "x #normalized_shape gamma? beta?", "y mean rstd")
def layer_norm_v4(
    b: OpBuilder,
    x: Value,
    normalized_shape: Value,
    gamma: Value | None,
    beta: Value | None,
    *,
    epsilon: float = 1e-5,
) -> Sequence[Value]:
    shape = tuple(known_dims(normalized_shape, "normalized_shape"))
    axis = normalize_axis(-len(shape), x.rank)
    b.checks.equal_shapes(shape, x.shape[axis:], "normalized_shape and the last axes of x")
    mean, variance = _moments(b, x, tuple(range(axis, x.rank)))
    y = _layer_norm(b, x, (gamma, beta), axis, epsilon)
    return y, mean, _inverse_deviation(b, variance, epsilon)


@defines("RmsNorm", "x gamma", "y rstd")
def rms_norm(b: OpBuilder, x: Value, gamma: Value, *, epsilon: float = 1e-6) -> Sequence[Value]:
    axis = normalize_axis(-gamma.rank, x.rank)
    b.checks.equal_shapes(gamma.shape, x.shape[axis:], "gamma's shape and the last axes of x")
    wide = _wide(b, x)
    average = ReduceMeanD(axes=tuple(range(axis, x.rank)), keep_dims=True)
    rstd = _inverse_deviation(b, b(average, b(Mul(), wide, wide)), epsilon)
    return _layer_norm(b, x, (gamma, None), axis, epsilon, rms=True), rstd
