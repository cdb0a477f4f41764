"""Operators that the host runs between the segments of a model, because they decide shapes.

A size travels between them and the segments as a *carrier*: an empty tensor of shape (0, size).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ShapeError
from ge.ir.dims import MAX_SYMBOL, Dim
from ge.ir.graph import ComputeGraph
from ge.ir.types import INT64, Array, TensorType
from ge.ops.base import Dims, Op
from ge.ops.checks import Checks, float_dtype, require_rank
from ge.ops.products import accumulator
from ge.ops.structure import Data
from ge_native.suppression import suppress

_CARRIER = np.dtype(np.uint8)


def carrier_type(size: Dim) -> TensorType:
    return TensorType(_CARRIER, (0, size))


def _carrier(size: int) -> Array:
    if not 0 <= size <= MAX_SYMBOL:
        raise ShapeError(f"a size must be from 0 to {MAX_SYMBOL}, but is {size}")
    return np.empty((0, size), _CARRIER)


class HostOp(Op, abstract=True):
    """`fresh` holds the symbols that it gives a value. Each is a dim of one of its outputs."""

    foldable = False
    fresh: Dims = ()

    def to_stored(self) -> dict[str, Any]:
        return {name: value for name, value in self.attrs.items() if name != "fresh"}


def needs_host(graph: ComputeGraph) -> bool:
    """The owner of a subgraph with such an operator is one itself, so no deeper look is needed."""
    takes_sequence = any(node.output.dtype.names for node in graph.nodes_of(Data))
    return takes_sequence or bool(graph.nodes_of(HostOp))


class DimOf(HostOp):
    """The carrier of one dim."""

    axis: int

    def compute(self, x: Array) -> Array:
        return _carrier(x.shape[self.axis])


class ReadDim(HostOp):
    """The carrier of one element of an integer tensor, counted as if it were flat."""

    index: int

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        return carrier_type(*self.fresh)

    def compute(self, x: Array) -> Array:
        return _carrier(int(x.item(self.index)))


class ReadSignedDim(HostOp):
    """The carriers of max(v, 0) and max(-v, 0) for one element v. `saturate` clips a large one."""

    index: int
    saturate: bool = False

    def infer(self, check: Checks, x: TensorType) -> list[TensorType]:
        return [*map(carrier_type, self.fresh)]

    def compute(self, x: Array) -> list[Array]:
        value = int(x.item(self.index))
        size = min(abs(value), MAX_SYMBOL) if self.saturate else abs(value)
        return [_carrier(size * (value > 0)), _carrier(size * (value < 0))]


class ReshapeDims(HostOp):
    """A carrier for each dim of a reshaped tensor. -1 takes the rest, and 0 keeps the old dim."""

    inputs = "shape old_shape"
    allowzero: bool = False

    def infer(self, check: Checks, shape: TensorType, old_shape: TensorType) -> list[TensorType]:
        return [*map(carrier_type, self.fresh)]

    def compute(self, shape: Array, old_shape: Array) -> list[Array]:
        given, old = shape.ravel().tolist(), old_shape.tolist()
        new = [
            old[axis] if dim == 0 and axis < len(old) and not self.allowzero else dim
            for axis, dim in enumerate(given)
        ]
        if new.count(-1) == 1 and (rest := -math.prod(new)) > 0:
            new[new.index(-1)] = math.prod(old) // rest
        lacks = not self.allowzero and 0 in given[len(old) :]
        if lacks or min(new) < 0 or math.prod(new) != math.prod(old):
            raise ShapeError(f"a tensor of shape {old} cannot take the shape {given}")
        return [*map(_carrier, new)]


class Require(HostOp):
    """Fails the run unless its input is true."""

    pure = False
    cause: str

    def infer(self, check: Checks, x: TensorType) -> list[TensorType]:
        return []

    def compute(self, x: Array) -> list[Array]:
        if not x.item():
            raise ShapeError(self.cause)
        return []


class NonZero(HostOp):
    """The indices of the elements that are not zero, with a row for each axis."""

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        return TensorType(INT64, (x.rank, *self.fresh))

    def compute(self, x: Array) -> Array:
        found = np.array(np.nonzero(np.atleast_1d(x.astype(bool, copy=False))), INT64)
        return found if x.ndim else found[:0]


class UniqueRows(HostOp):
    """Groups the equal rows of a matrix, in ascending order or else by first appearance.

    Gives the first row of each group, the group of each row, and the size of each group.
    """

    sorted: bool = True

    def infer(self, check: Checks, x: TensorType) -> list[TensorType]:
        require_rank(x, 2, "x")
        return [TensorType(INT64, shape) for shape in (self.fresh, x.shape[:1], self.fresh)]

    def compute(self, x: Array) -> list[Array]:
        x = x if x.dtype.isbuiltin == 1 else x.astype(np.float32)
        order = np.lexsort(x.T[::-1]) if x.shape[1] else np.arange(len(x))
        rows, starts = x[order], np.ones(len(x), bool)
        same = (rows[1:] == rows[:-1]) | ((rows[1:] != rows[1:]) & (rows[:-1] != rows[:-1]))
        starts[1:] = ~same.all(axis=1)
        first, groups = order[starts], np.empty(len(x), INT64)
        groups[order] = np.cumsum(starts) - 1
        if not self.sorted:
            by_appearance = np.argsort(first)
            first, groups = first[by_appearance], np.argsort(by_appearance)[groups]
        return [y.astype(INT64, copy=False) for y in (first, groups, np.bincount(groups))]


class NonMaxSuppressionV6(HostOp):
    """Rows of batch, class and box. Of equal scores, the earlier box goes first."""

    inputs = "boxes scores max_output_size iou_threshold score_threshold?"
    center_point_box: bool = False

    @staticmethod
    def most_kept(max_output_size: Array) -> int:
        return int(max(0, min(max_output_size.item(), 2**62)))

    def infer(
        self, check: Checks, boxes: TensorType, scores: TensorType, *limits: TensorType | None
    ) -> TensorType:
        float_dtype(boxes, scores)
        require_rank(scores, 3, "scores")
        wanted = scores.shape[0], scores.shape[2], 4
        check.equal_shapes(boxes.shape, wanted, "the shape of the boxes and that for the scores")
        for limit in filter(None, limits):
            check.equal(limit.size, 1, "the size of a limit and 1")
            if limit.dtype.kind == "c":
                raise ShapeError(f"a limit cannot be {limit.dtype}")
        return TensorType(INT64, (*self.fresh, 3))

    def compute(
        self, boxes: Array, scores: Array, most: Array, overlap: Array, least: Array | None
    ) -> Array:
        if boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise ShapeError(f"boxes of shape {boxes.shape} do not fit scores of {scores.shape}")
        if any(limit is not None and limit.size != 1 for limit in (most, overlap, least)):
            raise ShapeError("each limit must be one number")
        eligible = np.ones(scores.shape, bool) if least is None else scores > least.reshape(())
        boxes, scores = (np.ascontiguousarray(accumulator(x)) for x in (boxes, scores))
        limits = self.most_kept(most), overlap.item(), self.center_point_box
        return suppress(boxes, scores, eligible, *limits)


class HostIf(HostOp):
    """Subgraphs: then, else. Their `Data` nodes count its inputs after the condition."""

    inputs = "cond input*"


class HostLoop(HostOp):
    """Runs its subgraph while `turn`, which counts up, is below `limit` and `going` is true.

    The other inputs are the state, then each stacked output as it is after no turn, then outer
    values. The body reads all inputs by position. It gives `going`, the next state and a row for
    each stacked output. The outputs are the last state and the stacked rows.
    """

    inputs = "turn limit going input*"
    state_count: int
