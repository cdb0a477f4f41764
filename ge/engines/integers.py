"""Restates integer products in floats, for an engine that has no kernels for them."""

from __future__ import annotations

from ge.engines.lowering import add_epilogue
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, INT32
from ge.ops.compose.integers import exact_product
from ge.ops.compose.terms import Term
from ge.ops.compose.windows import Slide, convolve_patches
from ge.ops.integers import TO_BYTE, IntegerConv2D, IntegerMatMul
from ge.ops.products import FusedMatMul
from ge.ops.recurrent import IntegerLSTMScan, LSTMScan
from ge.ops.windows import TO_NCHW, TO_NHWC, FusedConv2D
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()


@rules.on(IntegerMatMul, ordered=True)
def multiply_as_floats(b: Rewriter, op: IntegerMatMul, *inputs: Value | None) -> Value:
    """A constant scale joins the weights, unless an int32 bias needs the exact sums."""
    x, weights, bias, residual, scale, x_zero, weight_zeros = (
        Term(b, v) if v else None for v in inputs
    )
    assert x is not None
    assert weights is not None
    assert x_zero is not None
    zero = x_zero.apply(TO_BYTE)
    x = (x.round() + zero).apply(TO_BYTE) - zero
    weights = _centered(weights, weight_zeros)
    offsets, bias = (bias, None) if bias and bias.dtype == INT32 else (None, bias)
    if scale and scale.value.const is not None and not offsets:
        weights = weights * scale
        if isinstance(op, IntegerConv2D):
            conv = FusedConv2D.from_stored(op.attrs)
            return x.apply(conv, _filters(op, x, weights), bias, residual).value
        return x.apply(FusedMatMul(**op.attrs), weights, bias, residual).value
    y = _sums(op, x, weights)
    y = y + offsets if offsets else y
    if scale:
        return add_epilogue(op, y.cast(FLOAT32) * scale, (bias, residual))
    return add_epilogue(op, y, ())


@rules.on(IntegerLSTMScan)
def scan_as_floats(b: Rewriter, op: IntegerLSTMScan, *inputs: Value | None) -> Value:
    """The state is then not rounded."""
    x, weights, state, lengths, scale, weight_zeros = (Term(b, v) if v else None for v in inputs)
    assert x is not None
    assert weights is not None
    assert scale is not None
    matrix = _centered(weights, weight_zeros) * scale
    return x.apply(LSTMScan(**op.attrs), matrix, state, lengths, None).value


def _centered(weights: Term, zeros: Term | None) -> Term:
    return weights.cast(FLOAT32) - zeros.cast(FLOAT32) if zeros else weights.cast(FLOAT32)


def _filters(op: IntegerConv2D, x: Term, matrix: Term) -> Term:
    return matrix.reshape(*op.size, x.shape[3], matrix.shape[1]).transpose(3, 2, 0, 1)


def _sums(op: IntegerMatMul, x: Term, weights: Term) -> Term:
    if not isinstance(op, IntegerConv2D):
        return _product(x, weights)
    slides = [*map(Slide, op.size, op.strides, op.dilations, op.pads[::2], op.pads[1::2])]
    y = convolve_patches(x.transpose(*TO_NCHW), _filters(op, x, weights), slides, 1, _product)
    return y.transpose(*TO_NHWC)


def _product(x: Term, weights: Term) -> Term:
    matrix = weights.reshape(*weights.shape[-2:])
    return exact_product(x, matrix, lambda left, right: left.apply(FusedMatMul(), right))
