"""Programs for the elementwise kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ge.dtypes import DataType, from_numpy
from ge.engines import chains
from ge.ir.dims import Dim
from ge.ir.graph import Node, Value
from ge.ir.types import BOOL, FLOAT16, FLOAT32, INT32, INT64, NARROW_INTEGERS, DType, TensorType
from ge.ops import activations as act
from ge.ops import bits
from ge.ops import elementwise as ew
from ge.ops.base import Op
from ge.ops.checks import Checks
from ge.ops.elementwise import FusedElementwise, as_chain
from ge.ops.structure import Const
from ge_native.kernels import Activation, ElementOp

MAX_INPUTS, MAX_INSTRUCTIONS, MAX_RANK = 8, 32, 8
_REMEMBERED = 1024  # programs: layers repeat, and then share their operators

_INTEGERS: tuple[DType, ...] = (INT32, INT64, *NARROW_INTEGERS)
_NUMBERS: tuple[DType, ...] = (FLOAT32, *_INTEGERS)
_ALL: tuple[DType, ...] = (*_NUMBERS, BOOL)
_FLOAT, _STORED = (FLOAT32,), (*_ALL, FLOAT16)

# The opcode of an operator, and the dtypes that its last operand may have.
_OPCODES: dict[type[Op], tuple[ElementOp, tuple[DType, ...]]] = {
    ew.Cast: (ElementOp.CAST, _ALL),
    ew.Add: (ElementOp.ADD, _NUMBERS),
    ew.Sub: (ElementOp.SUB, _NUMBERS),
    ew.Mul: (ElementOp.MUL, _NUMBERS),
    ew.Div: (ElementOp.DIV, _NUMBERS),
    ew.Mod: (ElementOp.MOD, _FLOAT),
    ew.Pow: (ElementOp.POW, _FLOAT),
    ew.Minimum: (ElementOp.MIN, _NUMBERS),
    ew.Maximum: (ElementOp.MAX, _NUMBERS),
    ew.Neg: (ElementOp.NEG, _NUMBERS),
    ew.Abs: (ElementOp.ABS, _NUMBERS),
    ew.Sign: (ElementOp.SIGN, _NUMBERS),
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
    bits.BitwiseAnd: (ElementOp.AND, _INTEGERS),
    bits.BitwiseOr: (ElementOp.OR, _INTEGERS),
    bits.BitwiseXor: (ElementOp.XOR, _INTEGERS),
    bits.Invert: (ElementOp.NOT, _INTEGERS),
    bits.LeftShift: (ElementOp.SHIFT_LEFT, (INT32, INT64)),  # NumPy shifts narrower ones sooner
    bits.RightShift: (ElementOp.SHIFT_RIGHT, (INT32, INT64)),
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


class _Assembler:
    """The kernel only loads and stores float16. A step widens such operands and narrows its result.

    Float32 has more than twice the digits, so rounding twice changes no sum, product, quotient or
    square root. An integer that float32 would round is beyond the range of float16.
    """

    def __init__(self) -> None:
        self.program = Program()
        self._dtypes: list[DType] = []  # of each instruction
        self._widened: dict[int, int] = {}

    def add(self, opcode: ElementOp, dtype: DType, *args: float) -> int:
        self._dtypes.append(dtype)
        return self.program.add(opcode, from_numpy(dtype), *args)

    def step(self, op: Op, dtype: DType, operands: Sequence[int]) -> int | None:
        """The instruction that gives the result, or None if the kernel lacks the operator."""
        if dtype not in _STORED or (dtype == FLOAT16 and isinstance(op, act.Gelu)):  # see widening
            return None
        if isinstance(op, Const):
            return self.add(ElementOp.CONST, _computed_as(dtype), op.value.item())
        if isinstance(op, ew.Cast) and {dtype, self._dtypes[operands[0]]} <= {FLOAT16, FLOAT32}:
            return self.add(ElementOp.CAST, dtype, *operands)
        result = self._compute(op, _computed_as(dtype), [*map(self._widen, operands)])
        if result is None or dtype != FLOAT16:
            return result
        return self.add(ElementOp.CAST, FLOAT16, result)

    def _widen(self, operand: int) -> int:
        if self._dtypes[operand] == FLOAT16 and operand not in self._widened:
            self._widened[operand] = self.add(ElementOp.CAST, FLOAT32, operand)
        return self._widened.get(operand, operand)

    def _compute(self, op: Op, dtype: DType, operands: Sequence[int]) -> int | None:
        if isinstance(op, act.Activation) and dtype == FLOAT32:
            kind, *constants = activation_params(op)
            alpha, _ = [self.add(ElementOp.CONST, dtype, value) for value in constants]
            return self.add(ElementOp.ACTIVATION, dtype, *operands, alpha, kind)
        opcode, allowed = _OPCODES.get(type(op), (None, ()))
        if opcode is None or self._dtypes[operands[-1]] not in allowed:
            return None
        return self.add(opcode, dtype, *operands)


def _computed_as(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def assemble(chain: FusedElementwise, inputs: Sequence[TensorType]) -> Program | None:
    """The program of a chain, or None if the kernel cannot run it."""
    types = chain.step_types(Checks(), *inputs)
    if len(inputs) > MAX_INPUTS or types[-1].rank > MAX_RANK:
        return None
    assembler = _Assembler()
    registers = [assembler.add(ElementOp.INPUT, x.dtype, i) for i, x in enumerate(inputs)]
    for (op, args), result in zip(chain.steps, types[len(inputs) :], strict=True):
        if (register := assembler.step(op, result.dtype, [registers[i] for i in args])) is None:
            return None
        registers.append(register)
    return assembler.program if len(assembler.program) <= MAX_INSTRUCTIONS else None


@lru_cache(maxsize=_REMEMBERED)
def program_of(op: Op, *inputs: TensorType) -> Program | None:
    return assemble(as_chain(op, len(inputs)), inputs)


def _ends_widened_op(node: Node) -> bool:
    """Such a cast bears the name of the operator's result, which dumps and comparisons look for."""
    if not isinstance(node.op, ew.Cast) or node.output.dtype != FLOAT16:
        return False
    maker = node.operands[0].producer
    return maker.name == node.name and not isinstance(maker.op, ew.Elementwise | FusedElementwise)


rules = chains.fusion_rules(program_of, is_kept=_ends_widened_op)
