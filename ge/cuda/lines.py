"""Kernels that work along one run of adjacent axes: reductions, softmax and the norms."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ge.cuda import formulas
from ge.cuda.card import Grid
from ge.cuda.plans import (
    C_TYPES,
    DOUBLE,
    FLOAT,
    FLOATS,
    HALF,
    SCRATCH_SIZE,
    THREADS,
    VECTOR_BYTES,
    WARP,
    Launcher,
    Site,
    Size,
    Tensor,
    ceil_div,
    in_turn,
    is_floating,
    is_number,
    on_addresses,
    planner,
    power_of_two,
    with_scratch,
)
from ge.ir.dims import provably_le
from ge.ir.types import DType, TensorType
from ge.ops import reductions as r
from ge.ops.base import Ints, Op
from ge.ops.checks import axis_span
from ge.ops.joined import GroupMoments

_ITEM_BYTES = 32  # the most that a thread shares with its line
_NEIGHBOURS = 128  # bytes that a warp should read from one place
_MAX_PACKS, _FEW_PACKS = 8, 4  # of a row, in the registers of one lane
_STEPS_OF_A_PASS, _STEPS_OF_A_PART = 8, 4  # of a lane along its line, that a launch is worth
_BLOCKS_EACH = 4  # on a multiprocessor
_SUMS_BYTES, _MOMENTS_THREADS = 16, 64

_COMBINATIONS: dict[type[Op], str] = {
    r.ReduceSumD: "(Wrapping<X>)x + y",
    r.ReduceMeanD: "x + y",
    r.ReduceProdD: "(Wrapping<X>)x * y",
    r.ReduceMaxD: "maximum(x, y)",
    r.ReduceMinD: "minimum(x, y)",
}


class _Lines(NamedTuple):
    """A tensor as [outer, length, inner]."""

    dtype: DType
    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, x: Tensor, axes: Ints) -> _Lines:
        first, end = axis_span(axes, len(x.shape)) or (0, 0)
        return cls(x.dtype, prod(x.shape[:first]), prod(x.shape[first:end]), prod(x.shape[end:]))

    def width(self, site: Site) -> int:
        """Of the packs along the innermost axis."""
        return site.vector(self.dtype, self.length if self.inner == 1 else self.inner)


def _along(
    site: Site,
    name: str,
    passes: int,
    x: _Lines,
    sizes: Sequence[Size] = (),
    width: int = 1,
    **definitions: object,
) -> Launcher:
    """`passes` counts those of `kernels/lines.cuh`. With only one, a line stays in one block."""
    length, inner = (x.length // width, 1) if x.inner == 1 else (x.length, x.inner // width)
    lines = x.outer * inner
    # More lanes while each has a few packs, but a warp should read neighbouring ones.
    most = THREADS // min(inner, WARP, _NEIGHBOURS // (width * x.dtype.itemsize))
    lanes = 1 << max(min(most, ceil_div(length, 2)), 1).bit_length() - 1
    blocks, parts = ceil_div(lines, THREADS // lanes), 1
    if passes > 1 and length // lanes > passes * _STEPS_OF_A_PASS:
        room = SCRATCH_SIZE // (_ITEM_BYTES * passes * lines)
        parts = min(_parts(site, blocks, length // lanes), lanes * _STEPS_OF_A_PART, room) or 1
    grid = Grid(blocks, THREADS, THREADS * _ITEM_BYTES, rows=parts)

    def launch(turn: int) -> Launcher:
        own = lines, length, inner, lanes, parts, turn, *sizes
        return site.kernel(name, grid, own, T=x.dtype, V=width, **definitions)

    launches = in_turn(*map(launch, range(passes if parts > 1 else 1)))
    return with_scratch(launches)


def _parts(site: Site, blocks: int, steps: int) -> int:
    """Into how many a line is cut, so that the card is full."""
    wanted = _BLOCKS_EACH * site.card.multiprocessors // blocks
    return max(min(wanted, steps // _STEPS_OF_A_PART), 1)


def _in_registers(
    site: Site,
    name: str,
    x: _Lines,
    is_steady: bool,
    sizes: Sequence[Size] = (),
    **definitions: object,
) -> Launcher | None:
    """For the rows that suit `kernels/short_rows.cuh`. Many of them take fewer lanes each, but
    rows whose length is not steady share a few kernels."""
    width = x.width(site)
    packs, are_many = x.length // width, x.outer > _BLOCKS_EACH * site.card.multiprocessors
    if x.inner > 1 or x.dtype == DOUBLE or packs > WARP * _MAX_PACKS:
        return None
    lanes = min(power_of_two(ceil_div(packs, _FEW_PACKS if are_many else 1)), WARP)
    each = ceil_div(packs, lanes)
    if not is_steady:
        lanes, each = WARP, 2 if packs <= 2 * WARP else _MAX_PACKS
    threads = WARP * (4 if are_many else 1)
    return site.kernel(
        name,
        Grid(ceil_div(x.outer, threads // lanes), threads),
        (x.outer, x.length, *sizes),
        T=x.dtype,
        V=width,
        LANES=lanes,
        PACKS=each,
        BLOCK=threads,
        **definitions,
    )


def _reduces_a_span(op: r.Reduction, y: TensorType, x: TensorType) -> bool:
    dtypes = FLOATS if isinstance(op, r.ReduceMeanD) else C_TYPES
    return type(op) in _COMBINATIONS and x.dtype in dtypes and bool(axis_span(op.axes, x.rank))


@planner(r.Reduction, when=_reduces_a_span)
def plan_reduction(site: Site, op: r.Reduction, y: Tensor, x: Tensor) -> Launcher:
    starts = {r.ReduceMaxD: r.lowest(x.dtype), r.ReduceMinD: r.highest(x.dtype), r.ReduceProdD: 1}
    lines = _Lines.of(x, op.axes)
    return _along(
        site,
        "reduce",
        2,
        lines,
        width=lines.width(site),
        ALONG=lines.inner == 1,
        START=formulas.literal(starts.get(type(op), 0), x.dtype),
        COMBINE=_COMBINATIONS[type(op)],
        FINISH="x / length" if isinstance(op, r.ReduceMeanD) else "x",
    )


def _takes_numbers(op: Op, y: TensorType, x: TensorType) -> bool:
    return is_number(x.dtype)


@planner(r.ArgExtreme, when=_takes_numbers)
def plan_arg_extreme(site: Site, op: r.ArgExtreme, y: Tensor, x: Tensor) -> Launcher:
    lines = _Lines.of(x, (op.dimension,))
    return _along(site, "arg_extreme", 2, lines, LARGEST=isinstance(op, r.ArgMaxD))


@planner(r.CumsumD, r.CumprodD, when=_takes_numbers)
def plan_cumulative(site: Site, op: r.Cumulative, y: Tensor, x: Tensor) -> Launcher:
    sizes, sums = (op.exclusive, op.reverse), isinstance(op, r.CumsumD)
    return _along(site, "cumulative", 1, _Lines.of(x, (op.axis,)), sizes, SUMS=sums)


@planner(r.Softmax, when=lambda op, y, x: y.dtype in FLOATS and bool(axis_span(op.axes, x.rank)))
def plan_softmax(site: Site, op: r.Softmax, y: Tensor, x: Tensor) -> Launcher:
    lines, logarithm = _Lines.of(x, op.axes), isinstance(op, r.LogSoftmaxV2)
    width = lines.width(site) if lines.inner == 1 else 1
    short = _in_registers(site, "short_softmax", lines, site.fixed, LOGARITHM=logarithm)
    return short or _along(site, "softmax", 3, lines, (), width, LOGARITHM=logarithm)


@planner(r.FusedLayerNorm, when=is_floating)
def plan_norm(site: Site, op: r.FusedLayerNorm, y: Tensor, x: Tensor, *_: Tensor) -> Launcher:
    rows = _Lines.of(x, tuple(range(op.begin_norm_axis % len(x.shape), len(x.shape))))
    short = _in_registers(site, "short_norm", rows, True, (op.epsilon,), RMS=op.rms)
    passes = 2 if op.rms else 3
    return short or _along(site, "norm", passes, rows, (op.epsilon,), rows.width(site), RMS=op.rms)


def _sums_fit(op: GroupMoments, y: TensorType, x: TensorType) -> bool:
    return x.dtype in (HALF, FLOAT) and provably_le(_SUMS_BYTES * x.shape[2], SCRATCH_SIZE)


@planner(GroupMoments, when=_sums_fit)
def plan_moments(site: Site, op: GroupMoments, y: Tensor, x: Tensor) -> Launcher:
    """Each run of images takes two launches, and the scratch has room for the sums between."""
    images, pixels, channels = x.shape
    width = site.vector(x.dtype, channels)
    columns = min(power_of_two(channels // width), _NEIGHBOURS // VECTOR_BYTES)
    across = ceil_div(channels // width, columns)
    room = SCRATCH_SIZE // (_SUMS_BYTES * channels)
    parts = min(_parts(site, images * across, pixels * columns // THREADS), room)
    run = room // parts

    def launch(first: int) -> Launcher:
        count, size = min(run, images - first), channels // op.groups
        grid = Grid(count * across, THREADS, THREADS * width * _SUMS_BYTES, rows=parts)
        sums = site.kernel(
            "channel_sums", grid, (pixels, channels, parts), T=x.dtype, V=width, COLUMNS=columns
        )
        grid = Grid(count * op.groups, _MOMENTS_THREADS, _MOMENTS_THREADS * _SUMS_BYTES)
        sizes = pixels, size, parts, images * channels
        moments = site.kernel("group_moments", grid, sizes, T=y.dtype, BLOCK=grid.threads)
        read, written = (
            first * channels * n for n in (pixels * x.dtype.itemsize, y.dtype.itemsize)
        )
        return in_turn(
            on_addresses(sums, lambda call: (call.addresses[0] + read, call.scratch)),
            on_addresses(moments, lambda call: (call.scratch, call.addresses[1] + written)),
        )

    return in_turn(*map(launch, range(0, images, run)))
