"""Arithmetic, comparison and logic on broadcast operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ge.dtypes import DataType, to_numpy
from ge.errors import ModelError, ShapeError
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import BOOL, Array, DType, TensorType, is_float
from ge.ops.base import Ints, Op, find_op
from ge.ops.checks import Checks, common_dtype, float_dtype
from ge.ops.structure import Const


class Elementwise(Op, abstract=True):
    """Each output element depends only on the input elements at its own position."""

    formula: ClassVar[Callable[..., Any]]
    dim_formula: ClassVar[Callable[..., Dim] | None] = None  # a bool counts as 0 or 1

    def result_dtype(self, *inputs: TensorType) -> DType:
        return common_dtype(*inputs)

    def infer(self, check: Checks, *inputs: TensorType) -> TensorType:
        return TensorType(self.result_dtype(*inputs), check.broadcast(*(x.shape for x in inputs)))

    def compute(self, *inputs: Array) -> Array:
        return np.asarray(self.__class__.formula(*inputs))

    def compute_dims(self, *inputs: Array) -> Array | None:
        if (formula := self.__class__.dim_formula) is None:
            return None
        return np.asarray(np.frompyfunc(formula, len(inputs), 1)(*inputs), object)


class FloatFunction(Elementwise, abstract=True):
    """A function of one float, evaluated in double precision and rounded once."""

    def result_dtype(self, *inputs: TensorType) -> DType:
        return float_dtype(*inputs)

    def apply(self, x: Array) -> Any:
        return self.__class__.formula(x)

    def compute(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.asarray(self.apply(x.astype(np.float64))).astype(x.dtype)


class Binary(Elementwise, abstract=True):
    inputs = "x1 x2"


class Comparison(Binary, abstract=True):
    def result_dtype(self, *inputs: TensorType) -> DType:
        common_dtype(*inputs)
        return BOOL


class Logical(Binary, abstract=True):
    def result_dtype(self, *inputs: TensorType) -> DType:
        if (dtype := common_dtype(*inputs)) != BOOL:
            raise ShapeError(f"it needs bool inputs, not {dtype}")
        return BOOL


def _is_positive(dim: Dim) -> Dim:
    return dims.maximum(0, dims.minimum(dim, 1))


def erf(x: Array) -> Array:
    """The error function of float64 values, which NumPy lacks."""
    # erf(x) = 2/sqrt(pi) * exp(-x^2) * sum(2^n x^(2n+1) / (2n+1)!!): no term cancels another.
    x = np.clip(x, -6.0, 6.0)  # 1 - erf(6) is below the spacing of doubles
    term, total, twice_square = x.copy(), x.copy(), 2 * x * x
    for n in range(3, 260, 2):
        term *= twice_square / n
        total += term
        if not np.any(np.abs(term) > 1e-17 * np.abs(total)):
            break
    return np.asarray(np.clip(total * np.exp(-x * x) * (2 / np.sqrt(np.pi)), -1.0, 1.0))


class Add(Binary):
    formula = np.add
    dim_formula = staticmethod(lambda a, b: a + b)


class Sub(Binary):
    formula = np.subtract
    dim_formula = staticmethod(lambda a, b: a - b)


class Mul(Binary):
    formula = np.multiply
    dim_formula = staticmethod(lambda a, b: a * b)


class Div(Binary):
    """Integers round towards zero, and a divisor of 0 gives 0."""

    def compute(self, *inputs: Array) -> Array:
        a, b = inputs
        return np.asarray(a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b)

    @staticmethod
    def dim_formula(a: Dim, b: Dim) -> Dim:
        sign = 2 * _is_positive(b + 1) - 1
        above, below = dims.maximum(a, 0), dims.maximum(-a, 0)
        return sign * (dims.floor_div(above, sign * b) - dims.floor_div(below, sign * b))


class Mod(Binary):
    """The remainder with the sign of the dividend."""

    formula = np.fmod

    @staticmethod
    def dim_formula(a: Dim, b: Dim) -> Dim:
        return 0 if b == 0 else a - Div.dim_formula(a, b) * b


class FloorMod(Binary):
    """The remainder with the sign of the divisor."""

    formula = np.mod
    dim_formula = staticmethod(lambda a, b: 0 if b == 0 else a % b)


class Pow(Binary):
    def compute(self, *inputs: Array) -> Array:
        a, b = inputs
        if is_float(a.dtype):
            return np.asarray(np.power(a, b))
        # A negative power of an integer truncates to 0, unless the base is 1 or -1.
        inverse = np.where(np.abs(a) == 1, np.power(a, b % 2), 0)
        return np.where(b < 0, inverse, np.power(a, np.maximum(b, 0))).astype(a.dtype)


class Maximum(Binary):
    formula = np.maximum
    dim_formula = staticmethod(dims.maximum)


class Minimum(Binary):
    formula = np.minimum
    dim_formula = staticmethod(dims.minimum)


class Neg(Elementwise):
    formula = np.negative
    dim_formula = staticmethod(lambda a: -a)


class Abs(Elementwise):
    formula = np.abs
    dim_formula = staticmethod(lambda a: dims.maximum(a, -a))


class Sign(Elementwise):
    formula = np.sign


class Sqrt(FloatFunction):
    formula = np.sqrt


class Reciprocal(FloatFunction):
    formula = np.reciprocal


class Exp(FloatFunction):
    formula = np.exp


class Log(FloatFunction):
    formula = np.log


class Erf(FloatFunction):
    formula = staticmethod(erf)


class Sin(FloatFunction):
    formula = np.sin


class Cos(FloatFunction):
    formula = np.cos


class Tan(FloatFunction):
    formula = np.tan


class Asin(FloatFunction):
    formula = np.arcsin


class Acos(FloatFunction):
    formula = np.arccos


class Atan(FloatFunction):
    formula = np.arctan


class Sinh(FloatFunction):
    formula = np.sinh


class Cosh(FloatFunction):
    formula = np.cosh


class Asinh(FloatFunction):
    formula = np.arcsinh


class Acosh(FloatFunction):
    formula = np.arccosh


class Atanh(FloatFunction):
    formula = np.arctanh


class Log1p(FloatFunction):
    formula = np.log1p


class Expm1(FloatFunction):
    formula = np.expm1


class Floor(FloatFunction):
    formula = np.floor


class Ceil(FloatFunction):
    formula = np.ceil


class Round(FloatFunction):
    """Halves round to even."""

    formula = np.rint


class IsNan(Elementwise):
    formula = np.isnan

    def result_dtype(self, *inputs: TensorType) -> DType:
        float_dtype(*inputs)
        return BOOL


class Equal(Comparison):
    formula = np.equal
    dim_formula = staticmethod(lambda a, b: 1 - _is_positive(dims.distance(a, b)))


class Less(Comparison):
    formula = np.less
    dim_formula = staticmethod(lambda a, b: _is_positive(b - a))


class LessEqual(Comparison):
    formula = np.less_equal
    dim_formula = staticmethod(lambda a, b: _is_positive(b - a + 1))


class LogicalAnd(Logical):
    formula = np.logical_and
    dim_formula = staticmethod(dims.minimum)


class LogicalOr(Logical):
    formula = np.logical_or
    dim_formula = staticmethod(dims.maximum)


class LogicalXor(Logical):
    formula = np.logical_xor


class LogicalNot(Logical):
    inputs = "x"
    formula = np.logical_not
    dim_formula = staticmethod(lambda a: 1 - a)


class SelectV2(Elementwise):
    inputs = "condition then else"
    formula = staticmethod(np.where)
    dim_formula = staticmethod(lambda condition, a, b: condition * a + (1 - condition) * b)

    def result_dtype(self, *inputs: TensorType) -> DType:
        if inputs[0].dtype != BOOL:
            raise ShapeError(f"the condition must be bool, not {inputs[0].dtype}")
        return common_dtype(*inputs[1:])


class Cast(Elementwise):
    dst_type: int

    def result_dtype(self, *inputs: TensorType) -> DType:
        return to_numpy(self.dst_type)

    def compute(self, *inputs: Array) -> Array:
        return inputs[0].astype(to_numpy(self.dst_type), copy=False)

    def compute_dims(self, *inputs: Array) -> Array | None:
        (x,) = inputs
        if self.dst_type == DataType.BOOL:
            return np.asarray(1 - Equal().compute_dims(x, np.array(0, object)), object)  # type: ignore[operator]
        wraps = any(
            max(map(abs, dims.bounds(dim))) >= 2**31 for dim in x.flat if isinstance(dim, int)
        )
        if self.dst_type == DataType.INT64 or (self.dst_type == DataType.INT32 and not wraps):
            return x
        return None


class Step(NamedTuple):
    """One operation of a fused chain. `args` count the node's inputs first, then earlier steps."""

    op: Op
    args: Ints


