"""Turns the times of the turns into ratios, and the ratios into a Markdown table."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare.turns import Measurement

RESAMPLES = 10_000

Row = dict[str, Any]


def speedup(own: Sequence[float], peer: Sequence[float]) -> dict[str, Any]:
    """Above 1, GE is faster. Pairing the times of one turn cancels most of the machine's drift."""
    ratios = np.divide(peer, own)
    resampled = np.random.default_rng(0).choice(ratios, (RESAMPLES, len(ratios)))
    return {
        "ratio_of_medians": float(np.median(peer) / np.median(own)),
        "paired_median": float(np.median(ratios)),
        "paired_interval": np.percentile(np.median(resampled, axis=1), [2.5, 97.5]).tolist(),
    }


def summarise(name: str, threads: int, ai_cpu_tasks: int, measured: Measurement) -> Row:
    seconds = measured.seconds
    return {
        "model": name,
        "threads": threads,
        "ai_cpu_tasks": ai_cpu_tasks,
        "median_seconds": {engine: float(np.median(times)) for engine, times in seconds.items()},
        "speedup": {
            peer: speedup(seconds["GE"], times) for peer, times in seconds.items() if peer != "GE"
        },
        "errors": measured.errors,
        "turn_seconds": seconds,
    }


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.+)", info, re.MULTILINE)
    features = [word for word in ("avx2", "avx512f", "asimd") if word in info.split()]
    cpus = f"{len(os.sched_getaffinity(0))} CPUs"
    return ", ".join([name[1] if name else platform.machine(), cpus, *features])


def markdown(rows: Sequence[Row], versions: Mapping[str, str]) -> str:
    header = ["Model", "Threads"]
    header += [f"{engine}, ms" for engine in rows[0]["median_seconds"]]
    header += [f"Speed-up over {peer}" for peer in rows[0]["speedup"]]
    header += ["Turns", "GE's error", "AI_CPU tasks"]
    table = [header, ["---"] + ["---:"] * (len(header) - 1), *map(_cells, rows)]
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    return "\n".join(
        [
            f"{hardware()}. {software}. fp32.",
            "",
            *(f"| {' | '.join(cells)} |" for cells in table),
            "",
            "Times are medians of one call. A speed-up is the ratio of those medians, then in",
            "brackets the median of the turns' paired ratios and its 95% bootstrap interval. The",
            "error is the worst difference from ONNX Runtime, as a share of the largest output.",
            *(_token_rates(row) for row in rows if "tokens_per_second" in row),
        ]
    )


def _token_rates(row: Row) -> str:
    rates = ", ".join(f"{engine} {rate:.1f}" for engine, rate in row["tokens_per_second"].items())
    return f"\nTokens a second for {row['model']}, threads={row['threads']}: {rates}."


def _cells(row: Row) -> list[str]:
    return [
        row["model"],
        str(row["threads"]),
        *(f"{1e3 * seconds:.4g}" for seconds in row["median_seconds"].values()),
        *(
            "{:.2f} ({:.2f}, {:.2f}-{:.2f})".format(
                ratio["ratio_of_medians"], ratio["paired_median"], *ratio["paired_interval"]
            )
            for ratio in row["speedup"].values()
        ),
        str(len(row["turn_seconds"]["GE"])),
        f"{row['errors']['GE']:.0e}",
        str(row["ai_cpu_tasks"]),
    ]
