"""What is slow to make and the same next time: compiled kernels, and which one was fastest."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ge.errors import GeError
from ge.files import write_atomically

_DIGEST_SIZE = hashlib.sha256().digest_size


def _folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "ge", "cuda")


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """An entry that is damaged is made again, and one that cannot be stored is only used."""
    path = _folder() / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(data := entry[_DIGEST_SIZE:]).digest() == entry[:_DIGEST_SIZE]:
            return data
    data = make()
    with suppress(OSError, GeError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, [hashlib.sha256(data).digest(), data])
    return data
