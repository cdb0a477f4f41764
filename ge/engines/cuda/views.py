"""Lets elementwise kernels read through transposes and slices, which then need no launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge.cuda.pointwise import FEWEST_IN_TILES
from ge.engines.cuda.selection import runs_chain
from ge.ir.dims import Dim
from ge.ir.graph import Node, Value
from ge.ops.base import Op
from ge.ops.elementwise import Elementwise, FusedElementwise, Step, as_chain
from ge.ops.movement import Reshape, StridedSliceD, TransposeD
from ge.ops.strided import MOVES, StridedElementwise, View, slice_offset
from ge.passes.rewrite import (
    Rewriter,
    Rules,
    is_free,
    made_by,
    made_only_for,
    on_one_stream,
    source,
)

_MOST_MOVES = 8

reshape_rules, chain_rules, copy_rules = Rules(), Rules(), Rules()


class Path(NamedTuple):
    base: Value
    moves: Sequence[Op] = ()

    @property
    def view(self) -> View | None:
        view: View | None = View.whole(self.base.shape)
        for move in self.moves:
            view = view and view.moved(move)
        return view


def _is_few(size: Dim) -> bool:
    return isinstance(size, int) and size < FEWEST_IN_TILES


def _is_cheap(view: View, is_shared: bool) -> bool:
    """Neighbours that lie far apart are better copied once, and through tiles if they fill them."""
    runs = view.runs
    if not runs or runs[0][1] in (1, -1):
        return True
    across = [size for size, stride in runs if stride == 1]
    return not is_shared and (not across or any(map(_is_few, (runs[0][0], *across))))


def _longest_path(x: Value, reader: Node) -> Path:
    best, path, is_shared = Path(x), Path(x), False
    for _ in range(_MOST_MOVES):
        node = path.base.producer
        if not (isinstance(node.op, MOVES) and is_free(node) and on_one_stream(node, reader)):
            break
        is_shared |= len({use.node for use in path.base.uses}) > 1
        path = Path(source(path.base), (node.op, *path.moves))
        if not isinstance(node.op, Reshape) and (view := path.view) and _is_cheap(view, is_shared):
            best = path
    return best


def _joined(b: Rewriter, paths: Sequence[Path], chain: Sequence[Step]) -> Value | None:
    bases = list(dict.fromkeys(path.base for path in paths))
    steps: list[Step] = []
    places = []
    for base, moves in paths:
        places.append(bases.index(base))
        for move in moves:
            steps.append(Step(move, (places[-1],)))
            places[-1] = len(bases) + len(steps) - 1
    for op, args in chain:
        steps.append(Step(op, tuple(places[arg] for arg in args)))
        places.append(len(bases) + len(steps) - 1)
    joined = StridedElementwise(steps=tuple(steps))
    return b(joined, *bases) if runs_chain(joined, *(x.type for x in bases)) else None


@reshape_rules.on(Elementwise, FusedElementwise)
def rise_above_reshape(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    """To join the chain before it, if all other operands run along a last axis that it keeps."""
    shape = b.root.output.shape
    x = next((v for v in inputs if v.shape == shape and made_only_for(v, Reshape)), None)
    if not x or not any(made_only_for(source(x), cls) for cls in (Elementwise, FusedElementwise)):
        return None
    row = shape[-1:] if shape[-1:] == source(x).shape[-1:] else ()

    def moved(v: Value) -> Value | None:
        if v is x:
            return source(x)
        if v.type.size == 1:
            return b.reshape(v, ())
        return b.reshape(v, row) if row and v.shape == (*[1] * (v.rank - 1), *row) else None

    operands = [moved(v) for v in inputs]
    return b.reshape(b(op, *operands), shape) if all(operands) else None


@chain_rules.on(Elementwise, FusedElementwise)
def split_last_axis(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    """Splits it in all operands if one has merged it from two that do not lie together, as when a
    rotary embedding swaps the halves of a head. That operand can then be read through too."""
    shape = b.root.output.shape
    for x in inputs:
        if x.shape != shape or not made_by(x, Reshape) or source(x).shape[:-2] != shape[:-1]:
            continue
        parts, length = source(x).shape[-2:], shape[-1:]
        if len(parts) < 2 or not all(isinstance(size, int) for size in parts):
            continue
        if length != (parts[0] * parts[1],):  # an empty tensor can take any shape
            continue
        if _longest_path(x, b.root).moves or not _longest_path(source(x), b.root).moves:
            continue
        if all(v.shape[-1:] in (length, (1,), ()) for v in inputs):
            ends = (parts if v.shape[-1:] == length else (1, 1) for v in inputs)
            split = (b.reshape(v, v.shape[:-1] + end) for v, end in zip(inputs, ends, strict=True))
            return b.reshape(b(op, *split), shape)
    return None


@chain_rules.on(Elementwise, FusedElementwise)
def read_through_moves(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    paths = [_longest_path(x, b.root) for x in inputs]
    if not any(path.moves for path in paths):
        return None
    return _joined(b, paths, as_chain(op, len(inputs)).steps)


@copy_rules.on(TransposeD, StridedSliceD)
def copy_once(b: Rewriter, op: Op, x: Value) -> Value | None:
    if slice_offset(b.root) is not None:  # the compiler leaves it where it lies
        return None
    path = _longest_path(x, b.root)
    return _joined(b, [path._replace(moves=(*path.moves, op))], ()) if path.moves else None
