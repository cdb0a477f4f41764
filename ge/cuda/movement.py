"""Kernels that move elements of any dtype as bits, and those that write integers."""

from __future__ import annotations

from itertools import accumulate
from math import prod

from ge.cuda.card import Grid
from ge.cuda.plans import (
    C_TYPES,
    THREADS,
    VECTOR_BYTES,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    divisors,
    in_turn,
    index_type,
    on_addresses,
    planner,
    unsigned,
    with_fault,
)
from ge.cuda.pointwise import is_movable
from ge.ir.dims import concrete
from ge.ir.types import TensorType
from ge.ops.movement import ConcatD, GatherElements, GatherV2D, PadV3D, RangeD
from ge.ops.structure import DimValues

MAX_PARTS, MAX_VALUES = 64, 256  # of one launch
_SMALL_UNITS = 4  # that a thread gathers


@planner(ConcatD, when=is_movable)
def plan_concat(site: Site, op: ConcatD, y: Tensor, *parts: Tensor) -> Launcher:
    axis = op.concat_dim % len(y.shape)
    rows, lengths = prod(y.shape[:axis]), [prod(part.shape[axis:]) for part in parts]
    unit, unit_type = site.unit(y.dtype, *lengths)
    widths = [length // unit for length in lengths]
    spans = list(zip(accumulate(widths, initial=0), widths, strict=False))

    def some_parts(first: int) -> Launcher:
        chosen = spans[first : first + MAX_PARTS]
        blocks, sizes = 0, [rows, sum(widths)]
        for start, width in chosen:
            sizes += blocks, start, *divisors(width)
            blocks += ceil_div(rows * width, THREADS)
        grid, index = Grid(max(blocks, 1), THREADS), index_type(y.size // unit)
        kernel = site.kernel("concat", grid, sizes, T=unit_type, Index=index, PARTS=len(chosen))
        end = first + len(chosen)
        return on_addresses(kernel, lambda call: (*call.addresses[first:end], call.addresses[-1]))

    return in_turn(*map(some_parts, range(0, len(parts), MAX_PARTS)))


def _pads_with_constant(op: PadV3D, y: TensorType, *inputs: TensorType) -> bool:
    return op.mode == "constant" and y.rank > 0 and is_movable(op, y)


@planner(PadV3D, when=_pads_with_constant)
def plan_pad(site: Site, op: PadV3D, y: Tensor, x: Tensor, fill: Tensor) -> Launcher:
    axes = zip(y.shape, concrete(op.paddings[::2]), x.shape, x.strides, strict=True)
    return site.per_element(
        "pad",
        y.size,
        (y.size, *(size for axis in axes for size in axis)),
        T=unsigned(y.dtype.itemsize),
        V=site.vector(y.dtype, y.shape[-1]),
        RANK=len(y.shape),
    )


def _gathers_along_one_axis(
    op: GatherV2D | GatherElements, y: TensorType, x: TensorType, indices: TensorType
) -> bool:
    if isinstance(op, GatherV2D):
        return is_movable(op, y)
    others = (axis for axis in range(x.rank) if axis != op.dim % x.rank)
    return is_movable(op, y) and all(x.shape[axis] == y.shape[axis] for axis in others)


@planner(GatherV2D, GatherElements, when=_gathers_along_one_axis)
def plan_gather(
    site: Site, op: GatherV2D | GatherElements, y: Tensor, x: Tensor, indices: Tensor
) -> Launcher:
    if isinstance(op, GatherV2D):
        axis, picks, wraps = op.axis % len(x.shape), indices.size, op.negative_index_support
    else:
        axis, picks, wraps = op.dim % len(x.shape), y.shape[op.dim], True
    size, inner, by_element = x.shape[axis], x.strides[axis], isinstance(op, GatherElements)
    unit, unit_type = site.unit(y.dtype, 1 if by_element else inner)
    kernel = site.per_element(
        "gather",
        y.size // unit,
        (y.size // unit, size, -size if wraps else 0, *divisors(picks, inner // unit)),
        V=1 if unit * y.dtype.itemsize == VECTOR_BYTES else _SMALL_UNITS,
        T=unit_type,
        Position=indices.dtype,
        BY_ELEMENT=by_element,
    )
    return with_fault(kernel)


def _are_integers(op: RangeD | DimValues, y: TensorType) -> bool:
    few = isinstance(op, RangeD) or len(op.values) <= MAX_VALUES
    return few and y.dtype in C_TYPES and y.dtype.kind in "iub"


@planner(RangeD, DimValues, when=_are_integers)
def plan_integers(site: Site, op: RangeD | DimValues, y: Tensor) -> Launcher:
    listed = isinstance(op, DimValues)
    values = concrete(op.values if isinstance(op, DimValues) else (op.start, op.delta))
    assert not listed or len(values) == y.size
    return site.per_element("integers", y.size, (y.size, *values), T=y.dtype, COUNT=listed * y.size)
