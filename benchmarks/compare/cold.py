"""A process that opens a model and runs it. It prints a line as soon as it has the first result."""

from __future__ import annotations

import os
import pickle
import sys
import time

from benchmarks.compare.engines import ENGINES

LATER_RUNS = 3  # an engine may still grow after its first


def main(engine: str, model: str, threads: str, samples_file: str, cache: str, stay: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an engine prints must not pass for a reply
    with open(samples_file, "rb") as file:
        samples = pickle.load(file)
    _, call, _ = ENGINES[engine](model, int(threads), cache)
    call(samples[0])
    print("ready", file=replies)
    if stay:
        for feeds in samples * LATER_RUNS:
            call(feeds)
        busy = time.process_time()
        time.sleep(1)
        idle = time.process_time() - busy
        with open("/proc/self/status") as status:  # getrusage would count the parent's peak too
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        print(1024 * peak, idle, file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
