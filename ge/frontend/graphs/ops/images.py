"""Resizing, storage formats, and the preprocessing of raw pixels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.dtypes import DataType, to_numpy
from ge.errors import ArgumentError, ModelError, ShapeError, UnsupportedError, quote
from ge.files import map_file
from ge.frontend.graphs.lowering import OpBuilder, choose, known_dims, refuse
from ge.frontend.graphs.nodes import Node, Tensor
from ge.frontend.graphs.ops.windows import reorder
from ge.frontend.graphs.schema import defines
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops import formats
from ge.ops.base import Ints
from ge.ops.checks import require_rank
from ge.ops.compose.resize import Filter, Stretch, resize
from ge.ops.compose.terms import Term
from ge.ops.movement import BroadcastToD, ConcatD, PadV3D


def _resize(
    b: OpBuilder, x: Value, size: Sequence[Dim], mode: str, align_corners: bool, half_pixel: bool
) -> Value:
    """TensorFlow's rules. The image is NHWC, unless it is known to be NCHW."""
    require_rank(x.type, 4, "x")
    if len(size) != 2:
        raise ShapeError(f"size must be a height and a width, not {list(size)}")
    if align_corners and half_pixel:
        raise ArgumentError("align_corners and half_pixel_centers exclude each other")
    for length in size:
        b.checks.at_least(length, 1, "a size")
    coordinates = "align_corners" if align_corners else "asymmetric"
    if half_pixel:
        coordinates = "half_pixel" if mode == "linear" else "tf_half_pixel_for_nn"
    first = 2 if b.source.operands[0].format == "NCHW" else 1
    stretches = [Stretch(axis, length) for axis, length in enumerate(size, first)]
    how = Filter(mode, coordinates, "round_prefer_ceil" if align_corners else "floor")
    return resize(Term(b, x), stretches, how).value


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
    if b.scope.is_trial:
        return b.node(_conversion(b, b.source), [src]).output
    groups = max(groups, src_subformat, dst_subformat)
    return formats.trans_data(b, src, src_format, dst_format, origin_shape, groups)


def _conversion(b: OpBuilder, node: Node) -> formats.TransData:
    """A trial sees one node, so it must repeat the conversion that made a tiled input."""
    attrs, (src,) = node.attrs, node.operands
    assert src.type is not None
    x = b.data("", 0, src.type)
    if attrs["src_format"] not in formats.PLAIN_FORMATS and (earlier := _converted_by(src)):
        op = _conversion(b, earlier)
        x = b.graph.add("", op, [x], [src.type]).output
    groups = max(attrs[name] for name in ("groups", "src_subformat", "dst_subformat"))
    ends = attrs["src_format"], attrs["dst_format"]
    found = formats.trans_data(b, x, *ends, attrs["origin_shape"], groups).producer.op
    assert isinstance(found, formats.TransData)
    return found


def _converted_by(tensor: Tensor) -> Node | None:
    pending, seen = [tensor], {tensor}
    while pending:
        if (node := pending.pop().node).type == "TransData":
            return node
        alike = [x for x in node.operands if x.shape == tensor.shape and x not in seen]
        seen.update(alike)
        pending += alike
    return None


_CHANNELS = {"RGB888_U8": 3, "XRGB8888_U8": 4, "YUV400_U8": 1, "YUV420SP_U8": 1}
_AIPP_FIELD = re.compile(
    r"aipp_mode|related_input_(rank|name)|input_format|(src_image_size|load_start_pos|crop_size)_[wh]"
    r"|(rbuv_swap|csc)_switch|crop|padding(_value)?|(left|right|top|bottom)_padding_size"
    r"|matrix_r[0-2]c[0-2]|(input|output)_bias_[0-2]|(mean|min|var_reci)_chn_[0-3]"
)


