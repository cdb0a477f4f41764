"""Convolution and pooling of any rank, on the 2-D operators. Tensors are [N, C, *spatial]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32, is_float, strides_of
from ge.ops.compose.indexing import scatter_rows
from ge.ops.compose.terms import Term, positions, total
from ge.ops.elementwise import IsNan
from ge.ops.reductions import ArgMaxD
from ge.ops.windows import AvgPoolV2, Conv2D, MaxPoolV3, Pool


class Slide(NamedTuple):
    """How a window moves along one spatial axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0  # padding
    after: Dim = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def places(self, length: Dim) -> Dim:
        """How many whole windows fit."""
        return (length + self.before + self.after - self.reach) // self.stride + 1

    def taps(self, like: Term, places: Dim) -> Term:
        """[places, size]: the index, without padding, under each cell of each window."""
        starts = positions(like.b, places) * self.stride - self.before
        return starts.unsqueeze(1) + positions(like.b, self.size) * self.dilation


def _attributes(slides: Sequence[Slide], data_format: str = "NCHW") -> dict[str, Any]:
    height, width = slides

    def by_axis(a: int, b: int) -> tuple[int, ...]:
        return (1, 1, a, b) if data_format == "NCHW" else (1, a, b, 1)

    return {
        "strides": by_axis(height.stride, width.stride),
        "dilations": by_axis(height.dilation, width.dilation),
        "pads": (height.before, height.after, width.before, width.after),
        "data_format": data_format,
    }


def convolve(
    x: Term, weights: Term, bias: Term | None, slides: Sequence[Slide], groups: int = 1
) -> Term:
    """The weights are [outputs, inputs / groups, *window]."""
    if len(slides) == 1:  # a signal is an image of height 1
        y = convolve(x.unsqueeze(2), weights.unsqueeze(2), bias, [Slide(), *slides], groups)
        return y.reshape(*y.shape[:2], y.shape[3])
    if len(slides) == 2:
        return x.apply(Conv2D(groups=groups, **_attributes(slides)), weights, bias)
    return _convolve_planes(x.move_axis(1, -1), weights, bias, slides, groups).move_axis(-1, 1)


def _convolve_planes(
    x: Term, weights: Term, bias: Term | None, slides: Sequence[Slide], groups: int
) -> Term:
    """Channels last. Each tap of the outermost axis convolves a batch of planes."""
    if len(slides) == 2:
        return x.apply(Conv2D(groups=groups, **_attributes(slides, "NHWC")), weights, bias)
    outer, *inner = slides
    batch, depth, *plane = x.shape
    places = outer.places(depth)
    x.require_at_least(places, 1, "the number of windows")
    padded = x.pad({1: (outer.before, outer.after)})

    def tap(index: int) -> Term:
        first = index * outer.dilation
        planes = padded.slice(1, first, first + (places - 1) * outer.stride + 1, outer.stride)
        planes = planes.reshape(batch * places, *plane)
        return _convolve_planes(
            planes, weights.at(2, index), None if index else bias, inner, groups
        )

    y = total(map(tap, range(outer.size)))
    return y.reshape(batch, places, *y.shape[1:])


def convolve_patches(
    x: Term,
    weights: Term,
    slides: Sequence[Slide],
    groups: int,
    multiply: Callable[[Term, Term], Term],
) -> Term:
    """A convolution as a matrix product, for callers that must control how products are summed."""
    rank = len(slides)
    patches = x.move_axis(1, -1).pad({i: (s.before, s.after) for i, s in enumerate(slides, 1)})
    for axis, slide in reversed([*enumerate(slides, 1)]):
        places = slide.places(x.shape[axis + 1])
        x.require_at_least(places, 1, "the number of windows")
        patches = patches.take(slide._replace(before=0).taps(x, places), axis)
    last = 2 * rank + 1
    patches = patches.transpose(0, *range(1, last, 2), *range(2, last, 2), last)
    taps = dims.product(slide.size for slide in slides)
    patches = patches.reshape(*patches.shape[: rank + 1], taps, x.shape[1])
    return apply_filters(patches, weights, groups, multiply)


