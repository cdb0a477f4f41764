"""Resizing as gathers and arithmetic, one axis at a time.

Indices and weights are computed in the graph. They fold to constants for static shapes, and
otherwise cost a few small tasks in each run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ge.errors import ModelError, quote
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32, INT64, DType
from ge.ops.compose.terms import Term, number, positions, total
from ge.ops.elementwise import Ceil

RADII = {"linear": 1, "cubic": 2}  # how far a sample reaches on each side
MAX_RADIUS = 16  # of a widened float32 filter whose taps are gathered one by one
_USUAL_SIDE = 1024  # of an image whose size is dynamic


class Stretch(NamedTuple):
    """What becomes of one axis. The terms are float scalars."""

    axis: int
    length: Dim
    scale: Term | None = None  # where it is not the ratio of the lengths
    region: tuple[Term, Term] | None = None  # for tf_crop_and_resize, as shares of the axis


class Filter(NamedTuple):
    """The values mean what they do in ONNX's Resize."""

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    fill: float = 0.0  # outside a region
    by_steps: bool = False  # multiply by old / new, as TensorFlow does, which rounds differently


def resize(x: Term, stretches: Sequence[Stretch], how: Filter) -> Term:
    if how.mode != "nearest" and how.mode not in RADII:
        raise ModelError(f"the mode {quote(how.mode)} is not known")
    y = x if how.mode == "nearest" else x.widened()
    precision = FLOAT32 if how.mode == "nearest" else y.dtype
    widest = MAX_RADIUS if y.dtype == FLOAT32 else RADII.get(how.mode, 0)
    regions = []
    for stretch in sorted(stretches, key=lambda stretch: _turn(stretch, x.shape[stretch.axis])):
        axis, size = stretch.axis, x.shape[stretch.axis]
        x.require_at_least(size, dims.minimum(stretch.length, 1), f"axis {axis}, which is resized,")
        old, new = number(x.b, size, precision), number(x.b, stretch.length, precision)
        scale = new / old if stretch.scale is None else stretch.scale.cast(precision)
        if how.by_steps:
            source = _stepped_source(stretch, old, new, how.coordinates)
        else:
            source = _source(stretch, old, new, scale, how.coordinates)
        if stretch.region:
            regions.append(((source >= 0) & (source <= old - 1)).along(axis, x.rank))
        if how.mode == "nearest":
            y = y.take(_rounded(source, how.rounding).cast(INT64).clip(0, size - 1), axis)
        elif not how.antialias:
            y = _interpolate(y, axis, source, how)
        elif scale.value.const is not None and scale.value.const * widest >= RADII[how.mode]:
            y = _interpolate(y, axis, source, how, min(float(scale.value.const), 1))
        else:
            y = _smooth(y, axis, source, scale.minimum(1), how)
    for inside in regions:
        y = y.where(inside, how.fill)
    return narrowed(y, x.dtype)


def _turn(stretch: Stretch, size: Dim) -> tuple[bool, int]:
    """Gathers along inner axes move the shortest rows, so they should see the least data."""
    usual = dict.fromkeys(dims.symbols_in(stretch.length - size), _USUAL_SIDE)
    shrinks = stretch.length != size and dims.evaluate(stretch.length - size, usual) <= 0
    return (False, stretch.axis) if shrinks else (True, -stretch.axis)


def narrowed(y: Term, dtype: DType) -> Term:
    """Interpolated values in the type of their source. Integers round and saturate."""
    if y.dtype != dtype and dtype.kind in "iu":
        y = y.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return y.cast(dtype)


def _source(stretch: Stretch, old: Term, new: Term, scale: Term, mode: str) -> Term:
    """For each output position, its coordinate in the input."""
    position = positions(old.b, stretch.length, old.dtype)
    match mode:
        case "asymmetric":
            return position / scale
        case "half_pixel":
            return (position + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (scale * old)) + (position + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return ((position + 0.5) / scale - 0.5).where(new > 1, 0)
        case "tf_half_pixel_for_nn":
            return (position + 0.5) / scale
        case "align_corners":
            return position * (old - 1) / (new - 1).maximum(1)
        case "tf_crop_and_resize" if stretch.region:
            start, end = (bound.cast(old.dtype) for bound in stretch.region)
            spread = start * (old - 1) + position * (end - start) * (old - 1) / (new - 1)
            return spread.where(new > 1, (start + end) * 0.5 * (old - 1))
    raise ModelError(f"the coordinate transformation {quote(mode)} is not known, or lacks a region")


def _stepped_source(stretch: Stretch, old: Term, new: Term, mode: str) -> Term:
    """As `_source`, for the three modes of TensorFlow's nearest neighbours."""
    position = positions(old.b, stretch.length, old.dtype)
    if mode == "align_corners":
        return position * ((old - 1) / (new - 1).maximum(1))
    return (position if mode == "asymmetric" else position + 0.5) * (old / new)


def _rounded(source: Term, mode: str) -> Term:
    match mode:
        case "floor":
            return source.floor()
        case "ceil":
            return source.apply(Ceil())
        case "round_prefer_floor":
            return (source - 0.5).apply(Ceil())
        case "round_prefer_ceil":
            return (source + 0.5).floor()
    raise ModelError(f"the rounding mode {quote(mode)} is not known")


def weight(distance: Term, mode: str, a: float = -0.75) -> Term:
    """The triangle filter, or Keys' cubic with coefficient a."""
    d = abs(distance)
    if mode == "linear":
        return (1 - d).maximum(0)
    near = (d * (a + 2) - (a + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * a
    return near.where(d <= 1, far.where(d < 2, 0))


def _interpolate(x: Term, axis: int, source: Term, how: Filter, scale: float = 1) -> Term:
    """With a filter widened by 1 / scale."""
    last, radius = x.shape[axis] - 1, math.ceil(RADII[how.mode] / scale)
    taps = [source.floor() + step for step in range(1 - radius, radius + 1)]
    weights = [weight((source - tap) * scale, how.mode, how.cubic_coefficient) for tap in taps]
    if how.exclude_outside:
        weights = [w.where((t >= 0) & (t <= last), 0) for w, t in zip(weights, taps, strict=True)]
    if how.exclude_outside or scale < 1:
        whole = total(weights)
        weights = [w / whole for w in weights]
    return total(
        x.take(tap.cast(INT64).clip(0, last), axis) * w.along(axis, x.rank)
        for tap, w in zip(taps, weights, strict=True)
    )


def _smooth(x: Term, axis: int, source: Term, scale: Term, how: Filter) -> Term:
    """The same as a matrix, for a filter that is very wide or whose width depends on the run."""
    size = x.shape[axis]
    margin = 0 if how.exclude_outside else RADII[how.mode] * (size // source.size + 1) + 1
    taps = positions(x.b, size + 2 * margin) - margin
    distance = (taps.cast(x.dtype).unsqueeze(1) - source) * scale
    weights = weight(distance, how.mode, how.cubic_coefficient)
    rows = x.take(taps.clip(0, size - 1), axis).move_axis(axis, -1)
    y = rows.unsqueeze(0) @ (weights / weights.sum(0))
    return y.reshape(*y.shape[1:]).move_axis(-1, axis)
