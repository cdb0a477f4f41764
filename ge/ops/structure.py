"""Operators that bring values into a graph and take them out."""

from __future__ import annotations

import numpy as np

from ge.dtypes import to_numpy
from ge.ir.types import Array, TensorType
from ge.ops.base import Dims, Ints, Op
from ge.ops.checks import Checks


class Data(Op):
    """An input of the graph. Its type is declared, not inferred."""

    inputs = ""
    pure = False
    index: int = 0


class NetOutput(Op):
    """Its inputs are the outputs of the graph, in order."""

    inputs = "x*"
    pure = False
    names: tuple[str, ...]

    def infer(self, check: Checks, *x: TensorType) -> list[TensorType]:
        return []


class Const(Op):
    inputs = ""
    value: Array

    def infer(self, check: Checks) -> TensorType:
        return TensorType(self.value.dtype, self.value.shape)

    def compute(self) -> Array:
        return self.value


class DimValues(Op):
    """A small integer tensor that follows from the input shapes: what shape arithmetic folds to."""

    inputs = ""
    values: Dims
    shape: Ints
    dtype: int

    def infer(self, check: Checks) -> TensorType:
        return TensorType(to_numpy(self.dtype), self.shape)

    def compute(self) -> Array:
        return np.array(self.values, np.int64).astype(to_numpy(self.dtype)).reshape(self.shape)


class Identity(Op):
    def infer(self, check: Checks, x: TensorType) -> TensorType:
        return x

    def compute(self, x: Array) -> Array:
        return x

    compute_dims = compute
