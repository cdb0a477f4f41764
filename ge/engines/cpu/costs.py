"""Rough times of native kernels on one core, for deciding whether parallel streams pay."""

from __future__ import annotations

from ge.engines.base import Lanes
from ge.ir.dims import Dim, product
from ge.ir.graph import Node
from ge.ops.blocks import BlockMatMul
from ge.ops.integers import IntegerMatMul
from ge.ops.joined import ExpandedDepthwiseConv2D, PackedConv2D
from ge.ops.products import BatchMatMulV2, FusedAttention, FusedMatMul
from ge.ops.windows import FusedConv2D

# In nanoseconds.
LAUNCH = 40.0
MULTIPLY_ADD = 0.025
ELEMENT = 0.15  # for each that is read or written
WIDE = 5000.0  # from about here a kernel splits into blocks, and keeps all cores busy alone
LANES = Lanes(most=8, event_cost=60.0, hand_off=400.0)


def cost(node: Node) -> float | None:
    """None where it depends on dynamic dims."""
    op, inputs = node.op, node.operands
    depth: Dim = 0
    if isinstance(op, FusedMatMul | BlockMatMul):
        depth = inputs[0].shape[-1]
    elif isinstance(op, IntegerMatMul):
        depth = inputs[1].shape[0] // 2
    elif isinstance(op, BatchMatMulV2):
        depth = inputs[0].shape[-2 if op.adj_x1 else -1]
    elif isinstance(op, FusedConv2D):
        depth = product(inputs[1].shape[1:])
    elif isinstance(op, PackedConv2D):
        depth = inputs[1].shape[2]
    elif isinstance(op, ExpandedDepthwiseConv2D):
        depth = inputs[0].shape[-1] * product(op.strides)
    elif isinstance(op, FusedAttention):
        depth = 2 * op.kv_length
    written: Dim = 0
    for value in node.outputs:
        written += product(value.type.shape)
    elements = written
    for value in inputs:
        if value.const is None:
            elements += product(value.type.shape)
    products = depth * written
    if isinstance(elements, int) and isinstance(products, int):
        return LAUNCH + MULTIPLY_ADD * products + ELEMENT * elements
    return None
