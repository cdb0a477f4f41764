"""Runs the engines in interleaved turns, since a machine's speed drifts within seconds."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from benchmarks.compare.engines import GE, HALF, ONNX_RUNTIME, PEERS, Feeds
from benchmarks.compare.peak import PEAK

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2  # for weights that were rounded to float16
REFERENCE = ONNX_RUNTIME
ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
LONG_CALL_SECONDS = 0.08  # a warm-up would leave such a call nothing in the caches

Item = TypeVar("Item")


class ComparisonError(Exception):
    """An engine failed or gave a wrong answer."""


class Measurement(NamedTuple):
    versions: dict[str, str]
    errors: dict[str, float]  # from the reference, as a share of its largest value
    seconds: dict[str, list[float]]  # the median call of each turn


class Worker:
    """An engine's process. It is stopped between requests, so its idle threads cannot spin."""

    def __init__(self, engine: str, model: Path, threads: int, samples: Path) -> None:
        self.engine = engine
        arguments = [engine, model.resolve(), str(threads), samples]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.compare.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=ENVIRONMENT,
            process_group=0,  # if we die, the kernel hangs up on the stopped, orphaned group
        )

    def ask(self, *request: str) -> Any:
        self._process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # the missing reply tells
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return self.reply()

    def reply(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise ComparisonError(f"{self.engine} ended with status {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return json.loads(line)

    def outputs(self, scratch: Path) -> list[NDArray[Any]]:
        return pickle.loads(Path(self.ask("outputs", str(scratch / "outputs"))).read_bytes())

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def write_samples(samples: list[Feeds], scratch: Path) -> Path:
    path = scratch / "samples"
    path.write_bytes(pickle.dumps(samples))
    return path


def largest_error(found: Sequence[NDArray[Any]], wanted: Sequence[NDArray[Any]]) -> float:
    """The worst difference, as a share of the largest value of its output. NaN stays NaN."""
    if [(a.dtype, a.shape) for a in found] != [(a.dtype, a.shape) for a in wanted]:
        return float("inf")
    pairs = zip(found, wanted, strict=True)
    return float(np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs]))


def rotated(items: list[Item], turn: int) -> list[Item]:
    """Each goes first equally often."""
    first = turn % len(items)
    return items[first:] + items[:first]


def measure(
    models: Mapping[str, Path], samples: Path, threads: int, scratch: Path, turns: int
) -> Measurement:
    """Check and time each engine on its file."""
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Worker(engine, path, threads, samples)))
            for engine, path in models.items()
        ]
        versions = {worker.engine: worker.reply() for worker in workers}
        engines = [worker for worker in workers if worker.engine != PEAK]
        errors = _check({worker.engine: worker.outputs(scratch) for worker in engines})
        shortest = min(worker.ask("turn") for worker in engines)
        request = ["turn"] + ["warm up"] * (shortest < LONG_CALL_SECONDS)
        times: dict[str, list[float]] = {engine: [] for engine in models}
        for turn in range(turns):
            for worker in rotated(workers, turn):
                times[worker.engine].append(worker.ask(*request))
    return Measurement({engine: versions[engine] for engine in (GE, *PEERS)}, errors, times)


def _check(outputs: Mapping[str, list[NDArray[Any]]]) -> dict[str, float]:
    errors = {engine: largest_error(found, outputs[REFERENCE]) for engine, found in outputs.items()}
    for engine, error in errors.items():
        if not error <= (HALF_TOLERANCE if engine == HALF else TOLERANCE):
            raise ComparisonError(
                f"{engine} differs from {REFERENCE} by {error:.1e} of the largest output"
            )
    return errors
