"""Fused attention.

These are our own kernels, not cuDNN's, which would compile anew for every length, and which take
neither float32 nor a float32 mask.
"""

from __future__ import annotations

from typing import NamedTuple

from ge.cuda.card import Grid
from ge.cuda.plans import (
    FLOAT,
    HALF,
    THREADS,
    VECTOR_BYTES,
    WARP,
    Build,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    in_turn,
    planner,
    power_of_two,
    require_inside,
    with_scratch,
)
from ge.cuda.pointwise import broadcast_strides
from ge.errors import ModelError, UnsupportedError
from ge.ir.dims import concrete
from ge.ir.types import TensorType
from ge.ops.base import Ints
from ge.ops.products import MAX_HEAD_SIZE, FusedAttention

MAX_LENGTH = 2**30  # the kernels count rows in 32 bits
_WARPS = 4
_ROWS = 4  # queries of a block, in the kernel that takes any head
_MAX_PACKS, _KEYS_AT_ONCE = 8, 4  # in the registers of a lane, for a single query
_TEAM, _MAX_SUMS = 8, 16  # lanes for a query in float32, and the packs that each can hold
_FLOAT_KEYS = 64  # of a tile, unless the values are wide
_MOST_SHARERS = 4  # heads of a block that has a single query
_FEW_SWEEPS, _MOST_PARTS = 2, 32  # over its keys
_MAX_COLUMNS = 128  # of the values, that a block on the tensor cores sums
_KEY_TILES = 64, 32, 16  # the first that fits in shared memory
_HALVES, _FLOATS = 8, 4  # that move as one


class _Shape(NamedTuple):
    heads: int  # of the whole batch
    queries: int
    keys: int
    head_size: int
    value_size: int


def _fits(op: FusedAttention, y: TensorType, *inputs: TensorType | None) -> bool:
    sizes = op.head_size, op.value_size
    small = all(isinstance(size, int) and 0 < size <= MAX_HEAD_SIZE for size in sizes)
    return small and y.dtype in (HALF, FLOAT)


@planner(FusedAttention, when=_fits)
def plan_attention(
    site: Site,
    op: FusedAttention,
    y: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *masks: Tensor | None,
) -> Launcher:
    batch, queries, heads, value_size = y.shape
    keys, head_size = concrete((op.kv_length, op.head_size))
    views = [concrete(view) for view in (op.q_view, op.k_view, op.v_view)]
    views += [(0, *broadcast_strides(x, 4)) if x else (0,) * 5 for x in masks]
    if keys < 0 or list(map(len, views)) != [4, 4, 4, *[5] * len(masks)]:
        raise ModelError("its views or its mask do not describe batches of heads of rows")
    if max(queries, keys) > MAX_LENGTH:
        raise UnsupportedError(f"a sequence on CUDA may have at most {MAX_LENGTH} rows")
    groups = heads // op.heads_per_key
    shapes = [(heads, queries, head_size), (groups, keys, head_size), (groups, keys, value_size)]
    shapes += [(heads, queries, keys)] * len(masks)
    for i, (x, own) in enumerate(zip((q, k, v, *masks), shapes, strict=True)):
        offset, *strides = views[i]
        if x:
            require_inside(x, offset, (batch, *own), (*strides, 1)[:4])
        # An axis of one element may have any stride, which must not count as misalignment.
        views[i] = (offset, *(s * (n != 1) for n, s in zip((batch, *own), strides, strict=False)))
    sizes = (heads, queries, keys, op.zero_nan_rows, *(n for view in views for n in view), op.scale)
    common = {
        "T": y.dtype,
        "Mask": masks[0].dtype if masks[0] else FLOAT,
        "MASKED": bool(masks[0]),
        "SELECTS": len(masks) > 1,
        "HEAD_SIZE": head_size,
        "VALUE_SIZE": value_size,
        "HEADS_PER_KEY": op.heads_per_key,
    }

    def kernel(name: str, grid: Grid, parts: int = 1, **definitions: object) -> Launcher:
        launcher = site.kernel(name, grid, (parts, *sizes), **common, **definitions)
        return with_scratch(launcher)

    shape = _Shape(batch * heads, queries, keys, head_size, value_size)
    width = site.vector(y.dtype, head_size, value_size, *views[0], *views[1], *views[2])
    if queries == 1 and max(head_size, value_size) <= _MAX_PACKS * WARP * width:
        return _single_query(site, kernel, shape, width, op.heads_per_key)
    in_tiles = _on_tensor_cores if y.dtype == HALF else _in_float_tiles
    moves_in_vectors = width * y.dtype.itemsize == VECTOR_BYTES
    if keys and moves_in_vectors and (launcher := in_tiles(site, kernel, shape, views[3])):
        return launcher
    floats = _ROWS * (head_size + _WARPS * (WARP + 2 + WARP * ceil_div(value_size, WARP)))
    grid = Grid(shape.heads * ceil_div(queries, _ROWS), WARP * _WARPS, 4 * floats + 16)
    width = site.vector(y.dtype, head_size, *views[1])
    return kernel("attention", grid, ROWS=_ROWS, V=width, WARPS=_WARPS)


