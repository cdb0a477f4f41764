"""The networks that are timed on a card, with seeded weights and inputs of any batch."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torchvision
import transformers

from benchmarks.architectures import make, networks
from benchmarks.real_models.make import Fields

BATCH = 32
Inputs = dict[str, torch.Tensor]


class Recipe(NamedTuple):
    build: Callable[[], Any]
    inputs: Callable[[], Inputs]


def normal(name: str, *shape: int) -> Callable[[], Inputs]:
    return lambda: {name: torch.randn(BATCH, *shape)}


def text() -> Inputs:
    return {"input_ids": torch.randint(1000, 30000, (BATCH, 128))}


def padded_text() -> Inputs:
    lengths = torch.randint(64, 129, (BATCH, 1))
    return text() | {"attention_mask": (torch.arange(128) < lengths).long()}


IMAGES, SMALL_IMAGES = normal("pixel_values", 3, 224, 224), normal("pixel_values", 3, 128, 128)


def vision(name: str, **settings: Any) -> Recipe:
    def build() -> Any:
        model = torchvision.models.get_model(name, **settings)
        for layer in model.modules():  # some heads start as zeros, which would hide any error
            if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
                layer.reset_parameters()
        return model

    return Recipe(build, IMAGES)


def library(name: str, inputs: Callable[[], Inputs], **settings: Any) -> Recipe:
    def build() -> Any:
        model = getattr(transformers, name)
        output = "last_hidden_state" if name.endswith("Model") and "LM" not in name else "logits"
        network = model(model.config_class(**settings))
        network.pooler = None  # no output needs it, so only PyTorch's replay would compute it
        return Fields(network, list(inputs()), [output])

    return Recipe(build, inputs)


def sizes(layers: int, width: int, heads: int, inner: int) -> dict[str, int]:
    names = "num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"
    return dict(zip(names, (layers, width, heads, inner), strict=True))


class Decoding(torch.nn.Module):
    """One token of a Llama, after those in a cache."""

    LAYERS, HEADS, HEAD_SIZE, PAST = 8, 4, 64, 511

    def __init__(self) -> None:
        super().__init__()
        settings = sizes(self.LAYERS, 1024, 16, 2816) | {"num_key_value_heads": self.HEADS}
        self.model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))

    @classmethod
    def inputs(cls) -> Inputs:
        shape = BATCH, cls.HEADS, cls.PAST, cls.HEAD_SIZE
        past = {f"past{i}": torch.randn(shape) for i in range(2 * cls.LAYERS)}
        return {"input_ids": torch.randint(1000, 30000, (BATCH, 1)), **past}

    def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(self.LAYERS):
            cache.update(past[2 * layer][:, :, :0], past[2 * layer + 1][:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        logits = self.model(input_ids=ids, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


MAIN = {
    "resnet50": vision("resnet50"),
    "minilm": library("BertModel", text, **sizes(6, 384, 12, 1536)),
}
_VISION = "mobilenet_v2 mobilenet_v3_large efficientnet_b0 densenet121 regnet_y_800mf"
_VISION += " resnext50_32x4d shufflenet_v2_x1_0 swin_t"
OTHERS = {name: vision(name) for name in _VISION.split()} | {
    "convnext_tiny": vision("convnext_tiny", layer_scale=0.5),
    "convnext_tiny_faint": vision("convnext_tiny"),  # its layer scale starts as 1e-6
    "yolo": Recipe(networks.Yolo, normal("images", 3, 320, 320)),
    "unet": Recipe(networks.unet, SMALL_IMAGES),
    "style_transfer": Recipe(networks.style_transfer, SMALL_IMAGES),
    "super_resolution": Recipe(networks.super_resolution, SMALL_IMAGES),
    "vit": library("ViTModel", IMAGES),
    "segformer": library("SegformerForSemanticSegmentation", IMAGES),
    "bert": library("BertModel", padded_text),
    "t5_encoder": library("T5EncoderModel", padded_text),
    "gpt2": library("GPT2LMHeadModel", padded_text, n_layer=6, use_cache=False),
    "llama": library(
        "LlamaForCausalLM",
        padded_text,
        num_key_value_heads=3,
        use_cache=False,
        **sizes(8, 576, 9, 1536),
    ),
    "llama_decoding": Recipe(Decoding, Decoding.inputs),
    "wav2vec2": library("Wav2Vec2Model", normal("input_values", 32000), num_hidden_layers=4),
    "lstm": Recipe(lambda: networks.Tagger(torch.nn.LSTM), normal("frames", 100, 128)),
    "gru": Recipe(lambda: networks.Tagger(torch.nn.GRU), normal("frames", 100, 128)),
}


@torch.no_grad()
def built(name: str) -> tuple[torch.nn.Module, Inputs]:
    torch.manual_seed(0)
    recipe = (MAIN | OTHERS)[name]
    module, inputs = recipe.build().eval(), recipe.inputs()
    if name in OTHERS:
        make.calibrate(module, tuple(x[:4] for x in inputs.values()))
    return module, inputs


@torch.no_grad()
def exported(module: torch.nn.Module, inputs: Inputs) -> bytes:
    axes = {name: {0: "batch"} for name in inputs}
    args, file = tuple(x[:2] for x in inputs.values()), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, args, file, input_names=list(inputs), dynamic_axes=axes, dynamo=False
        )
    return file.getvalue()
