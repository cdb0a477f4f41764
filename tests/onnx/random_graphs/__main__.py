"""Checks COUNT graphs from the seed FIRST on, and prints the seeds that fail."""

import sys
import traceback

from tests.onnx.random_graphs.checking import check

first, count = map(int, sys.argv[1:])
failures = 0
for seed in range(first, first + count):
    try:
        check(seed)
    except Exception as error:
        failures += 1
        reason = " ".join("".join(traceback.format_exception_only(error)).split())
        print(f"seed {seed}: {reason[:300]}", flush=True)
print(f"{failures} of {count} graphs failed")
sys.exit(failures > 0)
