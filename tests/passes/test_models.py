"""What the pipeline leaves of the benchmark models."""

import pytest

from ge.frontend.onnx import import_model
from tests.passes.support import ALL_PASSES
from tests.support.graphs import op_counts
from tests.test_benchmark_models import find_model

# The one transpose is that of the input image.
WANTED = {
    "mlp": {"FusedMatMul": 3},
    "mobilenet": {"TransposeD": 1, "FusedConv2D": 52, "FusedMatMul": 1},
    "resnet50": {"TransposeD": 1, "FusedConv2D": 53, "FusedMatMul": 1},
    "minilm": {"FusedLayerNorm": 13, "FusedMatMul": 36, "FusedAttention": 6},
    "distilgpt2": {"FusedLayerNorm": 13, "FusedMatMul": 25, "FusedAttention": 6},
    "vit": {
        "TransposeD": 1,
        "FusedConv2D": 1,
        "FusedLayerNorm": 25,
        "FusedMatMul": 73,
        "FusedAttention": 12,
    },
}
ABSORBED = {
    "TransposeD",
    "BatchMatMulV2",
    "SoftmaxV2",
    "PadV3D",
    "Erf",
    "Tanh",
    "Gelu",
    "GeluTanh",
    "Relu",
}


@pytest.mark.parametrize("name", WANTED)
def test_every_pattern_is_recognised(name, tmp_path):
    graph = import_model(find_model(name, tmp_path), {})
    for stage, run in ALL_PASSES:
        if stage == "fuse_elementwise":  # it would hide a stray formula in a chain
            break
        run(graph)
    graph.verify()
    counts = op_counts(graph).items()
    assert {t: n for t, n in counts if t in ABSORBED or t.startswith("Fused")} == WANTED[name]
