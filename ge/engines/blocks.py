"""Dequantises weights in blocks, for an engine that has no kernel for them."""

from __future__ import annotations

import numpy as np

from ge.ir import dims
from ge.ir.graph import Value
from ge.ops.blocks import BlockMatMul
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()


@rules.on(BlockMatMul, ordered=True)
def multiply_dequantized(
    b: Rewriter, op: BlockMatMul, x: Value, weights: Value, *others: Value | None
) -> Value | None:
    """It does not round x, whatever `byte_inputs` allows."""
    bias, residual, scales, zeros = others
    assert scales is not None
    if weights.const is None or scales.const is None or (zeros and zeros.const is None):
        return None
    (depth,) = dims.concrete(x.shape[-1:])
    with np.errstate(all="ignore"):
        matrix = op.matrix(depth, weights.const, scales.const, zeros.const if zeros else None)
        return b(op.plain, x, b.const(matrix, x.dtype), bias, residual)
