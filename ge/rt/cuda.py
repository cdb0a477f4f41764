"""The driver for NVIDIA cards, over a libcuda that is opened at run time."""

from __future__ import annotations

import os


def library_path() -> str:
    """What to pass to dlopen for the CUDA driver API."""
    return os.environ.get("GE_CUDA_LIBRARY") or "libcuda.so.1"
