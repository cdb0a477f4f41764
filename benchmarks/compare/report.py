"""Turns the times of the turns into ratios, and the ratios into Markdown tables."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare import peak
from benchmarks.compare.engines import GE, MAPPED, PEERS
from benchmarks.compare.startup import Starts
from benchmarks.compare.turns import Measurement

RESAMPLES = 10_000

Row = dict[str, Any]

SPEED_NOTES = """\
A time is the median of a whole Python call. A speed-up is the median of the turns' paired ratios,
with its 95% bootstrap interval. The share of peak sets the model's multiply-adds, as its operators
define them, against a loop of nothing else that took the same turns; Winograd and skipped zeros can
take it beyond 100%. The error is the worst difference from ONNX Runtime, as a share of the largest
output. The peers always have float32 weights."""
STARTUP_NOTES = """\
From the start of a new Python process to its first result, with the files in the page cache. GE
loads a saved .om and verifies it. A peer starts from its own cache, unless it is quicker without:
ONNX Runtime from its saved optimised model, OpenVINO from CACHE_DIR. "Mapped" is ONNX Runtime with
two more session options, which save its packed weights in a file that it maps and does not check.
A ratio is the median of the turns, with its 95% bootstrap interval. Memory is the peak resident
size after four runs, mapped files included, and for a peer the lower of its two ways to start.
Idle is the CPU time in the second after those runs."""


def speedup(own: Sequence[float], peer: Sequence[float]) -> dict[str, Any]:
    """Above 1, GE is faster. Pairing the times of one turn cancels most of the machine's drift."""
    ratios = np.divide(peer, own)
    resampled = np.random.default_rng(0).choice(ratios, (RESAMPLES, len(ratios)))
    return {
        "paired_median": float(np.median(ratios)),
        "paired_interval": np.percentile(np.median(resampled, axis=1), [2.5, 97.5]).tolist(),
    }


def _medians(seconds: Mapping[str, Sequence[float]]) -> dict[str, float]:
    return {engine: float(np.median(times)) for engine, times in seconds.items()}


def speed_row(
    name: str, threads: int, flops: float, ai_cpu_tasks: int, measured: Measurement, own: str = GE
) -> Row:
    seconds = {GE: measured.seconds[own]} | {peer: measured.seconds[peer] for peer in PEERS}
    peaks = threads * peak.FLOPS / np.array(measured.seconds[peak.PEAK])
    return {
        "model": name,
        "threads": threads,
        "flops": flops,
        "ai_cpu_tasks": ai_cpu_tasks,
        "median_seconds": _medians(seconds),
        "speedup": {peer: speedup(seconds[GE], seconds[peer]) for peer in PEERS},
        "peak_flops_per_second": float(np.median(peaks)),
        "share_of_peak": float(np.median(flops / np.array(seconds[GE]) / peaks)),
        "error": measured.errors[own],
        "turn_seconds": seconds,
    }


def startup_row(name: str, threads: int, starts: Starts) -> Row:
    medians = _medians(starts.seconds)
    faster = min(PEERS, key=lambda peer: medians[peer])
    fastest = min(faster, MAPPED, key=lambda peer: medians[peer])
    return {
        "model": name,
        "threads": threads,
        "median_seconds": medians,
        "ratio": speedup(starts.seconds[faster], starts.seconds[GE]),
        "ratio_with_mapped": speedup(starts.seconds[fastest], starts.seconds[GE]),
        "peak_bytes": starts.peak_bytes,
        "idle_seconds": starts.idle_seconds,
        "turn_seconds": starts.seconds,
    }


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.+)", info, re.MULTILINE)
    features = [word for word in ("avx2", "avx512f", "asimd") if word in info.split()]
    cpus = f"{len(os.sched_getaffinity(0))} CPUs"
    return ", ".join([name[1] if name else platform.machine(), cpus, *features])


def markdown(speed: Sequence[Row], startup: Sequence[Row], versions: Mapping[str, str]) -> str:
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    parts = [f"{hardware()}. {software}."]
    if speed:
        parts += _table(map(_speed_cells, speed)), SPEED_NOTES
    if startup:
        parts += _table(map(_startup_cells, startup)), _table(map(_memory_cells, startup))
        parts.append(STARTUP_NOTES)
    return "\n\n".join(parts)


def _table(rows: Iterable[dict[str, object]]) -> str:
    first, *rest = rows
    lines = first, ["---"] + ["--:"] * (len(first) - 1), *(row.values() for row in (first, *rest))
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def _ratio(ratio: Mapping[str, Any]) -> str:
    return "{:.2f} ({:.2f}-{:.2f})".format(ratio["paired_median"], *ratio["paired_interval"])


def _timed_cells(row: Row) -> dict[str, object]:
    times = {f"{engine}, ms": f"{1e3 * s:.4g}" for engine, s in row["median_seconds"].items()}
    return {"Model": row["model"], "Threads": row["threads"], **times}


def _speed_cells(row: Row) -> dict[str, object]:
    return _timed_cells(row) | {
        **{f"Over {peer}": _ratio(ratio) for peer, ratio in row["speedup"].items()},
        "GFLOP": f"{row['flops'] / 1e9:.3g}",
        "Peak, GFLOP/s": f"{row['peak_flops_per_second'] / 1e9:.0f}",
        "GE's share of peak": f"{row['share_of_peak']:.0%}",
        "GE's error": f"{row['error']:.0e}",
        "AI_CPU tasks": row["ai_cpu_tasks"],
        "Turns": len(row["turn_seconds"][GE]),
    }


def _startup_cells(row: Row) -> dict[str, object]:
    return _timed_cells(row) | {
        "Of the faster peer's": _ratio(row["ratio"]),
        "Counting mapped": _ratio(row["ratio_with_mapped"]),
        "Turns": len(row["turn_seconds"][GE]),
    }


def _memory_cells(row: Row) -> dict[str, object]:
    peaks = row["peak_bytes"]
    return {
        "Model": row["model"],
        **{f"{engine}, MB": f"{size / 1e6:.0f}" for engine, size in peaks.items()},
        "Of the lowest": f"{peaks[GE] / min(peaks[peer] for peer in (*PEERS, MAPPED)):.2f}",
        **{f"{e} idle, ms": f"{1e3 * row['idle_seconds'][e]:.1f}" for e in (GE, *PEERS)},
    }
