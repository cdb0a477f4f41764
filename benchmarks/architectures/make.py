"""Exports the models: `python -m benchmarks.architectures.make OUT_DIR [NAME...]`.

It needs model-requirements.txt, but neither GE nor a model hub. Each model becomes NAME.onnx, with
inputs in NAME.inputs.npz. Deep ones have fewer layers than their namesakes, of the same sizes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.architectures import networks
from benchmarks.make_models import Inputs, normal
from benchmarks.real_models.make import Fields, main

IMAGE = {"pixel_values": normal(1, 3, 224, 224)}
SMALL_IMAGE = {"pixel_values": normal(1, 3, 128, 128)}
TEXT = {"input_ids": np.arange(5, 69)[None]}
MASKED_TEXT = TEXT | {"attention_mask": np.ones((1, 64), np.int64)}
FRAMES = {"frames": normal(1, 100, 128)}
ENCODER = {"num_hidden_layers": 2, "vocab_size": 2000}
DECODER = ENCODER | {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "use_cache": False,
}

Recipe = tuple[Callable[[], Any], Inputs]


def library(name: str, inputs: Inputs, task: str = "Model", **settings: Any) -> Recipe:
    def build() -> Any:
        model = getattr(transformers, name + task)
        output = "last_hidden_state" if task == "Model" else "logits"
        return Fields(model(model.config_class(**settings)), list(inputs), [output])

    return build, inputs


RECIPES: dict[str, Recipe] = {
    "llama": library("Llama", MASKED_TEXT, "ForCausalLM", **DECODER),
    "bert": library("Bert", MASKED_TEXT, **ENCODER),
    "deberta": library(
        "DebertaV2",
        MASKED_TEXT,
        hidden_size=384,
        intermediate_size=1536,
        num_attention_heads=6,
        relative_attention=True,
        position_buckets=64,
        pos_att_type=["p2c", "c2p"],
        **ENCODER,
    ),
    "conformer": library(
        "Wav2Vec2Conformer",
        {"input_values": normal(1, 16000)},
        hidden_size=256,
        intermediate_size=1024,
        num_attention_heads=4,
        num_hidden_layers=4,
        conv_dim=(64,) * 7,
    ),
    "convnext": library("ConvNext", IMAGE, depths=[1, 1, 2, 1], layer_scale_init_value=0.5),
    "efficientnet": library(
        "EfficientNet", IMAGE, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    ),
    "regnet": library(
        "RegNet", IMAGE, depths=[1, 3, 6, 6], hidden_sizes=[48, 104, 208, 440], groups_width=8
    ),
    "resnet": library("ResNet", IMAGE, depths=[2, 2, 2, 2]),
    "swin": library("Swin", IMAGE, depths=[2, 2, 2, 1]),
    "mobilevit": library("MobileViT", SMALL_IMAGE),
    "segformer": library("Segformer", IMAGE, "ForSemanticSegmentation"),
    "resnext": (networks.resnext, IMAGE),
    "mobilenet_v3": (networks.mobilenet_v3, IMAGE),
    "shufflenet": (networks.shufflenet, IMAGE),
    "densenet": (networks.densenet, IMAGE),
    "large_kernels": (networks.large_kernels, IMAGE),
    "yolo": (networks.Yolo, {"images": normal(1, 3, 320, 320)}),
    "unet": (networks.unet, SMALL_IMAGE),
    "style_transfer": (networks.style_transfer, SMALL_IMAGE),
    "super_resolution": (networks.super_resolution, SMALL_IMAGE),
    "lstm": (lambda: networks.Tagger(torch.nn.LSTM), FRAMES),
    "gru": (lambda: networks.Tagger(torch.nn.GRU), FRAMES),
}


def calibrate(model: Any, args: tuple[Any, ...]) -> None:
    """Give batch norms the statistics of the input, or untrained layers fade to nothing."""
    model.eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1.0
            layer.train()
    model(*args)
    model.eval()


@torch.no_grad()
def export(name: str, path: Path) -> Inputs:
    build, inputs = RECIPES[name]
    torch.manual_seed(0)
    model, args = build(), tuple(map(torch.from_numpy, inputs.values()))
    calibrate(model, args)
    torch.onnx.export(model, args, path, input_names=list(inputs), opset_version=17, dynamo=False)
    return inputs


if __name__ == "__main__":
    builders = {name: partial(export, name) for name in RECIPES}
    main(builders, "Export common architectures and their inputs.")
