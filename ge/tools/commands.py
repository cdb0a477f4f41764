"""`ge compile` and `ge run`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ge
from ge.errors import ArgumentError, quote
from ge.tools.shape_syntax import parse_shapes
from ge.tools.text import typed

if TYPE_CHECKING:
    Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="where the model runs (default: cpu)")
    parser.add_argument("--threads", type=int, metavar="N", help="most cores that a run uses")
    parser.add_argument(
        "--input-shapes",
        "--input-shape",
        action="append",
        default=[],
        metavar="NAME:DIMS",
        help='replace declared shapes, as in "ids:batch,128;mask:batch,128"; -1 is dynamic',
    )
    parser.add_argument("--precision", default="fp32", help="fp32, or on CUDA fp16")
    parser.add_argument("--weight-dtype", metavar="TYPE", help="float32 (default) or float16")


def compile_model(args: argparse.Namespace) -> ge.Model:
    return ge.compile(
        args.model,
        device=args.device,
        threads=args.threads,
        input_shapes=parse_shapes(args.input_shapes),
        precision=args.precision,
        weight_dtype=args.weight_dtype,
    )


def refuse_overwrite(output: str, sources: Iterable[str]) -> None:
    for source in sources:
        with suppress(OSError, ValueError):
            if os.path.samefile(output, source):
                raise ArgumentError(f"the output {quote(output)} would overwrite an input file")


def _describe(name: str, dtype: object, shape: Iterable[Any]) -> str:
    return f"{quote(name)} {typed(dtype, shape)}"


def add_compile(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compile", help="compile an ONNX model to a .om file")
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.om")
    add_model_options(parser)
    parser.set_defaults(run=_run_compile)


def _run_compile(args: argparse.Namespace) -> None:
    refuse_overwrite(args.output, [args.model])
    with compile_model(args) as model:
        model.save(args.output)
    for title, infos in (("input ", model.inputs), ("output", model.outputs)):
        for info in infos:
            print(title, _describe(*info))
    print(f"wrote  {quote(args.output)}, {os.path.getsize(args.output):,} bytes")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The model of a command that runs one, and its inputs."""
    parser.add_argument("model", metavar="MODEL", help="a .om file, or an .onnx file to compile")
    parser.add_argument(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="IN.npz, NAME=FILE.npy or NAME=FILE.bin; may be repeated",
    )
    parser.add_argument("--no-verify", action="store_true", help="skip the weights' checksum")
    parser.add_argument("--allow-code", action="store_true", help="run code that the .om holds")
    add_model_options(parser)


def add_run(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("run", help="run a model on arrays from files")
    add_run_options(parser)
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


def is_compiled(path: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):  # a pipe can be read only once
            with open(path, "rb") as file:
                if file.read(4) == b"IMOD":
                    return True
    return path.endswith(".om")


def refuse_compile_options(args: argparse.Namespace, *, takes_shapes: bool) -> None:
    if (args.input_shapes and not takes_shapes) or args.weight_dtype or args.precision != "fp32":
        raise ArgumentError(
            "shapes, precision and weight type were fixed when this model was compiled",
            remedy="give these options to `ge compile`",
        )


def open_model(args: argparse.Namespace, *, takes_shapes: bool = False) -> ge.Model:
    """`takes_shapes` is for a command that has a use of its own for the shapes of a .om file."""
    if not is_compiled(args.model):
        return compile_model(args)
    refuse_compile_options(args, takes_shapes=takes_shapes)
    return ge.load(
        args.model,
        device=args.device,
        threads=args.threads,
        verify=not args.no_verify,
        allow_code=args.allow_code,
    )


def _run_model(args: argparse.Namespace) -> None:
    import numpy as np

    from ge.tools import array_files

    with open_model(args) as model:
        files = [array_files.parse_input(spec, model.inputs) for spec in args.input]
        if args.output:
            refuse_overwrite(args.output, [args.model, *(file.path for file in files)])
        inputs = array_files.read_inputs(files, model.inputs)
        if args.tensor or args.all_tensors:
            names = [*(info.name for info in model.outputs), *args.tensor]
            outputs = ge.intermediates(model, inputs, None if args.all_tensors else names)
        else:
            outputs = model.run(inputs)
    if args.output:
        array_files.write_npz(args.output, outputs)
    for name, array in outputs.items():
        print(_describe(name, array.dtype, array.shape))
        if not args.output:
            print(np.array2string(array, threshold=100))
