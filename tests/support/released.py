"""The released models, with tasks for today's kernels so that loading them compiles nothing."""

from pathlib import Path

import numpy as np

import ge

RELEASED = Path(__file__).parents[1] / "released/v1"
NAMES = ["vision", "text", "control"]


def saved_again(name, folder):
    """The path of the new file, and inputs for it."""
    with ge.load(RELEASED / f"{name}.om") as model, np.load(RELEASED / f"{name}.npz") as arrays:
        model.save(path := Path(folder, f"{name}.om"))
        return path, {info.name: arrays[info.name] for info in model.inputs}