def _on_tensor_cores(site: Site, kernel: Build, shape: _Shape, mask: Ints) -> Launcher | None:
    rows, parts = 16 * _WARPS, ceil_div(shape.value_size, _MAX_COLUMNS)
    columns = _HALVES * ceil_div(shape.value_size, parts * _HALVES)
    head_row, value_row = (2 * (16 * ceil_div(n, 16) + 8) for n in (shape.head_size, columns))
    *starts, step = mask
    in_pairs = step == 1 and not any(n % 2 for n in (*starts, shape.keys))
    for tile in _KEY_TILES:
        shared = rows * head_row + 2 * tile * (head_row + value_row)
        if shared <= site.card.shared_limit:
            return kernel(
                "half_attention",
                Grid(shape.heads * ceil_div(shape.queries, rows), WARP * _WARPS, shared, parts),
                KEYS=tile,
                COLUMNS=columns,
                WARPS=_WARPS,
                MASK_STEP=step,
                MASKS_AT_ONCE=1 + in_pairs,
            )
    return None


def _in_float_tiles(site: Site, kernel: Build, shape: _Shape, mask: Ints) -> Launcher | None:
    """A team takes several queries, which saves loads, as long as that leaves enough blocks."""
    teams, packs = _WARPS * WARP // _TEAM, ceil_div(shape.value_size, _TEAM * _FLOATS)
    head_row = _TEAM * ceil_div(shape.head_size, _TEAM) + _FLOATS
    value_row = packs * _TEAM * _FLOATS + _FLOATS
    keys = _FLOAT_KEYS // 2 if packs > 2 else _FLOAT_KEYS
    for rows in 4, 2, 1:
        blocks = shape.heads * ceil_div(shape.queries, rows * teams)
        floats = rows * teams * (head_row + keys + _TEAM) + keys * (head_row + value_row)
        are_enough = blocks >= site.card.multiprocessors and shape.queries > rows * teams // 2
        fits = rows * packs <= _MAX_SUMS and 4 * floats <= site.card.shared_limit
        if fits and (are_enough or rows == 1):
            grid = Grid(blocks, WARP * _WARPS, 4 * floats)
            return kernel(
                "float_attention", grid, ROWS=rows, KEYS=keys, WARPS=_WARPS, MASK_STEP=mask[-1]
            )
    return None


def _single_query(site: Site, kernel: Build, shape: _Shape, width: int, sharing: int) -> Launcher:
    """Heads share a block only while there are enough blocks, and too few also cut up the keys."""
    packs, enough = max(shape.head_size, shape.value_size) // width, site.card.multiprocessors
    lanes = min(power_of_two(packs), WARP)
    sweeps = ceil_div(shape.keys, THREADS // lanes * (1 if packs > lanes else _KEYS_AT_ONCE))
    most_parts = sweeps if sweeps > _FEW_SWEEPS else 1
    sharers = (n for n in range(1, _MOST_SHARERS + 1) if sharing % n == 0 and packs <= lanes)
    rows = max((n for n in sharers if shape.heads // n * most_parts >= enough), default=1)
    blocks, share_bytes = shape.heads // rows, FLOAT.itemsize * (2 + shape.value_size)
    parts = max(min(most_parts, 2 * enough // blocks, _MOST_PARTS), 1)
    grid = Grid(blocks, THREADS, rows * THREADS // WARP * share_bytes, parts)
    layout = {"V": width, "LANES": lanes, "PACKS": ceil_div(packs, lanes), "ROWS": rows}
    launcher = kernel("single_query", grid, parts, **layout)
    if parts == 1:
        return launcher
    grid = Grid(shape.heads, 2 * WARP)
    return in_turn(launcher, kernel("merge_shares", grid, parts, BLOCK=grid.threads))
