"""Activation functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.ir.types import Array
from ge.ops.elementwise import FloatFunction, erf


class Activation(FloatFunction, abstract=True):
    """A function of at most two float attributes, which a product can apply to its result."""


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


class Relu(Activation):
    formula = staticmethod(lambda x: np.maximum(x, 0))


class ClipByValueD(Activation):
    """Where the bounds cross, the upper one wins."""

    clip_value_min: float
    clip_value_max: float

    def apply(self, x: Array) -> Any:
        return np.minimum(np.maximum(x, self.clip_value_min), self.clip_value_max)


class RoundClipD(Activation):
    """Quantises: the nearest whole number, even at a tie, within the bounds. NaN gives `low`."""

    low: float
    high: float

    def apply(self, x: Array) -> Any:
        return np.minimum(np.fmax(np.rint(x) + 0, self.low), self.high)  # the sum is never -0


class LeakyRelu(Activation):
    negative_slope: float = 0.0

    def apply(self, x: Array) -> Any:
        return np.where(x < 0, x * self.negative_slope, x)


class Sigmoid(Activation):
    formula = staticmethod(_sigmoid)


class Tanh(Activation):
    formula = np.tanh


class Gelu(Activation):
    formula = staticmethod(lambda x: 0.5 * x * (1 + erf(x / np.sqrt(2))))


class GeluTanh(Activation):
    def apply(self, x: Array) -> Any:
        return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


class Swish(Activation):
    scale: float = 1.0

    def apply(self, x: Array) -> Any:
        return x * _sigmoid(self.scale * x)


class HardSigmoid(Activation):
    alpha: float = 1 / 6
    beta: float = 0.5

    def apply(self, x: Array) -> Any:
        return np.clip(self.alpha * x + self.beta, 0, 1)


class HardSwish(Activation):
    alpha: float = 1 / 6
    beta: float = 0.5

    def apply(self, x: Array) -> Any:
        return x * np.clip(self.alpha * x + self.beta, 0, 1)


class Softplus(FloatFunction):
    formula = staticmethod(lambda x: np.logaddexp(x, 0))
