"""Gives products pixels and rows of a whole number of vectors, which their fast kernels need."""

from __future__ import annotations

from math import gcd

import numpy as np

from ge.cuda.plans import FLOAT, HALF, VECTOR_BYTES, ceil_div
from ge.ir.dims import Shape
from ge.ir.graph import Node, Value
from ge.ops.movement import PadV3D
from ge.ops.products import FusedMatMul
from ge.ops.windows import FusedConv2D
from ge.passes.rewrite import Rewriter, Rules, is_free

_MANY_WEIGHTS = 1 << 20  # from which the product saves more than the slice after it costs
_WIDE = 64  # columns, beside which the added ones are few

rules = Rules()


@rules.on(FusedConv2D)
def widen_pixels(
    b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    """Adds channels of zeros. Where it saves work, the pixels of one stride also become one."""
    if weights.const is None or op.groups != 1 or x.dtype not in (HALF, FLOAT):
        return None
    outputs, channels, height, width = weights.const.shape
    vector = VECTOR_BYTES // x.dtype.itemsize
    if channels % vector == 0:
        return None

    def padded(joined: int) -> tuple[int, int]:
        unit = vector // gcd(vector, joined)
        return ceil_div(channels, unit) * unit, ceil_div(width, joined) * joined

    can_join = op.dilations[1] == 1 and isinstance(x.shape[2], int)
    joined = min((1, op.strides[1] if can_join else 1), key=lambda n: np.prod(padded(n)))
    depth, reach = padded(joined)
    filters = np.pad(weights.const, ((0, 0), (0, depth - channels), (0, 0), (0, reach - width)))
    filters = filters.reshape(outputs, depth, height, reach // joined, joined)
    filters = filters.transpose(0, 4, 1, 2, 3).reshape(outputs, joined * depth, height, -1)

    columns = x.shape[2]
    sides: Shape = (0, 0)
    if joined > 1:
        columns = b.root.output.shape[2] - 1 + reach // joined
        sides = op.pads[2], columns * joined - x.shape[2] - op.pads[2]
        op = op.replace(strides=(op.strides[0], 1), pads=(*op.pads[:2], 0, 0))
    image = b(PadV3D(paddings=(0, 0, 0, 0, *sides, 0, depth - channels)), x, b.const(0, x.dtype))
    image = b.reshape(image, (*x.shape[:2], columns, joined * depth))
    return b(op, image, b.const(filters), *addends)


def _can_widen(product: Node) -> bool:
    _, _, bias, residual = product.inputs
    return is_free(product) and not residual and (not bias or bias.const is not None)


@rules.on(FusedMatMul)
def widen_rows(
    b: Rewriter,
    op: FusedMatMul,
    x: Value,
    weights: Value,
    bias: Value | None,
    residual: Value | None,
) -> Value | None:
    """For results such as the logits of an odd vocabulary, which the tensor cores write slowly."""
    if weights.const is None or x.dtype != HALF:
        return None
    width = weights.const.shape[1]
    spare = -width % (VECTOR_BYTES // HALF.itemsize)
    if not spare or weights.const.size < _MANY_WEIGHTS or width < _WIDE:
        return None
    products = (use.node for use in weights.uses if isinstance(use.node.op, FusedMatMul))
    if not all(map(_can_widen, products)):  # or the weights would be stored twice
        return None
    wider = b.const(np.pad(weights.const, ((0, 0), (0, spare))))
    y = b(op, x, wider, bias and b.const(np.pad(np.asarray(bias.const).ravel(), (0, spare))))
    return b.slice(y, {y.rank - 1: (0, width, 1)})
