"""Compares GE with ONNX Runtime: `python -m benchmarks.real_models MODELS_DIR [NAME...]`.

The error is the largest difference from ONNX Runtime with its optimisations off, as a share of the
largest output. Beside it stands the same figure for ONNX Runtime with them on, which shows what
rounding alone does to that model. Times are the CPU time of one thread, in the faster of two runs.
"""

from __future__ import annotations

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

import ge
from benchmarks.make_models import Inputs, inputs_of
from ge.loader.task_info.python_kernel import PythonKernel

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

COLUMNS = "Model", "Error", "ORT's own", "GE ms", "ORT ms", "On AI_CPU", "Mostly"


def peer(path: Path, optimised: bool) -> Callable[[Inputs], Inputs]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def error(found: Inputs, wanted: Inputs) -> float:
    if any(found[name].shape != y.shape for name, y in wanted.items()):
        return np.inf
    return np.max([np.abs(found[name] - y).max() / np.abs(y).max() for name, y in wanted.items()])


def timed(run: Callable[[Inputs], Inputs], inputs: Inputs) -> tuple[float, Counter[str], Inputs]:
    """The seconds of a run, those of its AI_CPU tasks by op type, and its outputs."""
    call = PythonKernel.__call__

    def timing(kernel: PythonKernel, address_offset: int) -> bool:
        start = time.process_time()
        succeeded = call(kernel, address_offset)
        by_type[kernel._op.type] += time.process_time() - start
        return succeeded

    runs = []
    with mock.patch.object(PythonKernel, "__call__", timing):
        for _ in range(2):
            by_type: Counter[str] = Counter()
            start = time.process_time()
            outputs = run(inputs)
            runs.append((time.process_time() - start, by_type, outputs))
    return min(runs, key=lambda result: result[0])


def row(path: Path) -> list[str]:
    inputs = inputs_of(path)
    wanted = peer(path, optimised=False)(inputs)
    peer_seconds, _, optimised = timed(peer(path, optimised=True), inputs)
    with ge.compile(path, threads=1) as model:
        seconds, by_type, found = timed(model.run, inputs)
    return [
        path.stem,
        *(f"{error(outputs, wanted):.1e}" for outputs in (found, optimised)),
        *(f"{1000 * spent:.0f}" for spent in (seconds, peer_seconds)),
        f"{by_type.total() / seconds:.1%}",
        ", ".join(f"{name} {spent / seconds:.1%}" for name, spent in by_type.most_common(3)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare GE with ONNX Runtime on real models.")
    parser.add_argument("models", type=Path, help="a folder from benchmarks.real_models.make")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all in the folder")
    args = parser.parse_args()
    built = sorted(path.name.partition(".")[0] for path in args.models.glob("*.inputs.npz"))
    if not built or set(args.names) - set(built):
        parser.error(f"{args.models} holds {', '.join(built) or 'no models'}")
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for name in args.names or built:
        print(f"| {' | '.join(row(args.models / f'{name}.onnx'))} |", flush=True)


if __name__ == "__main__":
    main()
