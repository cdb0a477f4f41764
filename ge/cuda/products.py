"""Matrix products and convolutions: the libraries' kernels and ours, whichever is faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

from ge.cuda import cublas, cudnn, depthwise, few_rows, tiles, tuning
from ge.cuda.card import Grid
from ge.cuda.plans import (
    FLOAT,
    FLOATS,
    HALF,
    THREADS,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    is_floating,
    is_number,
    on_addresses,
    planner,
)
from ge.cuda.pointwise import MAX_RANK, broadcast_strides, merge_axes
from ge.cuda.problems import Problem, Way
from ge.cuda.weights import is_depthwise
from ge.cuda.windows import Slide
from ge.ir.types import TensorType
from ge.ops.base import Ints
from ge.ops.products import BatchMatMulV2, FusedMatMul, WithEpilogue
from ge.ops.windows import FusedConv2D

_PLAIN_TILE = 32
_TILINGS = 8  # that are timed
# Below this many multiplications for each multiprocessor, a product's time is mostly latency, and
# the tiled kernel is the better guess. For a convolution that holds longer, in float32 always.
_SMALL = 1 << 19
_LONGER = {HALF: 4, FLOAT: 1 << 40}


def problem_of(op: WithEpilogue, y: Tensor, *inputs: Tensor | None) -> Problem:
    x, weights, bias, residual = inputs
    assert x is not None
    assert weights is not None
    n, slide, groups = y.shape[-1], None, 1
    if isinstance(op, FusedConv2D):
        slide, groups = Slide.of(op.window(weights.shape), x, y), op.groups
        slide = None if slide.is_pixelwise and groups == 1 else slide
    epilogue = bias is not None, residual is not None, op.activation_op
    return Problem(y.dtype, y.size // n, n, weights.size // n, *epilogue, slide, groups)


def ways_of(site: Site, p: Problem) -> Iterator[Way]:
    """Best guess first. The libraries are asked only when their turn comes."""
    tilings = tiles.ways(site, p, _TILINGS)
    limit = _SMALL * (_LONGER.get(p.dtype, 1) if p.slide else 1)
    is_small = p.m * max(p.n, tiles.TILES[0].n) * p.k < limit * site.card.multiprocessors
    yield from few_rows.ways(site, p)
    yield from tilings if is_small else ()
    yield from cublas.ways(site, p)
    yield from cudnn.ways(site, p)
    yield from () if is_small else tilings
    if not tilings:
        width = p.n // p.groups
        groups = [(p.groups, p.channels // p.groups, width * p.k, width)]
        yield Way("plain", partial(_plain, site, p, (p.channels, 1, p.k, 1), groups))


@planner(FusedMatMul, FusedConv2D, when=is_floating)
def plan_product(site: Site, op: WithEpilogue, y: Tensor, *inputs: Tensor | None) -> Launcher:
    p = problem_of(op, y, *inputs)
    keeps_apart = isinstance(op, FusedConv2D) and inputs[1] and is_depthwise(op, inputs[1].shape)
    ways = depthwise.ways(site, p) if keeps_apart else ways_of(site, p)
    if not site.fixed:
        return tuning.first_usable(ways)
    return tuning.fastest(site.card, repr(p), list(ways), p.operand_bytes)


def _plain(site: Site, p: Problem, strides: Ints, batches: Sequence[Ints]) -> Launcher:
    """`strides` are those of a row and of k, in x and then in the weights. Each batch axis is a
    size, and its strides in x, the weights and y."""
    n = p.n // p.groups
    blocks = prod(size for size, *_ in batches)
    blocks *= ceil_div(p.m, _PLAIN_TILE) * ceil_div(n, _PLAIN_TILE)
    batch_sizes = (size for axis in batches for size in axis)
    return site.kernel(
        "plain_product",
        Grid(blocks, THREADS, 2 * _PLAIN_TILE * (_PLAIN_TILE + 1) * 8),
        (p.m, n, p.k, *strides, p.n, *batch_sizes, *(p.slide or Slide()).sizes),
        T=p.dtype,
        RANK=len(batches),
        CONVOLUTION=bool(p.slide),
        ACTIVATION=p.formula,
    )


def _multiplies_numbers(op: BatchMatMulV2, y: TensorType, *inputs: TensorType) -> bool:
    return is_number(y.dtype) and y.rank <= MAX_RANK


@planner(BatchMatMulV2, when=_multiplies_numbers)
def plan_batches(site: Site, op: BatchMatMulV2, y: Tensor, a: Tensor, b: Tensor) -> Launcher:
    *outer, m, n = y.shape
    p = Problem(y.dtype, m, n, k := a.shape[-2 if op.adj_x1 else -1])
    steps = [broadcast_strides(x, len(y.shape))[:-2] for x in (a, b, y)]
    sizes, (a_steps, b_steps, y_steps) = merge_axes(tuple(outer), steps)
    ways = []
    if len(sizes) == 1 and y.dtype in FLOATS:
        batch = cublas.Batch(sizes[0], a_steps[0], b_steps[0], op.adj_x1, not op.adj_x2)
        ways = cublas.ways(site, p, batch)
    strides = (*((1, m) if op.adj_x1 else (k, 1)), *((k, 1) if op.adj_x2 else (1, n)))
    batches = list(zip(sizes, a_steps, b_steps, y_steps, strict=True))
    launcher = tuning.first_usable(
        [*ways, Way("plain", partial(_plain, site, p, strides, batches))]
    )
    return on_addresses(launcher, lambda call: (*call.addresses[:2], 0, 0, call.addresses[2]))
