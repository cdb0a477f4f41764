"""The layouts in which the kernels read the weights of products."""

from __future__ import annotations

from ge.ops.base import Ints, Op
from ge.ops.windows import FusedConv2D


def is_depthwise(op: FusedConv2D, shape: Ints) -> bool:
    return shape[1] == 1 and shape[0] == op.groups > 1


def layout_name(op: Op, shape: Ints) -> str:
    """Apart from a depthwise filter, the axes that are summed lie innermost."""
    if not isinstance(op, FusedConv2D):
        return "MATRIX_NK"
    return "FILTER_HWC" if is_depthwise(op, shape) else "FILTER_OHWI"


def original_shape(layout: str, stored: Ints) -> Ints:
    match layout, stored:
        case "MATRIX_NK", (n, k):
            return k, n
        case "FILTER_HWC", (height, width, channels):
            return channels, 1, height, width
        case "FILTER_OHWI", (outputs, height, width, inputs):
            return outputs, inputs, height, width
    return stored
