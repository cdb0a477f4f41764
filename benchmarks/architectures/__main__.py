"""Times GE against its peers: `python -m benchmarks.architectures MODELS_DIR [NAME...]`.

A name is that of a model in the folder, alone or with a form, as in `bert-dynamic`.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path

from benchmarks.side_by_side import header, row  # it turns the peers' telemetry off

# isort: split
from benchmarks.architectures.variants import FORMS, variant
from benchmarks.make_models import inputs_of

VARIANTS = (
    *("bert-dynamic", "llama-dynamic", "bert-qdq", "regnet-qdq", "mobilenet_v3-qdq", "yolo-qdq"),
    *("resnet-qdq", "resnet-qlinear", "yolo-qlinear", "bert-float16", "yolo-float16"),
    *("bert-int4", "bert-int4_int8", "bert-fused", "lstm-dynamic", "bert-per_channel"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time common architectures against the peers.")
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
    print(header("Model"))
    for name, form in chosen:
        source = args.models / f"{name}.onnx"
        with tempfile.TemporaryDirectory() as folder:
            path = variant(source, form, Path(folder)) if form else source
            print(row(path, inputs_of(source), args.turns), flush=True)


if __name__ == "__main__":
    main()
