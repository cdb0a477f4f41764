"""Fused attention.

These are our own kernels, not cuDNN's, which would compile anew for every length, and which take
neither float32 nor a float32 mask.
"""

from __future__ import annotations

from ge.cuda.card import Grid
from ge.cuda.plans import FLOAT, HALF, Launcher, Site, Tensor, ceil_div, planner, require_inside
from ge.cuda.pointwise import broadcast_strides
from ge.errors import ModelError, UnsupportedError
from ge.ir.dims import concrete
from ge.ir.types import TensorType
from ge.ops.products import MAX_HEAD_SIZE, FusedAttention

MAX_LENGTH = 2**30  # the kernels count rows in 32 bits
_WARPS = 4
_MAX_COLUMNS = 128  # of the values, that a block on the tensor cores sums
_KEY_TILES = 64, 32, 16  # the first that fits in shared memory
_HALVES = 8  # that move as one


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
    for i, (x, shape) in enumerate(zip((q, k, v, *masks), shapes, strict=True)):
        offset, *strides = views[i]
        if x:
            require_inside(x, offset, (batch, *shape), (*strides, 1)[:4])
        # An axis of one element may have any stride, which must not count as misalignment.
        views[i] = (offset, *(s * (n != 1) for n, s in zip((batch, *shape), strides, strict=False)))
    sizes = (heads, queries, keys, op.zero_nan_rows, *(n for view in views for n in view), op.scale)
    width = site.vector(y.dtype, head_size, *views[1])
    common = {
        "T": y.dtype,
        "Mask": masks[0].dtype if masks[0] else FLOAT,
        "SELECTS": len(masks) > 1,
        "HEAD_SIZE": head_size,
        "VALUE_SIZE": value_size,
        "HEADS_PER_KEY": op.heads_per_key,
        "WARPS": _WARPS,
    }

    whole = site.vector(y.dtype, head_size, value_size, *views[0], *views[1], *views[2]) == _HALVES
    rows, parts = 16 * _WARPS, ceil_div(value_size, _MAX_COLUMNS)
    columns = _HALVES * ceil_div(value_size, parts * _HALVES)
    head_row, value_row = (2 * (16 * ceil_div(n, 16) + 8) for n in (head_size, columns))
    for tile in _KEY_TILES if whole and keys and queries > 1 else ():
        shared = rows * head_row + 2 * tile * (head_row + value_row)
        if shared <= site.card.shared_limit:
            grid = Grid(batch * heads * ceil_div(queries, rows), 32 * _WARPS, shared, rows=parts)
            return site.kernel("half_attention", grid, sizes, KEYS=tile, COLUMNS=columns, **common)

    rows = 4 if queries > 1 else 1
    floats = rows * (head_size + _WARPS * (32 + 2 + 32 * ceil_div(value_size, 32)))
    grid = Grid(batch * heads * ceil_div(queries, rows), 32 * _WARPS, 4 * floats + 16)
    return site.kernel("attention", grid, sizes, ROWS=rows, V=width, **common)
