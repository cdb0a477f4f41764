"""Keeps the operands and results of products as float16. All arithmetic stays in float32.

A product narrows its inputs and widens its result. The widening then sinks through operators that
cannot overflow, until it meets the next narrowing and both vanish. Elementwise chains absorb the
casts around them, so masks and other large values in between never pass through float16.
"""

from __future__ import annotations

import numpy as np

from ge.dtypes import DataType
from ge.engines.lowering import add_epilogue
from ge.ir.dims import provably_le
from ge.ir.graph import Node, Value
from ge.ir.types import FLOAT32, Array
from ge.ops import activations as act
from ge.ops import elementwise as ew
from ge.ops import movement, reductions
from ge.ops.base import Op
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Cast, Elementwise
from ge.ops.joined import GroupMoments
from ge.ops.products import BatchMatMulV2, FusedAttention, FusedMatMul, WithEpilogue
from ge.ops.windows import FusedConv2D, MaxPoolV3, Pool
from ge.passes.rewrite import Rewriter, Rules, made_by, made_only_for, source

# Of the largest number in a constant. Float16 has 11 bits from 2**-14 on, and ends below 2**16.
_SMALLEST, _LARGEST = 2.0**-13, 2.0**9
_ROUNDED_UP = 1.01  # more than float16 can add to a sum of weights
_SHALLOW = 4  # terms of a sum
_NARROW, _WIDEN = Cast(dst_type=DataType.FLOAT16), Cast(dst_type=DataType.FLOAT)
_MOVES = (movement.Reshape, movement.TransposeD, movement.StridedSliceD, movement.BroadcastToD)
_PICKS = (movement.GatherV2D, movement.GatherElements, movement.PadV3D, movement.ConcatD)
_BOUNDED = (Pool, reductions.ReduceMeanD, reductions.ReduceMaxD, reductions.FusedLayerNorm)
_MIXES = (ew.Add, ew.Sub, ew.Mul, ew.Neg, ew.Maximum, ew.Minimum, ew.SelectV2, act.Activation)
_SQUASHES = (act.Sigmoid, act.HardSigmoid, act.Tanh, ew.Sin, ew.Cos, reductions.SoftmaxV2)
_KEEPS_ALL = (movement.Reshape, movement.TransposeD, movement.BroadcastToD, movement.ConcatD)
_REACH = 4  # moves
_FROM_MOMENTS = 8  # nodes

rules = Rules()


def _is_widened(x: Value) -> bool:
    return x.dtype == FLOAT32 and bool(made_by(x, Cast)) and source(x).dtype == np.float16


def _is_narrowed(x: Value) -> bool:
    readers = (use.node for use in x.uses)
    return any(isinstance(node.op, Cast) and node.output.dtype == np.float16 for node in readers)


def _peak(const: Array) -> float:
    return float(max(const.max(initial=0), -const.min(initial=0)))


def _fits(x: Value) -> bool:
    """False for a constant that float16 would spoil, or whose products it would. The scale of a
    product's result is among its weights by now, so their size hints at that of the result."""
    if x.dtype != FLOAT32 or x.const is None:
        return True
    return (peak := _peak(x.const)) == 0 or _SMALLEST <= peak <= _LARGEST


def _are_whole(weights: Value) -> bool:
    """Such weights count or select, or are those of an integer product without a scale."""
    if (const := weights.const) is None:
        return False
    parts = const.flat[:64], const  # the first few nearly always settle it
    return all((part == np.rint(part)).all() for part in parts) and bool(const.any())


def _is_spread(x: Value) -> bool:
    """Whether it is made of a group norm's moments alone."""
    for _ in range(_FROM_MOMENTS):
        computed = [v for v in x.producer.operands if v.const is None]
        if len(computed) != 1 or not isinstance(x.producer.op, (*_MOVES, Elementwise)):
            break
        (x,) = computed
    return isinstance(x.producer.op, GroupMoments)


def _is_faint(x: Value) -> bool:
    """Whether `narrow_faint_product` made it: a product times powers of two."""
    if not made_by(x, ew.Mul):
        return False
    y, factors = x.producer.operands
    if factors.const is None or not _is_widened(y) or not made_by(source(y), WithEpilogue):
        return False
    return factors.rank == 1 and bool((np.frexp(factors.const)[0] == 0.5).all())


def _is_activation(addend: Value) -> bool:
    """Whether it is made of the results of layers and of modest constants alone. Anything else may
    be a mask or a position, unless another product has narrowed it."""
    pending, seen = [addend], {addend}
    while pending:
        op, operands = (x := pending.pop()).producer.op, x.producer.operands
        if x.const is not None:
            if _peak(x.const) > _LARGEST:
                return False
        elif _is_widened(x) or isinstance(op, _SQUASHES) or _is_narrowed(x) or _is_spread(x):
            continue
        elif isinstance(op, (*_MOVES, *_PICKS, *_BOUNDED, *_MIXES)) and not _is_faint(x):
            operands = operands[1:] if isinstance(op, reductions.FusedLayerNorm) else operands
            pending += (earlier := {v for v in operands if v.dtype == FLOAT32} - seen)
            seen |= earlier
        else:
            return False
    return True


def _in_half(b: Rewriter, op: Op, inputs: tuple[Value | None, ...], *kept: Value | None) -> Value:
    def narrow(x: Value) -> Value:
        return x if x.dtype != FLOAT32 else source(x) if _is_widened(x) else b(_NARROW, x)

    return b(_WIDEN, b(op, *(x and narrow(x) for x in inputs), *kept))


