"""A model that is converted again for what a run tells: the values of inputs, or their dims."""

from __future__ import annotations

from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path

import onnx

from ge.dtypes import ValueKind
from ge.errors import FileError, GeError, quote
from ge.frontend.onnx import inputs
from ge.frontend.onnx.guesses import Guesses
from ge.frontend.onnx.importer import convert, read_model
from ge.frontend.onnx.reader import element_type, text
from ge.frontend.onnx.scope import Reading
from ge.ir import dims
from ge.ir.graph import ComputeGraph
from ge.ir.types import Array, DType
from ge.ops.sequences import has_rank

Declared = tuple[str, DType | None, tuple[int | str | None, ...] | None, ValueKind]


class Template:
    """Holds its own copy of the model, so the caller may change or delete theirs.

    With `from_file`, it reads the model's file each time instead. That suits a model which may
    never be converted again.
    """

    def __init__(self, reading: Reading, from_file: bool = False) -> None:
        self._path = reading.path and reading.path.absolute()
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        if from_file and self._path and _stamp(self._path):
            self._stamps = {path: _stamp(path) for path in _files(reading.model, self._path)}
        self._copy = onnx.ModelProto()
        if not self._stamps:
            self._copy.CopyFrom(reading.model)
        self.inputs = reading.input_types
        self.guesses = reading.guesses

    def fill(
        self, constants: Mapping[str, Array], fixed: Set[str], guesses: Guesses
    ) -> ComputeGraph:
        """The graph for these values, and for `guesses.run`, of which it fixes some dims.

        It still has the constant inputs, and ignores what they hold.
        """
        sizes = {name: size for name, size in (guesses.run or {}).items() if name in fixed}
        guesses.made += ((dims.symbol(name), size) for name, size in sizes.items())
        shapes = {
            name: [n if isinstance(n, int) else sizes.get(str(n), str(n)) for n in type.shape]
            for name, type in self.inputs.items()
            if has_rank(type)
        }
        return convert(Reading(self._model(), self._path, guesses), shapes, constants)

    def _model(self) -> onnx.ModelProto:
        if not self._stamps or self._path is None:
            return self._copy
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FileError(
                    f"this run needs another compile, but {quote(path)} has changed or is gone",
                    remedy="keep the file while the model is open, or pass its bytes to ge.compile",
                )
        return read_model(self._path, self._path)


def declared_outputs(reading: Reading) -> list[Declared]:
    infos = reading.model.graph.output
    return [_declared(reading.inferred.get(text(info.name), info)) for info in infos]


def _files(model: onnx.ModelProto, path: Path) -> set[Path]:
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return {path, *(path.parent / text(x.value) for x in entries if x.key == "location")}


def _stamp(path: Path) -> tuple[int, int] | None:
    """Of a file that can be read again."""
    with suppress(OSError, ValueError):
        if path.is_file():
            status = path.stat()
            return status.st_size, status.st_mtime_ns
    return None


def _declared(info: onnx.ValueInfoProto) -> Declared:
    dtype, (kind, held) = None, inputs.unwrap(info)
    with suppress(GeError):
        dtype = element_type(held.tensor_type.elem_type)
    if (shape := inputs.declared_shape(info)) is None:
        return text(info.name), dtype, None, kind
    sizes = (dim if isinstance(dim, int) and dim >= 0 else None for dim in shape)
    return text(info.name), dtype, tuple(sizes), kind
