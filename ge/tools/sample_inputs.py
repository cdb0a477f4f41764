"""Seeded inputs, for a command that was given none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, quote
from ge.ir.types import Array, is_float
from ge.session.model import Model, TensorInfo, parts_of
from ge.verifier import shapes


def sample_inputs(model: Model, input_shapes: Mapping[str, Sequence[object]]) -> dict[str, Any]:
    """Floats are normal. Anything else is 0 or 1, which suits a mask and most indices."""
    ge_model = parts_of(model)[0].ge_model
    if input_shapes:
        dims = shapes.dims_for(ge_model, input_shapes)
    elif found := shapes.spread(ge_model.shapes):
        dims = found[:3][-1]  # the first have dims of 1 and 2, at which many faults hide
    else:
        raise ArgumentError("no input shapes were found that fit", remedy="give --input-shapes")
    sizes = dict(zip(ge_model.shapes.symbols, dims, strict=True))
    rng = np.random.default_rng(0)

    def tensor(info: TensorInfo) -> Array:
        name, dtype, declared = info
        asked: Sequence[Any] = input_shapes.get(name, declared) or ()
        shape = [dim if isinstance(dim, int) else sizes.get(dim or "", 1) for dim in asked]
        try:
            numbers = rng.standard_normal(shape) if is_float(dtype) else rng.integers(0, 2, shape)
            return np.asarray(numbers).astype(dtype)
        except (MemoryError, ValueError):
            raise ArgumentError(f"the input {quote(name)} is too large at {shape}") from None

    return {
        x.name: [tensor(x), tensor(x)] if x.kind.is_sequence else tensor(x) for x in model.inputs
    }