def _becomes_integer(y: Value) -> bool:
    """Then its sums must be exact, as those of a quantised product are in float32."""
    readers = [use.node for use in y.uses]
    while readers:
        node = readers.pop()
        if isinstance(node.op, Cast) and node.output.dtype.kind in "iu":
            return True
        if isinstance(node.op, _MOVES):
            readers += (use.node for use in node.output.uses)
    return False


def _is_shallow(op: Op, x: Value) -> bool:
    """Such sums are too short for tensor cores, and tend to be of positions or coordinates, which
    float16 would spoil: the angles of a rotary embedding are an outer product."""
    depth = x.shape[-2 if isinstance(op, BatchMatMulV2) and op.adj_x1 else -1]
    return not isinstance(op, FusedConv2D) and provably_le(depth, _SHALLOW)


def _must_stay_wide(op: Op, x: Value, weights: Value, y: Value) -> bool:
    """Whatever the size of the weights."""
    if y.dtype != FLOAT32 or _is_shallow(op, x) or _becomes_integer(y):
        return True
    return not _fits(x) or _are_whole(x) or _are_whole(weights)


def _bare_in_half(b: Rewriter, op: WithEpilogue, *inputs: Value | None) -> Term:
    return Term(b, _in_half(b, op.replace(activation="", activation_args=()), inputs))


@rules.on(FusedMatMul, FusedConv2D, BatchMatMulV2)
def narrow_product(
    b: Rewriter, op: Op, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    """An addend that needs float32 leaves the product, and so does the activation after it."""
    if _must_stay_wide(op, x, weights, b.root.output) or not _fits(weights):
        return None
    apart = [v for v in addends if v and v is not x and not _is_activation(v)]
    if not apart:
        return _in_half(b, op, (x, weights, *addends))
    assert isinstance(op, WithEpilogue)
    y = _bare_in_half(b, op, x, weights, *(None if v in apart else v for v in addends))
    return add_epilogue(op, y, (Term(b, addend) for addend in apart))


@rules.on(FusedMatMul, FusedConv2D)
def narrow_faint_product(
    b: Rewriter, op: WithEpilogue, x: Value, weights: Value, *addends: Value | None
) -> Value | None:
    """Weights too small for float16, as under a layer scale, grow by a power of two for each
    channel, which a chain takes back. Tiny weights may be there for huge inputs, so the input must
    be float16 already, and no sum may come to exceed it. The result stays float32, even beside a
    residual, which would swallow it."""
    if (const := weights.const) is None or not _is_widened(x):
        return None
    if _must_stay_wide(op, x, weights, b.root.output) or not 0 < _peak(const) < _SMALLEST:
        return None
    summed = 0 if isinstance(op, FusedMatMul) else (1, 2, 3)
    _, exponents = np.frexp(np.abs(const).sum(summed, np.float64) * _ROUNDED_UP)
    factors = np.ldexp(np.float32(1), np.maximum(exponents, np.finfo(FLOAT32).minexp))
    grown = b.const(op.scale_weights(const, 1 / factors))
    if not _fits(grown):
        return None
    y = _bare_in_half(b, op, x, grown, None, None) * Term(b, b.const(factors))
    return add_epilogue(op, y, (Term(b, addend) for addend in addends if addend))


@rules.on(FusedAttention)
def narrow_attention(
    b: Rewriter, op: FusedAttention, q: Value, k: Value, v: Value, *masks: Value | None
) -> Value | None:
    """The mask stays as it is, since many hold the lowest float32. So does a cache for a single
    query, which reads it in less time than narrowing it would take."""
    if op.q_length == 1 and not (_narrows_for_free(k) and _narrows_for_free(v)):
        return None
    narrows = b.root.output.dtype == FLOAT32 and all(map(_fits, (q, k, v)))
    return _in_half(b, op, (q, k, v), *masks) if narrows else None


@rules.on(*_MOVES, *_PICKS, *_BOUNDED)
def sink_widening(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    computed = [x for x in inputs if x and x.dtype == FLOAT32 and x.const is None]
    sinks = computed and all(map(_is_widened, computed)) and all(map(_fits, filter(None, inputs)))
    return _in_half(b, op, inputs) if sinks else None


@rules.on(GroupMoments)
def read_halves(b: Rewriter, op: GroupMoments, x: Value) -> Value | None:
    return b(op.replace(widens=True), source(x)) if _is_widened(x) else None


def _narrows_for_free(x: Value, reach: int = _REACH) -> bool:
    """Whether a narrowing of it would be folded, cancel a widening or join a chain."""
    if x.dtype != FLOAT32 or x.const is not None or made_by(x, Elementwise):
        return True
    return (
        reach > 0
        and bool(_mover(x))
        and all(_narrows_for_free(earlier, reach - 1) for earlier in x.producer.operands)
    )


def _mover(x: Value) -> Op | None:
    """The operator that makes a value for one reader, if it only moves or picks elements. A gather
    must not shrink, as one from a table does."""
    if gather := made_only_for(x, movement.GatherV2D):
        table, indices = x.producer.operands
        grows = provably_le(table.shape[gather.axis], indices.type.size)
        return gather if grows and table.const is None else None
    return next(filter(None, (made_only_for(x, cls) for cls in (*_KEEPS_ALL, MaxPoolV3))), None)


@rules.on(Cast)
def raise_narrowing(b: Rewriter, op: Cast, x: Value) -> Value | None:
    """That saves a launch, and halves the bytes that move."""
    if op.dst_type != DataType.FLOAT16 or x.dtype != FLOAT32 or not (mover := _mover(x)):
        return None
    if not (isinstance(mover, movement.Reshape) or _narrows_for_free(x)):
        return None
    return b(mover, *(b(op, v) if v.dtype == FLOAT32 else v for v in x.producer.operands))


def is_widening(node: Node) -> bool:
    return _is_widened(node.output)
