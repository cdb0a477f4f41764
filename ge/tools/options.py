"""The options that commands share, and the model that they describe."""

from __future__ import annotations

import argparse
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import ge
from ge.errors import ArgumentError, quote
from ge.tools.shape_syntax import parse_shapes

if TYPE_CHECKING:
    Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


class ModelPath(str):
    """A model as the command line names it."""

    @cached_property
    def source(self) -> str | bytes:
        """The path, or the content of a pipe, which cannot be read a second time."""
        with suppress(OSError, ValueError):
            if stat.S_ISFIFO(os.stat(self).st_mode):
                from ge.frontend.onnx.reader import read_file

                return read_file(Path(self))
        return str(self)


def add_model(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("model", type=ModelPath, metavar="MODEL", help=text)


def add_input_shapes(parser: argparse.ArgumentParser, text: str) -> None:
    flags = "--input-shapes", "--input-shape"
    parser.add_argument(*flags, action="append", default=[], metavar="NAME:DIMS", help=text)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="where the model runs (default: cpu)")
    parser.add_argument("--threads", type=int, metavar="N", help="most cores that a run uses")
    add_input_shapes(
        parser, 'replace declared shapes, as in "ids:batch,128;mask:batch,128"; -1 is dynamic'
    )
    parser.add_argument("--precision", default="fp32", help="fp32 (default), or fp16 on CUDA")
    parser.add_argument("--weight-dtype", metavar="TYPE", help="float32 (default) or float16")
    parser.add_argument(
        "--disabled-passes",
        action="extend",
        type=lambda names: [name.strip() for name in names.split(",") if name.strip()],
        default=[],
        metavar="NAMES",
        help="passes to leave out, with commas between them",
    )
    parser.add_argument("--dump-graphs", metavar="DIR", help="write the graph after each pass")


def compile_model(args: argparse.Namespace) -> ge.Model:
    return ge.compile(
        args.model.source,
        device=args.device,
        threads=args.threads,
        input_shapes=parse_shapes(args.input_shapes),
        precision=args.precision,
        weight_dtype=args.weight_dtype,
        disabled_passes=args.disabled_passes,
        dump_graphs=args.dump_graphs,
    )


def refuse_overwrite(output: str, sources: Iterable[str]) -> None:
    for source in sources:
        with suppress(OSError, ValueError):
            if os.path.samefile(output, source):
                raise ArgumentError(f"the output {quote(output)} would overwrite an input file")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The model of a command that runs one, and its inputs."""
    add_model(parser, "a .om file, or an .onnx or .air file to compile")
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


def is_compiled(path: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):  # a pipe can be read only once
            with open(path, "rb") as file:
                if file.read(4) == b"IMOD":
                    return True
    return path.endswith(".om")


def refuse_compile_options(args: argparse.Namespace, *, takes_shapes: bool) -> None:
    has_types = args.weight_dtype or args.precision != "fp32"
    has_passes = args.disabled_passes or args.dump_graphs is not None
    if (args.input_shapes and not takes_shapes) or has_types or has_passes:
        raise ArgumentError(
            "shapes, passes, precision and weight type were fixed when this model was compiled",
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
