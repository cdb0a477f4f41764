"""Removes nodes that compute nothing, nothing new, or nothing that is used."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.base import Op
from ge.ops.elementwise import Cast, Div, Mul, Pow
from ge.ops.movement import BroadcastToD, ConcatD, PadV3D, Reshape, StridedSliceD, TransposeD
from ge.ops.structure import Const, DimValues, Identity
from ge.passes.rewrite import Rewriter, Rules, either_order, is_free, made_by, scalar, source

_MAX_COMPARED_BYTES = 256  # larger constants are rarely equal, and slow to compare

rules = Rules()


@rules.on(Op)
def fold_constants(b: Rewriter, op: Op, *inputs: Value | None) -> Value | None:
    if isinstance(op, Const | DimValues):
        return None
    folded = b.fold(op, inputs, [b.root.output.type])
    return folded[0] if folded else None


@rules.on(Identity, Reshape, BroadcastToD, Cast)
def drop_unchanged_type(b: Rewriter, op: Op, x: Value) -> Value:
    """These operators do nothing when the type stays the same, which the driver checks."""
    return x


@rules.on(StridedSliceD)
def drop_whole_slice(b: Rewriter, op: StridedSliceD, x: Value) -> Value | None:
    return x if all(stride == 1 for stride in op.strides) else None


@rules.on(PadV3D)
def drop_zero_pads(b: Rewriter, op: PadV3D, x: Value, fill: Value) -> Value | None:
    return x if all(pad == 0 for pad in op.paddings) else None


@rules.on(ConcatD)
def drop_empty_parts(b: Rewriter, op: ConcatD, *parts: Value) -> Value | None:
    kept = [part for part in parts if part.shape[op.concat_dim] != 0] or [parts[0]]
    if len(kept) == 1:
        return kept[0]
    return b(op, *kept) if len(kept) < len(parts) else None


@rules.on(Mul, Div)
def drop_factor_of_one(b: Rewriter, op: Mul | Div, x: Value, y: Value) -> Value | None:
    pairs = either_order(x, y) if isinstance(op, Mul) else ((x, y),)
    return next((kept for kept, factor in pairs if scalar(factor) == 1), None)


@rules.on(Pow)
def multiply_small_powers(b: Rewriter, op: Pow, x: Value, power: Value) -> Value | None:
    match scalar(power):
        case 1:
            return x
        case 2:
            return b(Mul(), x, x)
        case 3:
            return b(Mul(), b(Mul(), x, x), x)
    return None


@rules.on(Reshape)
def merge_reshapes(b: Rewriter, op: Reshape, x: Value) -> Value | None:
    return b.reshape(source(x), op.shape) if made_by(x, Reshape) else None


@rules.on(TransposeD)
def merge_transposes(b: Rewriter, op: TransposeD, x: Value) -> Value | None:
    if first := made_by(x, TransposeD):
        return b.transpose(source(x), [first.perm[axis] for axis in op.perm])
    return x if op.perm == tuple(range(x.rank)) else None


def remove_dead_nodes(graph: ComputeGraph) -> bool:
    before = len(graph)
    for node in reversed(graph.nodes()):
        graph.prune(node)
    return len(graph) != before


def merge_duplicates(graph: ComputeGraph) -> bool:
    """Common subexpression elimination."""
    first: dict[Hashable, Node] = {}
    before = len(graph)
    for node in graph.nodes():
        if not is_free(node) or node.subgraphs or not isinstance(node.op, Op):
            continue
        twin = first.setdefault((node.op.type, _frozen(node.op), node.inputs), node)
        if twin is not node:
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                graph.replace_uses(old, new)
            graph.remove(node)
    return len(graph) != before


def _frozen(attribute: object) -> Hashable:
    match attribute:
        case Op():
            return attribute.type, *map(_frozen, attribute.attrs.values())
        case tuple() | list():
            return tuple(map(_frozen, attribute))
        case float():
            return attribute.hex()  # 0.0 and -0.0 differ
        case np.ndarray() if attribute.nbytes <= _MAX_COMPARED_BYTES:
            return attribute.dtype, attribute.shape, attribute.tobytes()
        case np.ndarray():
            return id(attribute)
    return attribute
