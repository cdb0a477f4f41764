"""The steps of static AIPP, from operators that all have native kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import ModelError, ShapeError
from ge.frontend.aipp.config import MATRIX, PADDINGS, SOURCE_CHANNELS, AippConfig
from ge.ir.dims import Dim, Shape
from ge.ir.types import FLOAT32
from ge.ops.checks import require_rank
from ge.ops.compose.terms import Term

_AXES = ((1, "h"), (2, "w"))
_LARGEST = float(np.finfo(FLOAT32).max)


def stored_shape(config: AippConfig, batch: Dim, height: Dim, width: Dim) -> Shape:
    """How pictures of this size lie in memory, as uint8."""
    rows = height * 3 // 2 if config.source == "YUV420SP_U8" else height
    return batch, rows, width, SOURCE_CHANNELS[config.source]


def preprocess(images: Term, config: AippConfig) -> Term:
    """From stored images to float32 [N, H, W, C], where C is 3, or 1 for a grey source."""
    x = _pixels(images, config)
    if config.switch("crop"):
        for axis, side in _AXES:
            start = config.size(f"load_start_pos_{side}")
            length = config.size(f"crop_size_{side}") or x.shape[axis] - start
            x.require_at_least(length, 1, f"the crop's size in {side}")
            x.require_at_least(x.shape[axis], start + length, f"src_image_size_{side}")
            x = x.slice(axis, start, start + length)
    x = x.cast(FLOAT32)

    def constant(values: Any, what: str) -> Term:
        return Term(x.b, x.b.const(_in_range(values, what), FLOAT32))

    def by_channel(prefix: str, count: int, default: float = 0) -> Term:
        return constant(config.by_channel(prefix, count, default), prefix)

    if config.switch("csc_switch"):
        if x.shape[3] != 3:
            raise ShapeError(f"csc_switch is on, but {config.source} has no colours to convert")
        matrix = np.reshape([config.values.get(name, 0) for name in MATRIX], (3, 3))
        x = (x - by_channel("input_bias", 3)) @ constant(matrix.T / 256, "the matrix")
        x = (x + by_channel("output_bias", 3)).floor().clip(0, 255)
    count = 1 if config.source == "YUV400_U8" else 3
    means = np.add(config.by_channel("mean_chn", count), config.by_channel("min_chn", count))
    x = (x - constant(means, "mean_chn or min_chn")) * by_channel("var_reci_chn", count, 1)
    if config.switch("padding"):
        top, bottom, left, right = map(config.size, PADDINGS)
        fill = _in_range(config.values.get("padding_value", 0), "padding_value")
        x = x.pad({1: (top, bottom), 2: (left, right)}, fill)
    return x


def _in_range(values: Any, what: str) -> Any:
    if (largest := np.abs(values).max()) > _LARGEST:
        raise ModelError(f"{what} gives a magnitude of {largest:g}, which float32 cannot hold")
    return values


def _pixels(x: Term, config: AippConfig) -> Term:
    """Values [N, H, W, C] from 0 to 255, after the swap of channels."""
    require_rank(x.value.type, 4, "images")
    if x.dtype != np.uint8:
        raise ShapeError(f"images must be uint8, not {x.dtype}")
    channels, swaps = SOURCE_CHANNELS[config.source], config.switch("rbuv_swap_switch")
    x.require_equal(x.shape[3], channels, f"the last axis and the channels of {config.source}")
    if config.source == "YUV420SP_U8":
        x = _from_nv12(x, swaps)
    elif channels > 1:
        x = x.slice(3, channels - 3, channels)
        x = x.flip(3) if swaps else x
    for axis, side in _AXES:
        stated = config.size(f"src_image_size_{side}") or x.shape[axis]
        x.require_equal(x.shape[axis], stated, f"the image's size and src_image_size_{side}")
    return x


def _from_nv12(x: Term, swaps: bool) -> Term:
    """After the plane of Y come pairs of U and V, one for each square of four pixels."""
    batch, rows, width, _ = x.shape
    down, across = rows // 3, width // 2
    x.require_equal(rows, down * 3, "the rows of an NV12 image and a multiple of 3")
    x.require_equal(width, across * 2, "the width of an NV12 image and an even number")

    def spread(start: Dim, count: int, places: list[list[int]]) -> Term:
        """From pairs of bytes to pairs of pixels. A product is far faster at it than copies."""
        pairs = x.slice(1, start, start + down * count).reshape(batch * down * count * across, 2)
        pixels = pairs.cast(FLOAT32) @ Term(x.b, x.b.const(places, FLOAT32))
        return pixels.reshape(batch, down, count, width * 3)

    luma = spread(0, 2, [[1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0]])
    u, v = [0, 1, 0] * 2, [0, 0, 1] * 2
    chroma = spread(down * 2, 1, [v, u] if swaps else [u, v])
    return (luma + chroma).reshape(batch, down * 2, width, 3)
