"""Matrix products, and attention."""

from __future__ import annotations

from typing import Self

import numpy as np

from ge.errors import ShapeError
from ge.ir.dims import Dim, concrete
from ge.ir.types import BOOL, FLOAT32, Array, TensorType, is_float
from ge.ops.activations import Activation
from ge.ops.base import Dims, Floats, Op, find_op
from ge.ops.checks import Checks, common_dtype, float_dtype, require_rank
from ge.ops.reductions import log_softmax, widened

PANEL = 16  # output channels that lie together in packed weights, as saved models have them
MAX_HEAD_SIZE = 1024  # of an attention that is fused; larger ones have few scores to save


def accumulator(x: Array) -> Array:
    """x in a type that NumPy multiplies quickly and accurately."""
    return x.astype(np.float32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


class BatchMatMulV2(Op):
    """The flags swap the last two axes of an operand. Batch axes broadcast."""

    inputs = "x1 x2"
    adj_x1: bool = False
    adj_x2: bool = False

    def infer(self, check: Checks, a: TensorType, b: TensorType) -> TensorType:
        if min(a.rank, b.rank) < 2:
            raise ShapeError(f"it needs matrices, but has {a} and {b}")
        m, k = a.shape[:-3:-1] if self.adj_x1 else a.shape[-2:]
        rows, n = b.shape[:-3:-1] if self.adj_x2 else b.shape[-2:]
        if k != rows:
            check.equal(k, rows, f"the inner dims of {list(a.shape)} and {list(b.shape)}")
        batch = check.broadcast(a.shape[:-2], b.shape[:-2])
        return TensorType(common_dtype(a, b), (*batch, m, n))

    def compute(self, a: Array, b: Array) -> Array:
        left = accumulator(a.mT if self.adj_x1 else a)
        return np.asarray(left @ accumulator(b.mT if self.adj_x2 else b), a.dtype)


class WithEpilogue(Op, abstract=True):
    """activation(product + bias + residual), with the output channels on the last axis."""

    inputs = "x weights bias? residual?"
    activation: str = ""  # an op type
    activation_args: Floats = ()  # its attributes, in order

    @property
    def activation_op(self) -> Activation | None:
        if not self.activation:
            return None
        cls = find_op(self.activation)
        if not issubclass(cls, Activation):
            raise ShapeError(f"{self.activation} is not an activation")
        return cls(**dict(zip(cls._schema, self.activation_args, strict=False)))

    def with_activation(self, op: Activation) -> Self:
        return self.replace(activation=op.type, activation_args=tuple(op.attrs.values()))

    def product_type(self, check: Checks, x: TensorType, weights: TensorType) -> TensorType:
        raise NotImplementedError

    def product(self, x: Array, weights: Array) -> Array:
        raise NotImplementedError

    def scale_weights(self, weights: Array, scale: Array) -> Array:
        """Weights that give the product times a factor for each output channel."""
        raise NotImplementedError

    def infer(
        self,
        check: Checks,
        x: TensorType,
        weights: TensorType,
        bias: TensorType | None,
        residual: TensorType | None,
    ) -> TensorType:
        float_dtype(x, weights, bias, residual)
        y = self.product_type(check, x, weights)
        if bias:
            check.equal_shapes(bias.shape, y.shape[-1:], "the bias's shape and the channels")
        if residual:
            check.equal_shapes(residual.shape, y.shape, "the shapes of residual and result")
        return y

    def compute(
        self, x: Array, weights: Array, bias: Array | None, residual: Array | None
    ) -> Array:
        y = self.product(accumulator(x), accumulator(weights))
        for addend in (bias, residual):
            if addend is not None:
                y = y + accumulator(addend)
        if activation := self.activation_op:
            y = activation.compute(y)
        return y.astype(x.dtype)


class FusedMatMul(WithEpilogue):
    """x[..., K] times weights[K, N]."""

    def product_type(self, check: Checks, x: TensorType, weights: TensorType) -> TensorType:
        require_rank(weights, 2, "weights")
        check.equal_shapes(x.shape[-1:], weights.shape[:1], "the inner dims")
        return x.with_shape((*x.shape[:-1], weights.shape[1]))

    def product(self, x: Array, weights: Array) -> Array:
        return np.asarray(x @ weights)

    def scale_weights(self, weights: Array, scale: Array) -> Array:
        return np.asarray(weights * scale)


class FusedAttention(Op):
    """softmax(scale * q . k + mask) . v, giving [batch, q_length, heads, value_size].

    q, k and v are read in place, each through a view of its flattened elements: an offset, then
    the strides of batch, head and row. Rows are contiguous. The mask broadcasts to
    [batch, heads, q_length, kv_length], and may be float32 whatever the others are.
    """

    inputs = "q k v mask?"
    batch: Dim
    heads: Dim
    q_length: Dim
    kv_length: Dim
    head_size: Dim
    value_size: Dim
    q_view: Dims
    k_view: Dims
    v_view: Dims
    scale: float
    zero_nan_rows: bool = False  # NaN probabilities, as of a fully masked row, count as 0

    def infer(
        self, check: Checks, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None
    ) -> TensorType:
        shape = (self.batch, self.q_length, self.heads, self.value_size)
        own_mask = None if mask and mask.dtype == FLOAT32 else mask
        return TensorType(float_dtype(q, k, v, own_mask), shape)

    @property
    def heads_per_key(self) -> int:
        return 1

    def _read(self, x: Array, view: Dims, length: Dim, size: Dim, share: int = 1) -> Array:
        grid = [*np.indices(concrete((self.batch, self.heads, length, size)), sparse=True)]
        grid[1] = grid[1] // share
        offset, *strides = concrete((*view, 1))
        index = offset + sum(i * stride for i, stride in zip(grid, strides, strict=True))
        return widened(x.ravel()[index])

    def compute(
        self, q: Array, k: Array, v: Array, mask: Array | None, shown: Array | None = None
    ) -> Array:
        queries = self._read(q, self.q_view, self.q_length, self.head_size)
        keys = self._read(k, self.k_view, self.kv_length, self.head_size, self.heads_per_key)
        scores = self.scale * (queries @ keys.mT)
        if shown is not None:
            scores = np.where(shown, scores, 0)
        weights = np.exp(log_softmax(scores if mask is None else scores + widened(mask), (-1,)))
        if self.zero_nan_rows:
            weights = np.where(np.isnan(weights), 0, weights)
        y = weights @ self._read(
            v, self.v_view, self.kv_length, self.value_size, self.heads_per_key
        )
        return np.asarray(y.transpose(0, 2, 1, 3), q.dtype)


class FusedGroupedAttention(FusedAttention):
    """The same, but each `group` neighbouring heads of q share one head of k and of v."""

    group: int

    @property
    def heads_per_key(self) -> int:
        return self.group

    def infer(
        self, check: Checks, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None
    ) -> TensorType:
        if self.group < 1:
            raise ShapeError(f"a group has at least one head, not {self.group}")
        check.equal(self.heads % self.group, 0, "the heads modulo the group, and 0")
        return super().infer(check, q, k, v, mask)


class FusedSelectiveAttention(FusedGroupedAttention):
    """The same, but a score counts as 0 unless it is `shown`, so that the mask replaces it.

    Adding a mask would keep a NaN, and would not weigh the keys of a wholly hidden row alike.
    """

    inputs = "q k v mask shown"

    def infer(  # type: ignore[override]
        self,
        check: Checks,
        q: TensorType,
        k: TensorType,
        v: TensorType,
        mask: TensorType,
        shown: TensorType,
    ) -> TensorType:
        if shown.dtype != BOOL:
            raise ShapeError(f"shown must be bool, not {shown.dtype}")
        return super().infer(check, q, k, v, mask)
