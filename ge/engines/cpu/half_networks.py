"""Computes a network whose weights are float16 or bfloat16 in float32, from end to end.

Each operator widens its inputs and narrows its result. The next one then reads what was narrowed,
so the later passes see the graph of a float32 network, with casts only at its edges.
"""

from __future__ import annotations

from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import FLOAT32, is_float
from ge.ops import indexing, movement, reductions
from ge.ops.base import Op
from ge.ops.elementwise import Cast, Elementwise, SelectV2
from ge.ops.products import BatchMatMulV2, WithEpilogue
from ge.ops.recurrent import RecurrentScan
from ge.ops.structure import Identity
from ge.ops.windows import Conv2D, Pool
from ge.passes.rewrite import Rewriter, Rules, made_by, source

_PRODUCTS = BatchMatMulV2, Conv2D, WithEpilogue, RecurrentScan
_ARITHMETIC = (
    *(Elementwise, Pool, reductions.Reduction, reductions.Cumulative, reductions.Softmax),
    *(reductions.FusedLayerNorm, reductions.BNInfer, reductions.ArgExtreme, indexing.ArgTopKD),
)
_MOVES = (
    *(Identity, movement.Reshape, movement.TransposeD, movement.StridedSliceD, movement.ConcatD),
    *(movement.BroadcastToD, movement.PadV3D, movement.GatherV2D, movement.GatherElements),
)

_rules = Rules()


def _is_half(x: Value) -> bool:
    return x.dtype.itemsize == 2 and is_float(x.dtype)


def widen_half_networks(graph: ComputeGraph) -> bool:
    """Any other graph rounds after each operator, as its types say."""
    operands = (x for node in graph.nodes_of(*_PRODUCTS) for x in node.operands)
    return any(x.const is not None and _is_half(x) for x in operands) and _rules(graph)


def _is_narrowed(x: Value) -> bool:
    return bool(made_by(x, Cast)) and source(x).dtype == FLOAT32


def _widened(b: Rewriter, x: Value) -> Value:
    if not _is_half(x):
        return x
    return source(x) if _is_narrowed(x) else b.cast(x, FLOAT32)


@_rules.on(Cast)
def cast_through_float32(b: Rewriter, op: Cast, x: Value) -> Value | None:
    y = b.root.output
    if _is_half(x) and _is_narrowed(x):
        return b.cast(source(x), y.dtype)
    if FLOAT32 in (x.dtype, y.dtype) or not (_is_half(x) or _is_half(y)):
        return None
    return b.cast(b.cast(x, FLOAT32), y.dtype)


@_rules.on(*_PRODUCTS, *_ARITHMETIC, ordered=True)
def compute_in_float32(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    if isinstance(op, Cast) or not any(x and _is_half(x) for x in inputs):
        return None
    return b.cast(b(op, *(x and _widened(b, x) for x in inputs)), b.root.output.dtype)


@_rules.on(SelectV2)
def drop_equal_choices(b: Rewriter, op: Op, condition: Value, x: Value, y: Value) -> Value | None:
    """A softmax chooses between its sum and the rounded sum, which are now one."""
    return x if x is y else None


@_rules.on(*_MOVES)
def move_in_float32(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    """Only what has been computed. A table or an input moves faster as it is."""
    computed = [x for x in inputs if x and _is_half(x) and x.const is None]
    if not computed or not all(map(_is_narrowed, computed)):
        return None
    return compute_in_float32(b, op, *inputs)
