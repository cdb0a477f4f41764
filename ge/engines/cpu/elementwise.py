"""Programs for the elementwise kernel, and the fusion of chains into one program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ge.dtypes import DataType, from_numpy
from ge.ir.dims import Dim, concrete
from ge.ir.graph import Node, Value
from ge.ir.types import BOOL, FLOAT32, INT32, INT64, DType, TensorType
from ge.ops import activations as act
from ge.ops import elementwise as ew
from ge.ops.base import Op
from ge.ops.checks import Checks
from ge.ops.elementwise import Elementwise, FusedElementwise, Step
from ge.ops.structure import Const
from ge.passes.rewrite import Rewriter, Rules, is_free, on_one_stream
from ge_native.kernels import Activation, ElementOp

MAX_INPUTS, MAX_INSTRUCTIONS, MAX_RANK = 8, 32, 8
_REMEMBERED = 1024  # chains and programs: layers repeat, and then share their operators

_FLOAT, _NUMBERS = (FLOAT32,), (FLOAT32, INT32, INT64)
_ALL = (*_NUMBERS, BOOL)

# The opcode of an operator, and the dtypes that its last operand may have.
_OPCODES: dict[type[Op], tuple[ElementOp, tuple[DType, ...]]] = {
    ew.Cast: (ElementOp.CAST, (*_ALL, np.dtype(np.uint8))),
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
}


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


def as_chain(op: Op, input_count: int) -> FusedElementwise:
    if isinstance(op, FusedElementwise):
        return op
    return FusedElementwise(steps=(Step(op, tuple(range(input_count))),))


def assemble(chain: FusedElementwise, inputs: Sequence[TensorType]) -> Program | None:
    """The program of a chain, or None if the kernel cannot run it."""
    types = chain.step_types(Checks(), *inputs)
    if len(inputs) > MAX_INPUTS or types[-1].rank > MAX_RANK:
        return None
    program = Program()
    registers = [program.add(ElementOp.INPUT, from_numpy(x.dtype), i) for i, x in enumerate(inputs)]
    for (op, args), result in zip(chain.steps, types[len(inputs) :], strict=True):
        if result.dtype not in _ALL:
            return None
        dtype, operands = from_numpy(result.dtype), [registers[arg] for arg in args]
        opcode, allowed = _OPCODES.get(type(op), (None, ()))
        if isinstance(op, Const):
            registers.append(program.add(ElementOp.CONST, dtype, op.value.item()))
        elif isinstance(op, act.Activation) and result.dtype == FLOAT32:
            kind, *constants = activation_params(op)
            alpha, _ = [program.add(ElementOp.CONST, dtype, value) for value in constants]
            registers.append(program.add(ElementOp.ACTIVATION, dtype, *operands, alpha, kind))
        elif opcode is not None and types[args[-1]].dtype in allowed:
            registers.append(program.add(opcode, dtype, *operands))
        else:
            return None
    return program if len(program) <= MAX_INSTRUCTIONS else None


@lru_cache(maxsize=_REMEMBERED)
def program_of(op: Op, *inputs: TensorType) -> Program | None:
    return assemble(as_chain(op, len(inputs)), inputs)


rules = Rules()


@rules.on(Elementwise, FusedElementwise)
def fuse_chain(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    """Absorb a producer that serves only this node, unless broadcasting would repeat its work."""
    for x in dict.fromkeys(inputs):
        producer = x.producer
        if not isinstance(producer.op, Elementwise | FusedElementwise) or not is_free(producer):
            continue
        if x.shape != b.root.output.shape or any(use.node is not b.root for use in x.uses):
            continue
        if not on_one_stream(producer, b.root):
            continue
        chain, operands = _join(producer, b.root)
        if operands and program_of(chain, *[value.type for value in operands]):
            return b(chain, *operands)
    return None


def _join(*nodes: Node) -> tuple[FusedElementwise, list[Value]]:
    """One chain for nodes in the order that they run, with scalar constants inside it."""
    inner = [node.output for node in nodes]
    outer = dict.fromkeys(x for node in nodes for x in node.operands if x not in inner)
    scalars = [x for x in outer if x.const is not None and x.const.size == 1 and x.dtype in _ALL]
    operands = [x for x in outer if x not in scalars]
    place = {x: index for index, x in enumerate([*operands, *scalars, *inner])}
    parts = []
    for node in nodes:
        assert isinstance(node.op, Op)
        parts.append(Step(node.op, tuple(place[x] for x in node.operands)))
    numbers = tuple((x.type, x.const.tobytes()) for x in scalars if x.const is not None)
    return _chain(len(operands), numbers, tuple(parts)), operands


@lru_cache(maxsize=_REMEMBERED)
def _chain(
    input_count: int, scalars: tuple[tuple[TensorType, bytes], ...], parts: tuple[Step, ...]
) -> FusedElementwise:
    """The args of a part count the inputs, then the scalars, then the parts before it."""
    arrays = (np.frombuffer(data, t.dtype).reshape(concrete(t.shape)) for t, data in scalars)
    steps = [Step(Const(value=array), ()) for array in arrays]
    results = list(range(input_count + len(scalars)))
    for part in parts:
        places = [results[arg] for arg in part.args]
        for op, args in as_chain(part.op, len(places)).steps:
            places.append(input_count + len(steps))
            steps.append(Step(op, tuple(places[arg] for arg in args)))
        results.append(places[-1])
    return FusedElementwise(steps=tuple(steps))
