"""NVIDIA's libraries, opened when first needed."""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from ge.errors import DeviceError, UnsupportedError

REMEDY = 'install GE with its "cuda" extra'


class Library:
    """Calls functions that return 0 for success. A Python int is passed as 64 bits."""

    def __init__(self, path: str, describe: Callable[[ctypes.CDLL, int], bytes | None]) -> None:
        self.raw, self._describe = ctypes.CDLL(path), describe

    def attempt(self, function: str, *args: Any) -> int:
        wide = (ctypes.c_int64(arg) if isinstance(arg, int) else arg for arg in args)
        return int(getattr(self.raw, function)(*wide))

    def __call__(self, function: str, *args: Any) -> None:
        if status := self.attempt(function, *args):
            text = (self._describe(self.raw, status) or b"").decode(errors="replace")
            raise DeviceError(f"{function} failed with status {status}: {text}")

    def create(self, function: str, *args: Any) -> int:
        """Call a function whose first argument receives a handle."""
        handle = ctypes.c_uint64()
        self(function, ctypes.byref(handle), *args)
        return handle.value


@cache
def find_library(name: str, describer: str) -> Library | None:
    """From NVIDIA's wheels, conda or a toolkit. `describer` is its function for a status's text."""
    try:
        from cuda import pathfinder
    except ImportError:
        return None

    def describe(library: ctypes.CDLL, status: int) -> bytes | None:
        function = getattr(library, describer)
        function.restype = ctypes.c_char_p
        return bytes(function(status) or b"")

    try:
        return Library(pathfinder.load_nvidia_dynamic_lib(name).abs_path or "", describe)
    except (OSError, RuntimeError):
        return None


def require_library(name: str, describer: str) -> Library:
    if (library := find_library(name, describer)) is None:
        raise UnsupportedError(f"NVIDIA's library {name} is not installed", remedy=REMEDY)
    return library


def optional_library(name: str, describer: str) -> Library | None:
    if (library := find_library(name, describer)) is None:
        warn_of_detour(f"NVIDIA's library {name} is not installed ({REMEDY})")
    return library


@cache
def warn_of_detour(cause: str) -> None:
    """Once for each cause, since it will hold for many layers."""
    logging.getLogger("ge").warning("GE takes other CUDA kernels, which may be slower: %s", cause)


def start(library: Library, function: str) -> int:
    """Make the handle of an optional library."""
    try:
        return library.create(function)
    except DeviceError as error:
        warn_of_detour(error.cause)
        raise
