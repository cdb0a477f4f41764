"""The benchmark models compile, save, load in a new process and agree with ONNX Runtime.

Those that are not built here are read from $GE_MODELS, or else from benchmarks/models.
"""

import importlib.util
import json
import os
import runpy
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ge
from benchmarks import make_models
from benchmarks.compare import report, turns
from benchmarks.compare.__main__ import ai_cpu_tasks, main
from tests.onnx.support import peer

MODELS = Path(os.environ.get("GE_MODELS") or turns.ROOT / "benchmarks" / "models")


def find_model(name, folder):
    if name in ("mlp", "chain"):
        return make_models.build(folder, name)
    if not make_models.is_built(MODELS, name):
        pytest.skip(f"{MODELS} lacks {name}: run `make models`, or set GE_MODELS")
    return MODELS / f"{name}.onnx"


def outputs_in_new_process(engine, path, samples, folder):
    with closing(turns.Worker(engine, path, 2, turns.write_samples(samples, folder))) as worker:
        worker.reply()
        return worker.outputs(folder)


def assert_matches_onnxruntime(source, samples, folder):
    saved = folder / "model.om"
    with ge.compile(source) as model:
        model.save(saved)
    assert ai_cpu_tasks(saved) == 0
    found = outputs_in_new_process("GE", saved, samples, folder)
    saved.unlink()  # pytest keeps its folders, and this may be half a gigabyte
    wanted = outputs_in_new_process("ONNX Runtime", source, samples, folder)
    assert turns.largest_error(found, wanted) <= 1e-4


@pytest.mark.parametrize("name", make_models.BUILDERS)
def test_model_matches_onnxruntime(name, tmp_path):
    source = find_model(name, tmp_path)
    assert_matches_onnxruntime(source, [make_models.inputs_of(source)], tmp_path)


def test_one_compile_of_minilm_serves_many_shapes(tmp_path):
    rng = np.random.default_rng(0)

    def padded_batch(batch, length):
        mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
        return {
            "input_ids": rng.integers(1000, 30000, (batch, length)) * mask,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": rng.integers(0, 2, (batch, length)),
        }

    shapes = [(1, 8), (3, 17), (1, 1), (2, 131), (8, 5), (3, 17), (1, 64)]
    samples = [padded_batch(*shape) for shape in shapes]
    assert_matches_onnxruntime(find_model("minilm", tmp_path), samples, tmp_path)


def test_the_example_generates_the_tokens_of_onnxruntime(tmp_path):
    source = find_model("distilgpt2_cached", tmp_path)
    example = runpy.run_path(str(turns.ROOT / "examples/generate.py"))
    reference = peer(source)
    with ge.compile(source) as model:
        cache = example["empty_cache"](model)
        for prompt in ([464, 3139, 286, 4881, 318], [7454]):
            found = [*example["generate"](model.run, cache, prompt, 20)]
            assert found == [*example["generate"](reference, cache, prompt, 20)]
            assert len(found) == 20
            # The cache must not change the result: one run over the whole text ends the same.
            assert [*example["generate"](model.run, cache, prompt + found[:-1], 1)] == found[-1:]
        op_types = [op.type for op in model._open().ge_model.graphs[0].ops]
    assert op_types.count("FusedAttention") == len(cache) // 2


@pytest.mark.parametrize("wrong", [[1, 4.001], [1, np.nan], [[1, 4]]])
def test_the_comparison_rejects_a_wrong_output(wrong):
    right = np.float32([1, 4])
    assert turns.largest_error([right, right], [right, right]) == 0
    assert not turns.largest_error([right, np.float32(wrong)], [right, right]) <= turns.TOLERANCE


def test_the_comparison_reports_every_part(tmp_path, capsys):
    if not importlib.util.find_spec("openvino"):  # importing it here would start its telemetry
        pytest.skip("openvino is not installed")
    make_models.build(tmp_path, "mlp")
    options = "--threads", "1", "--turns", "2", "--starts", "1", "--json", tmp_path / "all.json"
    assert main([*map(str, (tmp_path, "mlp", *options))]) == 0
    record = json.loads((tmp_path / "all.json").read_text())
    (speed,), (startup,) = record["speed"], record["startup"]
    assert speed["flops"] == 3 * 2 * 64 * 64
    assert all(len(times) == 2 for times in speed["turn_seconds"].values())
    assert min(startup["peak_bytes"].values()) > 1 << 20
    assert capsys.readouterr().out.count("| mlp |") == 3


def test_pairing_cancels_drift():
    drift = np.random.default_rng(0).uniform(1, 3, 30)
    ratio = report.speedup(own=drift, peer=1.25 * drift)
    assert [ratio["paired_median"], *ratio["paired_interval"]] == pytest.approx([1.25] * 3)
