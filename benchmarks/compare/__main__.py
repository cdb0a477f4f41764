"""The command line: the table goes to standard output, progress to standard error."""

from __future__ import annotations

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ge
from benchmarks import make_models
from benchmarks.compare import report, turns
from benchmarks.compare.worker import ENGINES, Feeds
from ge.model import om
from ge.model.tasks import KernelType

MIXED = "minilm-mixed"  # every call has another length than the one before
MIXED_LENGTHS = (93, 8, 110, 24, 128, 41, 67, 13)
DECODING = "distilgpt2_cached"  # a call is one token, and the cache grows from call to call
CACHE_LENGTHS = range(48, 64)
ROWS = (*make_models.BUILDERS, MIXED)


def ai_cpu_tasks(path: Path) -> int:
    kernels = (task.kernel for task in om.load(path, verify=False).tasks if task.kernel)
    return sum(kernel.context.kernel_type == KernelType.AI_CPU for kernel in kernels)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare", description="Time GE, ONNX Runtime and OpenVINO."
    )
    parser.add_argument("models_dir", type=Path, help="as benchmarks/make_models.py fills it")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(ROWS)}")
    parser.add_argument(
        "--threads",
        type=lambda text: [_positive(count) for count in text.split(",")],
        default=[1, 2],
        metavar="N,N",
        help="thread counts (default: 1,2)",
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--turns", type=_positive, help="turns that each engine takes in a row")
    length.add_argument(
        "--seconds",
        type=_positive,
        default=12,
        help=f"or the time for a row, within {turns.FEWEST_TURNS} to {turns.MOST_TURNS} turns"
        " (default: 12)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every turn's time")
    args = parser.parse_intermixed_args(argv)
    args.names = args.names or ROWS
    for name in args.names:
        if not make_models.is_built(args.models_dir, _model_of(name)):
            parser.error(f"{args.models_dir} lacks {_model_of(name)}; run `make models`")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent}")
    return args


def _model_of(name: str) -> str:
    return "minilm" if name == MIXED else name


def _samples(name: str, source: Path) -> list[Feeds]:
    feeds = make_models.inputs_of(source)
    if name == DECODING:
        past = {key: array for key, array in feeds.items() if key.startswith("past.")}
        return [feeds | {key: past[key][:, :, :n].copy() for key in past} for n in CACHE_LENGTHS]
    if name != MIXED:
        return [feeds]
    return [{key: array[:, :n].copy() for key, array in feeds.items()} for n in MIXED_LENGTHS]


def _compare(name: str, args: argparse.Namespace, versions: dict[str, str]) -> list[report.Row]:
    source, rows = args.models_dir / f"{_model_of(name)}.onnx", []
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "model.om"
        models = dict.fromkeys(ENGINES, source) | {"GE": saved}
        for threads in args.threads:
            print(f"{name}, threads={threads}", file=sys.stderr)
            with ge.compile(source, threads=threads) as model:
                model.save(saved)
            measured = turns.measure(
                models,
                _samples(name, source),
                threads,
                Path(folder),
                turns=args.turns,
                seconds=args.seconds,
            )
            versions.update(measured.versions)
            row = report.summarise(name, threads, ai_cpu_tasks(saved), measured)
            if name == DECODING:
                row["tokens_per_second"] = {e: 1 / s for e, s in row["median_seconds"].items()}
            rows.append(row)
    return rows


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    rows, failures, versions = [], {}, {"Python": platform.python_version()}
    for name in args.names:
        try:
            rows += _compare(name, args, versions)
        except (ge.GeError, turns.ComparisonError) as error:
            failures[name] = str(error)
    if rows:
        print(report.markdown(rows, versions))
    for name, cause in failures.items():
        print(f"\n{name} failed: {cause}")
    if args.json:
        record = {"hardware": report.hardware(), "versions": versions, "rows": rows}
        args.json.write_text(json.dumps(record | {"failures": failures}, indent=1))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
