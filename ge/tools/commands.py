"""`ge compile` and `ge run`."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

import ge
from ge.errors import quote
from ge.tools import options
from ge.tools.containers import spread, tensors_in
from ge.tools.text import typed

if TYPE_CHECKING:
    from ge.tools.options import Subparsers


def add_compile(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compile", help="compile a model to a .om file")
    options.add_model(parser, "an .onnx or .air file")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.om")
    options.add_model_options(parser)
    parser.set_defaults(run=_run_compile)


def _run_compile(args: argparse.Namespace) -> None:
    options.refuse_overwrite(args.output, [args.model])
    with options.compile_model(args) as model:
        model.save(args.output)
    for title, infos in (("input ", model.inputs), ("output", model.outputs)):
        for info in infos:
            print(f"{title} {quote(info.name)} {info.kind.prefix}{typed(info.dtype, info.shape)}")
    print(f"wrote  {quote(args.output)}, {os.path.getsize(args.output):,} bytes")


def add_run(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("run", help="run a model on arrays from files")
    options.add_run_options(parser)
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="default: print the outputs")
    extra = parser.add_mutually_exclusive_group()
    extra.add_argument(
        "--tensor",
        action="append",
        default=[],
        metavar="NAME",
        help="also give this intermediate tensor; may be repeated",
    )
    extra.add_argument("--all-tensors", action="store_true", help="also give all that were kept")
    parser.set_defaults(run=_run_model)


def _run_model(args: argparse.Namespace) -> None:
    import numpy as np

    from ge.tools import array_files

    with options.open_model(args) as model:
        files = [array_files.parse_input(spec, model.inputs) for spec in args.input]
        if args.output:
            options.refuse_overwrite(args.output, [args.model, *(file.path for file in files)])
        inputs = array_files.read_inputs(files, model.inputs)
        if args.tensor or args.all_tensors:
            names = [*(info.name for info in model.outputs), *args.tensor]
            outputs = ge.intermediates(model, inputs, None if args.all_tensors else names)
        else:
            outputs = model.run(inputs)
    if args.output is not None:
        array_files.write_npz(args.output, spread(outputs))
    for output, value in outputs.items():
        if not (tensors := tensors_in(output, value)):
            print(quote(output), "is empty")
        for name, array in tensors.items():
            print(quote(name), typed(array.dtype, array.shape))
            if not args.output:
                print(np.array2string(array, threshold=100))
