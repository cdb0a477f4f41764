"""`ge demo`: compiles, saves, loads and runs the digit classifier that ships in the package."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING

import ge

if TYPE_CHECKING:
    from ge.tools.options import Subparsers

DATA = Path(__file__).with_name("demo_data")
_SHOWN = 6
_INK = " .:+#"  # for pixels from 0 to 16


def add_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("demo", help="classify handwritten digits with a small network")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import tempfile

    import numpy as np

    with np.load(DATA / "digits.npz") as samples:
        pixels, labels = samples["pixels"], samples["labels"]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "digits.om")
        with ge.compile(DATA / "digits.onnx") as model:
            model.save(saved)
        print(f"Compiled digits.onnx to digits.om ({saved.stat().st_size:,} bytes), and loaded it.")
        with ge.load(saved) as model:
            start = time.perf_counter()
            outputs = model.run({"images": pixels[:, None] / np.float32(16)})
            elapsed = time.perf_counter() - start
    probabilities = outputs["probabilities"]
    guesses = probabilities.argmax(axis=1)

    print()
    for rows in pixels[:_SHOWN].swapaxes(0, 1):
        print(
            "    ".join("".join(_INK[(pixel + 1) // 4] for pixel in row) for row in rows).rstrip()
        )
    captions = (f"{guesses[i]} ({probabilities[i].max():.0%})".ljust(12) for i in range(_SHOWN))
    print("".join(captions).rstrip())
    right = int((guesses == labels).sum())
    print(
        f"\n{right} of {len(labels)} held-out handwritten digits are right "
        f"({right / len(labels):.1%}), in {elapsed * 1e3:.1f} ms."
    )
