"""Exports or downloads the models: `python -m benchmarks.real_models.make OUT_DIR [NAME...]`.

It needs model-requirements.txt and the Hugging Face hub, but not GE. Each model becomes NAME.onnx,
with inputs in NAME.inputs.npz. Exports have dynamic dims, and those inputs have other sizes than
the ones that the exporter saw.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.constants import HF_HUB_CACHE
from safetensors.torch import load_file

from benchmarks.make_models import Builder, Inputs, is_built, normal, pretrained, tokens


class Fields(torch.nn.Module):
    """A transformers model with positional inputs, and some fields of its result as outputs."""

    def __init__(self, model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *args: Any) -> Any:
        result = self.model(**dict(zip(self.inputs, args, strict=True)))
        return tuple(result[name] for name in self.outputs)


def export(
    model: Any, path: Path, traced: Inputs, inputs: Inputs, outputs: list[str], *, dynamo: bool
) -> Inputs:
    """The dims in which `traced` and `inputs` differ become dynamic."""
    axes = {
        name: [axis for axis, size in enumerate(x.shape) if size != inputs[name].shape[axis]]
        for name, x in traced.items()
    }
    if dynamo:
        shapes = tuple(dict.fromkeys(found, torch.export.Dim.DYNAMIC) for found in axes.values())
        options = {"dynamic_shapes": (shapes,), "verbose": False}
    else:
        named = {name: {axis: f"{name}_{axis}" for axis in found} for name, found in axes.items()}
        options = {"dynamic_axes": named, "opset_version": 17}
    torch.onnx.export(
        Fields(model, list(traced), outputs).eval(),
        tuple(map(torch.from_numpy, traced.values())),
        str(path),
        input_names=list(traced),
        output_names=outputs,
        dynamo=dynamo,
        external_data=False,
        **options,
    )
    return inputs


def resnet_weights(file: str) -> dict[str, Any]:
    """DETR's backbone under the names of transformers' own ResNet, which spares us timm."""
    renames = {
        r"^conv1": "embedder.embedder.convolution",
        r"^bn1": "embedder.embedder.normalization",
        r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
        r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
        r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = {}
    for key, tensor in load_file(file).items():
        if name := key.partition("conv_encoder.model.")[2]:
            for old, new in renames.items():
                name = re.sub(old, new, name)
            weights[name] = tensor
    return weights


def detr(path: Path) -> Inputs:
    """Object detection, from the TorchScript exporter."""
    repo = "facebook/detr-resnet-50"
    config = transformers.DetrConfig.from_pretrained(repo)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    model = pretrained("DetrForObjectDetection", repo, config=config)
    backbone = next(x for x in model.modules() if isinstance(x, transformers.ResNetBackbone))
    backbone.load_state_dict(resnet_weights(hf_hub_download(repo, "model.safetensors")))
    traced, inputs = ({"pixel_values": normal(1, 3, *size)} for size in ((128, 160), (320, 416)))
    return export(model, path, traced, inputs, ["logits", "pred_boxes"], dynamo=False)


def wav2vec2(path: Path) -> Inputs:
    """Speech recognition from raw samples, from the TorchScript exporter."""
    model = pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h")
    traced, inputs = ({"input_values": normal(1, samples)} for samples in (4000, 24000))
    return export(model, path, traced, inputs, ["logits"], dynamo=False)


def t5(path: Path) -> Inputs:
    """A text encoder-decoder, from the torch.export exporter."""
    model = pretrained("T5ForConditionalGeneration", "google-t5/t5-small", use_cache=False)
    traced, inputs = (
        {"input_ids": tokens(read), "decoder_input_ids": tokens(written)}
        for read, written in ((9, 5), (48, 20))
    )
    return export(model, path, traced, inputs, ["logits"], dynamo=True)


def whisper(path: Path) -> Inputs:
    """A speech encoder-decoder, from the torch.export exporter."""
    model = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny", use_cache=False)
    features = normal(1, model.config.num_mel_bins, 3000, scale=0.5)
    traced, inputs = ({"input_features": features, "decoder_input_ids": tokens(n)} for n in (5, 12))
    return export(model, path, traced, inputs, ["logits"], dynamo=True)


def dinov2(path: Path) -> Inputs:
    """Image features, with positions resized to the image, from the TorchScript exporter."""
    model = pretrained("Dinov2Model", "facebook/dinov2-small")
    traced, inputs = ({"pixel_values": normal(1, 3, *size)} for size in ((56, 70), (224, 280)))
    return export(model, path, traced, inputs, ["last_hidden_state"], dynamo=False)


def phonemes(count: int, symbols: int) -> Any:
    return np.random.default_rng(0).integers(1, symbols, (1, count), dtype=np.int64)


def piper(path: Path) -> Inputs:
    """Speech synthesis (VITS), as published. Its two noise scales are 0, so that runs repeat."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", file), path)
    return {
        "input": phonemes(60, 130),
        "input_lengths": np.array([60]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro(path: Path) -> Inputs:
    """Speech synthesis (StyleTTS 2), as published, with a random voice."""
    repo = "onnx-community/Kokoro-82M-v1.0-ONNX"
    shutil.copyfile(hf_hub_download(repo, "onnx/model.onnx"), path)
    return {
        "input_ids": np.pad(phonemes(12, 150), ((0, 0), (1, 1))),
        "style": normal(1, 256, scale=0.1),
        "speed": np.ones(1, np.float32),
    }


def kokoro_no_phase(path: Path) -> Inputs:
    """Kokoro with the magnitudes of its STFT in place of the phases.

    Most bins hold only rounding noise, whose phase no two runtimes agree on. This variant lets
    the rest of the model be compared.
    """
    inputs = kokoro(path)
    model = onnx.load(path)
    (join,) = (x for x in model.graph.node if x.name == "/decoder/decoder/generator/Concat_3")
    join.input[1] = join.input[0]
    onnx.save(model, path)
    return inputs


def minilm_int8(path: Path) -> Inputs:
    """A dynamically quantised text encoder, as published."""
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)
    ids = tokens(128)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def _language_model(path: Path, precision: str, *options: str) -> Inputs:
    """SmolLM2-135M from ONNX Runtime's model builder, with a prompt and an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        command += ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", precision, "-o", folder]
        command += ["-c", HF_HUB_CACHE, "--extra_options", "hf_token=false", *options]
        subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
        model = onnx.load(Path(folder, "model.onnx"))
    onnx.save(model, path)
    ids, empty = tokens(24), np.zeros((1, 3, 0, 64), np.float32)
    cache = {x.name: empty for x in model.graph.input if x.name.startswith("past")}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **cache}


def smollm(path: Path) -> Inputs:
    return _language_model(path, "fp32")


def smollm_int4(path: Path) -> Inputs:
    """With the builder's defaults, which let a product round its input to int8."""
    return _language_model(path, "int4")


def smollm_int4_exact(path: Path) -> Inputs:
    return _language_model(path, "int4", "accuracy_level=1")


BUILDERS: dict[str, Builder] = {
    builder.__name__: builder
    for builder in (
        piper,
        kokoro,
        kokoro_no_phase,
        minilm_int8,
        detr,
        wav2vec2,
        dinov2,
        t5,
        whisper,
        smollm,
        smollm_int4,
        smollm_int4_exact,
    )
}


def main(builders: Mapping[str, Builder], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(builders))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in builders]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(builders)}")
    transformers.logging.set_verbosity_error()
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name in args.names or builders:
        path = args.out_dir / f"{name}.onnx"
        if not is_built(args.out_dir, name):  # the inputs come last, and mark it as whole
            np.savez(path.with_suffix(".inputs.npz"), allow_pickle=False, **builders[name](path))
        print(f"{name}: {path.stat().st_size / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main(BUILDERS, "Build real ONNX models and their inputs.")
