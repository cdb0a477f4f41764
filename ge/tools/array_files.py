"""The files that `ge run` takes its inputs from and writes its outputs to."""

from __future__ import annotations

import io
import math
import os
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge.errors import ArgumentError, FileError, quote
from ge.files import write_atomically
from ge.tools.containers import item_name, items_among, length_name, tensors_in

if TYPE_CHECKING:
    from ge.session.model import TensorInfo

Arrays = dict[str, NDArray[Any]]

# What NumPy and zipfile raise for damaged content.
_DAMAGE = (
    *(EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


class InputFile(NamedTuple):
    path: str
    input: TensorInfo | None  # None for an archive, which names its own arrays


def parse_input(spec: str, inputs: Sequence[TensorInfo]) -> InputFile:
    """Read `NAME=FILE` or `FILE`. Both names and paths may hold an equals sign."""
    for info in sorted(inputs, key=lambda info: -len(info.name)):
        if spec.startswith(f"{info.name}="):
            return InputFile(spec[len(info.name) + 1 :], info)
    names = ", ".join(quote(info.name) for info in inputs)
    if "=" in spec and not os.path.exists(spec):
        raise ArgumentError(f"{quote(spec)} names none of the model's inputs, which are {names}")
    if not spec.lower().endswith((".npy", ".bin")):
        return InputFile(spec, None)
    if len(inputs) != 1:
        raise ArgumentError(
            f"{quote(spec)} holds one array, but the model's inputs are {names}",
            remedy="write NAME=FILE",
        )
    return InputFile(spec, inputs[0])


def read_inputs(files: Iterable[InputFile], inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    arrays: Arrays = {}
    lengths: Counter[str] = Counter()
    for file in files:
        try:
            found = _read(file)
        except OSError as error:
            raise FileError(f"cannot read {quote(file.path)}: {error.strerror or error}") from None
        except _DAMAGE as error:
            cause = f"{quote(file.path)} is truncated, or does not hold plain NumPy arrays"
            raise FileError(cause) from error
        if file.input and file.input.kind.is_sequence:
            name = file.input.name
            found = {item_name(name, lengths[name]): found[name]}
            lengths[name] += 1
        if twice := sorted(found.keys() & arrays.keys()):
            raise ArgumentError(f"the input {quote(twice[0])} is given twice")
        arrays |= found
    return _as_inputs(arrays, inputs)


def _as_inputs(arrays: Arrays, inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    """Arrays that no input takes stay as they are, for the model to name."""
    values: dict[str, Any] = {}
    for info in sorted(inputs, key=lambda info: info.kind.is_sequence):
        if info.name in arrays:
            values[info.name] = _typed(arrays.pop(info.name), info)
        elif info.kind.is_sequence:
            items = [_typed(arrays.pop(name), info) for name in items_among(info.name, arrays)]
            values[info.name] = None if info.kind.is_optional and not items else items
        is_empty = not tensors_in(info.name, values.get(info.name))
        if is_empty and np.array_equal(arrays.get(length_name(info.name), 1), 0):
            del arrays[length_name(info.name)]
    return values | arrays


def _typed(array: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
    """NumPy stores a type that it lacks, such as bfloat16, as bytes."""
    return array.view(info.dtype) if array.dtype == np.dtype(f"V{info.dtype.itemsize}") else array


def read_npz(path: str) -> Arrays:
    return read_inputs([InputFile(path, None)], ())


def _read(file: InputFile) -> Arrays:
    if file.input and file.path.lower().endswith(".bin"):
        return {file.input.name: _read_raw(file.path, file.input)}
    content = np.load(file.path, allow_pickle=False)
    if isinstance(content, np.ndarray):
        if not file.input:
            raise ArgumentError(f"{quote(file.path)} holds one array", remedy="write NAME=FILE")
        return {file.input.name: content}
    with content:
        if file.input:
            raise ArgumentError(f"{quote(file.path)} names its own arrays", remedy="drop NAME=")
        arrays = dict(content)
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError("the archive holds other files")
    return arrays


def _read_raw(path: str, info: TensorInfo) -> NDArray[Any]:
    """Bytes without a header have the input's own dtype. Their size can settle one dynamic dim."""
    with open(path, "rb") as file:
        data = file.read()
    shape = [dim if isinstance(dim, int) else -1 for dim in info.shape or ()]
    if info.shape is None or shape.count(-1) > 1:
        declared = "of any rank" if info.shape is None else list(info.shape)
        cause = f"the size of {quote(path)} cannot settle the shape {declared}"
        raise ArgumentError(cause, remedy="use a .npy file")
    unit = abs(math.prod(shape)) * info.dtype.itemsize
    if (not unit or len(data) % unit) if -1 in shape else len(data) != unit:
        wanted = f"a multiple of {unit}" if -1 in shape else unit
        raise ArgumentError(
            f"{quote(path)} has {len(data)} bytes, but the input {quote(info.name)}, "
            f"{info.dtype}{list(info.shape)}, takes {wanted}"
        )
    return np.frombuffer(data, info.dtype).reshape(shape)


def write_npz(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Not `np.savez`, which takes names as keywords and so cannot write "file"."""
    if cut := [name for name in arrays if "\0" in name]:
        raise FileError(f"an .npz file cannot hold the name {quote(cut[0])}")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    write_atomically(path, [content.getbuffer()])
