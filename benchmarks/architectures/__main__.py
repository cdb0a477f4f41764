"""Times GE against ONNX Runtime: `python -m benchmarks.architectures MODELS_DIR [NAME...]`.

A name is that of a model in the folder, alone or with a form, as in `bert-dynamic`. The two take
turns on one thread. Times are medians of CPU time, and the speed-up is that of the paired ratios.
Errors are as in benchmarks.real_models.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import ge
from benchmarks.real_models.__main__ import error, peer  # it turns the peer's telemetry off

# isort: split
from benchmarks.architectures.variants import FORMS, variant
from benchmarks.make_models import Inputs, inputs_of

COLUMNS = "Model", "GE, ms", "ONNX Runtime, ms", "Speed-up", "Error", "ORT's own"
VARIANTS = (
    *("bert-dynamic", "llama-dynamic", "bert-qdq", "regnet-qdq", "mobilenet_v3-qdq", "yolo-qdq"),
    *("resnet-qdq", "resnet-qlinear", "yolo-qlinear", "bert-float16", "yolo-float16"),
)


def row(path: Path, inputs: Inputs, turns: int) -> list[str]:
    wanted, theirs = peer(path, optimised=False)(inputs), peer(path, optimised=True)
    with ge.compile(path, threads=1) as model:
        times = {model.run: list[float](), theirs: list[float]()}
        errors = [error(run(inputs), wanted) for run in times]
        for _ in range(turns):
            for run, spent in times.items():
                run(inputs)  # which brings its weights back into the cache
                start = time.process_time()
                run(inputs)
                spent.append(time.process_time() - start)
    return [
        path.stem,
        *(f"{1000 * median(spent):.2f}" for spent in times.values()),
        f"{median(b / a for a, b in zip(*times.values(), strict=True)):.2f}",
        *(f"{value:.0e}" for value in errors),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time common architectures against ONNX Runtime.")
    parser.add_argument("models", type=Path, help="a folder from benchmarks.architectures.make")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"forms: {', '.join(FORMS)}")
    parser.add_argument("--turns", type=int, default=20)
    args = parser.parse_intermixed_args()
    built = sorted(path.name.partition(".")[0] for path in args.models.glob("*.inputs.npz"))
    names = args.names or [*built, *(x for x in VARIANTS if x.partition("-")[0] in built)]
    chosen = [name.partition("-")[::2] for name in names]
    if not chosen or any(name not in built or form not in ("", *FORMS) for name, form in chosen):
        parser.error(f"{args.models} holds {', '.join(built) or 'no models'}")
    warnings.simplefilter("ignore")
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}")
    for name, form in chosen:
        source = args.models / f"{name}.onnx"
        with tempfile.TemporaryDirectory() as folder:
            path = variant(source, form, Path(folder)) if form else source
            print(f"| {' | '.join(row(path, inputs_of(source), max(args.turns, 1)))} |", flush=True)


if __name__ == "__main__":
    main()
