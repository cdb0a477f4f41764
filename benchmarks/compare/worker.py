"""One engine with one model, in a process of its own. It answers a JSON line with a JSON line."""

from __future__ import annotations

import json
import os
import pickle
import statistics
import sys
import time
from pathlib import Path

from benchmarks.compare import peak
from benchmarks.compare.engines import ENGINES, Call, Feeds

WARM_UP_SECONDS = 0.02
TURN_SECONDS = 0.05


def time_calls(call: Call, samples: list[Feeds], duration: float) -> list[float]:
    """The mean seconds of a call, for each of one or more passes over the samples."""
    clock, times = time.perf_counter, []
    deadline = clock() + duration
    while not times or clock() < deadline:
        start = clock()
        for feeds in samples:
            call(feeds)
        times.append((clock() - start) / len(samples))
    return times


def serve(engine: str, model: str, threads: str, samples_file: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an engine prints must not pass for a reply
    samples = pickle.loads(Path(samples_file).read_bytes())
    is_probe = engine == peak.PEAK
    version, call, arrays_of = (peak.open_probe if is_probe else ENGINES[engine])(
        model, int(threads)
    )
    print(json.dumps(version), file=replies)
    for line in sys.stdin:
        match json.loads(line):
            case ["turn", *_] if is_probe:
                reply = min(time_calls(call, samples[:1], WARM_UP_SECONDS))
            case ["turn", *warm_up]:
                if warm_up:
                    time_calls(call, samples[-1:], WARM_UP_SECONDS)
                reply = statistics.median(time_calls(call, samples, TURN_SECONDS))
            case ["outputs", reply]:
                outputs = [array for feeds in samples for array in arrays_of(call(feeds))]
                Path(reply).write_bytes(pickle.dumps(outputs))
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    serve(*sys.argv[1:])
