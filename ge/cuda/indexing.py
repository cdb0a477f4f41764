"""Kernels that rank elements, or write them at given positions."""

from __future__ import annotations

from math import prod

from ge.cuda import formulas
from ge.cuda.card import Grid
from ge.cuda.plans import (
    C_TYPES,
    SCRATCH_SIZE,
    THREADS,
    WARP,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    in_turn,
    index_type,
    is_number,
    on_addresses,
    planner,
    power_of_two,
)
from ge.cuda.pointwise import is_movable, plan_copy
from ge.ir.types import TensorType
from ge.ops import elementwise as ew
from ge.ops.indexing import ArgTopKD, ScatterRows
from ge.ops.structure import Identity

# A line is read once for each 1024 results, so a fixed k above this is left to the host.
MAX_RANKED = 1 << 16
CLAIMED_ROWS = SCRATCH_SIZE // 8  # at a time
_ROOM, _ENTRY_BYTES = 4096, 16  # of a block that ranks
_FORGET, _CLAIM, _WRITE = range(3)
_WARPS_EACH = 8  # on a multiprocessor. More would only read the indices more often.
_COMBINERS = {"add": ew.Add(), "mul": ew.Mul(), "max": ew.Maximum(), "min": ew.Minimum()}


def _ranks_numbers(op: ArgTopKD, y: TensorType, x: TensorType) -> bool:
    too_many = isinstance(op.k, int) and op.k > MAX_RANKED
    return is_number(x.dtype) and not too_many


@planner(ArgTopKD, when=_ranks_numbers)
def plan_top_k(site: Site, op: ArgTopKD, y: Tensor, x: Tensor) -> Launcher:
    length, k, inner = x.shape[op.dim], y.shape[op.dim], x.strides[op.dim]
    entries = min(power_of_two(length), _ROOM)
    return site.kernel(
        "top_k",
        Grid(y.size // k, THREADS, _ENTRY_BYTES * (1 + entries)),
        (length, inner, k),
        T=x.dtype,
        Index=index_type(length),
        ROOM=_ROOM,
        LARGEST=op.largest,
    )


def _scatters(op: ScatterRows, y: TensorType, *inputs: TensorType) -> bool:
    combines = op.reduction in _COMBINERS and y.dtype in C_TYPES
    return is_movable(op, y) and (op.reduction == "none" or combines)


@planner(ScatterRows, when=_scatters)
def plan_scatter(
    site: Site, op: ScatterRows, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor
) -> Launcher:
    copy = plan_copy(site, Identity(), y, x)
    copy = on_addresses(copy, lambda call: (call.addresses[0], call.addresses[-1]))
    if not indices.size:
        return copy
    if op.reduction != "none":
        return in_turn(copy, _combine(site, op, y, indices))
    firsts = range(0, y.shape[0], CLAIMED_ROWS)
    phases = _FORGET, _CLAIM, _WRITE
    return in_turn(copy, *(_overwrite(site, y, indices, x, p) for x in firsts for p in phases))


def _overwrite(site: Site, y: Tensor, indices: Tensor, first_row: int, phase: int) -> Launcher:
    unit, unit_type = site.unit(y.dtype, row_size := prod(y.shape[1:]))
    inner = row_size // unit if phase == _WRITE else 1
    count = indices.size * inner
    sizes = phase, count, inner, y.shape[0], first_row, first_row + CLAIMED_ROWS
    kernel = site.per_element("scatter", count, sizes, T=unit_type, Position=indices.dtype)
    return on_addresses(kernel, lambda c: (*c.addresses[1:], c.scratch, c.fault, c.tag))


def _combine(site: Site, op: ScatterRows, y: Tensor, indices: Tensor) -> Launcher:
    rows, inner = y.shape[0], prod(y.shape[1:])
    across = ceil_div(inner, WARP)
    owners = min(rows, indices.size, ceil_div(_WARPS_EACH * site.card.multiprocessors, across))
    kernel = site.kernel(
        "ordered_scatter",
        Grid(ceil_div(owners * across * WARP, THREADS), THREADS),
        (indices.size, inner, rows, owners),
        T=y.dtype,
        Position=indices.dtype,
        COMBINE=formulas.apply(_COMBINERS[op.reduction], y.dtype, "x", "y"),
    )
    return on_addresses(kernel, lambda call: (*call.addresses[1:], call.fault, call.tag))
