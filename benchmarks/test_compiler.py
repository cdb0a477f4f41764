"""How compile time grows, and what parallel streams gain."""

import time
import timeit

import numpy as np
import pytest
from onnx import helper

import ge
from benchmarks import make_models


def branches(path, count, depth, width):
    """Independent branches of alternating MatMul and Softmax nodes, summed at the end."""
    nodes, weights, ends = [], {}, []
    for branch in range(count):
        value = "x"
        for i in range(depth // 2):
            name = f"{branch}_{i}"
            weights[f"w{name}"] = make_models.normal(width, width, seed=len(weights), scale=3)
            nodes.append(helper.make_node("MatMul", [value, f"w{name}"], [f"p{name}"]))
            nodes.append(helper.make_node("Softmax", [f"p{name}"], [value := f"s{name}"]))
        ends.append(value)
    nodes.append(helper.make_node("Sum", ends, ["y"]))
    return make_models.save_graph(path, nodes, weights, (width, width))


def test_four_branches_on_parallel_streams(benchmark, tmp_path):
    """A model that was compiled for one thread has one stream. Both then run on two."""
    feeds = branches(source := tmp_path / "branches.onnx", count=4, depth=100, width=32)
    ge.compile(source, threads=1).save(tmp_path / "serial.om")
    models = ge.compile(source, threads=2), ge.load(tmp_path / "serial.om", threads=2)
    np.testing.assert_array_equal(*(model.run(feeds)["y"] for model in models))
    benchmark(models[0].run, feeds)
    turns = [
        [timeit.timeit(lambda m=m: m.run(feeds), number=50) for m in models] for _ in range(30)
    ]
    speedup = float(np.median([serial / parallel for parallel, serial in turns]))
    benchmark.extra_info["speedup over one stream"] = round(speedup, 2)
    print(f"\nparallel streams: {speedup:.2f} times one stream")


def seconds(function, *args):
    start = time.perf_counter()
    result = function(*args)
    elapsed = time.perf_counter() - start
    del result
    return elapsed


@pytest.mark.parametrize("form", ["chain", "wide"])
def test_compile_time_from_10000_to_100000_nodes(benchmark, tmp_path, form):
    import onnxruntime

    paths = {count: tmp_path / f"{count}.onnx" for count in (10_000, 100_000)}
    for count, path in paths.items():
        if form == "chain":
            make_models.chain(path, count)
        else:
            branches(path, count=count // 4, depth=4, width=16)
    small, large = paths.values()
    benchmark.pedantic(ge.compile, (small,), rounds=3)
    engines = (ge.compile, small), (ge.compile, large), (onnxruntime.InferenceSession, large)
    times = np.array([[seconds(*engine) for engine in engines] for _ in range(3)])
    ours_small, ours, theirs = np.median(times, axis=0)
    benchmark.extra_info |= {"100,000 nodes": ours, "ONNX Runtime": theirs}
    print(
        f"\n{form}: {ours_small:.2f} s and {ours:.1f} s ({ours / ours_small:.1f} times); "
        f"ONNX Runtime {theirs:.1f} s"
    )
