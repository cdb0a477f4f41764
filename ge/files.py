"""Reading and writing whole files, with every failure as a FileError."""

from __future__ import annotations

import contextlib
import io
import json
import mmap
import os
import stat
from collections.abc import Iterable, Iterator

from ge import limits
from ge.errors import ArgumentError, FileError, quote

Path = str | os.PathLike[str]
_DESCRIPTORS = "/proc/thread-self/fd"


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
        with _new_file(temporary) as file:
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


@contextlib.contextmanager
def _new_file(name: str) -> Iterator[io.BufferedWriter]:
    """Where the system can, the file gets its name only once it is written.

    So a process that is killed meanwhile leaves nothing behind.
    """
    descriptor = _open_unnamed(os.path.dirname(name))
    if descriptor is None:
        with open(name, "xb") as file:
            yield file
        return
    with open(descriptor, "wb") as file:
        yield file
        _give_name(descriptor, name)


def _open_unnamed(folder: str) -> int | None:
    if not os.path.isdir(_DESCRIPTORS):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError:  # as on NFS. Any other cause comes up again with a named file.
        return None


def _give_name(descriptor: int, name: str) -> None:
    try:
        # The absolute path overrides src_dir_fd, without which Python would not follow the link.
        os.link(f"{_DESCRIPTORS}/{descriptor}", name, src_dir_fd=descriptor)
    except OSError:  # a sandbox may forbid links
        with open(name, "xb") as copy:
            os.fchmod(copy.fileno(), stat.S_IMODE(os.fstat(descriptor).st_mode))
            while piece := os.pread(descriptor, 1 << 20, copy.tell()):
                copy.write(piece)
            copy.flush()
            os.fsync(copy.fileno())


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError("it is a directory")
    if not stat.S_ISREG(status.st_mode):
        raise OSError("it is not a regular file")


def _failure(verb: str, name: str, error: OSError) -> FileError:
    cause = f"cannot {verb} the file: {error.strerror or error}"
    return FileError(cause, where=f"file {quote(name)}")
