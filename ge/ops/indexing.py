"""Operators that rank elements, or write them at given positions."""

from __future__ import annotations

import numpy as np

from ge.errors import ShapeError, quote
from ge.ir.dims import Dim, concrete
from ge.ir.types import INT64, Array, TensorType, is_float
from ge.ops.base import Op
from ge.ops.checks import Checks, common_dtype, normalize_axis, require_rank
from ge.ops.movement import check_range, require_indices
from ge.ops.reductions import widened

_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


class ScatterRows(Op):
    """A copy of x, with updates[i] written to or combined with x[indices[i]], in order.

    "mean" counts the row of x as one of the values, and rounds integers down.
    """

    inputs = "x indices updates"
    reduction: str = "none"

    def infer(
        self, check: Checks, x: TensorType, indices: TensorType, updates: TensorType
    ) -> TensorType:
        if self.reduction not in ("none", "mean", *_COMBINERS):
            raise ShapeError(f"the reduction {quote(self.reduction)} is not known")
        normalize_axis(0, x.rank)
        require_indices(indices)
        require_rank(indices, 1, "indices")
        check.equal_shapes(updates.shape, (*indices.shape, *x.shape[1:]), "updates and their rows")
        return TensorType(common_dtype(x, updates), x.shape)

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        check_range(indices, 0, len(x), allow_negative=False)
        if self.reduction == "mean":
            return self._mean(x, indices, updates)
        y = x.copy()
        if self.reduction == "none":
            y[indices] = updates
        else:
            _COMBINERS[self.reduction].at(y, indices, updates)
        return y

    def _mean(self, x: Array, indices: Array, updates: Array) -> Array:
        counts = 1 + np.bincount(indices, minlength=len(x)).reshape(-1, *[1] * (x.ndim - 1))
        if not is_float(x.dtype):
            sums = x.astype(object)  # which cannot overflow
            np.add.at(sums, indices, updates.astype(object))
            return np.asarray(sums // counts.astype(object), x.dtype)
        shares = widened(x) / counts
        np.add.at(shares, indices, widened(updates) / counts[indices])
        return np.asarray(shares).astype(x.dtype)


class ArgTopKD(Op):
    """The int64 positions of the k extremes along an axis, best first.

    Equal elements keep their order, and NaN ranks above every number.
    """

    k: Dim
    dim: int = -1
    largest: bool = True

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        axis = normalize_axis(self.dim, x.rank)
        check.at_least(self.k, 0, "k")
        check.at_least(x.shape[axis], self.k, f"axis {axis}")
        return TensorType(INT64, (*x.shape[:axis], self.k, *x.shape[axis + 1 :]))

    def compute(self, x: Array) -> Array:
        rows = np.moveaxis(widened(x), self.dim, -1)
        if self.largest:  # sorted backwards, as negation would overflow
            order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(rows, kind="stable")
        (k,) = concrete([self.k])
        return np.asarray(np.moveaxis(order[..., :k], -1, self.dim), INT64)
