"""Converters of RNN, GRU and LSTM."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ge.errors import ModelError, quote
from ge.frontend.onnx.converter import OnnxBuilder, composes
from ge.ops.checks import require_rank
from ge.ops.compose.terms import Term, concat, stack
from ge.ops.recurrent import GATE_FUNCTIONS, GRUScan, LSTMScan, RecurrentScan, RNNScan

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_FUNCTIONS: dict[type[RecurrentScan], list[str]] = {
    RNNScan: ["Tanh"],
    GRUScan: ["Sigmoid", "Tanh"],
    LSTMScan: ["Sigmoid", "Tanh", "Tanh"],
}
_SPELLINGS = {name.lower(): name for name in GATE_FUNCTIONS}
# The functions that take an alpha or a beta, with its default.
_ALPHAS = {
    "Affine": 1.0,
    "LeakyRelu": 0.01,
    "ThresholdedRelu": 1.0,
    "ScaledTanh": 1.0,
    "HardSigmoid": 0.2,
    "Elu": 1.0,
}
_BETAS = {"Affine": 0.0, "ScaledTanh": 1.0, "HardSigmoid": 0.5}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], count: int
) -> Iterator[dict[str, Any]]:
    """The attributes for each direction. Only a function that takes a value consumes one."""
    names = [_SPELLINGS.get(name.lower(), name) for name in names]

    def spread(given: Iterator[float], defaults: dict[str, float]) -> list[float]:
        return [next(given, defaults[name]) if name in defaults else 0.0 for name in names]

    alphas, betas = spread(iter(alphas), _ALPHAS), spread(iter(betas), _BETAS)
    for first in range(0, len(names), count):
        yield {
            "activations": tuple(names[first : first + count]),
            "activation_alpha": alphas[first : first + count],
            "activation_beta": betas[first : first + count],
        }


@dataclass(frozen=True)
class Matrices:
    """The two products of a layer. Each tensor is [directions, gates * hidden, depth]."""

    weights: Term
    recurrence: Term

    def project(self, x: Term, direction: int) -> Term:
        return x @ self.weights.at(0, direction).transpose(1, 0)

    def scan(self, op: RecurrentScan, gates: Term, direction: int, *others: Term | None) -> Term:
        return gates.apply(op, self.recurrence.at(0, direction).transpose(1, 0), *others)


def recurrent_layer(
    scan: type[RecurrentScan],
    as_matrices: Callable[[Term, Term], Matrices],
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    recurrence: Term,
    bias: Term | None = None,
    lengths: Term | None = None,
    first_hidden: Term | None = None,
    first_cell: Term | None = None,
    peepholes: Term | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Term]:
    if direction not in _DIRECTIONS:
        raise ModelError(f"the direction {quote(direction)} is not known")
    ways, time_axis = _DIRECTIONS[direction], int(bool(layout))
    require_rank(x.value.type, 3, "X")
    x, matrices = x.move_axis(time_axis, 0), as_matrices(weights, recurrence)
    (steps, batch, _), (count, width, hidden) = x.shape, recurrence.shape
    b.checks.equal(count, len(ways), "the numbers of weight sets and of directions")
    b.checks.equal(hidden, hidden_size or hidden, "the weights' width and hidden_size")
    names = activations or _FUNCTIONS[scan] * len(ways)
    functions = _activations(names, activation_alpha, activation_beta, scan.functions)
    own: dict[str, Any] = {
        GRUScan: {"linear_before_reset": linear_before_reset},
        LSTMScan: {"input_forget": input_forget},
    }.get(scan, {})
    zeros = x.like(0).broadcast(count, batch, hidden)
    first = [y.move_axis(time_axis, 0) if y else zeros for y in (first_hidden, first_cell)]
    outputs, finals = [], []
    for index, reverse in enumerate(ways):
        gates = matrices.project(x, index)
        extra = peepholes and peepholes.at(0, index).reshape(3, hidden)
        if bias is not None:
            both = bias.at(0, index).reshape(2, width)
            outer, inner = both.at(0, 0), both.at(0, 1)
            if scan is GRUScan:  # the reset gate may scale the candidate's recurrent bias
                extra = inner.slice(0, 2 * hidden, width).unsqueeze(0)
                inner = inner.slice(0, 0, 2 * hidden).pad({0: (0, hidden)})
            gates = gates + (outer + inner)
        state = stack([y.at(0, index) for y in first[: scan.states]], 0)
        op = scan(clip=clip, reverse=reverse, **next(functions, {}), **own)
        y = matrices.scan(op, gates, index, state, lengths, extra)
        state = y.slice(0, steps, steps + scan.states)
        outputs.append(y.slice(0, 0, steps))
        finals.append(state.where(lengths.unsqueeze(1) > 0, 0) if lengths else state)
    last = (concat([y.slice(0, i, i + 1) for y in finals], 0) for i in range(scan.states))
    y = stack(outputs, 1).move_axis(2, 0 if layout else 2)
    return [y, *(state.move_axis(0, time_axis) for state in last)]


# The checker refuses the inputs and attributes that belong to the other two op types.
composes("RNN")(partial(recurrent_layer, RNNScan, Matrices))
composes("GRU")(partial(recurrent_layer, GRUScan, Matrices))
composes("LSTM")(partial(recurrent_layer, LSTMScan, Matrices))
