"""One engine with one model, in a process of its own. It answers a JSON line with a JSON line."""

from __future__ import annotations

import json
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Feeds = dict[str, Any]
Call = Callable[[Feeds], Any]
Engine = tuple[str, Call, Callable[[Any], Iterable[Any]]]  # version, call, its result's arrays

WARM_UP_SECONDS = 0.02
TURN_SECONDS = 0.05


def open_ge(path: str, threads: int) -> Engine:
    import ge

    model = ge.load(path, threads=threads)
    return ge.__version__, lambda feeds: model.run(feeds), dict.values


def open_onnxruntime(path: str, threads: int) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return onnxruntime.__version__, lambda feeds: session.run(None, feeds), list


def open_openvino(path: str, threads: int) -> Engine:
    sys.modules["openvino_telemetry"] = None  # its import fails, and OpenVINO uses a stub
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": threads > 1,  # or it may use fewer threads than it is given
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return (
        openvino.__version__.split("-")[0],
        lambda feeds: request.infer(feeds, share_inputs=True),
        lambda result: result.to_tuple(),
    )


ENGINES = {"GE": open_ge, "ONNX Runtime": open_onnxruntime, "OpenVINO": open_openvino}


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
    version, call, arrays_of = ENGINES[engine](model, int(threads))
    print(json.dumps(version), file=replies)
    for line in sys.stdin:
        match json.loads(line):
            case ["turn"]:
                time_calls(call, samples[-1:], WARM_UP_SECONDS)
                reply = statistics.median(time_calls(call, samples, TURN_SECONDS))
            case ["outputs", reply]:
                outputs = [array for feeds in samples for array in arrays_of(call(feeds))]
                Path(reply).write_bytes(pickle.dumps(outputs))
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    serve(*sys.argv[1:])
