"""Chooses kernels as usual, but has products read their weights as float16."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ge.engines import layouts
from ge.engines.base import Choice, Launch, Operand
from ge.engines.cpu import selection
from ge.engines.cpu.weighted import fits_half
from ge.ir.graph import Node, Value
from ge.ir.types import Array
from ge.ops.base import Ints
from ge.ops.joined import ExpandedDepthwiseConv2D
from ge.ops.movement import GatherV2D
from ge.ops.products import WithEpilogue

_KERNELS = "matmul_packed", "conv2d", "expanded_depthwise_conv2d"
_PRODUCTS = WithEpilogue, ExpandedDepthwiseConv2D
_MIN_LOSSLESS = 1 << 17  # weights. Fewer stay in cache, where widening them only costs time
_SMALLEST_NORMAL, _LARGEST = 2.0**-14, 65504.0


def select(node: Node) -> Choice:
    return _with_half_weights(selection.select(node), _fits)


def select_lossless(node: Node) -> Choice:
    """Only for weights that float16 holds exactly."""
    choice = selection.select(node)
    if not isinstance(node.op, _PRODUCTS):
        return choice
    weights = node.operands[1]
    if weights.const is None or weights.const.size < _MIN_LOSSLESS or _is_also_a_table(weights):
        return choice
    return _with_half_weights(choice, lambda array, summed_axes: fits_half(array))


def _is_also_a_table(weights: Value) -> bool:
    """A gather reads float32 panels, so these would be stored twice."""
    return any(isinstance(use.node.op, GatherV2D) for use in weights.uses)


def _with_half_weights(choice: Choice, suits: Callable[[Array, Ints], bool]) -> Choice:
    match choice:
        case Launch(kernel, operands=[x, Operand() as weights, *others]) if kernel in _KERNELS:
            return replace(choice, operands=[x, _narrowed(weights, suits), *others])
    return choice


def _narrowed(weights: Operand, suits: Callable[[Array, Ints], bool]) -> Operand:
    value, layout = weights
    assert value.const is not None
    if isinstance(layout, layouts.FilterPanels):
        half = Operand(value, layouts.HalfFilterPanels(layout.groups))
        return half if suits(value.const, (1, 2, 3)) else weights
    return Operand(value, layouts.HalfMatrixPanels()) if suits(value.const, (0,)) else weights


def _fits(weights: Array, summed_axes: Ints) -> bool:
    """Whether each output channel keeps 11 bits of its largest weight."""
    peaks = np.maximum(weights.max(summed_axes, initial=0), -weights.min(summed_axes, initial=0))
    return bool(np.all((peaks == 0) | ((peaks >= _SMALLEST_NORMAL) & (peaks <= _LARGEST))))
