"""Builds the fp32 ONNX benchmark models: `make_models.py OUT_DIR [NAME...]`.

Each model becomes NAME.onnx, with seeded inputs in NAME.inputs.npz. Those that exist are kept.
mlp and chain need only NumPy and onnx; the others need model-requirements.txt, and all of them
but mobilenet fetch pretrained weights from the Hugging Face hub.
"""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Inputs = dict[str, NDArray[Any]]
Builder = Callable[[Path], Inputs]  # writes the model to the path and returns its inputs

OPSET = 17


def normal(*shape: int, seed: int = 0, scale: float = 1.0) -> NDArray[np.float32]:
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def tokens(length: int) -> NDArray[np.int64]:
    """One sequence of ids that are ordinary tokens in the BERT and GPT-2 vocabularies."""
    return np.random.default_rng(0).integers(1000, 30000, (1, length), dtype=np.int64)


def pretrained(class_name: str, repo: str, **options: Any) -> Any:
    import transformers

    cls = getattr(transformers, class_name)
    return cls.from_pretrained(repo, attn_implementation="eager", dtype="float32", **options)


def export(model: Any, path: Path, inputs: Inputs, output: str) -> Inputs:
    """Export one field of a transformers model's result, with static shapes."""
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: Any) -> Any:
            return self.model(**dict(zip(inputs, args, strict=True)))[output]

    torch.onnx.export(
        OneOutput().eval(),
        tuple(torch.from_numpy(value) for value in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=[output],
        opset_version=OPSET,
        dynamo=False,
        external_data=False,
    )
    return inputs


def save_graph(
    path: Path, nodes: list[onnx.NodeProto], weights: Inputs, shape: tuple[int, ...]
) -> Inputs:
    """Save a graph from "x" to its last node's output, both of the given shape."""
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    return {"x": normal(*shape)}


def image_classifier(model: Any, path: Path) -> Inputs:
    return export(model, path, {"pixel_values": normal(1, 3, 224, 224)}, "logits")


def resnet50(path: Path) -> Inputs:
    return image_classifier(pretrained("ResNetForImageClassification", "microsoft/resnet-50"), path)


def vit(path: Path) -> Inputs:
    model = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
    return image_classifier(model, path)


def seeded(model: Any) -> Any:
    """Give a convolutional model seeded random weights whose activations stay near unit scale."""
    import torch

    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, std=0.2)
            module.momentum = 1.0  # adopt the statistics of the one batch below
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def mobilenet(path: Path) -> Inputs:
    """MobileNetV2 with seeded random weights, so that every machine gets the same model."""
    import transformers

    config = transformers.MobileNetV2Config(num_labels=1001)
    return image_classifier(seeded(transformers.MobileNetV2ForImageClassification(config)), path)


def distilgpt2(path: Path) -> Inputs:
    model = pretrained("GPT2LMHeadModel", "distilbert/distilgpt2", use_cache=False)
    ids = tokens(64)
    return export(model, path, {"input_ids": ids, "attention_mask": np.ones_like(ids)}, "logits")


def distilgpt2_cached(path: Path) -> Inputs:
    """Takes each layer's keys and values as "past.*", and returns them extended as "present.*".

    The logits are the last token's. The inputs are those of one step after 64 tokens.
    """
    import torch
    import transformers

    model = pretrained("GPT2LMHeadModel", "distilbert/distilgpt2")
    config = model.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    shape = 1, config.n_head, 64, config.n_embd // config.n_head
    past = {f"past.{part}": normal(*shape, seed=i) for i, part in enumerate(parts)}
    present = [f"present.{part}" for part in parts]

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = self.model(ids, past_key_values=cache, logits_to_keep=1).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    torch.onnx.export(
        Step().eval(),
        # Traced with one token, the model would leave out the causal mask that a prompt needs.
        tuple(map(torch.from_numpy, (tokens(2), *past.values()))),
        str(path),
        input_names=["input_ids", *past],
        output_names=["logits", *present],
        dynamic_axes={"input_ids": {1: "new"}}
        | {name: {2: "past"} for name in past}
        | {name: {2: "total"} for name in present},
        opset_version=OPSET,
        dynamo=False,
        external_data=False,
    )
    return {"input_ids": tokens(1), **past}


def minilm(path: Path) -> Inputs:
    """The ONNX file as published, with dynamic batch and sequence axes."""
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    ids = tokens(128)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def mlp(path: Path) -> Inputs:
    """Three 64-wide layers at batch 1: shows the cost of one call."""
    nodes, weights, value = [], {}, "x"
    for i in range(3):
        weights[f"w{i}"] = normal(64, 64, seed=1 + i, scale=0.18)
        weights[f"b{i}"] = normal(64, seed=11 + i, scale=0.1)
        nodes.append(helper.make_node("Gemm", [value, f"w{i}", f"b{i}"], [value := f"gemm{i}"]))
        if i < 2:
            nodes.append(helper.make_node("Relu", [value], [value := f"relu{i}"]))
    return save_graph(path, nodes, weights, (1, 64))


def chain(path: Path, length: int = 1000) -> Inputs:
    """Alternating 16x16 MatMul and Softmax: shows the cost of one task.

    Each weight is a scaled permutation plus noise. Plain random weights would make the chain
    forget its input within a few steps, and a skipped task would then go unnoticed.
    """
    nodes, weights, value = [], {}, "x"
    for i in range(length // 2):
        permutation = np.random.default_rng(i).permutation(np.eye(16, dtype=np.float32))
        weights[f"w{i}"] = 8 * permutation + normal(16, 16, seed=1 + i, scale=0.1)
        nodes.append(helper.make_node("MatMul", [value, f"w{i}"], [f"matmul{i}"]))
        nodes.append(helper.make_node("Softmax", [f"matmul{i}"], [value := f"softmax{i}"]))
    return save_graph(path, nodes, weights, (16, 16))


BUILDERS: dict[str, Builder] = {
    builder.__name__: builder
    for builder in (mlp, chain, mobilenet, minilm, resnet50, distilgpt2, distilgpt2_cached, vit)
}


def is_built(folder: Path, name: str) -> bool:
    return (folder / f"{name}.onnx").exists() and (folder / f"{name}.inputs.npz").exists()


def build(folder: Path, name: str) -> Path:
    """The model's file. It gets its name last, so an interrupted build never counts as done."""
    path = folder / f"{name}.onnx"
    if not is_built(folder, name):
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.onnx")
        np.savez(path.with_suffix(".inputs.npz"), allow_pickle=False, **BUILDERS[name](partial))
        onnx.checker.check_model(partial)
        partial.replace(path)
    return path


def inputs_of(path: Path) -> Inputs:
    with np.load(path.with_suffix(".inputs.npz")) as arrays:
        return dict(arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description="Build fp32 ONNX models and their inputs.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BUILDERS))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BUILDERS]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(BUILDERS)}")
    for name in args.names or BUILDERS:
        print(f"{name}: {build(args.out_dir, name).stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
