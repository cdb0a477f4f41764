"""Operators that exist for the sake of a kernel. Each stands for several others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ge.errors import ShapeError
from ge.ir.dims import Shape, ceil_div
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, Array, TensorType
from ge.ops.base import Dims, Floats, Ints, Op
from ge.ops.builder import Builder
from ge.ops.checks import Checks, float_dtype, normalize_axis, require_rank
from ge.ops.compose.terms import Term, stack
from ge.ops.elementwise import Add, Mul
from ge.ops.movement import GatherV2D
from ge.ops.products import PANEL
from ge.ops.regions import ROIAlign
from ge.ops.windows import TO_NCHW, TO_NHWC, FusedConv2D

Item = TypeVar("Item")


class Joined(Op, abstract=True):
    """It is only ever a task: a restored graph has its parts in its place."""

    def split(self, *args: Any, **kwargs: Any) -> Value:
        """Build the parts, from a `Builder` and a value or None for each port."""
        raise NotImplementedError


class ExpandedDepthwiseConv2D(Joined):
    """A pointwise convolution and then a depthwise one."""

    inputs = "x expansion expansion_bias? weights bias?"
    expansion_activation: str
    expansion_activation_args: Floats
    activation: str
    activation_args: Floats
    strides: Ints
    dilations: Ints
    pads: Dims
    groups: int

    @property
    def parts(self) -> tuple[FusedConv2D, FusedConv2D]:
        first = FusedConv2D(
            activation=self.expansion_activation, activation_args=self.expansion_activation_args
        )
        return first, FusedConv2D.from_stored(self.attrs)

    def infer(
        self,
        check: Checks,
        x: TensorType,
        expansion: TensorType,
        expansion_bias: TensorType | None,
        weights: TensorType,
        bias: TensorType | None,
    ) -> TensorType:
        first, second = self.parts
        wide = first.infer(check, x, expansion, expansion_bias, None)
        return second.infer(check, wide, weights, bias, None)

    def compute(
        self,
        x: Array,
        expansion: Array,
        expansion_bias: Array | None,
        weights: Array,
        bias: Array | None,
    ) -> Array:
        first, second = self.parts
        wide = first.compute(x, expansion, expansion_bias, None)
        return second.compute(wide, weights, bias, None)

    def split(self, b: Builder, *inputs: Value | None) -> Value:
        first, second = self.parts
        return b.node(second, [b.node(first, inputs[:3]).output, *inputs[3:]]).output


class PackedConv2D(Joined):
    """A convolution by weights that the graph itself has put in the layout FILTER_PANELS_16."""

    inputs = "x panels bias? residual?"
    filter_shape: Ints  # OIHW
    activation: str
    activation_args: Floats
    strides: Ints
    dilations: Ints
    pads: Dims
    groups: int

    @property
    def plain(self) -> FusedConv2D:
        return FusedConv2D.from_stored(self.attrs)

    def infer(
        self, check: Checks, x: TensorType, panels: TensorType, *addends: TensorType | None
    ) -> TensorType:
        y = self.plain.infer(check, x, panels.with_shape(self.filter_shape), *addends)
        outputs, inputs, height, width = self.filter_shape
        count = ceil_div(outputs // self.groups, PANEL)
        wanted = self.groups, count, height * width * inputs, PANEL
        check.equal_shapes(panels.shape, wanted, "the shapes of panels and filter")
        return y

    def compute(self, x: Array, panels: Array, *addends: Array | None) -> Array:
        outputs, inputs, *size = self.filter_shape
        rows = panels.transpose(0, 1, 3, 2).reshape(self.groups, -1, *size, inputs)
        filters = rows[:, : outputs // self.groups].reshape(outputs, *size, inputs)
        return self.plain.compute(x, filters.transpose(TO_NCHW), *addends)

    def split(self, b: Builder, x: Value, panels: Value, *addends: Value | None) -> Value:
        outputs, inputs, *size = self.filter_shape
        groups, count, depth, _ = panels.shape
        rows = Term(b, panels).transpose(0, 1, 3, 2).reshape(groups, count * PANEL, depth)
        filters = rows.slice(1, 0, outputs // groups).reshape(outputs, *size, inputs)
        return b.node(self.plain, [x, filters.transpose(*TO_NCHW).value, *addends]).output


def _pairs(taps: Sequence[Item]) -> list[tuple[Item, Item]]:
    if not taps or len(taps) % 2:
        raise ShapeError("each tap needs indices and weights")
    return list(zip(taps[::2], taps[1::2], strict=True))


class GatherSum(Joined):
    """The sum of gathers along one axis of x, each times its weights, as in an interpolation.

    Indices and weights alternate. The weights broadcast to the result, with one for each index.
    """

    inputs = "x taps*"
    axis: int

    @property
    def gather(self) -> GatherV2D:
        return GatherV2D(axis=self.axis)

    def weights_shape(self, x: Shape, indices: Shape) -> Shape:
        return (*indices, *[1] * (len(x) - 1 - normalize_axis(self.axis, len(x))))

    def infer(self, check: Checks, x: TensorType, *taps: TensorType) -> TensorType:
        for indices, weights in _pairs(taps):
            float_dtype(x, weights)
            check.equal_shapes(indices.shape, taps[0].shape, "the shapes of the indices")
            wanted = self.weights_shape(x.shape, indices.shape)
            check.equal_shapes(weights.shape, wanted, "the shapes of weights and indices")
        return self.gather.infer(check, x, taps[0])

    def compute(self, x: Array, *taps: Array) -> Array:
        first, *rest = (self.gather.compute(x, at) * weights for at, weights in _pairs(taps))
        return np.asarray(sum(rest, first))

    def split(self, b: Builder, x: Value, *taps: Value) -> Value:
        total, *rest = [b(Mul(), b(self.gather, x, at), weights) for at, weights in _pairs(taps)]
        for term in rest:
            total = b(Add(), total, term)
        return total


class ChannelsLastROIAlign(Joined):
    """A ROIAlign that takes means, between transposes from NHWC and back."""

    inputs = "x boxes image_indices"
    pooled_height: int
    pooled_width: int
    spatial_scale: float
    sample_num: int
    half_pixel: bool

    @property
    def plain(self) -> ROIAlign:
        return ROIAlign(**self.attrs)

    def infer(self, check: Checks, x: TensorType, *regions: TensorType) -> TensorType:
        require_rank(x, 4, "x")
        y = self.plain.infer(check, x.with_shape(tuple(x.shape[i] for i in TO_NCHW)), *regions)
        return y.with_shape(tuple(y.shape[i] for i in TO_NHWC))

    def compute(self, x: Array, *regions: Array) -> Array:
        return self.plain.compute(x.transpose(TO_NCHW), *regions).transpose(TO_NHWC)

    def split(self, b: Builder, x: Value, *regions: Value) -> Value:
        return b.transpose(b(self.plain, b.transpose(x, TO_NCHW), *regions), TO_NHWC)


class GroupMoments(Joined):
    """x[N, pixels, C] -> [3, N, 1, C]: the moments of each channel's group.

    They are its mean, what rounding that has lost, and its variance. With `widens`, they
    are float32 whatever x is.
    """

    inputs = "x"
    groups: int
    widens: bool = False

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        require_rank(x, 3, "x")
        if self.groups < 1:
            raise ShapeError(f"there cannot be {self.groups} groups")
        batch, _, channels = x.shape
        check.equal(channels % self.groups, 0, "the channels modulo the groups, and 0")
        dtype = float_dtype(x)
        return TensorType(FLOAT32 if self.widens else dtype, (3, batch, 1, channels))

    def compute(self, x: Array) -> Array:
        batch, pixels, channels = x.shape
        size, dtype = channels // self.groups, FLOAT32 if self.widens else x.dtype
        grouped = x.astype(np.float64).reshape(batch, pixels, self.groups, size)
        mean = grouped.sum((1, 3), keepdims=True) / (pixels * size)
        variance = np.square(grouped - mean).sum((1, 3), keepdims=True) / (pixels * size)
        moments = np.stack([mean, mean - mean.astype(dtype), variance]).repeat(size, -1)
        return moments.reshape(3, batch, 1, channels).astype(dtype)

    def split(self, b: Builder, x: Value) -> Value:
        batch, pixels, channels = x.shape
        size = channels // self.groups
        rows = Term(b, b.cast(x, FLOAT32) if self.widens else x)
        rows = rows.move_axis(2, 1).reshape(batch, self.groups, size * pixels)
        mean = rows.mean(2, keep=True)
        moments = stack([mean, *(rows - mean).moments(2)], 0).broadcast(3, batch, self.groups, size)
        return moments.reshape(3, batch, 1, channels).value
