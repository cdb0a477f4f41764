"""Products and look-ups with weights that are quantised in blocks, and that stay so."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ge.frontend.onnx.converter import OnnxBuilder
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32, Array
from ge.ops.blocks import BLOCK_GRAIN, UINT8, BlockMatMul, pack_levels
from ge.ops.compose.terms import Term, stack

# Bits, and what is added to make the levels unsigned.
_LEVELS = {"uint4": (4, 0), "int4": (4, 8), "uint8": (8, 0), "int8": (8, 128)}
_SMALLEST_TABLE = 1 << 16  # elements. A smaller one is not worth decoding in each run


class Rows(NamedTuple):
    """A matrix with a row for each output, as `BlockMatMul` describes it."""

    packed: Array
    bits: int
    block_size: int
    scales: Array  # [N, blocks]
    zeros: Array | None


def multiply(x: Term, depth: Dim, rows: Rows, byte_inputs: bool = False) -> Term:
    b, zeros = x.b, _own_zeros(rows)
    op = BlockMatMul(bits=rows.bits, block_size=rows.block_size, byte_inputs=byte_inputs)
    grids = (None if y is None else Term(b, b.const(y.T, x.dtype)) for y in (rows.scales, zeros))
    weights = Term(b, b.const(rows.packed))
    return x.reshape(*x.shape[:-1], depth).apply(op, weights, None, None, *grids)


def multiply_blocks(b: OnnxBuilder, x: Term, y: Term, transposed: bool = False) -> Term | None:
    """x times a matrix, if that was dequantised from constant blocks along the depth."""
    if y.rank != 2 or x.dtype != y.dtype or x.shape[-1:] != (depth := y.shape[transposed],):
        return None
    rows = _rows(b, y, transposed)
    return rows and multiply(x, depth, rows)


def gather_rows(b: OnnxBuilder, table: Term, pick: Callable[[Term], Term]) -> Term | None:
    """Rows of a large table in blocks, from the bytes that a product with it would read too."""
    size = table.size
    if table.rank != 2 or not isinstance(size, int) or size < _SMALLEST_TABLE:
        return None
    if (rows := _rows(b, table, transposed=True)) is None:
        return None
    levels = levels_in(pick(Term(b, b.const(rows.packed))), rows.bits)
    *lead, length = levels.shape

    def of_blocks(grid: Array) -> Term:
        return pick(Term(b, b.const(grid, table.dtype))).cast(FLOAT32).unsqueeze(len(lead) + 1)

    levels = levels.reshape(*lead, length // rows.block_size, rows.block_size)
    levels -= _middle(rows) if (zeros := _own_zeros(rows)) is None else of_blocks(zeros)
    y = (levels * of_blocks(rows.scales)).reshape(*lead, length)
    return y.slice(len(lead), 0, table.shape[1]).cast(table.dtype)


def levels_in(packed: Term, bits: int) -> Term:
    """As floats, with the low bits of each byte first."""
    rest, parts = packed.cast(FLOAT32), []
    for _ in range(8 // bits - 1):
        above = (rest * 2.0**-bits).floor()
        parts.append(rest - above * 2**bits)
        rest = above
    return stack([*parts, rest], -1).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _middle(rows: Rows) -> int:
    return 1 << (rows.bits - 1)


def _own_zeros(rows: Rows) -> Array | None:
    return None if rows.zeros is None or np.all(rows.zeros == _middle(rows)) else rows.zeros


def _rows(b: OnnxBuilder, y: Term, transposed: bool) -> Rows | None:
    """The columns of a matrix, or if transposed its rows, where constant blocks lie along them."""
    if (found := b.blocked.get(y.value)) is None:
        return None
    transposed ^= found.transposed
    depth_axis, size = 1 if transposed else 0, found.size
    if found.axis != depth_axis or size % BLOCK_GRAIN or found.levels.dtype.name not in _LEVELS:
        return None
    parts = found.levels, found.scale, found.zero or found.levels.like(0)
    constants = [part.value.const for part in parts if part.value.const is not None]
    if len(constants) < len(parts) or found.scale.dtype != y.dtype:
        return None
    levels, scales, zeros = (array if transposed else array.T for array in constants)
    columns, depth = levels.shape
    if not (columns == len(scales) > 0 and size <= depth):
        return None
    bits, shift = _LEVELS[levels.dtype.name]
    unsigned = (levels.astype(np.int16) + shift).astype(UINT8)
    packed = pack_levels(np.pad(unsigned, ((0, 0), (0, -depth % size))), bits)
    zeros = np.broadcast_to(zeros.astype(np.float32) + shift, scales.shape)
    return Rows(packed, bits, size, scales, zeros)
