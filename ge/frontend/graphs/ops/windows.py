"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.frontend.graphs.lowering import OpBuilder, choose, known_dims, static
from ge.frontend.graphs.ops.products import refuse_offsets
from ge.frontend.graphs.schema import defines
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import INT32
from ge.ops import windows as ir
from ge.ops.base import Dims, Ints
from ge.ops.checks import common_dtype, float_dtype, require_rank
from ge.ops.compose.terms import Term
from ge.ops.compose.transposed import convolve_transposed
from ge.ops.compose.windows import Slide, sum_pool
from ge.ops.reductions import ReduceMaxD, ReduceMeanD, ReduceSumD, Reduction

_ONES = (1, 1, 1, 1)
_ZEROS = (0, 0, 0, 0)


def reorder(b: OpBuilder, x: Value, source: str, target: str) -> Value:
    return b.transpose(x, [source.index(axis) for axis in target])


def _image(x: Value, data_format: str) -> Dims:
    """Height and width."""
    choose("data_format", data_format, "NHWC", "NCHW")
    require_rank(x.type, 4, "x")
    return tuple(x.shape[data_format.index(axis)] for axis in "HW")


def _spatial(name: str, values: Ints, data_format: str) -> Ints:
    """The entries for height and width, of an attribute that has one for each axis."""
    if len(values) != 4 or min(values) < 1 or any(values[data_format.index(a)] != 1 for a in "NC"):
        raise ArgumentError(
            f"{name} is {list(values)}, but needs four positive entries in the order "
            f"{data_format}, with 1 for N and C"
        )
    return tuple(values[data_format.index(axis)] for axis in "HW")


def _per_axis(pair: Sequence[int], data_format: str) -> Ints:
    return (1, *pair, 1) if data_format == "NHWC" else (1, 1, *pair)


def default_filter_format(data_format: str) -> str:
    """What frameworks pair with a data format."""
    return "HWCN" if data_format == "NHWC" else "NCHW"


def _filter(b: OpBuilder, filter: Value, data_format: str, filter_format: str) -> Value:
    """As OIHW."""
    require_rank(filter.type, 4, "the filter")
    format = filter_format or default_filter_format(data_format)
    choose("the filter's format", format, "NCHW", "HWCN", "NHWC")
    return reorder(b, filter, format, "NCHW")


