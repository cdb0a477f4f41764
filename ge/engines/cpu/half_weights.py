"""Chooses kernels as usual, but has products read their weights as float16."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ge.engines import layouts
from ge.engines.base import Choice, Launch, Operand
from ge.engines.cpu import selection
from ge.ir.graph import Node
from ge.ir.types import Array

_KERNELS = "matmul_packed", "conv2d", "expanded_depthwise_conv2d"
_SMALLEST_NORMAL, _LARGEST = 2.0**-14, 65504.0


def select(node: Node) -> Choice:
    choice = selection.select(node)
    match choice:
        case Launch(kernel, operands=[x, Operand() as weights, *others]) if kernel in _KERNELS:
            return replace(choice, operands=[x, _narrowed(weights), *others])
    return choice


def _narrowed(weights: Operand) -> Operand:
    value, layout = weights
    assert value.const is not None
    if isinstance(layout, layouts.FilterPanels):
        half = Operand(value, layouts.HalfFilterPanels(layout.groups))
        return half if _fits(value.const, (1, 2, 3)) else weights
    return Operand(value, layouts.HalfMatrixPanels()) if _fits(value.const, (0,)) else weights


def _fits(weights: Array, summed_axes: tuple[int, ...]) -> bool:
    """Whether each output channel keeps 11 bits of its largest weight."""
    peaks = np.maximum(weights.max(summed_axes, initial=0), -weights.min(summed_axes, initial=0))
    return bool(np.all((peaks == 0) | ((peaks >= _SMALLEST_NORMAL) & (peaks <= _LARGEST))))
