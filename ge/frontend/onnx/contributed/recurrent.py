"""Converter of the LSTM that ONNX Runtime's dynamic quantiser writes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ge.frontend.onnx.contributed.domain import DOMAIN
from ge.frontend.onnx.converter import OnnxBuilder, Quantized, composes
from ge.frontend.onnx.integers import MIN_DEPTH, centered, multiply, right_operand, suits_kernels
from ge.frontend.onnx.quantized import quantize_to_fit
from ge.frontend.onnx.recurrent import Matrices, recurrent_layer
from ge.ir import dims
from ge.ir.types import FLOAT32, INT64
from ge.ops.compose.terms import Term, positions
from ge.ops.recurrent import IntegerLSTMScan, LSTMScan, RecurrentScan


@dataclass(frozen=True)
class _IntegerMatrices(Matrices):
    """A product that does not suit the integer kernels uses the dequantised weights."""

    b: OnnxBuilder
    x: Quantized  # as [steps, batch, depth]
    weight_levels: Quantized  # each as [directions, depth, gates * hidden]
    recurrence_levels: Quantized

    def _levels(self, all_directions: Quantized, direction: int) -> Quantized | None:
        levels = Quantized(*(part.at(0, direction) for part in all_directions if part))
        assert levels.scale is not None
        is_deep = dims.provably_le(MIN_DEPTH, levels.x.shape[0])
        fits = levels.scale.dtype == FLOAT32 and suits_kernels(self.x, levels, 1)
        return levels if is_deep and fits else None

    def project(self, x: Term, direction: int) -> Term:
        levels = self._levels(self.weight_levels, direction)
        return multiply(self.b, self.x, levels) if levels else super().project(x, direction)

    def scan(self, op: RecurrentScan, gates: Term, direction: int, *others: Term | None) -> Term:
        state, lengths, peepholes = others
        levels = self._levels(self.recurrence_levels, direction)
        if peepholes or not (levels and levels.scale):
            return super().scan(op, gates, direction, *others)
        weights, zeros = right_operand(self.b, levels.x, levels.zero)
        scale = levels.scale.reshape(levels.scale.size).broadcast(weights.shape[1])
        return gates.apply(IntegerLSTMScan(**op.attrs), weights, state, lengths, scale, zeros)


@composes(DOMAIN + "DynamicQuantizeLSTM")
def lstm(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    recurrence: Term,
    bias: Term | None,
    lengths: Term | None,
    first_hidden: Term | None,
    first_cell: Term | None,
    peepholes: Term | None,
    weight_scale: Term,
    weight_zero: Term,
    recurrence_scale: Term,
    recurrence_zero: Term,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Term]:
    def by_column(levels: Term, *grid: Term) -> Quantized:
        rows = (y.reshape(y.shape[0], 1, y.size // y.shape[0]) for y in grid)
        return Quantized(levels, *(y.broadcast(levels.shape[0], *y.shape[1:]) for y in rows))

    def dequantized(levels: Quantized) -> Term:
        assert levels.scale is not None
        return (centered(b, levels.x, levels.zero) * levels.scale).transpose(0, 2, 1)

    both = (
        by_column(weights, weight_zero, weight_scale),
        by_column(recurrence, recurrence_zero, recurrence_scale),
    )
    used = x  # padding must not widen the range
    if lengths is not None:
        steps = positions(b, x.shape[0]).along(0, 3)
        used = x.where(steps < lengths.cast(INT64).along(1, 3), 0)
    x_levels, x_scale, x_zero = quantize_to_fit(b, used)

    def as_matrices(weights: Term, recurrence: Term) -> Matrices:
        return _IntegerMatrices(weights, recurrence, b, Quantized(x_levels, x_zero, x_scale), *both)

    return recurrent_layer(
        *(LSTMScan, as_matrices, b, x, dequantized(both[0]), dequantized(both[1])),
        *(bias, lengths, first_hidden, first_cell, peepholes),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
