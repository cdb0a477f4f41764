"""GE beside PyTorch on one card: `python -m benchmarks.cuda`.

It needs torch, torchvision and transformers, but no model hub.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import ge
from benchmarks.cuda import models, timing

ROWS = (("fp32", 1), ("fp16", 1), ("fp16", models.BATCH))


def measure(name: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    network = timing.Network(name)
    for precision, batch in ROWS:
        row = {"model": name, "precision": precision, "batch": batch}
        start = time.perf_counter()
        with network.compiled(precision, batch) as model:
            row["seconds_to_compile"] = time.perf_counter() - start
            peers = network.peers(precision, batch, options.compile)
            row |= network.measure(model, batch, peers, options.turns)
            print(line(row), flush=True)
            if options.profile:
                print(ge.profile(model, network.feed(batch)))
        yield row


def line(row: dict[str, Any]) -> str:
    ratios = (
        "{:.2f} ({:.2f}-{:.2f})".format(ratio["paired_median"], *ratio["paired_interval"])
        for ratio in row["speedup"].values()
    )
    times = (f"{ms:.3f}" for ms in row["ms"].values())
    errors = f"{row['error']:.0e}", f"{row['peer_error']:.0e}"
    cells = row["model"], row["precision"], str(row["batch"]), *times, *ratios, *errors
    return f"| {' | '.join(cells)} | {row['seconds_to_compile']:.1f} |"


def main() -> None:
    known = [*models.MAIN, *models.OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--others", action="store_true", help="all but the two main networks")
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--profile", action="store_true", help="also print GE's time by op")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no network {min(unknown)}")
    names = options.names or (models.OTHERS if options.others else models.MAIN)

    timing.set_up_pytorch()
    peers = ["replay", "compiled"][: 1 + options.compile]
    header = ["Model", "Precision", "Batch", *(f"{name}, ms" for name in ("GE", *peers))]
    header += [*(f"Over {name}" for name in peers), "Error", "PyTorch's", "GE's compile, s"]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    rows = [row for name in names for row in measure(name, options)]
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
