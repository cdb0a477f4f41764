"""Reading and writing whole files, with every failure as a FileError."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import stat
from collections.abc import Iterable

from ge import limits
from ge.errors import ArgumentError, FileError, quote

Path = str | os.PathLike[str]


def file_name(path: Path) -> str:
    """A path as text that the operating system can take."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"expected the path of a file, but got {type(path).__name__}")
    name = os.fsdecode(path)
    try:
        valid = b"\0" not in os.fsencode(name)
    except UnicodeError:
        valid = False
    if not valid:
        raise FileError(f"{quote(name[:100])} is not a valid path")
    return name


def map_file(path: Path, *, populate: bool = False) -> memoryview:
    """A whole file, read-only. Populating spares a reader of every page its page faults."""
    name = file_name(path)
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)  # opening a FIFO would block
        try:
            status = os.fstat(descriptor)
            _require_regular(status)
            limits.FILE_BYTES.check(status.st_size, f"the file {quote(name)}")
            if status.st_size == 0:
                return memoryview(b"")
            flags = mmap.MAP_PRIVATE | (mmap.MAP_POPULATE if populate else 0)
            return memoryview(mmap.mmap(descriptor, 0, flags, mmap.PROT_READ))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _failure("read", name, error) from error


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark says. Other bytes, as in a GBK comment, become U+FFFD."""
    data = bytes(map_file(path))
    return data.decode(json.detect_encoding(data), errors="replace")


def write_atomically(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """The file appears whole or not at all, and whoever has the old one mapped keeps it intact."""
    name = file_name(path)
    try:
        _replace(os.path.realpath(name), pieces)
    except OSError as error:
        raise _failure("write", name, error) from error


def _replace(target: str, pieces: Iterable[bytes | memoryview]) -> None:
    old = os.stat(target) if os.path.exists(target) else None
    if old:
        _require_regular(old)
    temporary = os.path.join(os.path.dirname(target), f".ge-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError("it is a directory")
    if not stat.S_ISREG(status.st_mode):
        raise OSError("it is not a regular file")


def _failure(verb: str, name: str, error: OSError) -> FileError:
    cause = f"cannot {verb} the file: {error.strerror or error}"
    return FileError(cause, where=f"file {quote(name)}")
