"""Stores an embedding table once, where a product has its transpose as weights."""

from __future__ import annotations

import numpy as np

from ge.ir.graph import Value
from ge.ir.types import FLOAT32, Array
from ge.ops.blocks import BlockMatMul
from ge.ops.movement import GatherV2D
from ge.ops.products import FusedMatMul
from ge.passes.rewrite import Rewriter, Rules

MIN_ELEMENTS = 1 << 16  # a smaller table is not worth the slower gather
_STEP = 512  # rows that are compared at a time, so that both sides stay in cache

rules = Rules()


def feeds_product(weights: Value) -> bool:
    """Whether this is a constant matrix that some product reads as panels."""
    if weights.const is None or weights.dtype != FLOAT32:
        return False
    return any(isinstance(node.op, FusedMatMul) and port == 1 for node, port in weights.uses)


def feeds_block_product(weights: Value) -> bool:
    readers = (node.op for node, port in weights.uses if port == 1)
    return weights.const is not None and any(isinstance(op, BlockMatMul) for op in readers)


@rules.on(GatherV2D)
def gather_from_weights(b: Rewriter, op: GatherV2D, table: Value, indices: Value) -> Value | None:
    rows = table.const
    if rows is None or rows.ndim != 2 or op.axis % 2 or rows.size < MIN_ELEMENTS:
        return None
    if rows.dtype != FLOAT32 or not all(isinstance(use.node.op, GatherV2D) for use in table.uses):
        return None
    for node in b.graph.nodes():
        if isinstance(node.op, FusedMatMul):
            weights = node.operands[1]
            if not weights.producer.has_control_edges and _is_transpose(weights.const, rows):
                columns = b(op.replace(axis=1), weights, indices)
                return b.transpose(columns, (*range(1, columns.rank), 0))
    return None


def _is_transpose(matrix: Array | None, rows: Array) -> bool:
    if matrix is None or matrix.dtype != rows.dtype or matrix.shape != rows.shape[::-1]:
        return False
    ours, theirs = rows.view(np.uint32), matrix.view(np.uint32).T
    return all(
        np.array_equal(ours[i : i + _STEP], theirs[i : i + _STEP])
        for i in range(0, len(rows), _STEP)
    )
