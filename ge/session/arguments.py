"""Checks of the arguments that several public functions share."""

from __future__ import annotations

import os
from numbers import Integral
from pathlib import Path

from ge.errors import ArgumentError

_MAX_THREADS = 1 << 16  # more than any device has; a larger cap means the same


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{what} must be a str or a Path, not {type(path).__name__}")
    return Path(os.fsdecode(path))


def thread_cap(threads: object) -> int | None:
    if threads is None:
        return None
    if not isinstance(threads, Integral) or isinstance(threads, bool) or int(threads) < 1:
        raise ArgumentError(f"threads must be a positive integer or None, not {threads!r}")
    return min(int(threads), _MAX_THREADS)
