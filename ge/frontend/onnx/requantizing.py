"""Shortcuts for quantising what was computed from dequantised tensors.

A quantised model does that around every operator, where a division costs more than most of them.
"""

from __future__ import annotations

from ge.frontend.onnx.converter import Levels, OnnxBuilder
from ge.frontend.onnx.integers import centered, fixed_zero
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, DType
from ge.ops.activations import Relu, Sigmoid
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Add, Mul, Sub
from ge.ops.movement import ConcatD, PadV3D, Reshape, StridedSliceD, TransposeD
from ge.ops.windows import MaxPoolV3
from ge.passes.rewrite import scalar

_MOVES = PadV3D, Reshape, StridedSliceD, TransposeD
_PROPORTIONAL = Add, Sub, ConcatD, Relu, MaxPoolV3  # a positive factor may go to their inputs


def fixed_step(scale: Term | None) -> float | None:
    """One constant scale, so ordinary that no product or ratio of three leaves float32's range."""
    step = scalar(scale.value) if scale and scale.dtype == FLOAT32 and not scale.rank else None
    return step if step is not None and 1e-10 < step < 1e10 else None


def _step_of(b: OnnxBuilder, x: Value) -> float | None:
    return fixed_step(b.dequantized[x].scale) if x in b.dequantized else None


def _levels_of(b: OnnxBuilder, x: Value) -> Term:
    return centered(b, *b.dequantized[x][:2])


def moved_levels(
    b: OnnxBuilder, x: Value, step: float, zero: Term | None, dtype: DType
) -> Levels | None:
    """Those of an x that was dequantised from this same grid, and has since only been moved."""
    if not isinstance(op := x.producer.op, _MOVES) or dtype.name not in ("int8", "uint8"):
        return None
    source, *fills = x.producer.operands
    if _step_of(b, source) != step or any(scalar(fill) != 0 for fill in fills):
        return None
    before, offset = b.dequantized[source], fixed_zero(zero)
    if before.x.dtype != dtype or offset is None or offset != fixed_zero(before.zero):
        return None
    return Levels(Term(b, b(op, _levels_of(b, source).value, *fills)), offset)


def in_steps(b: OnnxBuilder, x: Value, step: float, depth: int = 2) -> Term | None:
    """x / step, with the step folded into the scales of what x was computed from."""
    if own := _step_of(b, x):
        return _levels_of(b, x) * (own / step)
    op, operands = x.producer.op, x.producer.operands
    steps = [found for operand in operands if (found := _step_of(b, operand))]
    if isinstance(op, Mul) and len(steps) == 2:
        first, second = (_levels_of(b, operand) for operand in operands)
        return first * second * (steps[0] * steps[1] / step)
    if isinstance(op, Sigmoid) and steps:
        return Term(b, x) * (1 / step)
    if depth and isinstance(op, _PROPORTIONAL):
        parts = [part.value for y in operands if (part := in_steps(b, y, step, depth - 1))]
        return Term(b, b(op, *parts)) if len(parts) == len(operands) else None
    return None
