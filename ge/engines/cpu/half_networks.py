"""Computes a network whose weights are float16 or bfloat16 in float32, from end to end.

Each operator widens its inputs and narrows its result. The next one then reads what was narrowed,
so the later passes see the graph of a float32 network, with casts only at its edges. A rounding
stays where more than precision depends on it: where the source asks for it, and before a step.
"""

from __future__ import annotations

import numpy as np

from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import FLOAT32, FLOAT64, is_half
from ge.ops import elementwise as ew
from ge.ops import indexing, movement, reductions
from ge.ops.base import Op
from ge.ops.bits import Bitcast
from ge.ops.builder import EXPLICIT
from ge.ops.products import BatchMatMulV2, WithEpilogue
from ge.ops.recurrent import RecurrentScan
from ge.ops.structure import Identity
from ge.ops.windows import Conv2D, Pool
from ge.passes.rewrite import Rewriter, Rules, made_by, source

_PRODUCTS = BatchMatMulV2, Conv2D, WithEpilogue, RecurrentScan
_ARITHMETIC = (
    *(ew.Elementwise, Pool, reductions.Reduction, reductions.Cumulative, reductions.Softmax),
    *(reductions.FusedLayerNorm, reductions.BNInfer, reductions.ArgExtreme, indexing.ArgTopKD),
)
_MOVES = (
    *(Identity, movement.Reshape, movement.TransposeD, movement.StridedSliceD, movement.ConcatD),
    *(movement.BroadcastToD, movement.PadV3D, movement.GatherV2D, movement.GatherElements),
)
# Their results jump, so a test for overflow or for a whole number must see the rounded value.
_STEPS = ew.Equal, ew.Less, ew.LessEqual, ew.Floor, ew.Ceil, ew.Round, ew.Sign, ew.Mod, ew.FloorMod
_EXACT_READERS = *_STEPS, ew.Cast, ew.Abs  # a test for finiteness starts with Abs

_rules = Rules()


def widen_half_networks(graph: ComputeGraph) -> bool:
    """Any other graph rounds after each operator, as its types say."""
    operands = (x for node in graph.nodes_of(*_PRODUCTS) for x in node.operands)
    return any(x.const is not None and is_half(x.dtype) for x in operands) and _rules(graph)


def _is_narrowed(x: Value) -> bool:
    return is_half(x.dtype) and bool(made_by(x, ew.Cast)) and source(x).dtype == FLOAT32


def _may_skip_rounding(x: Value) -> bool:
    return _is_narrowed(x) and EXPLICIT not in x.producer.attrs


def _unrounded(x: Value) -> Value:
    """It answers to the names of x, for dumps and comparisons."""
    wide = source(x)
    wide.add_name(x.name)
    wide.add_aliases([*(x.aliases or ())])
    return wide


def _widened(b: Rewriter, op: Op, x: Value) -> Value:
    if not is_half(x.dtype):
        return x
    if _may_skip_rounding(x) and not isinstance(op, _STEPS):
        return _unrounded(x)
    if _is_narrowed(x) and isinstance(op, _PRODUCTS):  # or no cast softmax would join an attention
        return source(x)
    return b.explicit_cast(x, FLOAT32)


def _needs_rounding(cast: Node) -> bool:
    """Whether a step reads it. IsInf, for one, is exported with a cast in front."""
    readers = (use.node.op for use in cast.output.uses)
    return EXPLICIT in cast.attrs and any(isinstance(op, _EXACT_READERS) for op in readers)


@_rules.on(ew.Cast)
def cast_through_float32(b: Rewriter, op: ew.Cast, x: Value) -> Value | None:
    """Only float32 has kernels to and from float16. A float64 would be rounded twice that way."""
    y = b.root.output
    if y.dtype == FLOAT32 and _may_skip_rounding(x) and not _needs_rounding(b.root):
        return _unrounded(x)
    if {x.dtype, y.dtype} & {FLOAT32, FLOAT64} or not (is_half(x.dtype) or is_half(y.dtype)):
        return None
    narrow = b.cast if np.can_cast(x.dtype, y.dtype) else b.explicit_cast
    return narrow(b.explicit_cast(x, FLOAT32), y.dtype)


@_rules.on(*_PRODUCTS, *_ARITHMETIC, ordered=True)
def compute_in_float32(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    if isinstance(op, ew.Cast | Bitcast) or not any(x and is_half(x.dtype) for x in inputs):
        return None
    return b.cast(b(op, *(x and _widened(b, op, x) for x in inputs)), b.root.output.dtype)


@_rules.on(ew.SelectV2)
def drop_equal_choices(b: Rewriter, op: Op, condition: Value, x: Value, y: Value) -> Value | None:
    """A softmax chooses between its sum and the rounded sum, which are now one."""
    return x if x is y else None


@_rules.on(*_MOVES)
def move_in_float32(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    """Only what has been computed. A table or an input moves faster as it is."""
    computed = [x for x in inputs if x and is_half(x.dtype) and x.const is None]
    if not computed or not all(map(_is_narrowed, computed)):
        return None
    return compute_in_float32(b, op, *inputs)
