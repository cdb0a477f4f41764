"""The command line: the tables go to standard output, progress to standard error."""

from __future__ import annotations

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ge
from benchmarks import make_models
from benchmarks.compare import peak, report, startup, turns
from benchmarks.compare.engines import GE, HALF, MAPPED, PEERS, Feeds
from ge.model import om
from ge.model.tasks import KernelType

MIXED = "minilm-mixed"  # every call has another length than the one before
MIXED_LENGTHS = (93, 8, 110, 24, 128, 41, 67, 13)
DECODING = "distilgpt2_cached"  # a call is one token, and the cache grows from call to call
CACHE_LENGTHS = range(56, 64)
ROWS = (*make_models.BUILDERS, MIXED)
PARTS = "speed", "startup"
PRODUCTS = (
    "FusedMatMul",
    "BatchMatMulV2",
    "FusedConv2D",
    "ExpandedDepthwiseConv2D",
    "FusedAttention",
    "FusedGroupedAttention",
    "FusedSelectiveAttention",
    "BlockMatMul",
)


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
    parser.add_argument("--only", choices=PARTS, help="startup includes memory and idle CPU")
    parser.add_argument("--turns", type=_positive, default=30, help="for speed (default: 30)")
    parser.add_argument("--starts", type=_positive, default=9, help="for start-up (default: 9)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every turn's time")
    args = parser.parse_intermixed_args(argv)
    args.names, args.parts = args.names or ROWS, [args.only] if args.only else PARTS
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


def _flops(saved: Path, samples: list[Feeds]) -> float:
    """Of the products and convolutions in a mean call."""
    with ge.load(saved) as model:
        ops = (op for feeds in samples for op in ge.profile(model, feeds, runs=1).op_types)
        return sum(op.flops for op in ops if op.type in PRODUCTS) / len(samples)


def _save(source: Path, saved: Path, **options: Any) -> Path:
    with ge.compile(source, **options) as model:
        model.save(saved)
    return saved


def _compare(name: str, args: argparse.Namespace, scratch: Path, record: dict[str, Any]) -> None:
    source = args.models_dir / f"{_model_of(name)}.onnx"
    samples = _samples(name, source)
    samples_file = turns.write_samples(samples, scratch)
    saved = _save(source, scratch / "model.om", threads=max(args.threads))
    models = {GE: saved} | dict.fromkeys(PEERS, source)
    if "startup" in args.parts and name != MIXED:
        print(f"{name}, start-up", file=sys.stderr)
        threads, first = max(args.threads), scratch / "first"
        first.mkdir()
        one_sample = turns.write_samples(samples[:1], first)
        starts = startup.measure(models | {MAPPED: source}, one_sample, threads, first, args.starts)
        record["startup"].append(report.startup_row(name, threads, starts))
    if "speed" not in args.parts:
        return
    flops, rows = _flops(saved, samples), {name: GE}
    models[peak.PEAK] = peak.build(scratch)
    if name == DECODING:
        models[HALF] = _save(source, scratch / "half.om", weight_dtype="float16")
        rows[f"{name}, float16 weights"] = HALF
    for threads in args.threads:
        print(f"{name}, threads={threads}", file=sys.stderr)
        measured = turns.measure(models, samples_file, threads, scratch, args.turns)
        record["versions"] |= measured.versions
        record["speed"] += (
            report.speed_row(title, threads, flops, ai_cpu_tasks(models[own]), measured, own)
            for title, own in rows.items()
        )


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    versions = {"Python": platform.python_version()}
    record: dict[str, Any] = {"versions": versions, "speed": [], "startup": [], "failures": {}}
    for name in args.names:
        try:
            with tempfile.TemporaryDirectory() as folder:
                _compare(name, args, Path(folder), record)
        except (ge.GeError, turns.ComparisonError) as error:
            record["failures"][name] = str(error)
    print(report.markdown(record["speed"], record["startup"], versions))
    for name, cause in record["failures"].items():
        print(f"\n{name} failed: {cause}")
    if args.json:
        args.json.write_text(json.dumps({"hardware": report.hardware()} | record, indent=1))
    return 1 if record["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
