"""Reductions, and the normalisations built on them."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from ge.ir import dims
from ge.ir.types import BOOL, INT64, Array, DType, TensorType, is_float
from ge.ops.base import Ints, Op
from ge.ops.checks import Checks, float_dtype, normalize_axes, normalize_axis


def widened(x: Array) -> Array:
    """Floats as float64, in which references accumulate."""
    return x.astype(np.float64) if is_float(x.dtype) else x


def lowest(dtype: DType) -> Any:
    return -np.inf if is_float(dtype) else False if dtype == BOOL else np.iinfo(dtype).min


def highest(dtype: DType) -> Any:
    return np.inf if is_float(dtype) else True if dtype == BOOL else np.iinfo(dtype).max


class Reduction(Op, abstract=True):
    """Reduces exactly the listed axes: with none, it does nothing."""

    axes: Ints
    keep_dims: bool = False

    def reduce(self, x: Array) -> Any:
        raise NotImplementedError

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        axes = normalize_axes(self.axes, x.rank)
        if self.keep_dims:
            return x.with_shape(tuple(1 if i in axes else dim for i, dim in enumerate(x.shape)))
        return x.with_shape(tuple(dim for i, dim in enumerate(x.shape) if i not in axes))

    def compute(self, x: Array) -> Array:
        return np.asarray(self.reduce(widened(x))).astype(x.dtype)


class ReduceSumD(Reduction):
    def reduce(self, x: Any) -> Any:
        return x.sum(self.axes, keepdims=self.keep_dims)


class ReduceMeanD(Reduction):
    def reduce(self, x: Any) -> Any:
        count = math.prod(x.shape[axis] for axis in self.axes)
        return x.sum(self.axes, keepdims=self.keep_dims) / np.float64(count)


class ReduceMaxD(Reduction):
    def reduce(self, x: Any) -> Any:
        return x.max(self.axes, keepdims=self.keep_dims, initial=lowest(x.dtype))


class ReduceMinD(Reduction):
    def reduce(self, x: Any) -> Any:
        return x.min(self.axes, keepdims=self.keep_dims, initial=highest(x.dtype))


class ReduceProdD(Reduction):
    def reduce(self, x: Any) -> Any:
        return x.prod(self.axes, keepdims=self.keep_dims)

    def compute_dims(self, x: Array) -> Array:
        return np.asarray(self.reduce(x), object)


class ArgExtreme(Op, abstract=True):
    """The position of the first extreme along an axis, which is dropped."""

    dimension: int

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        axis = normalize_axis(self.dimension, x.rank)
        check.at_least(x.shape[axis], 1, f"axis {axis}")
        return TensorType(INT64, (*x.shape[:axis], *x.shape[axis + 1 :]))


class ArgMaxD(ArgExtreme):
    def compute(self, x: Array) -> Array:
        return np.asarray(x.argmax(self.dimension), INT64)


class ArgMinD(ArgExtreme):
    def compute(self, x: Array) -> Array:
        return np.asarray(x.argmin(self.dimension), INT64)


class Cumulative(Op, abstract=True):
    combine: ClassVar[np.ufunc]
    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        normalize_axis(self.axis, x.rank)
        return x

    def compute(self, x: Array) -> Array:
        rows = np.moveaxis(widened(x), self.axis, 0)[:: -1 if self.reverse else 1]
        totals = self.combine.accumulate(rows, 0)
        if self.exclusive:
            totals = np.concatenate([np.full_like(totals[:1], self.combine.identity), totals[:-1]])
        return np.moveaxis(totals[:: -1 if self.reverse else 1], 0, self.axis).astype(x.dtype)


class CumsumD(Cumulative):
    combine = np.add


class CumprodD(Cumulative):
    combine = np.multiply


def log_softmax(x: Array, axes: Ints) -> Array:
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    # The peak's own term of 1 stays out of the sum, where it would swallow the small ones.
    peaks = shifted == 0
    rest = np.where(peaks, 0, np.exp(shifted)).sum(axes, keepdims=True)
    return np.asarray(shifted - np.log1p(rest + (peaks.sum(axes, keepdims=True) - 1)))


class Softmax(Op, abstract=True):
    """Normalises over all the listed axes together."""

    axes: Ints = (-1,)

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        float_dtype(x)
        normalize_axes(self.axes, x.rank)
        return x


class SoftmaxV2(Softmax):
    def compute(self, x: Array) -> Array:
        return np.asarray(np.exp(log_softmax(widened(x), self.axes))).astype(x.dtype)


class LogSoftmaxV2(Softmax):
    def compute(self, x: Array) -> Array:
        return log_softmax(widened(x), self.axes).astype(x.dtype)


class FusedLayerNorm(Op):
    """Normalises over the axes from `begin_norm_axis` on. With `rms`, the mean stays in."""

    inputs = "x gamma? beta?"
    begin_norm_axis: int
    epsilon: float
    rms: bool = False

    def infer(
        self, check: Checks, x: TensorType, gamma: TensorType | None, beta: TensorType | None
    ) -> TensorType:
        float_dtype(x, gamma, beta)
        count = dims.product(x.shape[normalize_axis(self.begin_norm_axis, x.rank) :])
        for parameter in filter(None, (gamma, beta)):
            check.equal(parameter.size, count, "the sizes of a parameter and of a row")
        return x

    def compute(self, x: Array, gamma: Array | None, beta: Array | None) -> Array:
        count = math.prod(x.shape[self.begin_norm_axis :])
        y = widened(x).reshape(*x.shape[: self.begin_norm_axis], count)
        if not self.rms:
            y = y - y.sum(-1, keepdims=True) / count
        y = y / np.sqrt((y * y).sum(-1, keepdims=True) / count + self.epsilon)
        if gamma is not None:
            y = y * widened(gamma).ravel()
        if beta is not None:
            y = y + widened(beta).ravel()
        return np.asarray(y).reshape(x.shape).astype(x.dtype)


class BNInfer(Op):
    """Batch normalisation with stored statistics, over axis 1."""

    inputs = "x scale offset mean variance"
    epsilon: float

    def infer(self, check: Checks, x: TensorType, *parameters: TensorType) -> TensorType:
        float_dtype(x, *parameters)
        channels = x.shape[normalize_axis(1, x.rank)]
        for parameter in parameters:
            check.equal_shapes(parameter.shape, (channels,), "a parameter's shape and the channels")
        return x

    def compute(self, x: Array, *parameters: Array) -> Array:
        shape = (-1,) + (1,) * (x.ndim - 2)
        scale, offset, mean, variance = (widened(p).reshape(shape) for p in parameters)
        y = (widened(x) - mean) / np.sqrt(variance + self.epsilon) * scale + offset
        return np.asarray(y).astype(x.dtype)
