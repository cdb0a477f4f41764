"""A model that cannot be compiled until the values of some of its inputs are known."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import onnx

from ge.errors import GeError
from ge.frontend.onnx import inputs
from ge.frontend.onnx.functions import LocalFunctions
from ge.frontend.onnx.importer import UndecidedError, convert
from ge.frontend.onnx.reader import element_type, text
from ge.frontend.onnx.scope import Reading
from ge.ir.graph import ComputeGraph
from ge.ir.types import Array, DType

Declared = tuple[str, DType | None, tuple[int | str | None, ...] | None]


class Template:
    """Holds its own copy of the model, so the caller may change or delete theirs."""

    def __init__(self, refusal: UndecidedError) -> None:
        reading = refusal.reading
        self._model = onnx.ModelProto()
        self._model.CopyFrom(reading.model)
        self._path = reading.path and reading.path.absolute()
        self.inputs = refusal.input_types
        self.outputs = [
            _declared(reading.inferred.get(text(info.name), info))
            for info in self._model.graph.output
        ]

    def fill(self, constants: Mapping[str, Array]) -> ComputeGraph:
        """The graph for these values. It still has those inputs, and ignores what they hold."""
        shapes = {
            name: [dim if isinstance(dim, int) else str(dim) for dim in type.shape]
            for name, type in self.inputs.items()
        }
        reading = Reading(self._model, self._path, LocalFunctions(self._model))
        return convert(reading, shapes, constants)


def _declared(info: onnx.ValueInfoProto) -> Declared:
    dtype = None
    with suppress(GeError):
        dtype = element_type(info.type.tensor_type.elem_type)
    if (shape := inputs.declared_shape(info)) is None:
        return text(info.name), dtype, None
    sizes = (dim if isinstance(dim, int) and dim >= 0 else None for dim in shape)
    return text(info.name), dtype, tuple(sizes)
