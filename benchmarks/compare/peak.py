"""The cores' arithmetic peak. It drifts, so its probe takes turns like one more engine."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.compare.engines import Engine

PEAK = "peak"
FLOPS = 500_000_000  # for each thread, in a call


def build(folder: Path) -> Path:
    library, source = folder / "peak.so", Path(__file__).with_suffix(".c")
    flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *flags, source, "-o", library], check=True)
    return library


def open_probe(path: str, threads: int) -> Engine:
    spend = ctypes.CDLL(path).spend
    spend.argtypes, spend.restype = (ctypes.c_long, ctypes.c_float), ctypes.c_float
    pool = ThreadPoolExecutor(threads)
    return "", lambda _: [*pool.map(spend, [FLOPS] * threads, [0.5] * threads)], list