def _slides(
    image: Dims, size: Dims, strides: Ints, dilations: Ints, pads: Ints, padding: str
) -> list[Slide]:
    """SAME puts the odd pixel at the end."""
    choose("the padding", padding, "", "CALCULATED", "SAME", "VALID")
    if padding in ("", "CALCULATED") and (len(pads) != 4 or min(pads) < 0):
        raise ArgumentError(f"pads is {list(pads)}, but needs top, bottom, left and right")
    slides = []
    for axis, length in enumerate(image):
        slide = Slide(static(size[axis], "the window's size"), strides[axis], dilations[axis])
        if padding == "SAME":
            covered = (dims.ceil_div(length, slide.stride) - 1) * slide.stride + slide.reach
            total = dims.maximum(covered - length, 0)
            slide = slide._replace(before=total // 2, after=total - total // 2)
        elif padding != "VALID":
            slide = slide._replace(before=pads[2 * axis], after=pads[2 * axis + 1])
        slides.append(slide)
    return slides


def _pads(slides: Sequence[Slide]) -> Dims:
    return tuple(pad for slide in slides for pad in (slide.before, slide.after))


@defines("Conv2D", "x filter #bias? #offset_w?")
def conv2d(
    b: OpBuilder,
    x: Value,
    filter: Value,
    bias: Value | None,
    offset_w: Value | None,
    *,
    strides: Ints,
    pads: Ints = (),
    dilations: Ints = _ONES,
    groups: int = 1,
    data_format: str = "NHWC",
    offset_x: int = 0,
    padding: str = "",
    filter_format: str = "",
) -> Value:
    refuse_offsets(offset_w, offset_x)
    image = _image(x, data_format)
    filter = _filter(b, filter, data_format, filter_format)
    steps = _spatial("strides", strides, data_format), _spatial("dilations", dilations, data_format)
    slides = _slides(image, filter.shape[2:], *steps, pads, padding)
    is_quantized = common_dtype(x.type, filter.type) == np.int8
    if is_quantized:  # doubles hold these sums exactly
        x, filter = (b.cast(value, np.dtype(np.float64)) for value in (x, filter))
    op = ir.Conv2D(
        strides=strides,
        pads=_pads(slides),
        dilations=dilations,
        groups=groups,
        data_format=data_format,
    )
    y = b(op, x, filter, bias and b.cast(bias, x.dtype))
    return b.cast(y, INT32) if is_quantized else y


@defines("DepthwiseConv2D", "x filter #bias? #offset_w?")
def depthwise_conv2d(
    b: OpBuilder,
    x: Value,
    filter: Value,
    bias: Value | None,
    offset_w: Value | None,
    *,
    strides: Ints,
    dilations: Ints = _ONES,
    pads: Ints = (),
    data_format: str = "NHWC",
    offset_x: int = 0,
    padding: str = "",
    filter_format: str = "",
) -> Value:
    """The filter has a multiplier's worth of outputs for each channel, or one input in all."""
    _image(x, data_format)
    by_channel = b.transpose(_filter(b, filter, data_format, filter_format), (1, 0, 2, 3))
    inputs, multiplier, *size = by_channel.shape
    return conv2d(
        *(b, x, b.reshape(by_channel, (inputs * multiplier, 1, *size)), bias, offset_w),
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=static(x.shape[data_format.index("C")], "the number of channels"),
        data_format=data_format,
        offset_x=offset_x,
        padding=padding,
        filter_format="NCHW",
    )


def _transposed(
    b: OpBuilder, x: Value, filter: Value, bias: Value | None, result: Sequence[Dim]
) -> Value:
    """The gradient of a convolution whose input has the shape `result`. Zeros leave that open."""
    attrs = b.source.attrs
    data_format = attrs["data_format"]
    image = _image(x, data_format)
    filter = _filter(b, filter, data_format, attrs["filter_format"])
    strides, dilations = (
        _spatial(key, attrs[key], data_format) for key in ("strides", "dilations")
    )
    extra = attrs.get("output_padding", _ZEROS)
    if len(result) != 4 or len(extra) != 4:
        raise ShapeError("input_size and output_padding need four entries")
    is_given = any(dim != 0 for dim in result)
    if attrs["padding"] == "SAME" and not is_given:
        raise ArgumentError("SAME padding needs input_size")
    wanted = tuple(result[data_format.index(axis)] for axis in "HW")
    slides = _slides(wanted, filter.shape[2:], strides, dilations, attrs["pads"], attrs["padding"])
    for axis, (slide, length) in enumerate(zip(slides, image, strict=True)):
        if is_given:
            what = f"the {('height', 'width')[axis]} of x and that which input_size gives"
            b.checks.equal(length, slide.places(wanted[axis]), what)
            after = (length - 1) * slide.stride + slide.reach - slide.before - wanted[axis]
        else:
            after = slide.after - extra[data_format.index("HW"[axis])]
        slides[axis] = slide._replace(after=after)
    first = Term(b, reorder(b, x, data_format, "NCHW"))
    addend = None if bias is None else Term(b, b.cast(bias, float_dtype(x.type)))
    y = convolve_transposed(first, Term(b, filter), addend, slides, attrs["groups"]).value
    if is_given:
        channels = result[data_format.index("C")]
        b.checks.equal(y.shape[1], channels, "the channels of the result and of input_size")
    return reorder(b, y, "NCHW", data_format)


@defines("Conv2DTranspose", "#input_size x filter #bias? #offset_w?")
def conv2d_transpose(
    b: OpBuilder,
    input_size: Value,
    x: Value,
    filter: Value,
    bias: Value | None,
    offset_w: Value | None,
    *,
    strides: Ints,
    pads: Ints = (),
    dilations: Ints = _ONES,
    groups: int = 1,
    data_format: str = "NHWC",
    output_padding: Ints = _ZEROS,
    offset_x: int = 0,
    padding: str = "",
    filter_format: str = "",
) -> Value:
    refuse_offsets(offset_w, offset_x)
    return _transposed(b, x, filter, bias, known_dims(input_size, "input_size"))


@defines("Conv2DTransposeD", "x filter #bias? #offset_w?")
def conv2d_transpose_d(
    b: OpBuilder,
    x: Value,
    filter: Value,
    bias: Value | None,
    offset_w: Value | None,
    *,
    input_size: Ints,
    strides: Ints,
    pads: Ints = (),
    dilations: Ints = _ONES,
    groups: int = 1,
    data_format: str = "NHWC",
    output_padding: Ints = _ZEROS,
    offset_x: int = 0,
    padding: str = "",
    filter_format: str = "",
) -> Value:
    refuse_offsets(offset_w, offset_x)
    return _transposed(b, x, filter, bias, input_size)


@defines("Conv2DBackpropInput", "#input_size filter out_backprop")
def conv2d_backprop_input(
    b: OpBuilder,
    input_size: Value,
    filter: Value,
    out_backprop: Value,
    *,
    strides: Ints,
    pads: Ints = (),
    dilations: Ints = _ONES,
    groups: int = 1,
    data_format: str = "NHWC",
    padding: str = "",
    filter_format: str = "",
) -> Value:
    return _transposed(b, out_backprop, filter, None, known_dims(input_size, "input_size"))


@defines("Conv2DBackpropInputD", "filter out_backprop")
def conv2d_backprop_input_d(
    b: OpBuilder,
    filter: Value,
    out_backprop: Value,
    *,
    input_size: Ints,
    strides: Ints,
    pads: Ints = (),
    dilations: Ints = _ONES,
    groups: int = 1,
    data_format: str = "NHWC",
    padding: str = "",
    filter_format: str = "",
) -> Value:
    return _transposed(b, out_backprop, filter, None, input_size)


def _pool_slides(
    x: Value, data_format: str, ksize: Ints, strides: Ints, pads: Ints, padding: str
) -> list[Slide]:
    image = _image(x, data_format)
    size, steps = _spatial("ksize", ksize, data_format), _spatial("strides", strides, data_format)
    return _slides(image, size, steps, (1, 1), pads, padding)


def _pool(
    b: OpBuilder, cls: type[ir.Pool], x: Value, slides: list[Slide], format: str, **attrs: bool
) -> Value:
    op = cls(
        ksize=_per_axis([slide.size for slide in slides], format),
        strides=_per_axis([slide.stride for slide in slides], format),
        dilations=_per_axis([slide.dilation for slide in slides], format),
        pads=_pads(slides),
        data_format=format,
        **attrs,
    )
    return b(op, x)


def _global(b: OpBuilder, x: Value, data_format: str, cls: type[Reduction]) -> Value:
    """A reduction, since the image may be dynamic."""
    _image(x, data_format)
    return b(cls(axes=tuple(map(data_format.index, "HW")), keep_dims=True), x)


def _plain_pool(op_type: str, cls: type[ir.Pool]) -> None:
    @defines(op_type)
    def pool(
        b: OpBuilder,
        x: Value,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        data_format: str = "NHWC",
    ) -> Value:
        choose("padding", padding, "SAME", "VALID")
        slides = _pool_slides(x, data_format, ksize, strides, (), padding)
        return _pool(b, cls, x, slides, data_format)


_plain_pool("MaxPool", ir.MaxPoolV3)
_plain_pool("AvgPool", ir.AvgPoolV2)


@defines("MaxPoolV3")
def max_pool_v3(
    b: OpBuilder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding_mode: str = "CALCULATED",
    pads: Ints = _ZEROS,
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
) -> Value:
    if global_pooling:
        return _global(b, x, data_format, ReduceMaxD)
    slides = _pool_slides(x, data_format, ksize, strides, pads, padding_mode)
    ceil_mode &= padding_mode == "CALCULATED"
    return _pool(b, ir.MaxPoolV3, x, slides, data_format, ceil_mode=ceil_mode)


@defines("AvgPoolV2")
def avg_pool_v2(
    b: OpBuilder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding_mode: str = "CALCULATED",
    pads: Ints = _ZEROS,
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int = 0,
) -> Value:
    if global_pooling and not divisor_override:
        return _global(b, x, data_format, ReduceMeanD)
    if global_pooling:
        sums = Term(b, _global(b, Term(b, x).widened().value, data_format, ReduceSumD))
        return (sums / divisor_override).cast(float_dtype(x.type)).value
    slides = _pool_slides(x, data_format, ksize, strides, pads, padding_mode)
    ceil_mode &= padding_mode == "CALCULATED"
    if divisor_override:
        wide = Term(b, reorder(b, x, data_format, "NCHW")).widened()
        y = (sum_pool(wide, slides, ceil_mode) / divisor_override).cast(float_dtype(x.type))
        return reorder(b, y.value, "NCHW", data_format)
    return _pool(b, ir.AvgPoolV2, x, slides, data_format, ceil_mode=ceil_mode, exclusive=exclusive)


@defines("Pooling")
def pooling(
    b: OpBuilder,
    x: Value,
    *,
    mode: int = 0,
    global_pooling: bool = False,
    window: Ints = (1, 1),
    stride: Ints = (1, 1),
    pad: Ints = _ZEROS,
    dilation: Ints = _ONES,
    ceil_mode: int = 0,
    data_format: str = "NCHW",
) -> Value:
    """Caffe's: a `ceil_mode` of 0 rounds up, and a mean counts the padding."""
    choose("mode", mode, 0, 1)
    choose("ceil_mode", ceil_mode, 0, 1)
    if global_pooling:
        return _global(b, x, data_format, ReduceMeanD if mode else ReduceMaxD)
    if (len(window), len(stride), len(dilation)) != (2, 2, 4):
        raise ArgumentError("window and stride need two entries, and dilation four")
    slides = _slides(_image(x, data_format), window, stride, dilation[::2], pad, "")
    if mode == 0:
        return _pool(b, ir.MaxPoolV3, x, slides, data_format, ceil_mode=not ceil_mode)
    return _pool(b, ir.AvgPoolV2, x, slides, data_format, ceil_mode=not ceil_mode, exclusive=False)
