"""Chains of elementwise operators, and the copies that are such a chain of none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge.cuda import formulas
from ge.cuda.card import Grid
from ge.cuda.plans import (
    C_TYPES,
    THREADS,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    planner,
    require_inside,
    unsigned,
)
from ge.ir.dims import concrete
from ge.ir.types import DType, TensorType
from ge.ops.base import Ints, Op
from ge.ops.checks import Checks
from ge.ops.elementwise import Elementwise, FusedElementwise, as_chain
from ge.ops.movement import BroadcastToD, StridedSliceD, TransposeD
from ge.ops.structure import Identity
from ge.ops.variables import Update

MAX_INPUTS, MAX_STEPS, MAX_RANK = 16, 64, 16  # which keeps the args under a launch's limit
_TILE = 32


class Source(NamedTuple):
    dtype: DType
    strides: Ints  # for each axis of the result


def broadcast_strides(x: Tensor, rank: int) -> Ints:
    own = (0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True))
    return (0,) * (rank - len(x.shape)) + tuple(own)


def merge_axes(shape: Ints, strides: Sequence[Ints]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes, and at least one, that walk all the operands in the same order."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if sizes and all(kept[-1] == own[axis] * size for kept, own in pairs):
            size *= sizes.pop()
            for kept in merged:
                kept.pop()
        sizes.append(size)
        for kept, own in pairs:
            kept.append(own[axis])
    return (sizes, merged) if sizes else ([1], [[0] for _ in strides])


def _launcher(
    site: Site, y: Tensor, sources: Sequence[Source], formula: str, offset: int = 0
) -> Launcher:
    sizes, strides = merge_axes(y.shape, [source.strides for source in sources])
    widest = max(y.dtype, *(x.dtype for x in sources), key=lambda dtype: dtype.itemsize)
    outer = (stride for own in strides if own[-1] for stride in own[:-1])
    in_runs = all(own[-1] in (0, 1) for own in strides)
    fetches = (
        f"const auto x{i} = fetch<{C_TYPES[x.dtype]}, {int(own[-1] != 0)}>(a.x[{i}], at[{i}]);"
        for i, (x, own) in enumerate(zip(sources, strides, strict=True))
    )
    return site.per_element(
        "pointwise",
        y.size,
        (y.size, offset, *sizes, *(stride for own in strides for stride in own)),
        T=y.dtype,
        V=site.vector(widest, sizes[-1], offset, *outer) if in_runs else 1,
        RANK=len(sizes),
        INPUTS=len(sources),
        FETCH_INPUTS=" ".join(fetches),
        FORMULA=formula,
    )


def _chain_of(op: Op, inputs: Sequence[TensorType | Tensor]) -> FusedElementwise:
    return op.as_chain(inputs[0].dtype) if isinstance(op, Update) else as_chain(op, len(inputs))


def fits(op: Op, y: TensorType, *inputs: TensorType) -> bool:
    chain = _chain_of(op, inputs)
    if not 0 < len(inputs) <= MAX_INPUTS or len(chain.steps) > MAX_STEPS or y.rank > MAX_RANK:
        return False
    dtypes = [x.dtype for x in chain.step_types(Checks(), *inputs)]
    return all(dtype in C_TYPES for dtype in dtypes) and all(
        formulas.has_formula(step, result, [dtypes[arg] for arg in args])
        for (step, args), result in zip(chain.steps, dtypes[len(inputs) :], strict=True)
    )


@planner(Elementwise, FusedElementwise, Update, when=fits)
def plan_chain(site: Site, op: Op, y: Tensor, *inputs: Tensor) -> Launcher:
    chain = _chain_of(op, inputs)
    dtypes = [x.dtype for x in chain.step_types(Checks(), *(TensorType(*x) for x in inputs))]
    values = [f"x{i}.at[lane]" for i in range(len(inputs))]
    for (step, args), dtype in zip(chain.steps, dtypes[len(inputs) :], strict=True):
        values.append(formulas.step(step, dtype, [(f"v{arg}", dtypes[arg]) for arg in args]))
    lines = (f"const {formulas.wide(dtypes[i])} v{i} = {value};" for i, value in enumerate(values))
    formula = f"{' '.join(lines)} y.at[lane] = (T)v{len(values) - 1};"
    sources = [Source(x.dtype, broadcast_strides(x, len(y.shape))) for x in inputs]
    for x, source in zip(inputs, sources, strict=True):
        require_inside(x, 0, y.shape, source.strides)
    return _launcher(site, y, sources, formula)


def is_movable(op: Op, y: TensorType, *inputs: TensorType) -> bool:
    return y.dtype.itemsize in (1, 2, 4, 8) and not y.dtype.hasobject and y.rank <= MAX_RANK


@planner(Identity, TransposeD, StridedSliceD, BroadcastToD, when=is_movable)
def plan_copy(site: Site, op: Op, y: Tensor, x: Tensor) -> Launcher:
    offset, strides = 0, broadcast_strides(x, len(y.shape))
    if isinstance(op, TransposeD):
        strides = tuple(x.strides[axis] for axis in op.perm)
    elif isinstance(op, StridedSliceD):
        offset = sum(at * stride for at, stride in zip(concrete(op.begin), x.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(op.strides, x.strides, strict=True))
    require_inside(x, offset, y.shape, strides)
    bits = unsigned(y.dtype.itemsize)
    y, formula = Tensor(bits, y.shape), "y.at[lane] = x0.at[lane];"
    in_tiles = _transposer(site, y, strides, offset)
    return in_tiles or _launcher(site, y, [Source(bits, strides)], formula, offset)


def _transposer(site: Site, y: Tensor, strides: Ints, offset: int) -> Launcher | None:
    """For a copy whose neighbouring results lie far apart in its input, if they fill its tiles."""
    sizes, (x_steps, y_steps) = merge_axes(y.shape, (strides, y.strides))
    *batch, (columns, x_column, _) = zip(sizes, x_steps, y_steps, strict=True)
    if x_column in (0, 1) or 1 not in x_steps:
        return None
    rows, _, y_row = batch.pop(x_steps.index(1))
    if min(rows, columns) < _TILE // 2:
        return None
    batch = batch or [(1, 0, 0)]
    blocks = y.size // (rows * columns) * ceil_div(rows, _TILE) * ceil_div(columns, _TILE)
    return site.kernel(
        "transpose",
        Grid(blocks, THREADS, _TILE * (_TILE + 1) * y.dtype.itemsize),
        (offset, rows, columns, y_row, x_column, *(size for axis in batch for size in axis)),
        T=y.dtype,
        RANK=len(batch),
    )
