"""What a new process pays: the time to its first result, its memory, and its CPU when idle."""

from __future__ import annotations

import compileall
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.compare.engines import PEERS
from benchmarks.compare.turns import ENVIRONMENT, ROOT, ComparisonError, rotated


class Start(NamedTuple):
    seconds: float
    peak_bytes: float = 0
    idle_seconds: float = 0  # of CPU, in the second after the last run


class Starts(NamedTuple):
    seconds: dict[str, list[float]]  # of each turn
    peak_bytes: dict[str, float]
    idle_seconds: dict[str, float]


def start(engine: str, model: Path, threads: int, samples: Path, cache: str, stay: bool) -> Start:
    arguments = engine, model.resolve(), str(threads), samples, cache, "stay" * stay
    command = [sys.executable, "-m", "benchmarks.compare.cold", *arguments]
    begin = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=ENVIRONMENT
    ) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - begin
        figures = process.stdout.read().split()
    if process.returncode:
        raise ComparisonError(f"{engine} ended with status {process.returncode}")
    return Start(seconds, *map(float, figures))


def measure(
    models: Mapping[str, Path], samples: Path, threads: int, scratch: Path, turns: int
) -> Starts:
    """A peer is credited with the better of its ways to start: with its cache, or without."""
    for package in ("ge", "ge_native"):  # as pip has done for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    caches, peaks, idle = {}, {}, {}
    for engine in models:
        request = engine, models[engine], threads, samples
        cache = str(scratch / engine)
        Path(cache).mkdir()
        start(*request, cache, stay=False)  # fills it, and the page cache
        ways = {way: start(*request, way, stay=True) for way in [cache] + [""] * (engine in PEERS)}
        caches[engine] = min(ways, key=lambda way: ways[way].seconds)
        peaks[engine] = min(each.peak_bytes for each in ways.values())
        idle[engine] = ways[cache].idle_seconds
    seconds: dict[str, list[float]] = {engine: [] for engine in caches}
    for turn in range(turns):
        for engine in rotated([*caches], turn):
            started = start(engine, models[engine], threads, samples, caches[engine], stay=False)
            seconds[engine].append(started.seconds)
    return Starts(seconds, peaks, idle)