class FusedElementwise(Op):
    """A chain of elementwise operators and scalar constants, run in one pass over memory."""

    inputs = "x*"
    steps: tuple[Step, ...]

    def step_types(self, check: Checks, *inputs: TensorType) -> list[TensorType]:
        """The types of the inputs, followed by those of the steps."""
        types = list(inputs)
        for op, args in self.steps:
            result = op.infer(check, *(types[arg] for arg in args))
            assert isinstance(result, TensorType)
            types.append(result)
        return types

    def infer(self, check: Checks, *inputs: TensorType) -> TensorType:
        return self.step_types(check, *inputs)[-1]

    def compute(self, *inputs: Array) -> Array:
        values = list(inputs)
        for op, args in self.steps:
            values.append(np.asarray(op.compute(*(values[arg] for arg in args))))
        return values[-1]

    def to_stored(self) -> dict[str, Any]:
        steps = [{"_type": op.type, "_args": args, **op.to_stored()} for op, args in self.steps]
        return {"steps": steps}

    @classmethod
    def from_stored(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(steps=stored_steps(attrs))


def stored_steps(attrs: Mapping[str, Any], *others: type[Op]) -> tuple[Step, ...]:
    """`others` are the operators that a step may have besides elementwise ones and constants."""
    steps = []
    for stored in attrs["steps"]:
        if not issubclass(cls := find_op(stored["_type"]), (Elementwise, Const, *others)):
            raise ModelError(f"a {cls.type} cannot be a step of a chain")
        steps.append(Step(cls.from_stored(stored), tuple(stored["_args"])))
    return tuple(steps)


def as_chain(op: Op, input_count: int) -> FusedElementwise:
    if isinstance(op, FusedElementwise):
        return op
    return FusedElementwise(steps=(Step(op, tuple(range(input_count))),))
