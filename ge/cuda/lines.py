"""Kernels that work along one run of adjacent axes: reductions, softmax and the norms."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ge.cuda import formulas
from ge.cuda.card import Grid
from ge.cuda.plans import (
    C_TYPES,
    DOUBLE,
    FLOATS,
    SCRATCH_SIZE,
    THREADS,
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
)
from ge.ir.types import TensorType
from ge.ops import reductions as r
from ge.ops.base import Ints, Op
from ge.ops.checks import axis_span

_ITEM_BYTES = 16  # the most that a thread shares with its line
_MAX_PACKS = 8  # of a row, in the registers of one lane
_MAX_STEPS, _STEPS_OF_A_PART = 64, 16  # of a lane along its line, while multiprocessors are idle
_BLOCKS_EACH = 4  # on a multiprocessor

_COMBINATIONS: dict[type[Op], str] = {
    r.ReduceSumD: "(Wrapping<X>)x + y",
    r.ReduceMeanD: "x + y",
    r.ReduceProdD: "(Wrapping<X>)x * y",
    r.ReduceMaxD: "maximum(x, y)",
    r.ReduceMinD: "minimum(x, y)",
}


def _along(
    site: Site,
    name: str,
    passes: int,
    x: Tensor,
    axes: Ints,
    sizes: Sequence[Size] = (),
    **definitions: object,
) -> Launcher:
    """`passes` counts those of `kernels/lines.cuh`. With only one, a line stays in one block."""
    first, end = axis_span(axes, len(x.shape)) or (0, 0)
    length, inner = prod(x.shape[first:end]), prod(x.shape[end:])
    lines = prod(x.shape[:first]) * inner
    # More lanes while each has a few elements, but a warp should read neighbouring ones.
    most = THREADS // min(inner, WARP)
    lanes = 1 << max(min(most, ceil_div(length, 4)), 1).bit_length() - 1
    blocks, steps, parts = ceil_div(lines, THREADS // lanes), length // lanes, 1
    if passes > 1 and blocks < site.card.multiprocessors and steps > _MAX_STEPS:
        room = SCRATCH_SIZE // (_ITEM_BYTES * passes * lines)
        wanted = _BLOCKS_EACH * site.card.multiprocessors // blocks
        parts = min(wanted, steps // _STEPS_OF_A_PART, lanes * _STEPS_OF_A_PART, room)
    grid = Grid(blocks, THREADS, THREADS * _ITEM_BYTES, rows=parts)

    def launch(turn: int) -> Launcher:
        own = lines, length, inner, lanes, parts, turn, *sizes
        return site.kernel(name, grid, own, T=x.dtype, **definitions)

    launches = in_turn(*map(launch, range(passes if parts > 1 else 1)))
    return on_addresses(launches, lambda call: (*call.addresses, call.scratch))


def _reduces_a_span(op: r.Reduction, y: TensorType, x: TensorType) -> bool:
    dtypes = FLOATS if isinstance(op, r.ReduceMeanD) else C_TYPES
    return type(op) in _COMBINATIONS and x.dtype in dtypes and bool(axis_span(op.axes, x.rank))


@planner(r.Reduction, when=_reduces_a_span)
def plan_reduction(site: Site, op: r.Reduction, y: Tensor, x: Tensor) -> Launcher:
    starts = {r.ReduceMaxD: r.lowest(x.dtype), r.ReduceMinD: r.highest(x.dtype), r.ReduceProdD: 1}
    return _along(
        site,
        "reduce",
        2,
        x,
        op.axes,
        START=formulas.literal(starts.get(type(op), 0), x.dtype),
        COMBINE=_COMBINATIONS[type(op)],
        FINISH="x / length" if isinstance(op, r.ReduceMeanD) else "x",
    )


def _takes_numbers(op: Op, y: TensorType, x: TensorType) -> bool:
    return is_number(x.dtype)


@planner(r.ArgExtreme, when=_takes_numbers)
def plan_arg_extreme(site: Site, op: r.ArgExtreme, y: Tensor, x: Tensor) -> Launcher:
    return _along(site, "arg_extreme", 2, x, (op.dimension,), LARGEST=isinstance(op, r.ArgMaxD))


@planner(r.CumsumD, r.CumprodD, when=_takes_numbers)
def plan_cumulative(site: Site, op: r.Cumulative, y: Tensor, x: Tensor) -> Launcher:
    sizes, sums = (op.exclusive, op.reverse), isinstance(op, r.CumsumD)
    return _along(site, "cumulative", 1, x, (op.axis,), sizes, SUMS=sums)


@planner(r.Softmax, when=lambda op, y, x: y.dtype in FLOATS and bool(axis_span(op.axes, x.rank)))
def plan_softmax(site: Site, op: r.Softmax, y: Tensor, x: Tensor) -> Launcher:
    return _along(site, "softmax", 3, x, op.axes, LOGARITHM=isinstance(op, r.LogSoftmaxV2))


@planner(r.FusedLayerNorm, when=is_floating)
def plan_norm(site: Site, op: r.FusedLayerNorm, y: Tensor, x: Tensor, *_: Tensor) -> Launcher:
    axes = tuple(range(op.begin_norm_axis % len(x.shape), len(x.shape)))
    length = prod(x.shape[axes[0] :])
    width = site.vector(x.dtype, length)
    rows, packs = x.size // length, ceil_div(length, WARP * width)
    if packs > _MAX_PACKS or x.dtype == DOUBLE:
        return _along(site, "norm", 2 if op.rms else 3, x, axes, (op.epsilon,), RMS=op.rms)
    warps = 4 if rows > 4 * site.card.multiprocessors else 1
    grid, sizes = Grid(ceil_div(rows, warps), warps * WARP), (rows, length, op.epsilon)
    return site.kernel(
        "short_norm", grid, sizes, T=x.dtype, V=width, PACKS=packs, WARPS=warps, RMS=op.rms
    )
