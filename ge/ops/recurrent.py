"""The serial part of recurrent layers, in one direction.

The product of the inputs with their weights does not depend on the state, so it is left to one
large matrix product before these operators.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ge.errors import ShapeError, quote
from ge.ir.types import FLOAT32, INT32, Array, TensorType
from ge.ops.base import Floats, Op
from ge.ops.checks import Checks, float_dtype, require_rank
from ge.ops.integers import INT8, MAX_DEPTH, require_dtype
from ge.ops.products import accumulator

# Each takes x, alpha and beta.
GATE_FUNCTIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "Sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "Tanh": lambda x, a, b: np.tanh(x),
    "Relu": lambda x, a, b: np.maximum(x, 0),
    "Affine": lambda x, a, b: a * x + b,
    "LeakyRelu": lambda x, a, b: np.where(x < 0, a * x, x),
    "ThresholdedRelu": lambda x, a, b: np.where(x > a, x, 0),
    "ScaledTanh": lambda x, a, b: a * np.tanh(b * x),
    "HardSigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "Elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "Softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "Softplus": lambda x, a, b: np.logaddexp(x, 0),
}


class RecurrentScan(Op, abstract=True):
    """Steps through x[time, batch, gates * hidden], with weights[hidden, gates * hidden].

    `state` is [states, batch, hidden], the hidden state first. The result is [time + states,
    batch, hidden]: the hidden state of every step, then the last `state`. A sequence gives zeros
    beyond its length.
    """

    inputs = "x weights state lengths? extra?"
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    functions: ClassVar[int]
    extra_rows: ClassVar[int] = 0  # `extra` is [extra_rows, hidden]
    activations: tuple[str, ...]
    activation_alpha: Floats
    activation_beta: Floats
    clip: float = np.inf  # bounds the input of each gate
    reverse: bool = False

    def step(self, x: Array, weights: Array, state: Array, extra: Array | None) -> Sequence[Array]:
        raise NotImplementedError

    def activate(self, index: int, x: Array, clipped: bool = True) -> Any:
        if clipped and self.clip < np.inf:
            x = x.clip(-self.clip, self.clip)
        function = GATE_FUNCTIONS[self.activations[index]]
        return function(x, self.activation_alpha[index], self.activation_beta[index])

    def infer(
        self,
        check: Checks,
        x: TensorType,
        weights: TensorType,
        state: TensorType,
        lengths: TensorType | None,
        extra: TensorType | None,
    ) -> TensorType:
        lists = self.activations, self.activation_alpha, self.activation_beta
        if any(len(items) != self.functions for items in lists):
            raise ShapeError(f"it needs {self.functions} activations for each direction")
        for name in self.activations:
            if name not in GATE_FUNCTIONS:
                raise ShapeError(f"the activation {quote(name)} is not known")
        require_rank(x, 3, "x")
        require_rank(weights, 2, "the weights")
        (steps, batch, width), hidden = x.shape, weights.shape[0]
        for found in width, weights.shape[1]:
            check.equal(found, self.gates * hidden, "the widths of the weights and of the gates")
        check.equal_shapes(state.shape, (self.states, batch, hidden), "the shapes of the states")
        if lengths:
            if lengths.dtype != INT32:
                raise ShapeError(f"the lengths must be int32, not {lengths.dtype}")
            check.equal_shapes(lengths.shape, (batch,), "the lengths and the batch")
        if extra:
            check.equal_shapes(extra.shape, (self.extra_rows, hidden), "the shapes of the vectors")
        dtype = float_dtype(x, weights, state, extra)
        return TensorType(dtype, (steps + self.states, batch, hidden))

    def compute(
        self, x: Array, weights: Array, state: Array, lengths: Array | None, extra: Array | None
    ) -> Array:
        if lengths is not None and ((lengths < 0) | (lengths > len(x))).any():
            raise ShapeError(f"the lengths of the sequences must lie between 0 and {len(x)}")
        y = np.empty((len(x), *state.shape[1:]), x.dtype)
        weights, state = accumulator(weights), accumulator(state)
        extra = None if extra is None else accumulator(extra)
        for time in range(len(x))[:: -1 if self.reverse else 1]:
            new = np.array(self.step(accumulator(x[time]), weights, state, extra))
            if lengths is None:
                state, y[time] = new, new[0]
            else:
                running = time < lengths[:, None]
                state, y[time] = np.where(running, new, state), np.where(running, new[0], 0)
        return np.concatenate([y, state.astype(x.dtype)])


class RNNScan(RecurrentScan):
    gates = functions = 1

    def step(self, x: Array, weights: Array, state: Array, extra: Array | None) -> Sequence[Array]:
        return [self.activate(0, x + state[0] @ weights)]


class GRUScan(RecurrentScan):
    """The gates are update, reset and candidate. `extra` is the candidate's recurrent bias."""

    gates, functions, extra_rows = 3, 2, 1
    linear_before_reset: bool = False

    def step(self, x: Array, weights: Array, state: Array, extra: Array | None) -> Sequence[Array]:
        h, split = state[0], 2 * len(weights)
        update, reset = np.hsplit(self.activate(0, x[:, :split] + h @ weights[:, :split]), 2)
        bias = 0 if extra is None else extra
        if self.linear_before_reset:
            recurrent = reset * (h @ weights[:, split:] + bias)
        else:
            recurrent = (reset * h) @ weights[:, split:] + bias
        return [(1 - update) * self.activate(1, x[:, split:] + recurrent) + update * h]


