"""Computes the queries, keys and values of an attention in one product."""

from __future__ import annotations

import numpy as np

from ge.ir import dims
from ge.ir.graph import Value
from ge.ops.products import FusedAttention, FusedMatMul
from ge.passes.rewrite import Rewriter, Rules, made_only_for

rules = Rules()


def _is_projection(y: Value, x: Value) -> bool:
    product = made_only_for(y, FusedMatMul)
    if not product or product.activation or y.producer.inputs[3]:
        return False
    rows, *constants = y.producer.operands
    return rows is x and all(value.const is not None for value in constants)


@rules.on(FusedAttention)
def merge_projections(b: Rewriter, op: FusedAttention, *inputs: Value | None) -> Value | None:
    """Each view must take its heads from within one row of its product."""
    parts = [part for part in inputs[:3] if part]
    x = next(iter(parts[0].producer.operands), None)
    if x is None or not all(_is_projection(part, x) for part in parts):
        return None
    widths = dims.concrete(part.shape[-1] for part in parts)
    sizes = op.head_size, op.head_size, op.value_size
    lengths = op.q_length, op.kv_length, op.kv_length
    views = []
    for i, (offset, batch, head, row) in enumerate((op.q_view, op.k_view, op.v_view)):
        batch, row = (0 if n == 1 else s for n, s in ((op.batch, batch), (lengths[i], row)))
        end = offset + (op.heads // (op.heads_per_key if i else 1) - 1) * head + sizes[i]
        if not (widths[i] and dims.provably_le(end, widths[i])):
            return None
        if any(stride % widths[i] != 0 for stride in (batch, row)):
            return None
        batch, row = (stride // widths[i] * sum(widths) for stride in (batch, row))
        views.append((offset + sum(widths[:i]), batch, head, row))

    def joined(port: int) -> Value:
        arrays = []
        for part, width in zip(parts, widths, strict=True):
            value = part.producer.inputs[port]
            arrays.append(np.asarray(value.const) if value else np.zeros(width, x.dtype))
        return b.const(np.concatenate(arrays, -1))

    has_bias = any(part.producer.inputs[2] for part in parts)
    y = b(FusedMatMul(), x, joined(1), joined(2) if has_bias else None)
    return b(op.replace(q_view=views[0], k_view=views[1], v_view=views[2]), y, y, y, *inputs[3:])
