"""Saving a GeModel to a file, and mapping one back."""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
import struct

import numpy as np
from google.protobuf.message import Error as ProtobufError

from ge.errors import ArgumentError, FileError, GeError, ModelError, quote
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.model.om import container
from ge.model.om.container import Partition
from ge.model.om.model_def import read_model_def, write_model_def
from ge.model.om.side_tables import read_kernel_store, write_inout_info, write_kernel_store
from ge.model.om.task_def import read_tasks, write_tasks

Path = str | os.PathLike[str]

_PROTOBUF_LIMIT = (1 << 31) - 1
# What the codecs raise for a record or a message that breaks the format's rules.
_MALFORMED = (
    ProtobufError,
    struct.error,
    AttributeError,
    LookupError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


def save(model: GeModel, path: Path) -> None:
    """Write a model. The file appears whole or not at all, and equal models give equal bytes."""
    name = _file_name(path)
    try:
        with collection_paused():
            partitions = _partitions(model)
    except _MALFORMED as error:
        raise ModelError(f"the model cannot be saved: {error}") from error
    try:
        _write_atomically(os.path.realpath(name), container.pack(model.name, partitions))
    except OSError as error:
        cause = f"cannot write the file: {error.strerror or error}"
        raise FileError(cause, where=f"file {quote(name)}") from error


def load(path: Path, *, verify: bool = True) -> GeModel:
    """Read a model, whose weights stay in the mapped file. `verify` checks their checksum too."""
    name = _file_name(path)
    try:
        partitions = container.unpack(_map(name, populate=verify), verify_weights=verify)
        with collection_paused():
            return _model(partitions)
    except GeError as error:
        error.at(f"file {quote(name)}")
        raise


def _file_name(path: Path) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"expected the path of an .om file, but got a {type(path).__name__}")
    name = os.fsdecode(path)
    try:
        valid = b"\0" not in os.fsencode(name)
    except UnicodeError:
        valid = False
    if not valid:
        raise FileError(f"{quote(name[:100])} is not a valid path")
    return name


def _partitions(model: GeModel) -> dict[Partition, memoryview]:
    parts = {
        Partition.MODEL_INOUT_INFO: memoryview(write_inout_info(model)),
        Partition.MODEL_DEF: memoryview(write_model_def(model)),
        Partition.WEIGHTS_DATA: np.ascontiguousarray(model.weights).view(np.uint8).data,
    }
    if model.binaries:
        parts[Partition.TBE_KERNELS] = memoryview(write_kernel_store(model.binaries))
    if model.libraries:
        parts[Partition.CUST_AICPU_KERNELS] = memoryview(write_kernel_store(model.libraries))
    parts[Partition.TASK_INFO] = memoryview(write_tasks(model.tasks))
    if max(len(parts[Partition.MODEL_DEF]), len(parts[Partition.TASK_INFO])) > _PROTOBUF_LIMIT:
        raise ValueError("its graph or its tasks take more than protobuf's limit of 2 GiB")
    return parts


def _model(partitions: dict[int, memoryview]) -> GeModel:
    nothing = memoryview(b"")
    try:
        model = read_model_def(partitions[Partition.MODEL_DEF])
        model.tasks = read_tasks(partitions[Partition.TASK_INFO])
        model.binaries = read_kernel_store(partitions.get(Partition.TBE_KERNELS, nothing))
        model.libraries = read_kernel_store(partitions.get(Partition.CUST_AICPU_KERNELS, nothing))
    except _MALFORMED as error:
        raise container.damaged(f"the file is malformed: {error!r}") from error
    model.weights = np.frombuffer(partitions[Partition.WEIGHTS_DATA], np.uint8)
    return model


def _map(name: str, *, populate: bool) -> memoryview:
    """The whole file, read-only. Populating spares a reader of every page its page faults."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)  # opening a FIFO would block
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
                raise FileError(f"cannot read the file: it is {kind}")
            if status.st_size == 0:
                return memoryview(b"")
            flags = mmap.MAP_PRIVATE | (mmap.MAP_POPULATE if populate else 0)
            return memoryview(mmap.mmap(descriptor, 0, flags, mmap.PROT_READ))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror or error}") from error


def _write_atomically(target: str, pieces: list[memoryview]) -> None:
    """Renaming also keeps intact any model that has the old file mapped."""
    exists = os.path.exists(target)
    if exists and not os.path.isfile(target):
        raise OSError("it is a directory" if os.path.isdir(target) else "it is not a regular file")
    temporary = os.path.join(os.path.dirname(target), f".ge-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if exists:
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target).st_mode))
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
