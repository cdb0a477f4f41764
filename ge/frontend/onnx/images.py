"""Converters of operators that resample images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from ge.errors import ModelError, ShapeError, quote
from ge.frontend.onnx import run_time
from ge.frontend.onnx.converter import (
    Ints,
    OnnxBuilder,
    composes,
    known_array,
    known_dims,
    static,
)
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32, INT64
from ge.ops.checks import normalize_axis
from ge.ops.compose import resize as resizing
from ge.ops.compose import sampling
from ge.ops.compose.resize import Filter, Stretch
from ge.ops.compose.terms import Term, number, positions, stack
from ge.ops.host import Require
from ge.ops.regions import ROIAlign, ROIPooling

_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}  # older spellings


def _by_scales(b: OnnxBuilder, x: Term, axes: Ints, scales: Term) -> list[Stretch]:
    stretches = []
    factors = run_time.elements(scales.value, "the scale")
    for index, (axis, factor) in enumerate(zip(axes, factors, strict=True)):
        size = x.shape[axis]
        if isinstance(factor, run_time.Unknown):
            scale = scales.reshape(len(factors)).at(0, index).cast(FLOAT32)
            b.node(Require(cause="a scale is not a positive number"), [(scale > 0).value])
        elif not 0 < factor < math.inf:
            raise ShapeError(f"the scale {factor} is not a positive number")
        elif factor == 1:
            stretches.append(Stretch(axis, size))
            continue
        else:
            scale = number(b, factor, FLOAT32)
        length = run_time.size(b, (scale * size).cast(INT64), "a length")
        stretches.append(Stretch(axis, length, scale))
    return stretches


def _by_sizes(x: Term, axes: Ints, sizes: Sequence[Dim], policy: str) -> list[Stretch]:
    pairs = [*zip(axes, sizes, strict=True)]
    for size in sizes:
        x.require_at_least(size, 0, "a size of the result")
    if policy == "stretch":
        return [Stretch(axis, size) for axis, size in pairs]
    if policy not in ("not_larger", "not_smaller"):
        raise ModelError(f"the policy {quote(policy)} is not known")
    what = "a size whose aspect ratio is kept"
    ratios = [Fraction(static(size, what), static(x.shape[axis], what)) for axis, size in pairs]
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    scale = number(x.b, float(ratio), FLOAT32)
    lengths = (math.floor(ratio * static(x.shape[axis], what) + Fraction(1, 2)) for axis in axes)
    return [Stretch(axis, length, scale) for axis, length in zip(axes, lengths, strict=True)]


def _changing(x: Term, stretches: Sequence[Stretch]) -> list[Stretch]:
    def changes(stretch: Stretch) -> bool:
        scaled = stretch.scale is not None and bool(stretch.scale.value.const != 1)
        return stretch.length != x.shape[stretch.axis] or scaled or stretch.region is not None

    return [*filter(changes, stretches)]


def _resize_by_origin(b: OnnxBuilder, x: Term, scales: Term, mode: str) -> Term:
    """Before opset 11, coordinates scale about the origin, and only shrinking rounds them up."""
    for stretch in _changing(x, _by_scales(b, x, range(x.rank), scales)):
        assert stretch.scale is not None
        may_shrink = mode == "nearest" and (b.opset == 10 or stretch.scale.value.const is not None)
        rounding = "ceil" if may_shrink and known_array(stretch.scale, "the scale") < 1 else "floor"
        x = resizing.resize(x, [stretch], Filter(_MODES.get(mode, mode), "asymmetric", rounding))
    return x


@composes("Upsample")
def upsample(
    b: OnnxBuilder,
    x: Term,
    factors: Term | None = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Term:
    return _resize_by_origin(b, x, factors or Term(b, b.const(scales, FLOAT32)), mode)


@composes("Resize")
def resize(
    b: OnnxBuilder,
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Term:
    if b.opset < 11:  # where the scales are the second input
        return upsample(b, x, roi, mode=mode)
    axes = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {axes} repeat")
    scales, sizes = (None if y is None or y.size == 0 else y for y in (scales, sizes))
    if scales and not sizes:
        stretches = _by_scales(b, x, axes, scales)
    elif sizes and not scales and keep_aspect_ratio_policy == "stretch":
        stretches = _by_sizes(x, axes, run_time.sizes(b, sizes, "the size"), "stretch")
    elif sizes and not scales:
        stretches = _by_sizes(x, axes, known_dims(sizes, "the size"), keep_aspect_ratio_policy)
    else:
        raise ModelError("it needs either scales or sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None:
            raise ModelError("tf_crop_and_resize needs a region")
        bounds = roi.reshape(2, len(axes))
        for index, stretch in enumerate(stretches):
            region = bounds.at(1, index)
            whole = region.value.const is not None and region.value.const.tolist() == [0, 1]
            if not whole or stretch.length != x.shape[stretch.axis]:
                stretches[index] = stretch._replace(region=(region.at(0, 0), region.at(0, 1)))
    how = Filter(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        extrapolation_value,
    )
    return resizing.resize(x, _changing(x, stretches), how)


@composes("GridSample")
def grid_sample(
    b: OnnxBuilder,
    x: Term,
    grid: Term,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Term:
    return sampling.grid_sample(x, grid, _MODES.get(mode, mode), padding_mode, bool(align_corners))


@composes("AffineGrid")
def affine_grid(b: OnnxBuilder, theta: Term, size: Term, *, align_corners: int = 0) -> Term:
    batch, _, *image = run_time.sizes(b, size, "the size")
    matrices, rank = theta.widened().reshape(batch, len(image), len(image) + 1), len(image)
    coordinates = [matrices.like(1)]
    for axis, length in enumerate(image):
        twice = positions(b, length, matrices.dtype) * 2
        share = twice / dims.maximum(length - 1, 1) if align_corners else (twice + 1) / length
        coordinates.insert(0, (share - 1).along(axis, rank))
    points = stack([c.broadcast(*image) for c in coordinates], -1)
    grid = points.reshape(dims.product(image), rank + 1) @ matrices.transpose(0, 2, 1)
    return grid.reshape(batch, *image, rank).cast(theta.dtype)


@composes("RoiAlign")
def roi_align(
    b: OnnxBuilder,
    x: Term,
    boxes: Term,
    indices: Term,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Term:
    shifted = {"half_pixel": True, "output_half_pixel": False}[coordinate_transformation_mode]
    op = ROIAlign(
        pooled_height=output_height,
        pooled_width=output_width,
        spatial_scale=spatial_scale,
        pool_mode=mode,
        sample_num=sampling_ratio,
        half_pixel=shifted and b.opset >= 16,
    )
    return x.apply(op, boxes, indices)


@composes("MaxRoiPool")
def max_roi_pool(
    b: OnnxBuilder, x: Term, rois: Term, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Term:
    height, width = pooled_shape
    rois = rois.reshape(rois.shape[0], 5)
    op = ROIPooling(pooled_height=height, pooled_width=width, spatial_scale=spatial_scale)
    return x.apply(op, rois.slice(1, 1, 5), rois.at(1, 0).cast(INT64))