class _AippConfig:
    """The fields of the one `aipp_op` block in a file."""

    def __init__(self, path: str) -> None:
        text = re.sub(r"#.*", "", bytes(map_file(path)).decode(errors="replace"))
        if len(re.findall(r"\baipp_op\b", text)) != 1:
            raise ModelError(f"the file {quote(path)} must hold one aipp_op block")
        self.fields = dict(re.findall(r"(\w+)\s*:\s*\"?([\w.+-]+)", text))
        for name, value in self.fields.items():
            if not _AIPP_FIELD.fullmatch(name) and value not in ("false", "0"):
                raise UnsupportedError(f"the AIPP field {quote(name)} is not supported")

    def switch(self, name: str) -> bool:
        return self.fields.get(name, "false").lower() in ("true", "1")

    def size(self, name: str, default: Dim = 0) -> Dim:
        return int(self.fields.get(name, 0)) or default

    def numbers(self, pattern: str, count: int, default: float = 0) -> list[float]:
        return [float(self.fields.get(pattern.format(i), default)) for i in range(count)]


@defines("Aipp", "images #params?", "features")
def aipp(
    b: OpBuilder, images: Value, params: Value | None, *, aipp_config_path: str = "./aipp.cfg"
) -> Value:
    """From uint8 [N, H, W, C], or NV12 as [N, H * 3 / 2, W, 1], to float32 NCHW."""
    refuse(params=params)
    config = _AippConfig(aipp_config_path)
    choose("aipp_mode", config.fields.get("aipp_mode", "static"), "static")
    x = _pixels(b, images, config)
    if config.switch("crop"):
        for axis, name in ((1, "h"), (2, "w")):
            start = config.size(f"load_start_pos_{name}")
            end = start + config.size(f"crop_size_{name}", x.shape[axis] - start)
            b.checks.at_least(start, 0, "the start of the crop")
            b.checks.at_least(x.shape[axis], end, "a side of the cropped image")
            x = x.slice(axis, start, end)

    def vector(values: Any) -> Term:
        return Term(b, b.const(values, FLOAT32))

    if config.switch("csc_switch"):
        matrix = np.array([config.numbers(f"matrix_r{row}c{{}}", 3) for row in range(3)])
        x = (x - vector(config.numbers("input_bias_{}", 3))) @ vector(matrix.T / 256)
        x = (x + vector(config.numbers("output_bias_{}", 3))).floor().clip(0, 255)
    count = 1 if x.shape[3] == 1 else 3
    means = np.add(config.numbers("mean_chn_{}", count), config.numbers("min_chn_{}", count))
    y = ((x - vector(means)) * vector(config.numbers("var_reci_chn_{}", count, 1))).value
    if config.switch("padding"):
        sides = (config.size(f"{side}_padding_size") for side in ("top", "bottom", "left", "right"))
        fill = b.scalar(config.numbers("padding_value", 1)[0], y)
        y = b(PadV3D(paddings=(0, 0, *sides, 0, 0)), y, fill)
    return reorder(b, y, "NHWC", "NCHW")


def _pixels(b: OpBuilder, images: Value, config: _AippConfig) -> Term:
    """Floats [N, H, W, C], after the swap of channels."""
    choose("input_format", source := config.fields.get("input_format", ""), *_CHANNELS)
    require_rank(images.type, 4, "images")
    if images.dtype != np.uint8:
        raise ShapeError(f"images must be uint8, not {images.dtype}")
    batch, height, width, channels = images.shape
    b.checks.equal(channels, _CHANNELS[source], f"the last axis and the channels of {source}")
    x, swaps = b.cast(images, FLOAT32), config.switch("rbuv_swap_switch")
    if source == "YUV420SP_U8":
        height = height // 3 * 2
        chroma = b.slice(x, {1: (height, x.shape[1], 1)})
        chroma = b.reshape(chroma, (batch, height // 2, 1, width // 2, 1, 2))
        chroma = b.slice(chroma, {5: (1, -1, -1)}) if swaps else chroma
        chroma = b(BroadcastToD(shape=(batch, height // 2, 2, width // 2, 2, 2)), chroma)
        planes = b.slice(x, {1: (0, height, 1)}), b.reshape(chroma, (batch, height, width, 2))
        x = b(ConcatD(concat_dim=3), *planes)
    elif source != "YUV400_U8":  # the colours are the last three channels
        x = b.slice(
            x, {3: (channels - 1, channels - 4, -1) if swaps else (channels - 3, channels, 1)}
        )
    for name, length in (("h", height), ("w", width)):
        stated = config.size(f"src_image_size_{name}", length)
        b.checks.equal(length, stated, f"the image's size and src_image_size_{name}")
    return Term(b, x)
