"""`ge config`: the flags with which C and C++ programs build against GE."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ge.tools.options import Subparsers


def add_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("config", help="print compiler and linker flags for C callers")
    parser.add_argument("--cflags", action="store_true", help="only those for the headers")
    parser.add_argument("--libs", action="store_true", help="only those for the libraries")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import shlex

    from ge.rt import config

    flags = config.compiler_flags() if args.cflags or not args.libs else []
    flags += config.linker_flags() if args.libs or not args.cflags else []
    print(shlex.join(flags))
