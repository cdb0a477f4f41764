"""The operators of the IR, under GE's names.

Saved models name these operators and their attributes, so the meaning of neither may change. A
trailing D marks an operator whose constant inputs are attributes, and a leading Fused one that
only passes create.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ge.ir.types import Array
from ge.ops import (
    activations,
    algebra,
    bits,
    blocks,
    collectives,
    control,
    elementwise,
    formats,
    host,
    indexing,
    integers,
    joined,
    linear_attention,
    movement,
    products,
    random,
    recurrent,
    reductions,
    regions,
    sampling,
    sequences,
    strided,
    structure,
    variables,
    windows,
)
from ge.ops.base import find_op, run_reference

__all__ = [
    "activations",
    "algebra",
    "bits",
    "blocks",
    "collectives",
    "control",
    "elementwise",
    "formats",
    "host",
    "indexing",
    "integers",
    "joined",
    "linear_attention",
    "movement",
    "products",
    "random",
    "recurrent",
    "reductions",
    "reference_kernel",
    "regions",
    "sampling",
    "sequences",
    "strided",
    "structure",
    "variables",
    "windows",
]


def reference_kernel(
    op_type: str, attrs: Mapping[str, Any]
) -> Callable[[Sequence[Array | None]], list[Array]]:
    """The function that an AI_CPU task runs: the NumPy reference of a stored operator."""
    return partial(run_reference, find_op(op_type).from_stored(attrs))
