"""Programs for the elementwise kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ge.dtypes import DataType, from_numpy
from ge.engines import chains
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import BOOL, FLOAT32, INT32, INT64, DType, TensorType
from ge.ops import activations as act
from ge.ops import elementwise as ew
from ge.ops.base import Op
from ge.ops.checks import Checks
from ge.ops.elementwise import FusedElementwise, as_chain
from ge.ops.structure import Const
from ge_native.kernels import Activation, ElementOp

MAX_INPUTS, MAX_INSTRUCTIONS, MAX_RANK = 8, 32, 8
_REMEMBERED = 1024  # programs: layers repeat, and then share their operators

_FLOAT, _NUMBERS = (FLOAT32,), (FLOAT32, INT32, INT64)
_ALL = (*_NUMBERS, BOOL)
_HALF, _BYTES = np.dtype(np.float16), (np.dtype(np.uint8), np.dtype(np.int8))
_NARROW_CASTS = (FLOAT32, _HALF), (_HALF, FLOAT32), *((FLOAT32, byte) for byte in _BYTES)

# The opcode of an operator, and the dtypes that its last operand may have.
_OPCODES: dict[type[Op], tuple[ElementOp, tuple[DType, ...]]] = {
    ew.Cast: (ElementOp.CAST, (*_ALL, *_BYTES)),
    ew.Add: (ElementOp.ADD, _NUMBERS),
    ew.Sub: (ElementOp.SUB, _NUMBERS),
    ew.Mul: (ElementOp.MUL, _NUMBERS),
    ew.Div: (ElementOp.DIV, _NUMBERS),
    ew.Pow: (ElementOp.POW, _FLOAT),
    ew.Minimum: (ElementOp.MIN, _NUMBERS),
    ew.Maximum: (ElementOp.MAX, _NUMBERS),
    ew.Neg: (ElementOp.NEG, _NUMBERS),
    ew.Abs: (ElementOp.ABS, _NUMBERS),
    ew.Sqrt: (ElementOp.SQRT, _FLOAT),
    ew.Reciprocal: (ElementOp.RECIPROCAL, _FLOAT),
    ew.Exp: (ElementOp.EXP, _FLOAT),
    ew.Log: (ElementOp.LOG, _FLOAT),
    ew.Erf: (ElementOp.ERF, _FLOAT),
    ew.Sin: (ElementOp.SIN, _FLOAT),
    ew.Cos: (ElementOp.COS, _FLOAT),
    ew.Asin: (ElementOp.ASIN, _FLOAT),
    ew.Acos: (ElementOp.ACOS, _FLOAT),
    ew.Atan: (ElementOp.ATAN, _FLOAT),
    ew.Floor: (ElementOp.FLOOR, _FLOAT),
    ew.Ceil: (ElementOp.CEIL, _FLOAT),
    ew.Round: (ElementOp.ROUND, _FLOAT),
    ew.IsNan: (ElementOp.IS_NAN, _FLOAT),
    ew.Equal: (ElementOp.EQUAL, _ALL),
    ew.Less: (ElementOp.LESS, _NUMBERS),
    ew.LessEqual: (ElementOp.LESS_EQUAL, _NUMBERS),
    ew.LogicalAnd: (ElementOp.AND, (BOOL,)),
    ew.LogicalOr: (ElementOp.OR, (BOOL,)),
    ew.LogicalXor: (ElementOp.XOR, (BOOL,)),
    ew.LogicalNot: (ElementOp.NOT, (BOOL,)),
    ew.SelectV2: (ElementOp.SELECT, _ALL),
}

_ACTIVATIONS: dict[type[Op], Activation] = {
    act.ClipByValueD: Activation.CLIP,
    act.LeakyRelu: Activation.LEAKY_RELU,
    act.Sigmoid: Activation.SIGMOID,
    act.Tanh: Activation.TANH,
    act.Gelu: Activation.GELU,
    act.GeluTanh: Activation.GELU_TANH,
    act.Swish: Activation.SWISH,
    act.HardSigmoid: Activation.HARD_SIGMOID,
    act.HardSwish: Activation.HARD_SWISH,
    act.RoundClipD: Activation.ROUND_CLIP,
}


def is_plain_float(value: Value) -> bool:
    dtype, shape = value.type
    return dtype == FLOAT32 and len(shape) <= MAX_RANK


def activation_params(op: Op | None) -> tuple[Activation, float, float]:
    if op is None:
        return Activation.NONE, 0.0, 0.0
    if isinstance(op, act.Relu):
        return Activation.CLIP, 0.0, np.inf
    alpha, beta, *_ = *op.attrs.values(), 0.0, 0.0
    return _ACTIVATIONS[type(op)], alpha, beta


class Program:
    """The params of the kernel: five for each instruction."""

    def __init__(self) -> None:
        self.params: list[Dim | float] = []

    def __len__(self) -> int:
        return len(self.params) // 5

    def add(self, opcode: ElementOp, dtype: DataType, *args: Dim | float) -> int:
        self.params += (opcode, dtype, *args, 0, 0, 0)[:5]
        return len(self) - 1


def assemble(chain: FusedElementwise, inputs: Sequence[TensorType]) -> Program | None:
    """The program of a chain, or None if the kernel cannot run it."""
    types = chain.step_types(Checks(), *inputs)
    if len(inputs) > MAX_INPUTS or types[-1].rank > MAX_RANK:
        return None
    program = Program()
    registers = [program.add(ElementOp.INPUT, from_numpy(x.dtype), i) for i, x in enumerate(inputs)]
    for (op, args), result in zip(chain.steps, types[len(inputs) :], strict=True):
        is_narrow_cast = (
            isinstance(op, ew.Cast) and (types[args[0]].dtype, result.dtype) in _NARROW_CASTS
        )
        if result.dtype not in _ALL and not is_narrow_cast:
            return None
        dtype, operands = from_numpy(result.dtype), [registers[arg] for arg in args]
        opcode, allowed = _OPCODES.get(type(op), (None, ()))
        if isinstance(op, Const):
            registers.append(program.add(ElementOp.CONST, dtype, op.value.item()))
        elif isinstance(op, act.Activation) and result.dtype == FLOAT32:
            kind, *constants = activation_params(op)
            alpha, _ = [program.add(ElementOp.CONST, dtype, value) for value in constants]
            registers.append(program.add(ElementOp.ACTIVATION, dtype, *operands, alpha, kind))
        elif opcode is not None and (is_narrow_cast or types[args[-1]].dtype in allowed):
            registers.append(program.add(opcode, dtype, *operands))
        else:
            return None
    return program if len(program) <= MAX_INSTRUCTIONS else None


@lru_cache(maxsize=_REMEMBERED)
def program_of(op: Op, *inputs: TensorType) -> Program | None:
    return assemble(as_chain(op, len(inputs)), inputs)


rules = chains.fusion_rules(program_of)
