"""Resizing, storage formats, and the preprocessing of raw pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.dtypes import DataType, to_numpy
from ge.errors import ArgumentError, ModelError, ShapeError, quote
from ge.frontend.aipp import preprocess, read_configs
from ge.frontend.graphs.lowering import OpBuilder, known_dims, refuse
from ge.frontend.graphs.ops.windows import reorder
from ge.frontend.graphs.schema import defines
from ge.ir.dims import Dim, ceil_div, maximum
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, INT64
from ge.ops import formats
from ge.ops.base import Ints
from ge.ops.checks import require_rank
from ge.ops.compose.resize import Filter, Stretch, resize
from ge.ops.compose.terms import Term, positions


def _stretches(b: OpBuilder, x: Value, size: Sequence[Dim]) -> list[Stretch]:
    """The image is NHWC, unless it is known to be NCHW."""
    require_rank(x.type, 4, "x")
    if len(size) != 2:
        raise ShapeError(f"size must be a height and a width, not {list(size)}")
    for length in size:
        b.checks.at_least(length, 1, "a size")
    first = 2 if b.source.operands[0].format == "NCHW" else 1
    return [Stretch(axis, length) for axis, length in enumerate(size, first)]


def _resize(
    b: OpBuilder, x: Value, size: Sequence[Dim], mode: str, align_corners: bool, half_pixel: bool
) -> Value:
    """By TensorFlow's rules, which change the cubic filter along with the centres."""
    if align_corners and half_pixel:
        raise ArgumentError("align_corners and half_pixel_centers exclude each other")
    coordinates = "align_corners" if align_corners else "asymmetric"
    if half_pixel:
        coordinates = "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"
    rounding = "round_prefer_ceil" if align_corners else "floor"
    how = Filter(mode, coordinates, rounding, by_steps=mode == "nearest")
    if half_pixel and mode == "cubic":
        how = how._replace(cubic_coefficient=-0.5, exclude_outside=True)
    return resize(Term(b, x), _stretches(b, x, size), how).value


@defines("ResizeBilinearV2", "x #size")
def resize_bilinear(
    b: OpBuilder,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    dtype: DataType = DataType.FLOAT,
) -> Value:
    wide = x if x.dtype == np.float64 else b.cast(x, FLOAT32)
    y = _resize(b, wide, known_dims(size, "size"), "linear", align_corners, half_pixel_centers)
    return b.cast(y, to_numpy(dtype))


@defines("ResizeBilinearV2D")
def resize_bilinear_d(
    b: OpBuilder,
    x: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    size: Ints,
) -> Value:
    return _resize(b, b.cast(x, FLOAT32), size, "linear", align_corners, half_pixel_centers)


@defines("ResizeNearestNeighborV2", "x #size")
def resize_nearest(
    b: OpBuilder,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    return _resize(b, x, known_dims(size, "size"), "nearest", align_corners, half_pixel_centers)


@defines("ResizeBicubic", "images #size")
def resize_bicubic(
    b: OpBuilder,
    images: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    x = b.cast(images, FLOAT32)
    return _resize(b, x, known_dims(size, "size"), "cubic", align_corners, half_pixel_centers)


@defines("ResizeArea", "images #size")
def resize_area(b: OpBuilder, images: Value, size: Value, *, align_corners: bool = False) -> Value:
    """Each pixel is the mean over the area that it covers. The last row and column repeat."""
    y = Term(b, images).cast(FLOAT32)
    for axis, length, *_ in _stretches(b, images, known_dims(size, "size")):
        have = y.shape[axis]
        b.checks.at_least(have, 1, f"axis {axis}, which is resized,")
        old, new = y.like(have), y.like(length)
        step, reach = old / new, ceil_div(have, length)
        if align_corners:
            step = ((old - 1) / (new - 1)).where((new > 1) & (old > 1), step)
            reach = ceil_div(have, maximum(length - 1, 1))
        low = positions(b, length, FLOAT32) * step
        taps = low.floor() + positions(b, reach + 1, FLOAT32).unsqueeze(1)
        shares = ((taps + 1).minimum(low + step) - taps.maximum(low)) / step
        shares = shares.reshape(*shares.shape, *[1] * (3 - axis))
        pixels = y.take(taps.cast(INT64).minimum(have - 1), axis)
        y = (pixels * shares).where(shares > 0, 0).sum(axis)  # a NaN stays in its own area
    return y.value


@defines("TransData", "src", "dst")
def trans_data(
    b: OpBuilder,
    src: Value,
    *,
    src_format: str,
    dst_format: str,
    src_subformat: int = 0,
    dst_subformat: int = 0,
    groups: int = 1,
    origin_shape: Ints | None = None,
) -> Value:
    """`origin_shape` tells how much of a tiled input is padding."""
    groups = max(groups, src_subformat, dst_subformat)
    given = b.scope.conversions
    return formats.trans_data(b, src, src_format, dst_format, origin_shape, groups, given)


@defines("Aipp", "images #params?", "features")
def aipp(
    b: OpBuilder, images: Value, params: Value | None, *, aipp_config_path: str = "./aipp.cfg"
) -> Value:
    """From uint8 [N, H, W, C], or NV12 as [N, H * 3 / 2, W, 1], to float32 NCHW."""
    refuse(params=params)
    config, *others = read_configs(aipp_config_path)
    if others:
        raise ModelError(f"the file {quote(aipp_config_path)} must hold one aipp_op block")
    return reorder(b, preprocess(Term(b, images), config).value, "NHWC", "NCHW")
