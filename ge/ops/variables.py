"""Storage that outlives a run, and the operators that write it."""

from __future__ import annotations

import numpy as np

from ge.dtypes import from_numpy, to_numpy
from ge.ir.types import Array, DType, TensorType
from ge.ops.base import Ints, Op
from ge.ops.checks import Checks, common_dtype, float_dtype
from ge.ops.elementwise import Add, Cast, FusedElementwise, Mul, Step, Sub
from ge.ops.structure import Const


class Constant(Const):
    """What GE calls a constant in training. Like a Const, it is stored with the weights."""


class Variable(Op):
    """The node's name says which storage it is."""

    inputs = ""
    pure = False
    mutable = True
    shape: Ints
    dtype: int

    def infer(self, check: Checks) -> TensorType:
        return TensorType(to_numpy(self.dtype), self.shape)


class Update(Op, abstract=True):
    """Its output is the storage of its first input. `compute` gives the new contents."""

    inputs = "ref value"
    pure = False
    mutable = True
    writes_input = True

    def infer(self, check: Checks, ref: TensorType, *operands: TensorType) -> TensorType:
        common_dtype(ref, *operands)
        what = f"the shapes of the variable, {list(ref.shape)}, and of what is written to it"
        check.equal_shapes(ref.shape, operands[-1].shape, what)
        return ref

    def as_chain(self, dtype: DType) -> FusedElementwise:
        """The new contents as a formula of the inputs, which a kernel may write in place."""
        raise NotImplementedError


class Assign(Update):
    def as_chain(self, dtype: DType) -> FusedElementwise:
        return FusedElementwise(steps=(Step(Cast(dst_type=from_numpy(dtype)), (1,)),))

    def compute(self, ref: Array, value: Array) -> Array:
        return value


class AssignAdd(Update):
    def as_chain(self, dtype: DType) -> FusedElementwise:
        return FusedElementwise(steps=(Step(Add(), (0, 1)),))

    def compute(self, ref: Array, value: Array) -> Array:
        return np.asarray(ref + value)


class ApplyGradientDescent(Update):
    """var - alpha * delta, for a scalar alpha."""

    inputs = "var alpha delta"

    def infer(self, check: Checks, ref: TensorType, *operands: TensorType) -> TensorType:
        float_dtype(ref)
        check.equal_shapes(operands[0].shape, (), "the shapes of alpha and of a scalar")
        return super().infer(check, ref, *operands)

    def as_chain(self, dtype: DType) -> FusedElementwise:
        return FusedElementwise(steps=(Step(Mul(), (1, 2)), Step(Sub(), (0, 3))))

    def compute(self, var: Array, alpha: Array, delta: Array) -> Array:
        return np.asarray(var - alpha * delta)
