"""Joins a depthwise convolution to the pointwise one that feeds it.

The image between them is the largest in a mobile network. Joined, it never leaves the cache.
"""

from __future__ import annotations

from ge.engines.cpu.sparsity import may_skip_zeros
from ge.ir.graph import Value
from ge.ir.types import FLOAT32
from ge.ops.joined import ExpandedDepthwiseConv2D
from ge.ops.windows import FusedConv2D
from ge.passes.rewrite import Rewriter, Rules, made_only_for

MAX_REACH = 32  # of the kernel's windows and strides, in pixels
MIN_CHANNELS = 16
MAX_INPUTS = 512  # a deeper product is faster whole, and the trip to memory hardly counts

rules = Rules()


def _fits(op: FusedConv2D, size: list[int]) -> bool:
    reaches = ((taps - 1) * step + 1 for taps, step in zip(size, op.dilations, strict=True))
    return max(*reaches, *op.strides) <= MAX_REACH


@rules.on(FusedConv2D)
def expand_in_cache(
    b: Rewriter, op: FusedConv2D, wide: Value, weights: Value, *addends: Value | None
) -> Value | None:
    bias, residual = addends
    first = made_only_for(wide, FusedConv2D)
    if not first or residual or weights.const is None or wide.dtype != FLOAT32:
        return None
    if wide.shape[2] == 1 and wide.shape[1] != 1:  # apart, the kernels run along the column
        return None
    channels, group_inputs, *size = weights.const.shape
    if group_inputs != 1 or not channels == op.groups >= MIN_CHANNELS or not _fits(op, size):
        return None
    x, expansion, expansion_bias, expansion_residual = wide.producer.inputs
    assert expansion is not None
    if expansion.const is None or expansion.shape[2:] != (1, 1) or expansion_residual:
        return None
    if expansion.const.shape[1] > MAX_INPUTS:
        return None
    if (first.groups, first.strides, first.pads) != (1, (1, 1), (0, 0, 0, 0)):
        return None
    assert x is not None
    if may_skip_zeros(x, expansion.const):  # that saves more, and needs larger blocks
        return None
    joined = ExpandedDepthwiseConv2D(
        expansion_activation=first.activation,
        expansion_activation_args=first.activation_args,
        **op.attrs,
    )
    return b(joined, x, expansion, expansion_bias, weights, bias)
