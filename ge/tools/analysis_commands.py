"""`ge inspect`, `ge profile` and `ge compare`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import ge
from ge.errors import ArgumentError, ModelError, ShapeError, UnsupportedError, quote
from ge.tools import options
from ge.tools.shape_syntax import parse_shapes
from ge.tools.text import typed

if TYPE_CHECKING:
    from ge.model.ge_model import GeModel
    from ge.tools.inspection.summary import Facts
    from ge.tools.options import ModelPath, Subparsers

DEPARTS = 1


def add_inspect(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("inspect", help="show a model's ops, fusions, streams, memory")
    options.add_model(parser, "an .onnx, .air or .om file, or a text dump")
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")
    parser.add_argument("--all", action="store_true", help="do not shorten long lists")
    parser.add_argument("--tensors", action="store_true", help="list kept and removed tensors")
    parser.add_argument("--no-compile", action="store_true", help="only read a source")
    options.add_model_options(parser)
    parser.set_defaults(run=_inspect)


def _inspect(args: argparse.Namespace) -> None:
    import json

    from ge.files import write_atomically
    from ge.tools.inspection import page, report, sizing, summary

    _refuse_overwrites([args.html], [args.model])
    model: GeModel | None
    if options.is_compiled(args.model):
        options.refuse_compile_options(args, takes_shapes=True)
        model = _stored(args)
        parts = sizing.sized_parts(model, parse_shapes(args.input_shapes))
        kind = "vendor om" if model.is_vendor else "om"
        facts = {"kind": kind, **summary.compiled_facts(model, parts)}
    else:
        (facts, model), parts = _read_source(args.model), []
        if facts["kind"] != "text dump" and not args.no_compile:  # a dump has no weights
            try:
                model = _compiled(args)
            except (ModelError, ShapeError, UnsupportedError) as error:
                facts["compile_error"] = str(error)
            else:
                parts = sizing.sized_parts(model, {})
                facts["compiled"] = summary.compiled_facts(model, parts)
    facts = {"file": args.model, **facts}
    if args.html is not None:
        shared = facts | {"file": os.path.basename(args.model)}  # a page gets passed around
        write_atomically(args.html, [page.render_page(shared, model, parts)])
    if args.json:
        print(json.dumps(facts, indent=2))
    else:
        print(report.report(facts, everything=args.all, tensors=args.tensors))


def _stored(args: argparse.Namespace) -> GeModel:
    """As it was saved, whatever for, or as a device that was asked for would run it."""
    from ge.model import om

    model = om.load(args.model)
    if args.device == "cpu":
        return model

    from ge.rt import open_driver
    from ge.session.api import fit_to_device
    from ge.session.arguments import thread_cap

    return fit_to_device(model, open_driver(args.device), thread_cap(args.threads))


def _read_source(path: ModelPath) -> tuple[Facts, GeModel | None]:
    from ge.model import graph_files
    from ge.tools.inspection.summary import graph_facts

    if graph_files.is_graph_file(path):
        model = graph_files.read_graphs(path)
        kind = "text dump" if graph_files.is_text_dump(path) else "air"
        return {"kind": kind, **graph_facts(model)}, model

    from ge.tools.inspection.onnx_summary import onnx_facts

    return {"kind": "onnx", **onnx_facts(path, path.source)}, None


def _compiled(args: argparse.Namespace) -> GeModel:
    from ge.session.model import parts_of

    with options.compile_model(args) as model:
        return parts_of(model)[0].ge_model


def add_profile(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("profile", help="time each op of a model")
    options.add_run_options(parser)
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="default: 10")
    parser.add_argument("--all", action="store_true", help="list every op, not the slowest 20")
    parser.add_argument("--trace", metavar="F.json", help="write a Chrome trace, for Perfetto")
    parser.add_argument("--csv", metavar="F.csv", help="write a row for each op")
    parser.set_defaults(run=_profile)


def _profile(args: argparse.Namespace) -> None:
    with options.open_model(args, takes_shapes=not args.input) as model:
        inputs = _inputs(args, model, written=[args.trace, args.csv])
        profile = ge.profile(model, inputs, runs=args.runs)
    if args.trace is not None:
        profile.save_trace(args.trace)
    if args.csv is not None:
        profile.save_csv(args.csv)
    print(profile.report(None) if args.all else profile)


def add_compare(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compare", help="find the first tensor that goes wrong")
    options.add_run_options(parser)
    parser.add_argument(
        "--against",
        type=options.ModelPath,
        metavar="FILE",
        help="a source, a .om file or an .npz of tensors (default: MODEL, unoptimised)",
    )
    for option, metavar in (("device", "DEVICE"), ("precision", "TYPE"), ("weight-dtype", "TYPE")):
        text = f"compile the reference as usual, with this {option.replace('-', ' ')}"
        parser.add_argument(f"--against-{option}", metavar=metavar, help=text)
    parser.add_argument("--tolerance", type=float, metavar="X", help="of the relative error")
    parser.add_argument("--all", action="store_true", help="list every tensor")
    parser.set_defaults(run=_compare)


def _compare(args: argparse.Namespace) -> int:
    with ExitStack() as models:
        model = models.enter_context(options.open_model(args, takes_shapes=not args.input))
        inputs = _inputs(args, model)
        reference = _reference(args, models)
        comparison = ge.compare(
            model, reference, inputs, tolerance=args.tolerance, allow_code=args.allow_code
        )
    if reference is None:
        print("the reference is the file's own graph, in NumPy; --against SOURCE checks passes too")
    print(comparison.report(args.all))
    return DEPARTS if comparison.first else 0


def _reference(args: argparse.Namespace, models: ExitStack) -> Any:
    from ge.tools.array_files import read_npz

    path: ModelPath = args.model if args.against is None else args.against
    is_variant = args.against_device or args.against_precision or args.against_weight_dtype
    if path.lower().endswith(".npz"):
        if is_variant:
            raise ArgumentError("saved tensors have no device, precision or weight type to choose")
        return read_npz(path)
    is_compiled = options.is_compiled(path)
    if not (is_variant or (is_compiled and args.against)):
        return None if is_compiled else path.source
    settings: dict[str, Any] = vars(args) | {
        "model": path,
        "device": args.against_device or "cpu",
        "precision": args.against_precision or "fp32",
        "weight_dtype": args.against_weight_dtype,
        "disabled_passes": [],
        "dump_graphs": None,
    }
    return models.enter_context(
        options.open_model(argparse.Namespace(**settings), takes_shapes=True)
    )


def _inputs(
    args: argparse.Namespace, model: ge.Model, written: Iterable[str | None] = ()
) -> dict[str, Any]:
    from ge.tools import array_files
    from ge.tools.containers import spread
    from ge.tools.sample_inputs import sample_inputs

    files = [array_files.parse_input(spec, model.inputs) for spec in args.input]
    _refuse_overwrites(written, [args.model, *(file.path for file in files)])
    if files:
        return array_files.read_inputs(files, model.inputs)
    shapes = parse_shapes(args.input_shapes) if options.is_compiled(args.model) else {}
    inputs = sample_inputs(model, shapes)
    for name, array in spread(inputs).items():
        print(f"random input {quote(name)} {typed(array.dtype, array.shape)}")
    return inputs


def _refuse_overwrites(written: Iterable[str | None], read: list[str]) -> None:
    paths = [*filter(None, written)]
    for path in paths:
        options.refuse_overwrite(path, read)
    if len({*map(os.path.abspath, paths)}) < len(paths):
        raise ArgumentError(f"two results would be written to {quote(paths[0])}")
