"""The ways of running `kernels/depthwise.cu`, best guess first."""

from __future__ import annotations

from functools import partial

from ge.cuda.card import Grid
from ge.cuda.plans import THREADS, Launcher, Site, ceil_div, divisors, index_type
from ge.cuda.problems import Problem, Way

_MOST_TAPS, _MOST_STEP = 9, 4  # of a row of the filter, and between its cells, in registers
_SHAPES = (4, 4), (4, 2), (2, 1)  # the channels and the pixels of a thread
_FOR_WIDE_FILTERS = (4, 8)
_BUSY = 256  # threads for each multiprocessor


def ways(site: Site, p: Problem) -> list[Way]:
    """A thread that takes more pixels loads fewer for each, but there must be enough threads."""
    assert p.slide is not None
    widest = site.vector(p.dtype, p.n)
    slides = max(p.slide.stride[1], p.slide.dilation[1]) <= _MOST_STEP
    shapes = [*_SHAPES, *[_FOR_WIDE_FILTERS] * (p.slide.size[1] > 3)]
    shapes = [(min(width, widest), across if slides else 1) for width, across in shapes]
    busy = _BUSY * site.card.multiprocessors
    shapes = sorted(dict.fromkeys(shapes), key=lambda shape: -min(_threads(p, *shape), busy))
    return [Way(f"depthwise {v}x{n}", partial(_build, site, p, v, n)) for v, n in shapes]


def _threads(p: Problem, width: int, across: int) -> int:
    assert p.slide is not None
    rows, columns = p.slide.result
    return p.images * rows * ceil_div(columns, across) * (p.n // width)


def _build(site: Site, p: Problem, width: int, across: int) -> Launcher:
    assert p.slide is not None
    slide, threads = p.slide, _threads(p, width, across)
    (rows, columns), dilation = slide.result, slide.dilation[1]
    turns = slide.size[1] if dilation > _MOST_STEP else ceil_div(slide.size[1], _MOST_TAPS)
    taps = ceil_div(slide.size[1], turns)
    digits = p.n // width, ceil_div(columns, across), rows
    return site.kernel(
        "depthwise",
        site.spread(Grid(ceil_div(threads, THREADS), THREADS)),
        (threads, *divisors(*digits), *slide.sizes),
        Index=index_type(max(p.operand_bytes) // p.dtype.itemsize),
        T=p.dtype,
        V=width,
        HEIGHT=slide.size[0],
        WIDTH=slide.size[1],
        TAPS=taps,
        ACROSS=across,
        STRIDE=slide.stride[1] if across > 1 else 1,
        DILATION=dilation if taps > 1 else 1,
        ACTIVATION=p.formula,
    )
