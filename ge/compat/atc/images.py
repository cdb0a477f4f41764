"""`--insert_op_conf`: fits each AIPP block to its input, and puts its steps before the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ge.compat.atc.edges import replace_input, saturated
from ge.compat.atc.flags import warn
from ge.compat.atc.shapes import InputShapes
from ge.errors import ArgumentError, GeError, ShapeError, quote
from ge.frontend.aipp import AippConfig, preprocess, read_configs, stored_shape
from ge.frontend.aipp.config import PADDINGS
from ge.ir.dims import Dim, Expr, Shape, evaluate, symbol
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import TensorType
from ge.ops.compose.terms import Term


@dataclass
class ImageInput:
    config: AippConfig
    channels_last: bool
    picture: Shape  # NHWC of what the caller passes
    stored: Shape
    # NV12 stores more rows than its height, so the rows are the symbol that a run gives, and the
    # height follows from them. This holds such a symbol, with its value in terms of the height.
    rows: dict[str, Dim] = field(default_factory=dict)


def plan_images(
    path: str, names: Sequence[str], inputs: InputShapes, channels_last: bool
) -> dict[str, ImageInput]:
    images: dict[str, ImageInput] = {}
    for config in read_configs(path):
        try:
            if (name := _related_input(config, names)) in images:
                raise ArgumentError(f"the input {quote(name)} has an aipp_op already")
            _warn_of_differences(config)
            images[name] = _fit(config, name, inputs, channels_last)
        except GeError as error:
            raise error.at(config.where) from None
    return images


def _related_input(config: AippConfig, names: Sequence[str]) -> str:
    rank = config.size("related_input_rank")
    name = config.words.get("related_input_name") or "".join(names[rank : rank + 1])
    if name not in names:
        given = quote(name) if name else f"number {rank}"
        listed = ", ".join(map(quote, names))
        raise ArgumentError(f"it is for the input {given}, but the model's inputs are {listed}")
    return name


def _warn_of_differences(config: AippConfig) -> None:
    for name in dict.fromkeys(config.repeated):
        warn(f"{config.where} gives {name} more than once, and the first value counts")
    if not all(float(mean).is_integer() for mean in config.by_channel("mean_chn", 4)):
        warn(f"{config.where} has a fraction in mean_chn, which a card refuses: use min_chn")


def _fit(config: AippConfig, name: str, inputs: InputShapes, channels_last: bool) -> ImageInput:
    shape = inputs.shapes[name]
    if len(shape) != 4:
        raise ShapeError(f"the input {quote(name)} is {list(shape)}, but an image has 4 dims")
    batch, height, width, channels = shape if channels_last else (shape[i] for i in (0, 2, 3, 1))
    if channels not in ((1,) if config.source == "YUV400_U8" else (1, 3)):
        layout, other = ("NHWC", "NCHW") if channels_last else ("NCHW", "NHWC")
        raise ShapeError(
            f"as {layout}, the input {quote(name)} {list(shape)} has {channels} channels, "
            f"which {config.source} cannot fill",
            remedy=f"correct input_format in the file, or pass --input_format={other}",
        )
    top, bottom, left, right = (config.size(side) * config.switch("padding") for side in PADDINGS)
    height = _source_length(config, "h", height, top + bottom)
    width = _source_length(config, "w", width, left + right)
    picture = batch, height, width, {"YUV400_U8": 1, "XRGB8888_U8": 4}.get(config.source, 3)
    image = ImageInput(config, channels_last, picture, stored_shape(config, batch, height, width))
    if config.source == "YUV420SP_U8":
        _require_even([height, width], inputs)
        if isinstance(height, Expr):
            image.rows = {f"{name}.rows": image.stored[1]}
            rows = symbol(f"{name}.rows")
            image.stored = batch, rows, width, 1
            axis = 1 if channels_last else 2
            inputs.shapes[name] = (*shape[:axis], rows // 3 * 2, *shape[axis + 1 :])
    return image


def _source_length(config: AippConfig, side: str, length: Dim, padding: int) -> Dim:
    """A side of the source image, given that of the model's input. Sizes of 0 are the model's."""
    stated = config.size(f"src_image_size_{side}")
    if isinstance(length, Expr):
        if stated or config.switch("crop") or config.switch("padding"):
            raise ShapeError(
                "the model's image size is dynamic, but the file fixes it",
                remedy="switch crop and padding off, and set src_image_size_w and _h to 0",
            )
        return length
    if length <= padding:
        raise ShapeError(f"the padding in {side} is {padding}, of the model's {length}")
    kept = stated = stated or length - padding
    if config.switch("crop"):
        kept = config.values[f"crop_size_{side}"] = (
            config.size(f"crop_size_{side}") or length - padding
        )
    if kept + padding != length:
        raise ShapeError(
            f"the image has {kept + padding} pixels in {side} after AIPP, "
            f"but the model's input has {length}",
            remedy="make src_image_size, crop and padding agree with --input_shape",
        )
    return stated


def _require_even(lengths: Sequence[Dim], inputs: InputShapes) -> None:
    sizes = [length for length in lengths if isinstance(length, int)]
    sizes += [evaluate(x, inputs.at_gear(gear)) for gear in inputs.gears for x in lengths]
    for size in sizes:
        if size % 2:
            raise ShapeError(f"the sides of a YUV420SP_U8 image must be even, but one is {size}")


def insert_aipp(graph: ComputeGraph, old: Value, image: ImageInput) -> None:
    def convert(pixels: Term) -> Term:
        x = preprocess(pixels, image.config)
        channels = old.shape[3 if image.channels_last else 1]
        x = x.slice(3, 0, channels)  # a grey model takes the first
        return saturated(x if image.channels_last else x.transpose(0, 3, 1, 2), old.dtype)

    try:
        replace_input(graph, old, TensorType(np.dtype(np.uint8), image.stored), convert)
    except GeError as error:
        raise error.at(image.config.where) from None
