"""Transposed convolution of any rank, as ordinary ones. Tensors are [N, C, *spatial]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ops.compose.terms import Term, concat, stack
from ge.ops.compose.windows import Slide, convolve

# Beyond these, the products that a transposed convolution saves would not repay joining its parts.
MIN_SPLIT_INPUTS, MAX_SPLIT_TAPS = 32, 3
# With fewer groups, a phase by itself would not fill a vector.
MIN_GROUPS_APART, MAX_PHASES_APART = 8, 16


def convolve_transposed(
    x: Term, weights: Term, bias: Term | None, slides: Sequence[Slide], groups: int = 1
) -> Term:
    """The weights are [inputs, outputs / groups, *window]. Pads crop, and negative ones extend.

    Each phase of the stride is an ordinary convolution of x, so no product with an inserted zero
    is spent.
    """
    filters = _filters_by_phase(weights, slides, groups)
    pairs = zip(x.shape[2:], slides, strict=True)
    image = [(n - 1) * s.stride + s.reach - s.before - s.after for n, s in pairs]
    if _suits_phases_apart(weights.shape, slides, groups):
        return _cut(_phases_apart(x, filters, bias, slides, image), [0] * len(image), image)
    starts = [slide.before for slide in slides]
    if bias is None or all(dims.provably_le(0, n) for s in slides for n in (s.before, s.after)):
        return _cut(_phases_together(x, filters, bias, slides), starts, image)
    y = _cut(_phases_together(x, filters, None, slides), starts, image)
    return y + bias.reshape(y.shape[1], *[1] * len(image))  # also where a pad extends it


def _cut(y: Term, starts: Sequence[Dim], image: Sequence[Dim]) -> Term:
    """A part of y, whose channels are last. Zeros lie around it."""
    axes = enumerate(zip(starts, image, strict=True), 1)
    y = y.pad({axis: (-start, start + size - y.shape[axis]) for axis, (start, size) in axes})
    return y.move_axis(-1, 1)


def _suits_phases_apart(weights: Shape, slides: Sequence[Slide], groups: int) -> bool:
    phases = math.prod(slide.stride for slide in slides)
    depthwise = weights[:2] == (groups, 1) and groups >= MIN_GROUPS_APART
    # Each phase then starts at the first pixel of x.
    small_pads = (
        isinstance(s.before, int) and 0 <= s.before <= max(s.reach - s.stride, 0) for s in slides
    )
    return phases <= (MAX_PHASES_APART if depthwise else 1) and all(small_pads)


def _phases_apart(
    x: Term, filters: Term, bias: Term | None, slides: Sequence[Slide], image: Sequence[Dim]
) -> Term:
    """Channels last, from the first output on. A convolution for each phase keeps the groups."""
    rank, (groups,) = len(slides), dims.concrete(filters.shape[:1])

    def interleaved(x: Term, filters: Term, chosen: list[Slide]) -> Term:
        if (axis := len(chosen)) == rank:
            return _convolve_flat(x, filters, bias, chosen, groups)
        slide, most = slides[axis], filters.shape[axis - rank]
        places = dims.maximum(dims.ceil_div(image[axis], slide.stride), 1)
        parts = []
        for first in range(slide.stride):
            shift, phase = divmod(first + dims.concrete((slide.before,))[0], slide.stride)
            taps = max(len(range(phase, slide.reach, slide.stride)), 1)
            after = places + shift - x.shape[2 + axis]
            seen = x.pad({2 + axis: (0, dims.minimum(after, 0))})
            own = filters.at(1, phase).slice(axis - rank, most - taps, most)
            window = Slide(taps, before=taps - 1 - shift, after=dims.maximum(after, 0))
            parts.append(interleaved(seen, own, [*chosen, window]))
        shape = list(parts[0].shape)
        shape[1 + axis] *= slide.stride
        return stack(parts, 2 + axis).reshape(*shape)

    return interleaved(x, filters, [])


def _phases_together(x: Term, filters: Term, bias: Term | None, slides: Sequence[Slide]) -> Term:
    """Channels last, without the pads. One convolution computes all the phases as channels."""
    rank, (groups,) = len(slides), dims.concrete(filters.shape[:1])
    *strides, share, inputs = filters.shape[1:-rank]
    full = [Slide(n, 1, 1, n - 1, n - 1) for n in dims.concrete(filters.shape[-rank:])]
    biases = bias and bias.reshape(groups, *[1] * rank, share).broadcast(groups, *strides, share)
    if groups == 1 and dims.provably_le(MIN_SPLIT_INPUTS, inputs):
        y = _convolve_phases(x, filters.at(0, 0), biases and biases.at(0, 0), slides, full)
    else:
        y = _convolve_flat(x, filters, biases, full, groups)
    batch, *places = y.shape[: 1 + rank]
    if groups > 1:  # apart, so that a volume's shuffle stays within the copy kernel's rank
        y = y.reshape(batch, *places, groups, dims.product(strides), share).move_axis(-3, -2)
    interleaved = (axis for i in range(1, 1 + rank) for axis in (i, rank + i))
    y = y.reshape(batch, *places, *strides, groups * share).transpose(0, *interleaved, 1 + 2 * rank)
    return y.reshape(batch, *(n * s for n, s in zip(places, strides, strict=True)), groups * share)


def _convolve_flat(
    x: Term, filters: Term, biases: Term | None, slides: Sequence[Slide], groups: int = 1
) -> Term:
    """Channels last, from filters [*outputs, inputs, *taps] and biases [*outputs]."""
    first = -1 - len(slides)
    outputs = dims.product(filters.shape[:first])
    flat = filters.reshape(outputs, *filters.shape[first:])
    return convolve(x, flat, biases and biases.reshape(outputs), slides, groups).move_axis(1, -1)


def _convolve_phases(
    x: Term,
    filters: Term,
    biases: Term | None,
    slides: Sequence[Slide],
    full: list[Slide],
    axis: int = 0,
) -> Term:
    """[N, *places, *phases, outputs], from filters [*phases, outputs, inputs, *taps].

    Where the stride does not divide the window, the later phases have a tap less, and so they get
    a convolution of their own.
    """
    rank = len(slides)
    if axis == rank:
        y = _convolve_flat(x, filters, biases, full)
        return y.reshape(*y.shape[:-1], *filters.shape[: rank + 1])
    taps, stride = full[axis].size, slides[axis].stride
    longer = slides[axis].reach % stride
    if not longer or not 1 < taps <= MAX_SPLIT_TAPS or rank > 3:
        return _convolve_phases(x, filters, biases, slides, full, axis + 1)
    shorter = [*full[:axis], Slide(taps - 1, 1, 1, taps - 2, taps - 1), *full[axis + 1 :]]

    def part(begin: int, end: int, window: list[Slide]) -> Term:
        own = filters.slice(axis, begin, end).slice(rank + 2 + axis, taps - window[axis].size, taps)
        return _convolve_phases(
            x, own, biases and biases.slice(axis, begin, end), slides, window, axis + 1
        )

    return concat([part(0, longer, full), part(longer, stride, shorter)], 1 + rank + axis)


def _filters_by_phase(weights: Term, slides: Sequence[Slide], groups: int) -> Term:
    """[groups, *phases, outputs / groups, inputs / groups, *taps]"""
    inputs, share = weights.shape[:2]
    rank = len(slides)
    weights.require_at_least(groups, 1, "the number of groups")
    split: list[Dim] = []
    for axis, slide in enumerate(slides, 2):
        if slide.dilation > 1:
            spread = weights.unsqueeze(axis + 1).pad({axis + 1: (0, slide.dilation - 1)})
            shape = weights.shape
            weights = spread.reshape(*shape[:axis], slide.size * slide.dilation, *shape[axis + 1 :])
        taps = dims.ceil_div(slide.reach, slide.stride)
        weights = weights.pad({axis: (0, taps * slide.stride - weights.shape[axis])})
        split += taps, slide.stride
    window, phases = split[::2], split[1::2]
    # In two steps, so that a volume's transposes stay within the copy kernel's rank.
    weights = weights.reshape(inputs * share, *split)
    weights = weights.transpose(0, *range(2, 1 + 2 * rank, 2), *range(1, 2 * rank, 2))
    weights = weights.reshape(groups, inputs // groups, share, *map(dims.product, (phases, window)))
    weights = weights.transpose(0, 3, 2, 1, 4).flip(4)
    return weights.reshape(groups, *phases, share, inputs // groups, *window)
