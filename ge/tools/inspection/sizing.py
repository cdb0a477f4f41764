"""The task lists of a model, each at one setting of its dynamic dims."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ge.dtypes import item_bits
from ge.model.descs import STORED_BYTES, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Reg
from ge.tools.probes import task_lists
from ge.verifier import shapes


class Sized:
    """Without `dims`, at the smallest sizes that the model's guards were found to accept."""

    def __init__(self, model: GeModel, dims: Sequence[int] | None = None) -> None:
        program = model.shapes
        if dims is None:
            dims = next(iter(shapes.spread(program)), [1] * len(program.symbols))
        self.model, self.dims = model, dict(zip(program.symbols, dims, strict=True))
        self._registers = shapes.evaluate(program, dims)

    def size(self, size: object) -> int:
        """0 for anything that is no size, since a file that is looked at may be damaged."""
        if isinstance(size, Reg):
            return self._registers.get(size.index, 0)
        return int(size) if isinstance(size, int) else 0

    def count(self, attribute: str) -> int:
        return self.size(self.model.attrs.get(attribute))

    def shape(self, desc: TensorDesc) -> list[int]:
        return [*map(self.size, desc.shape)]

    def nbytes(self, desc: TensorDesc) -> int:
        if stored := self.size(desc.attrs.get(STORED_BYTES)):
            return stored
        elements = math.prod(max(dim, 0) for dim in self.shape(desc))
        return min((elements * item_bits(desc.dtype) + 7) // 8, 2**63)


def sized_parts(model: GeModel, input_shapes: Mapping[str, Sequence[object]]) -> list[Sized]:
    dims = shapes.dims_for(model, input_shapes) if input_shapes else None
    if not model.is_host_program:
        return [Sized(model, dims)]
    known = dict(zip(model.shapes.symbols, dims or (), strict=False))
    return [Sized(part, shapes.dims_among(part, known)) for part in task_lists(model)]
