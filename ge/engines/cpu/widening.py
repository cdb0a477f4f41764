"""Gives float16 operators to the float32 kernels, one at a time, so that each still rounds.

The elementwise kernel needs no such casts in the graph, since its programs hold them.
"""

from __future__ import annotations

import math

from ge.engines.cpu import functions
from ge.engines.widening import widen, widen_computed_weights
from ge.ir.graph import Value
from ge.ir.types import FLOAT16
from ge.ops import activations as act
from ge.ops import elementwise as ew
from ge.ops import reductions as rd
from ge.ops.base import Op
from ge.ops.compose.terms import Term
from ge.ops.indexing import ArgTopKD
from ge.ops.products import BatchMatMulV2
from ge.ops.windows import FusedConv2D, Pool
from ge.passes import layout
from ge.passes.rewrite import Rewriter, Rules

_WITH_KERNELS = (
    *(rd.ReduceSumD, rd.ReduceMeanD, rd.ReduceMaxD, rd.ReduceMinD, rd.ReduceProdD),
    *(rd.CumsumD, rd.ArgExtreme, rd.Softmax, rd.FusedLayerNorm, ArgTopKD, Pool),
)
_WITH_FORMULAS = (*functions.FORMULAS, ew.Tan, ew.Log1p, act.Softplus, rd.BNInfer)
_GELU_TAIL = -3.5

rules = Rules()
rules.on(*_WITH_KERNELS, ordered=True)(widen)
rules.on(*_WITH_FORMULAS)(widen)
rules.on(BatchMatMulV2, FusedConv2D, ordered=True)(widen_computed_weights)
rules.on(rd.BNInfer)(layout.expand_batch_norm)


@rules.on(act.Gelu, ordered=True, once=True)
def gelu_with_tail(b: Rewriter, op: Op, value: Value) -> Value | None:
    """The kernel's error is absolute, and in the tail it would exceed a step of float16. There
    Laplace's continued fraction takes over."""
    if value.dtype != FLOAT16:
        return None
    x = Term(b, value).widened()
    square = x * x
    density = (square * -0.5).apply(ew.Exp()) * (1 / math.sqrt(2 * math.pi))
    tail = density * square / (2 / (square + 5) - square - 1)
    return tail.where(x < _GELU_TAIL, x.apply(op)).cast(FLOAT16).value


@rules.on(act.Relu, act.ClipByValueD, ew.Sign, ordered=True)
def drop_sign_of_zero(b: Rewriter, op: Op, x: Value) -> Value | None:
    """In float16 these turn -0 into 0, a clip only where that is a bound. The kernel keeps it."""
    bounds = (op.clip_value_max, op.clip_value_min) if isinstance(op, act.ClipByValueD) else (0.0,)
    zero = next((bound for bound in bounds if bound == 0), None)  # with its own sign
    if x.dtype != FLOAT16 or zero is None:
        return None
    return (Term(b, x).widened().apply(op) + zero).cast(FLOAT16).value
