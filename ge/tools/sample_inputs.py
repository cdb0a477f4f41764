"""Seeded inputs, for a command that was given none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ge.errors import ArgumentError, quote
from ge.ir.types import is_float
from ge.session.model import Model, parts_of
from ge.tools.array_files import Arrays
from ge.verifier import shapes


def sample_inputs(model: Model, input_shapes: Mapping[str, Sequence[object]]) -> Arrays:
    """Floats are normal. Anything else is 0 or 1, which suits a mask and most indices."""
    ge_model = parts_of(model)[0].ge_model
    if input_shapes:
        dims = shapes.dims_for(ge_model, input_shapes)
    elif found := shapes.spread(ge_model.shapes):
        dims = found[:3][-1]  # the first have dims of 1 and 2, at which many faults hide
    else:
        raise ArgumentError("no input shapes were found that fit", remedy="give --input-shapes")
    sizes = dict(zip(ge_model.shapes.symbols, dims, strict=True))
    rng, arrays = np.random.default_rng(0), {}
    for name, dtype, declared in model.inputs:
        shape = [dim if isinstance(dim, int) else sizes.get(dim or "", 1) for dim in declared]
        try:
            numbers = rng.standard_normal(shape) if is_float(dtype) else rng.integers(0, 2, shape)
            arrays[name] = np.asarray(numbers).astype(dtype)
        except (MemoryError, ValueError):
            raise ArgumentError(f"the input {quote(name)} is too large at {shape}") from None
    return arrays
