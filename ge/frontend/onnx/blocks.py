"""Products with weights that are quantised in blocks, and that stay so."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ge.frontend.onnx.converter import OnnxBuilder
from ge.ir.types import Array
from ge.ops.blocks import BLOCK_GRAIN, UINT8, BlockMatMul, pack_levels
from ge.ops.compose.terms import Term

# Bits, and what is added to make the levels unsigned.
_LEVELS = {"uint4": (4, 0), "int4": (4, 8), "uint8": (8, 0), "int8": (8, 128)}


class Rows(NamedTuple):
    """A matrix with a row for each output, as `BlockMatMul` describes it."""

    packed: Array
    bits: int
    block_size: int
    scales: Array  # [N, blocks]
    zeros: Array | None


def multiply(x: Term, depth: int, rows: Rows, byte_inputs: bool = False) -> Term:
    b, zeros = x.b, rows.zeros
    if zeros is not None and np.all(zeros == 1 << (rows.bits - 1)):
        zeros = None
    op = BlockMatMul(bits=rows.bits, block_size=rows.block_size, byte_inputs=byte_inputs)
    grids = (None if y is None else Term(b, b.const(y.T, x.dtype)) for y in (rows.scales, zeros))
    weights = Term(b, b.const(rows.packed))
    return x.reshape(*x.shape[:-1], depth).apply(op, weights, None, None, *grids)


def multiply_blocks(b: OnnxBuilder, x: Term, y: Term, transposed: bool = False) -> Term | None:
    """x times a matrix, if that was dequantised from constant blocks along the depth."""
    if (found := b.blocked.get(y.value)) is None or y.rank != 2 or x.dtype != y.dtype:
        return None
    transposed ^= found.transposed
    depth_axis, size = 1 if transposed else 0, found.size
    if found.axis != depth_axis or size % BLOCK_GRAIN or found.levels.dtype.name not in _LEVELS:
        return None
    parts = found.levels, found.scale, found.zero or found.levels.like(0)
    constants = [part.value.const for part in parts if part.value.const is not None]
    if len(constants) < len(parts) or found.scale.dtype != x.dtype:
        return None
    levels, scales, zeros = (array if transposed else array.T for array in constants)
    columns, depth = levels.shape
    if not (columns == len(scales) > 0 and size <= depth == x.shape[-1]):
        return None
    bits, shift = _LEVELS[levels.dtype.name]
    unsigned = (levels.astype(np.int16) + shift).astype(UINT8)
    packed = pack_levels(np.pad(unsigned, ((0, 0), (0, -depth % size))), bits)
    zeros = np.broadcast_to(zeros.astype(np.float32) + shift, scales.shape)
    return multiply(x, depth, Rows(packed, bits, size, scales, zeros))
