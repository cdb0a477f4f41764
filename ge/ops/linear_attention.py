"""Attention through a state of fixed size, which each token updates."""

from __future__ import annotations

import numpy as np

from ge.ir.types import Array, TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks, float_dtype, require_rank
from ge.ops.products import accumulator


class LinearAttentionScan(Op):
    """Steps through q[B, T, H, G, K], k[B, T, H, K] and v[B, T, H, V], from state[B, H, K, V].

    For each head and token, the rows of the state S are multiplied by decay[B, T, H, K or 1]. Then
    S gains the outer product of k with v, or with rate[B, T, H] * (v - k . S), and each of the G
    queries gives q . S. The result has rows of V: those of the last state, then B * T * H * G more.
    """

    inputs = "q k v state decay? rate?"

    def infer(
        self, check: Checks, q: TensorType, k: TensorType, v: TensorType, *others: TensorType | None
    ) -> TensorType:
        state, decay, rate = others
        assert state is not None
        require_rank(q, 5, "q")
        require_rank(v, 4, "v")
        batch, steps, heads, group, depth = q.shape
        tokens, width = (batch, steps, heads), v.shape[3]
        check.equal_shapes(k.shape, (*tokens, depth), "the shapes of keys and queries")
        check.equal_shapes(v.shape[:3], tokens, "the tokens and heads of values and queries")
        check.equal_shapes(state.shape, (batch, heads, depth, width), "the shapes of the states")
        if decay:
            require_rank(decay, 4, "decay")
            check.equal_shapes(decay.shape[:3], tokens, "the tokens and heads of decay and queries")
            check.one_of(decay.shape[3], (1, depth), "the decays of a head")
        if rate:
            check.equal_shapes(rate.shape, tokens, "the tokens and heads of rates and queries")
        rows = batch * heads * (depth + steps * group)
        return TensorType(float_dtype(q, k, v, *others), (rows, width))

    def compute(
        self, q: Array, k: Array, v: Array, state: Array, decay: Array | None, rate: Array | None
    ) -> Array:
        y, state = np.empty((*q.shape[:4], v.shape[3]), v.dtype), accumulator(state)
        for time in range(q.shape[1]):
            key, update = accumulator(k[:, time, :, None]), v[:, time, :, None]
            if decay is not None:
                state = state * decay[:, time, ..., None]
            if rate is not None:
                update = rate[:, time, :, None, None] * (update - key @ state)
            state = state + key.mT * update
            y[:, time] = q[:, time] @ state
        parts = state.astype(v.dtype), y
        return np.concatenate([x.reshape(np.prod(x.shape[:-1]), v.shape[3]) for x in parts])