def apply_filters(
    patches: Term, weights: Term, groups: int, multiply: Callable[[Term, Term], Term]
) -> Term:
    """[N, outputs, *places], from patches [N, *places, taps, channels]."""
    *places, taps, channels = patches.shape
    outputs, inputs = weights.shape[:2]
    weights.require_at_least(groups, 1, "the number of groups")
    weights.require_equal(channels, inputs * groups, "the channels of image and filter")
    count = dims.product(places)
    rows = patches.reshape(count, taps, groups, inputs).transpose(2, 0, 1, 3)
    matrices = weights.reshape(groups, outputs // groups, inputs, taps).transpose(0, 3, 2, 1)
    y = multiply(
        rows.reshape(groups, count, taps * inputs),
        matrices.reshape(groups, taps * inputs, outputs // groups),
    )
    return y.transpose(1, 0, 2).reshape(*places, outputs).move_axis(-1, 1)


def fold_patches(columns: Term, image: Sequence[Dim], slides: Sequence[Slide]) -> Term:
    """Add columns [N, C * taps, places] into the images that such patches would be cut from."""
    rank = len(slides)
    padded = tuple(n + s.before + s.after for n, s in zip(image, slides, strict=True))

    def offsets(axis: int, stride: Dim) -> Term:
        slide = slides[axis]
        taps = slide._replace(before=0).taps(columns, slide.places(image[axis])).transpose(1, 0)
        shape: list[Dim] = [1] * (2 * rank)
        shape[axis::rank] = taps.shape
        return (taps * stride).reshape(*shape)

    index = total(offsets(*item) for item in enumerate(strides_of(padded)))
    batch, rows, places = columns.shape
    channels = rows // dims.product(index.shape[:rank])
    columns.require_equal(places, dims.product(index.shape[rank:]), "the columns and the windows")
    updates = columns.reshape(batch * channels, index.size).transpose(1, 0)
    zeros = columns.like(0).broadcast(dims.product(padded), batch * channels)
    y = scatter_rows(zeros, index, updates, "add").transpose(1, 0).reshape(batch, channels, *padded)
    return y.pad({axis: (-s.before, -s.after) for axis, s in enumerate(slides, 2)})


def max_pool(x: Term, slides: Sequence[Slide], ceil_mode: bool = False) -> Term:
    return _pool(x, slides, MaxPoolV3, ceil_mode=ceil_mode)


def average_pool(
    x: Term, slides: Sequence[Slide], ceil_mode: bool = False, count_padding: bool = False
) -> Term:
    return _pool(x, slides, AvgPoolV2, ceil_mode=ceil_mode, exclusive=not count_padding)


def whole_windows(x: Term, slides: Sequence[Slide], ceil_mode: bool) -> list[Slide]:
    """The same windows without ceil mode: the padding grows until it holds the last one."""
    whole = []
    for length, slide in zip(x.shape[2:], slides, strict=True):
        if ceil_mode:
            places = slide._replace(after=slide.after + slide.stride - 1).places(length)
            places = dims.minimum(places, dims.ceil_div(length + slide.before, slide.stride))
            end = (places - 1) * slide.stride + slide.reach
            slide = slide._replace(after=dims.maximum(end - length - slide.before, 0))
        whole.append(slide)
    return whole


def sum_pool(x: Term, slides: Sequence[Slide], ceil_mode: bool = False) -> Term:
    mean = average_pool(x, whole_windows(x, slides, ceil_mode), count_padding=True)
    return mean * dims.product(slide.size for slide in slides)


def _pool(x: Term, slides: Sequence[Slide], op: type[Pool], **attrs: Any) -> Term:
    """Maxima and means are separable, so further axes are pooled in turn."""
    if len(slides) == 1:
        y = _pool(x.unsqueeze(2), [Slide(), *slides], op, **attrs)
        return y.reshape(*y.shape[:2], y.shape[3])
    if len(slides) == 2:
        ksize = (1, 1, *(slide.size for slide in slides))
        return x.apply(op(ksize=ksize, **_attributes(slides), **attrs))
    y = x.move_axis(1, -1)
    for end in range(len(slides), 0, -2):  # two axes at a time, from the innermost out
        first = max(end - 2, 0)
        outer, image, inner = y.shape[: 1 + first], y.shape[1 + first : 1 + end], y.shape[1 + end :]
        pair = [Slide(), *slides[first:end]][-2:]
        y = y.reshape(dims.product(outer), *(1, *image)[-2:], dims.product(inner))
        ksize = (1, *(slide.size for slide in pair), 1)
        y = y.apply(op(ksize=ksize, **_attributes(pair, "NHWC"), **attrs))
        y = y.reshape(*outer, *y.shape[3 - len(image) : 3], *inner)
    return y.move_axis(-1, 1)


def max_pool_offsets(x: Term, maxima: Term, slides: Sequence[Slide]) -> Term:
    """For each window, the row-major offset within its image of the first maximum."""
    image = x.shape[2:]
    rank, pixels = len(image), dims.product(image)
    offsets, inside = [], []
    for axis, (slide, stride) in enumerate(zip(slides, strides_of(image), strict=True)):
        taps = slide.taps(x, maxima.shape[2 + axis])
        shape: list[Dim] = [1] * (2 * rank)
        shape[axis::rank] = taps.shape
        taps = taps.reshape(*shape)
        offsets.append(taps * stride)
        inside.append((taps >= 0) & (taps < image[axis]))
    offset = total(offsets)
    for condition in inside:
        offset = offset.where(condition, pixels)
    values = x.reshape(*x.shape[:2], pixels).take(offset.minimum(pixels - 1), 2)
    hit = values.equals(maxima.reshape(*maxima.shape, *[1] * rank))
    if is_float(x.dtype):
        hit = hit | values.apply(IsNan())
    places, count = maxima.shape[2:], dims.product(offset.shape[rank:])
    hits = (hit & (offset < pixels)).cast(FLOAT32).reshape(*maxima.shape, count)
    starts = (positions(x.b, dims.product(places)) * count).reshape(*places)
    return offset.reshape(offset.size).take(hits.apply(ArgMaxD(dimension=-1)) + starts, 0)
