"""Opens a model in each engine. Start-up is timed through this file, so it imports nothing more."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

Feeds = dict[str, Any]
Call = Callable[[Feeds], Any]
Engine = tuple[str, Call, Callable[[Any], Iterable[Any]]]  # version, call, its result's arrays

GE, HALF, ONNX_RUNTIME, OPENVINO = "GE", "GE, float16 weights", "ONNX Runtime", "OpenVINO"
MAPPED = "ONNX Runtime, mapped"
PEERS = ONNX_RUNTIME, OPENVINO


def open_ge(path: str, threads: int, cache: str = "") -> Engine:
    """The file is its own cache. Its checksums are verified, as by default."""
    import ge

    model = ge.load(path, threads=threads)
    return ge.__version__, lambda feeds: model.run(feeds), dict.values


def open_onnxruntime(path: str, threads: int, cache: str = "", mapped: bool = False) -> Engine:
    """Its cache is the optimised model. If `mapped`, packed weights go in a file beside it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if cache and os.path.exists(optimised := os.path.join(cache, "optimised.onnx")):
        path = optimised
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif cache:
        options.log_severity_level = 3  # it warns that the file suits only this CPU
        options.optimized_model_filepath = optimised
        if mapped:
            add = options.add_session_config_entry
            add("session.optimized_model_external_initializers_file_name", "optimised.data")
            add("session.save_external_prepacked_constant_initializers", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return onnxruntime.__version__, lambda feeds: session.run(None, feeds), list


def open_openvino(path: str, threads: int, cache: str = "") -> Engine:
    sys.modules["openvino_telemetry"] = None  # its import fails, and OpenVINO uses a stub
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": threads > 1,  # or it may use fewer threads than it is given
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
    }
    if cache:
        options["CACHE_DIR"] = cache
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return (
        openvino.__version__.split("-")[0],
        lambda feeds: request.infer(feeds, share_inputs=True),
        lambda result: result.to_tuple(),
    )


ENGINES = {GE: open_ge, HALF: open_ge, ONNX_RUNTIME: open_onnxruntime, OPENVINO: open_openvino}
ENGINES[MAPPED] = lambda path, threads, cache: open_onnxruntime(path, threads, cache, mapped=True)
