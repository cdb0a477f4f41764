"""Elementwise operators as C++ expressions."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ge.cuda.plans import C_TYPES, FLOATS, HALF
from ge.ir.types import BOOL, DType
from ge.ops import activations as act
from ge.ops import bits
from ge.ops import elementwise as ew
from ge.ops.base import Op
from ge.ops.structure import Const

_HARD_SIGMOID = "minimum(maximum({alpha} * {0} + {beta}, {X}(0)), {X}(1))"
_GELU_INNER = "{X}(0.7978845608028654) * ({0} + {X}(0.044715) * {0} * {0} * {0})"
_OF_C = "Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Log1p Expm1"

# {0} is the first operand, {X} the type that it is computed in, and any other name an attribute.
_FOR_ANY: dict[type[Op], str] = {
    ew.Add: "{0} + {1}",
    ew.Sub: "{0} - {1}",
    ew.Mul: "{0} * {1}",
    ew.Neg: "-{0}",
    ew.Maximum: "maximum({0}, {1})",
    ew.Minimum: "minimum({0}, {1})",
    ew.Sign: "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    ew.Equal: "{0} == {1}",
    ew.Less: "{0} < {1}",
    ew.LessEqual: "{0} <= {1}",
    ew.LogicalAnd: "{0} && {1}",
    ew.LogicalOr: "{0} || {1}",
    ew.LogicalXor: "{0} != {1}",
    ew.LogicalNot: "!{0}",
    ew.SelectV2: "{0} ? {1} : {2}",
    ew.Cast: "{0}",
}
_FOR_INTEGERS: dict[type[Op], str] = {
    ew.Add: "(u64){0} + {1}",  # which wraps, where NVRTC would assume that nothing overflows
    ew.Sub: "(u64){0} - {1}",
    ew.Mul: "(u64){0} * {1}",
    ew.Neg: "-(u64){0}",
    ew.Abs: "{0} < 0 ? -(u64){0} : {0}",
    ew.Div: "quotient({0}, {1})",
    ew.Mod: "rest({0}, {1})",
    ew.FloorMod: "floored(rest({0}, {1}), {1})",
    ew.Pow: "power({0}, {1})",
    bits.BitwiseAnd: "{0} & {1}",
    bits.BitwiseOr: "{0} | {1}",
    bits.BitwiseXor: "{0} ^ {1}",
    bits.Invert: "~{0}",
    bits.LeftShift: "(u64){1} < 8 * sizeof({X}) ? (u64){0} << {1} : 0",
    bits.RightShift: "(u64){1} < 8 * sizeof({X}) ? {0} >> {1} : {0} < 0 ? -1 : 0",
}
_FOR_FLOATS: dict[type[Op], str] = {
    **{getattr(ew, name): f"{name.lower()}({{0}})" for name in _OF_C.split()},
    ew.Mul: "rounded_product({0}, {1})",
    ew.Abs: "fabs({0})",
    ew.Div: "{0} / {1}",
    ew.Mod: "fmod({0}, {1})",
    ew.FloorMod: "floored(fmod({0}, {1}), {1})",
    ew.Pow: "pow({0}, {1})",
    ew.Reciprocal: "1 / {0}",
    ew.Floor: "floor({0})",
    ew.Ceil: "ceil({0})",
    ew.Round: "rint({0})",
    ew.IsNan: "{0} != {0}",
    act.Relu: "{0} < 0 ? 0 : {0}",
    act.ClipByValueD: "minimum(maximum({0}, {clip_value_min}), {clip_value_max})",
    act.RoundClipD: "rint({0}) > {low} ? minimum(rint({0}) + {X}(0), {high}) : {low}",
    act.LeakyRelu: "{0} < 0 ? {0} * {negative_slope} : {0}",
    act.Sigmoid: "sigmoid({0})",
    act.Tanh: "tanh({0})",
    act.Gelu: "{0} / 2 * (1 + erf({0} * {X}(0.7071067811865476)))",
    act.GeluTanh: "{0} * sigmoid(2 * " + _GELU_INNER + ")",
    act.Swish: "{0} * sigmoid({scale} * {0})",
    act.HardSigmoid: _HARD_SIGMOID,
    act.HardSwish: "{0} * " + _HARD_SIGMOID,
    act.Softplus: "maximum({0}, {X}(0)) + log1p(exp(-fabs({0})))",
}


def wide(dtype: DType) -> str:
    return "float" if dtype == HALF else C_TYPES[dtype]


def literal(value: float | int, dtype: DType) -> str:
    """By its bits, which serves infinities, NaN and the lowest integer too."""
    if dtype not in FLOATS:
        return f"(({C_TYPES[dtype]}){int(value) % 2**64}ull)"
    (word,) = struct.unpack("<Q", struct.pack("<d", value))
    return f"(({wide(dtype)})__longlong_as_double({word}ull))"


def _template(op: Op, dtype: DType) -> str | None:
    """`dtype` is that of the last operand."""
    own = _FOR_FLOATS if dtype in FLOATS else {} if dtype == BOOL else _FOR_INTEGERS
    return own.get(type(op)) or _FOR_ANY.get(type(op))


def has_formula(op: Op, result: DType, operands: Sequence[DType]) -> bool:
    if not all(dtype in C_TYPES for dtype in (result, *operands)):
        return False
    return op.value.size == 1 if isinstance(op, Const) else bool(_template(op, operands[-1]))


def apply(op: Op, dtype: DType, *operands: str) -> str:
    attrs = {name: literal(x, dtype) for name, x in op.attrs.items() if isinstance(x, float)}
    return str(_template(op, dtype)).format(*operands, X=wide(dtype), **attrs)


def step(op: Op, result: DType, operands: Sequence[tuple[str, DType]]) -> str:
    """The op's value, rounded or wrapped as its dtype would store it."""
    if isinstance(op, Const):
        return literal(op.value.item(), result)
    source = operands[-1][1]
    value = f"({apply(op, source, *(name for name, _ in operands))})"
    if source in FLOATS and result.kind in "iu" and result.itemsize < 8:
        value = f"(i64){value}"  # a direct cast would saturate, where NumPy wraps
    return f"(half){value}" if result == HALF else f"({C_TYPES[result]}){value}"
