"""Times prompts and decoding: `python -m benchmarks.language_models MODEL.onnx...`.

A model has the inputs that ONNX Runtime's model builder gives it, as smollm and its kin from
benchmarks.real_models.make do. Its cache is its own, from a prompt of random tokens.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.side_by_side import header, row  # it turns the peers' telemetry off

# isort: split
import numpy as np

import ge
from benchmarks.make_models import Inputs, inputs_of, tokens

STEPS = (1, 32), (1, 1024), (16, 0), (128, 0), (1024, 0)  # new tokens, and cached ones


def step(path: Path, new: int, cached: int) -> Inputs:
    ids, mask = tokens(new + cached), np.ones((1, new + cached), np.int64)
    cache = {name: x[:, :, :0] for name, x in inputs_of(path).items() if name.startswith("past")}
    if cached:
        with ge.compile(path) as model:
            prompt = {"input_ids": ids[:, :cached], "attention_mask": mask[:, :cached]}
            outputs = model.run(prompt | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
    return {"input_ids": ids[:, cached:], "attention_mask": mask, **cache}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time language models against the peers.")
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--turns", type=int, default=20, help="a quarter of them for long prompts")
    args = parser.parse_args()
    print(header("Model, new + cached tokens"))
    for path in args.models:
        for new, cached in STEPS:
            turns = args.turns // 4 if new > 128 else args.turns
            print(
                row(path, step(path, new, cached), turns, f"{path.stem}, {new} + {cached}"),
                flush=True,
            )


if __name__ == "__main__":
    main()
