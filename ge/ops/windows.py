"""Convolution and pooling: operators that slide a window over an image."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ge.errors import ShapeError
from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.types import Array, TensorType
from ge.ops.base import Dims, Ints, Op
from ge.ops.checks import Checks, float_dtype, require_rank
from ge.ops.products import WithEpilogue
from ge.ops.reductions import lowest, widened

TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)


class Window(NamedTuple):
    """A 2-D window. Pairs are height then width; pads are top, bottom, left, right."""

    size: Ints
    strides: Ints
    dilations: Ints
    pads: Dims
    ceil_mode: bool = False

    def positions(self, check: Checks, image: Shape) -> Shape:
        """How many positions the window takes along the height and the width."""
        if tuple(map(len, self[:4])) != (2, 2, 2, 4):
            raise ShapeError("its window attributes have the wrong number of entries")
        if min(*self.size, *self.strides, *self.dilations) < 1:
            raise ShapeError("window sizes, strides and dilations must be positive")
        for pad in self.pads:
            check.at_least(pad, 0, "a pad")
        return tuple(self._count(check, axis, length) for axis, length in enumerate(image))

    def _count(self, check: Checks, axis: int, length: Dim) -> Dim:
        before, after = self.pads[2 * axis : 2 * axis + 2]
        stride, reach = self.strides[axis], (self.size[axis] - 1) * self.dilations[axis] + 1
        slack = stride - 1 if self.ceil_mode else 0
        padded = length + before + after
        check.at_least(padded, reach - slack, f"the padded {('height', 'width')[axis]}")
        count = (padded - reach + slack) // stride + 1
        if self.ceil_mode:  # a last window that would start in the padding is dropped
            count = dims.minimum(count, dims.ceil_div(length + before, stride))
        return count

    def taps(self, x: Array, fill: Any, beyond: Any = 0) -> Iterator[tuple[int, int, Array]]:
        """For each cell of the window, the NHWC pixels that it covers at all positions.

        `fill` stands in the padding, and `beyond` where a ceil-mode window passes it.
        """
        rows, columns = self.positions(Checks(), x.shape[1:3])
        (sh, sw), (dh, dw) = self.strides, self.dilations
        pads = np.array((0, 0, *self.pads, 0, 0), np.int64).reshape(4, 2)
        x = np.pad(x, pads, constant_values=fill)
        if self.ceil_mode:
            x = np.pad(x, ((0, 0), (0, sh), (0, sw), (0, 0)), constant_values=beyond)
        for i, j in np.ndindex(*self.size):
            yield i, j, x[:, i * dh :: sh, j * dw :: sw][:, :rows, :columns]


class FusedConv2D(WithEpilogue):
    """A convolution of an NHWC image by OIHW weights."""

    strides: Ints = (1, 1)
    dilations: Ints = (1, 1)
    pads: Dims = (0, 0, 0, 0)
    groups: int = 1

    def window(self, weights: Shape) -> Window:
        size = tuple(dim for dim in weights[2:] if isinstance(dim, int))
        return Window(size, self.strides, self.dilations, self.pads)

    def product_type(self, check: Checks, x: TensorType, weights: TensorType) -> TensorType:
        require_rank(x, 4, "x")
        require_rank(weights, 4, "the filter")
        outputs, group_inputs = weights.shape[:2]
        check.at_least(self.groups, 1, "the number of groups")
        check.equal(x.shape[3], group_inputs * self.groups, "the channels of image and filter")
        check.equal(outputs % self.groups, 0, "the output channels modulo the groups, and 0")
        image = self.window(weights.shape).positions(check, x.shape[1:3])
        return x.with_shape((x.shape[0], *image, outputs))

    def product(self, x: Array, weights: Array) -> Array:
        outputs, group_inputs, *size = weights.shape
        filters = weights.reshape(self.groups, outputs // self.groups, group_inputs, *size)
        y: Any = 0
        for i, j, pixels in self.window(weights.shape).taps(x, 0):
            grouped = pixels.reshape(*pixels.shape[:3], self.groups, group_inputs)
            y = y + np.einsum("nhwgc,goc->nhwgo", grouped, filters[..., i, j], optimize=True)
        return np.asarray(y).reshape(*y.shape[:3], outputs)

    def scale_weights(self, weights: Array, scale: Array) -> Array:
        return np.asarray(weights * scale[:, None, None, None])


class ImageOp(Op, abstract=True):
    """An operator whose four-entry attributes follow the axis order of `data_format`."""

    data_format: str = "NCHW"

    def spatial(self, values: Ints) -> Ints:
        if self.data_format not in ("NCHW", "NHWC"):
            raise ShapeError(f"the data format {self.data_format!r} is not known")
        return values[2:] if self.data_format == "NCHW" else values[1:-1]

    def nhwc_type(self, x: TensorType) -> TensorType:
        require_rank(x, 4, "x")
        return _permuted(x, TO_NHWC) if self.data_format == "NCHW" else x

    def own_type(self, y: TensorType) -> TensorType:
        return _permuted(y, TO_NCHW) if self.data_format == "NCHW" else y

    def nhwc(self, x: Array) -> Array:
        return x.transpose(TO_NHWC) if self.data_format == "NCHW" else x

    def own(self, y: Array) -> Array:
        return y.transpose(TO_NCHW) if self.data_format == "NCHW" else y


def _permuted(x: TensorType, perm: Ints) -> TensorType:
    return x.with_shape(tuple(x.shape[axis] for axis in perm))


class Conv2D(ImageOp):
    """The filter is OIHW in either data format."""

    inputs = "x filter bias?"
    strides: Ints
    pads: Dims
    dilations: Ints = (1, 1, 1, 1)
    groups: int = 1
    data_format: str = "NHWC"

    @property
    def fused(self) -> FusedConv2D:
        return FusedConv2D(
            strides=self.spatial(self.strides),
            dilations=self.spatial(self.dilations),
            pads=self.pads,
            groups=self.groups,
        )

    def infer(
        self, check: Checks, x: TensorType, filter: TensorType, bias: TensorType | None
    ) -> TensorType:
        return self.own_type(self.fused.infer(check, self.nhwc_type(x), filter, bias, None))

    def compute(self, x: Array, filter: Array, bias: Array | None) -> Array:
        return self.own(self.fused.compute(self.nhwc(x), filter, bias, None))


class Pool(ImageOp, abstract=True):
    ksize: Ints
    strides: Ints
    pads: Dims = (0, 0, 0, 0)
    dilations: Ints = (1, 1, 1, 1)
    ceil_mode: bool = False

    @property
    def window(self) -> Window:
        size, strides, dilations = map(self.spatial, (self.ksize, self.strides, self.dilations))
        return Window(size, strides, dilations, self.pads, self.ceil_mode)

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        batch, *image, channels = self.nhwc_type(x).shape
        positions = self.window.positions(check, tuple(image))
        return self.own_type(x.with_shape((batch, *positions, channels)))


class MaxPoolV3(Pool):
    def compute(self, x: Array) -> Array:
        floor = lowest(x.dtype)
        taps = [pixels for *_, pixels in self.window.taps(self.nhwc(x), floor, floor)]
        return self.own(np.maximum.reduce(taps))


class AvgPoolV2(Pool):
    exclusive: bool = True  # padding does not count in the divisor

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        float_dtype(x)
        return super().infer(check, x)

    def compute(self, x: Array) -> Array:
        image = widened(self.nhwc(x))
        ones = np.ones((1, *image.shape[1:3], 1))
        total = sum(pixels for *_, pixels in self.window.taps(image, 0))
        count = sum(pixels for *_, pixels in self.window.taps(ones, not self.exclusive))
        return self.own(np.asarray(total / count)).astype(x.dtype)