class LSTMScan(RecurrentScan):
    """The gates are input, output, forget and cell. `extra` holds the first three's peepholes."""

    gates, states, functions, extra_rows = 4, 2, 3, 3
    input_forget: bool = False  # the forget gate is 1 minus the input gate

    def step(self, x: Array, weights: Array, state: Array, extra: Array | None) -> Sequence[Array]:
        h, cell = state
        enter, leave, forget, candidate = np.hsplit(x + h @ weights, 4)
        if extra is not None:
            enter, forget = enter + extra[0] * cell, forget + extra[2] * cell
        enter = self.activate(0, enter)
        forget = 1 - enter if self.input_forget else self.activate(0, forget)
        cell = forget * cell + enter * self.activate(1, candidate)
        leave = self.activate(0, leave if extra is None else leave + extra[1] * cell)
        return [leave * self.activate(2, cell, clipped=False), cell]


class IntegerLSTMScan(LSTMScan):
    """Has int8 weights, which stand for (weights - weight_zeros) * scale, and no peepholes.

    Before each product, a sequence's hidden state is rounded to the 256 even levels that span it
    and 0, as by ONNX's DynamicQuantizeLinear.
    """

    inputs = "x weights state lengths? scale weight_zeros?"

    def infer(self, check: Checks, *inputs: Any) -> TensorType:
        x, weights, state, lengths, scale, weight_zeros = inputs
        require_dtype(x, FLOAT32, "x")
        require_dtype(weights, INT8, "weights")
        require_dtype(scale, FLOAT32, "scale")
        require_dtype(weight_zeros, INT32, "weight_zeros")
        y = super().infer(check, x, TensorType(FLOAT32, weights.shape), state, lengths, None)
        check.at_least(MAX_DEPTH, weights.shape[0], "the limit of the hidden size")
        for vector in filter(None, (scale, weight_zeros)):
            check.equal_shapes(vector.shape, x.shape[2:], "a vector's shape and the gates")
        return y

    def compute(self, *inputs: Any) -> Array:
        x, weights, state, lengths, scale, weight_zeros = inputs
        levels = weights if weight_zeros is None else weights - weight_zeros
        return super().compute(x, levels.astype(FLOAT32) * scale, state, lengths, None)

    def step(self, x: Array, weights: Array, state: Array, extra: Array | None) -> Sequence[Array]:
        h, cell = state
        low, high = h.min(1, keepdims=True, initial=0), h.max(1, keepdims=True, initial=0)
        scale = np.where(high == low, 1, (high - low) / 255)
        zero = np.rint(-low / scale)
        rounded = np.rint(h / scale).clip(-zero, 255 - zero) * scale
        return super().step(x, weights, np.stack([rounded, cell]), extra)
