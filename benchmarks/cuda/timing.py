"""Times one network in GE and in PyTorch.

PyTorch gets its best case: inputs already in its graph's own buffers, in its type and layout. GE
gets float32 NCHW tensors by DLPack, and returns new ones. Each time is the host's, around a call
and its wait.
"""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._inductor import config as inductor

import ge
from benchmarks.compare.report import speedup
from benchmarks.cuda import models

CALLS = 20  # in a turn


def set_up_pytorch() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = inductor.freezing = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


class Replay:
    """A module as a captured CUDA graph."""

    def __init__(self, module: Callable[..., Any], args: list[torch.Tensor]) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                module(*args)
        torch.cuda.synchronize()
        self._graph, self._kept = torch.cuda.CUDAGraph(), (module, args)
        with torch.cuda.graph(self._graph):
            y = module(*args)
        self.outputs = [y] if isinstance(y, torch.Tensor) else y

    def __call__(self) -> None:
        self._graph.replay()
        torch.cuda.synchronize()


def take_turns(calls: dict[str, Callable[[], object]], count: int) -> dict[str, list[float]]:
    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(count + 1):
        for name, call in calls.items():
            turns[name].append(statistics.median(seconds(call) for _ in range(CALLS)))
    return {name: times[1:] for name, times in turns.items()}


class Network:
    def __init__(self, name: str) -> None:
        self.name = name
        self.module, self.inputs = models.built(name)
        self.source = models.exported(self.module, self.inputs)
        with ge.compile(self.source) as simulated:
            outputs = simulated.run({name: x.numpy() for name, x in self.inputs.items()})
        self._wanted = [torch.from_numpy(y) for y in outputs.values()]

    def feed(self, batch: int) -> models.Inputs:
        return {name: x[:batch].cuda() for name, x in self.inputs.items()}

    def compiled(self, precision: str, batch: int) -> ge.Model:
        shapes = {name: (batch, *x.shape[1:]) for name, x in self.inputs.items()}
        return ge.compile(self.source, device="cuda", precision=precision, input_shapes=shapes)

    def peers(self, precision: str, batch: int, compiles: bool) -> dict[str, Replay]:
        def converted(x: torch.Tensor) -> torch.Tensor:
            x = x.to(dtype) if x.is_floating_point() else x
            is_image = x.ndim == 4 and x.shape[1] == 3
            return x.to(memory_format=torch.channels_last) if is_image else x

        dtype = torch.float16 if precision == "fp16" else torch.float32
        module = copy.deepcopy(self.module).to("cuda", dtype, memory_format=torch.channels_last)
        args = [converted(x) for x in self.feed(batch).values()]
        peers = {"replay": Replay(module, args)}
        if compiles:
            peers["compiled"] = Replay(torch.compile(module, dynamic=False), args)
        return peers

    def error(self, outputs: Iterable[Any]) -> float:
        """The largest difference from the simulator, as a share of the output's largest value."""
        errors = []
        for output, wanted in zip(outputs, self._wanted, strict=True):
            found = torch.from_dlpack(output)
            wanted = wanted[: len(found)].cuda()
            errors.append((found - wanted).abs().max() / wanted.abs().max())
        return float(torch.stack(errors).max())

    def measure(
        self, model: ge.Model, batch: int, peers: dict[str, Replay], turns: int
    ) -> dict[str, Any]:
        feed = self.feed(batch)
        times = take_turns({"GE": lambda: model.run(feed), **peers}, turns)
        return {
            "ms": {engine: 1000 * statistics.median(own) for engine, own in times.items()},
            "speedup": {peer: speedup(times["GE"], times[peer]) for peer in peers},
            "error": self.error(model.run(feed).values()),
            "peer_error": self.error(peers["replay"].outputs),
        }
