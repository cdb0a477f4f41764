"""A matrix product or a convolution, as each way of computing it sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ge.cuda import formulas
from ge.cuda.plans import Launcher, Site, in_turn, on_addresses
from ge.cuda.windows import Slide
from ge.ir.types import DType
from ge.ops.activations import Activation


class Way(NamedTuple):
    """Its launcher takes x, weights, bias, residual and y. Building it may fail or be slow."""

    name: str
    build: Callable[[], Launcher]


@dataclass(frozen=True)
class Problem:
    """y[m, n] = activation(x[m, k] . weights[n, k] + bias + residual)."""

    dtype: DType
    m: int
    n: int
    k: int  # of one group
    bias: bool = False
    residual: bool = False
    activation: Activation | None = None
    slide: Slide | None = None  # of a convolution, whose rows of x are the pixels under a window
    groups: int = 1

    @property
    def channels(self) -> int:
        """Of a pixel or a row of x."""
        height, width = self.slide.size if self.slide else (1, 1)
        return self.k // (height * width) * self.groups

    @property
    def images(self) -> int:
        return self.m // (self.slide.result[0] * self.slide.result[1]) if self.slide else self.m

    @property
    def formula(self) -> str:
        return formulas.apply(self.activation, self.dtype, "x") if self.activation else "x"

    @property
    def operand_bytes(self) -> list[int]:
        rows = self.images * (self.slide.image[0] * self.slide.image[1] if self.slide else 1)
        result = self.m * self.n
        sizes = rows * self.channels, self.n * self.k, self.bias * self.n, self.residual * result
        return [size * self.dtype.itemsize for size in (*sizes, result)]

    def then_activation(self, site: Site, product: Launcher) -> Launcher:
        """For a library that has added bias and residual, but lacks the activation."""
        addends_done = on_addresses(
            self._finish(site), lambda call: (0, 0, 0, 0, call.addresses[4])
        )
        return in_turn(product, addends_done)

    def then_epilogue(self, site: Site, product: Launcher) -> Launcher:
        """For a library that has only multiplied."""
        bare = not (self.bias or self.residual or self.activation)
        return product if bare else in_turn(product, self._finish(site))

    def _finish(self, site: Site) -> Launcher:
        size, width = self.m * self.n, site.vector(self.dtype, self.n)
        definitions = {"T": self.dtype, "V": width, "ACTIVATION": self.formula}
        return site.per_element("finish", size, (size, self.n), **definitions)
