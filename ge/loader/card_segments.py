"""Device arrays for a model of several segments, whose host program works on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ge.loader.ports import Ports
from ge_native.cuda.arrays import upload
from ge_native.cuda.borrowing import borrow, check_target

Run = Callable[[Mapping[Any, Any], Mapping[str, Any]], dict[str, Any]]


def run_through_host(
    run: Run, ports: Ports, card: int, inputs: Mapping[Any, Any], out: Mapping[str, Any]
) -> dict[str, Any]:
    """Call `run` with host arrays alone, and put each output where a single segment would."""
    downloaded = {
        port.name: array.numpy()
        for port in ports.inputs
        if (array := borrow(inputs.get(port.name), port, card)) is not None
    }
    targets = {
        port.name: (port, array)
        for port in ports.outputs
        if (array := borrow(out.get(port.name), port, card)) is not None
    }
    outputs = run({**inputs, **downloaded}, {k: v for k, v in out.items() if k not in targets})
    for name, (port, target) in targets.items():
        check_target(target, port, outputs[name].shape)
    for name, output in outputs.items():
        if name in targets:
            upload(output, card, targets[name][1])
            outputs[name] = out[name]
        elif downloaded and name not in out:
            outputs[name] = upload(output, card)
    return outputs
