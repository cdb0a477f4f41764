"""The command line's files: which inputs go into each run, and how results are written."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from aclruntime import tensor_desc
from numpy.typing import NDArray

from ge.compat.atc.syntax import split
from ge.dtypes import to_numpy
from ge.errors import ArgumentError, FileError, quote
from ge.files import map_file, write_atomically

Array = NDArray[Any]
Sample = tuple[Path, ...]  # one file for each input

_SUFFIXES = (".bin", ".npy")


def find_samples(text: str, input_count: int) -> list[Sample]:
    """From one folder for each input, or from files in the order of the inputs, over and over."""
    paths = list(map(Path, split(text, ",")))
    if paths and all(map(os.path.isdir, paths)):
        if len(paths) != input_count:
            raise ArgumentError(f"the model has {input_count} inputs, but {len(paths)} folders")
        columns = list(map(_files_in, paths))
        if len(set(map(len, columns))) > 1:
            counts = ", ".join(str(len(column)) for column in columns)
            raise ArgumentError(f"the folders must hold equally many files, but hold {counts}")
        return list(zip(*columns, strict=True))
    if not paths or not input_count or len(paths) % input_count:
        raise ArgumentError(f"the model has {input_count} inputs, but {len(paths)} files")
    return [tuple(paths[at : at + input_count]) for at in range(0, len(paths), input_count)]


def _files_in(folder: Path) -> list[Path]:
    """Hidden files do not count: macOS leaves a ._name.bin beside each file in an archive."""
    found = (x for x in folder.iterdir() if x.suffix.lower() in _SUFFIXES and x.name[0] != ".")
    if not (files := sorted(found)):
        raise FileError(f"the folder {quote(folder)} holds no .bin or .npy file")
    return files


def read_array(path: Path) -> Array:
    """A .npy file as its array, and any other as bytes."""
    data = map_file(path)
    if path.suffix.lower() != ".npy":
        return np.frombuffer(data, np.uint8)
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise FileError(f"it is not a .npy array: {error}", where=f"file {quote(path)}") from None
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def samples_per_run(sample: Sample, descs: Sequence[tensor_desc]) -> int:
    """Files that are a fraction of the first input are put together to fill it."""
    size = read_array(sample[0]).nbytes
    return descs[0].realsize // size if size and descs[0].realsize >= size else 1


def read_batch(samples: Sequence[Sample], count: int, descs: Sequence[tensor_desc]) -> list[Array]:
    """The bytes of each input. Zeros fill the places of a last batch that has too few samples."""
    feeds = []
    for paths, desc in zip(zip(*samples, strict=True), descs, strict=True):
        rows = np.zeros((count, desc.realsize // count), np.uint8)
        for row, path in zip(rows, paths, strict=False):
            array = read_array(path)
            if array.nbytes * count != desc.realsize:
                share = f", which is not {count} times as many" if count > 1 else ""
                raise ArgumentError(
                    f"it has {array.nbytes} bytes, but the input {quote(desc.name)} is "
                    f"{desc.datatype.name}{desc.shape} and takes {desc.realsize}{share}",
                    where=f"file {quote(path)}",
                )
            row[:] = array.reshape(-1).view(np.uint8)
        feeds.append(rows.reshape(-1))
    return feeds


def made_up(desc: tensor_desc, kind: str) -> Array:
    """Random integers are 0 or 1, which are valid as indices and as masks."""
    dtype = to_numpy(desc.datatype)
    count, generator = desc.realsize // dtype.itemsize, np.random.default_rng()
    if kind == "zero":
        return np.zeros(count, dtype)
    limit = 256 if dtype == np.uint8 else 2
    values = generator.integers(0, limit, count) if dtype.kind in "iub" else generator.random(count)
    return np.asarray(values, dtype)


def split_result(array: Array, count: int, axis: int, name: str) -> list[Array]:
    if count == 1:
        return [array]
    if not -array.ndim <= axis < array.ndim or array.shape[axis] % count:
        raise ArgumentError(
            f"axis {axis} of the output {quote(name)} {list(array.shape)} "
            f"cannot be shared among {count} input files",
            remedy="name the batch axis with --output_batchsize_axis",
        )
    return np.split(array, count, axis)


def write_result(path: str, array: Array) -> None:
    buffer = io.BytesIO()
    if path.endswith(".npy"):
        np.save(buffer, array)
    elif path.endswith(".txt") and array.size:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        np.savetxt(buffer, rows, "%d" if array.dtype.kind in "iub" else "%f")
    else:
        buffer.write(array.tobytes())
    write_atomically(path, [buffer.getbuffer()])
