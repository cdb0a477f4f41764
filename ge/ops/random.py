"""Operators that draw random numbers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ge.dtypes import to_numpy
from ge.ir.dims import concrete
from ge.ir.types import Array, TensorType
from ge.ops.base import Dims, Op
from ge.ops.checks import Checks, float_dtype


class Random(Op, abstract=True):
    """Each run draws new numbers. A seed other than 0 makes the series of runs repeatable."""

    inputs = ""
    pure = foldable = False
    shape: Dims
    dtype: int
    seed: int = 0

    @cached_property
    def _seeded(self) -> np.random.Generator:
        return np.random.default_rng(self.seed % 2**64)

    @property
    def generator(self) -> np.random.Generator:
        """Without a seed it keeps no state, which forked processes would share."""
        return self._seeded if self.seed else np.random.default_rng()

    def infer(self, check: Checks) -> TensorType:
        for dim in self.shape:
            check.at_least(dim, 0, "a dim of the result")
        result = TensorType(to_numpy(self.dtype), self.shape)
        float_dtype(result)
        return result


class RandomUniformD(Random):
    """From [0, 1)."""

    def compute(self) -> Array:
        dtype = to_numpy(self.dtype)
        below_one = np.nextafter(np.ones((), dtype), np.zeros((), dtype))
        drawn = self.generator.random(concrete(self.shape)).astype(dtype)
        return np.asarray(np.minimum(drawn, below_one))


class RandomStandardNormalD(Random):
    def compute(self) -> Array:
        return self.generator.standard_normal(concrete(self.shape)).astype(to_numpy(self.dtype))
