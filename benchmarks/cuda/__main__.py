"""GE beside PyTorch on one card: `python -m benchmarks.cuda`.

It needs torch, torchvision and transformers. Weights are seeded and random. PyTorch gets its best
case: inputs already in its graph's own buffers, in its type and layout. GE gets float32 NCHW
tensors by DLPack, and returns new ones. Each time is the host's, around a call and its wait.
"""

from __future__ import annotations

import argparse
import copy
import io
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ge
from benchmarks.compare.report import speedup
from ge.cuda.card import open_card
from ge_native.cuda import pieces

ROWS = (("fp32", 1), ("fp16", 1), ("fp16", 32))
TURNS, CALLS = 30, 20


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        import transformers

        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=ids).last_hidden_state


def resnet50() -> tuple[torch.nn.Module, torch.Tensor]:
    import torchvision

    return torchvision.models.resnet50(), torch.randn(32, 3, 224, 224)


def minilm() -> tuple[torch.nn.Module, torch.Tensor]:
    return Encoder(), torch.randint(1000, 30000, (32, 128))


MODELS = {"resnet50": resnet50, "minilm": minilm}


def exported(module: torch.nn.Module, x: torch.Tensor) -> bytes:
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module, (x[:2],), file := io.BytesIO(), dynamo=False, **names)
    return file.getvalue()


def replayed(module: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> Callable[[], None]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            module(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = module(x)

    def call(kept: object = (module, x, y)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return call


def peers(
    module: torch.nn.Module, x: torch.Tensor, precision: str, compiles: bool
) -> dict[str, Callable[[], None]]:
    dtype = torch.float16 if precision == "fp16" else torch.float32
    module = copy.deepcopy(module).to("cuda", dtype, memory_format=torch.channels_last)
    if x.is_floating_point():
        x = x.to(dtype, memory_format=torch.channels_last)
    calls = {"replay": replayed(module, x)}
    if compiles:
        calls["compiled"] = replayed(torch.compile(module, dynamic=False), x)
    return calls


def take_turns(calls: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(TURNS + 1):
        for name, call in calls.items():
            turns[name].append(statistics.median(seconds(call) for _ in range(CALLS)))
    return {name: times[1:] for name, times in turns.items()}


def measure(name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    module, inputs = MODELS[name]()
    source, rows = exported(module.eval(), inputs), []
    with ge.compile(source) as simulated:
        wanted = simulated.run({"x": inputs.numpy()})["y"]
    for precision, batch in ROWS:
        x, start = inputs[:batch].cuda(), time.perf_counter()
        shapes, feed = {"x": tuple(x.shape)}, {"x": x}
        with ge.compile(source, device="cuda", precision=precision, input_shapes=shapes) as model:
            seconds_to_compile = time.perf_counter() - start
            others = peers(module, x, precision, options.compile)
            turns = take_turns({"GE": lambda model=model, feed=feed: model.run(feed), **others})
            found = torch.from_dlpack(model.run(feed)["y"]).cpu().numpy()
            if options.profile:
                print(ge.profile(model, {"x": inputs[:batch].numpy()}))
        row = {
            "model": name,
            "precision": precision,
            "batch": batch,
            "error": float(np.abs(found - wanted[:batch]).max() / np.abs(wanted[:batch]).max()),
            "seconds_to_compile": seconds_to_compile,
            "ms": {engine: 1000 * statistics.median(times) for engine, times in turns.items()},
            "speedup": {peer: speedup(turns["GE"], turns[peer]) for peer in others},
        }
        print(line(row), flush=True)
        rows.append(row)
    return rows


def line(row: dict[str, Any]) -> str:
    ratios = (
        "{:.2f} ({:.2f}-{:.2f})".format(ratio["paired_median"], *ratio["paired_interval"])
        for ratio in row["speedup"].values()
    )
    times = (f"{ms:.3f}" for ms in row["ms"].values())
    cells = row["model"], row["precision"], str(row["batch"]), *times, *ratios
    return f"| {' | '.join(cells)} | {row['error']:.1e} | {row['seconds_to_compile']:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(MODELS))
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    parser.add_argument("--profile", action="store_true", help="also print GE's time by op")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    from torch._inductor import config

    config.freezing = True
    peers = ["replay", "compiled"][: 1 + options.compile]
    header = ["Model", "Precision", "Batch", *(f"{name}, ms" for name in ("GE", *peers))]
    header += [*(f"Speed-up over {name}" for name in peers), "GE's error", "GE's compile, s"]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    with torch.no_grad():
        rows = [row for name in options.names for row in measure(name, options)]
    print(f"\nGE's graphs: {pieces.statistics()}; early starts: {open_card(0).starts_early}")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
