"""Transposes, slices and reshapes as strides, which a kernel can read through."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple, Self

from ge.ir.dims import Dim, Expr, Shape, concrete
from ge.ir.graph import Node, Value
from ge.ir.types import Array, TensorType, strides_of
from ge.ops.base import Op
from ge.ops.builder import Builder
from ge.ops.checks import Checks
from ge.ops.elementwise import FusedElementwise, Step, stored_steps
from ge.ops.joined import Joined
from ge.ops.movement import Reshape, StridedSliceD, TransposeD, range_length

MOVES = TransposeD, StridedSliceD, Reshape


class View(NamedTuple):
    """Elements of a flattened tensor, picked by an offset and strides."""

    offset: Dim
    shape: Shape
    strides: Shape

    @classmethod
    def whole(cls, shape: Shape) -> View:
        return cls(0, shape, strides_of(shape))

    @property
    def runs(self) -> list[tuple[Dim, Dim]]:
        """The size and stride of each stretch of axes that lie together, innermost first."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in reversed([*zip(self.shape, self.strides, strict=True)]):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            elif size != 1:
                runs.append((size, stride))
        return runs

    def moved(self, op: Op) -> View | None:
        """None for a reshape that does not just split axes, or merge those that lie together."""
        if isinstance(op, TransposeD):
            shape, strides = (tuple(own[axis] for axis in op.perm) for own in self[1:])
            return View(self.offset, shape, strides)
        if isinstance(op, StridedSliceD):
            skipped = sum(at * stride for at, stride in zip(op.begin, self.strides, strict=True))
            shape = tuple(map(range_length, op.begin, op.end, op.strides))
            strides = tuple(step * own for step, own in zip(op.strides, self.strides, strict=True))
            return View(self.offset + skipped, shape, strides)
        return self._reshaped(op.shape) if isinstance(op, Reshape) else None

    def _reshaped(self, shape: Shape) -> View | None:
        runs = self.runs
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            strides.insert(0, covered * runs[0][1] if runs else 1)
            covered = covered * size
            if runs and covered == runs[0][0]:
                runs, covered = runs[1:], 1
        return None if runs else View(self.offset, shape, tuple(strides))


def is_static(*values: Value) -> bool:
    """Fixed and not empty, so that an offset is a number that lies inside the buffer."""
    return all(isinstance(dim, int) and dim > 0 for value in values for dim in value.shape)


def slice_offset(node: Node) -> int | None:
    """The byte offset of a slice that is one run of its input."""
    if not isinstance(op := node.op, StridedSliceD):
        return None
    x, y = node.operands[0], node.output
    if x.is_mutable or x.const is not None or not is_static(x, y):
        return None
    if any(isinstance(begin, Expr) for begin in op.begin):
        return None
    first = next((axis for axis, dim in enumerate(y.shape) if dim != 1), y.rank)
    steps = (step for step, dim in zip(op.strides, y.shape, strict=True) if dim != 1)
    if y.shape[first + 1 :] != x.shape[first + 1 :] or any(step != 1 for step in steps):
        return None
    skipped = zip(concrete(op.begin), concrete(strides_of(x.shape)), strict=True)
    return sum(begin * stride for begin, stride in skipped) * x.dtype.itemsize


def leading_moves(chain: FusedElementwise, inputs: int) -> tuple[int, list[int]]:
    """How many steps only move, and the inputs and such steps that the others read."""
    moves = len([*takewhile(lambda step: isinstance(step.op, MOVES), chain.steps)])
    read = {arg for _, args in chain.steps[moves:] for arg in args if arg < inputs + moves}
    return moves, sorted(read)


class StridedElementwise(Joined):
    """A FusedElementwise whose inputs may first pass through MOVES, or that is only such moves."""

    inputs = "x*"
    foldable = False  # a step may hold dynamic dims
    steps: tuple[Step, ...]

    @property
    def chain(self) -> FusedElementwise:
        return FusedElementwise(steps=self.steps)

    def infer(self, check: Checks, *inputs: TensorType) -> TensorType:
        return self.chain.infer(check, *inputs)

    def compute(self, *inputs: Array) -> Array:
        return self.chain.compute(*inputs)

    def to_stored(self) -> dict[str, Any]:
        return self.chain.to_stored()

    @classmethod
    def from_stored(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(steps=stored_steps(attrs, *MOVES))

    def split(self, b: Builder, *inputs: Value) -> Value:
        """The moves come first, and the rest stays one chain."""
        moves, read = leading_moves(self.chain, len(inputs))
        values, rest = list(inputs), self.steps[moves:]
        for op, (arg,) in self.steps[:moves]:
            values.append(b.node(op, [values[arg]]).output)
        if not rest:
            return values[-1]
        place = {
            old: new
            for new, old in enumerate((*read, *range(len(values), len(values) + len(rest))))
        }
        steps = tuple(Step(op, tuple(place[arg] for arg in args)) for op, args in rest)
        return b.node(FusedElementwise(steps=steps), [values[arg] for arg in read]).output
