"""`ge env`: the shell commands that put GE in the place of the vendor's toolkit."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ge.tools.options import Subparsers


def add_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "env",
        help="print the exports with which Ascend programs build and run on GE",
        description='Use it as: eval "$(ge env)"',
    )
    parser.set_defaults(run=_run)


def _run(_: argparse.Namespace) -> None:
    import os
    import shlex
    import sys

    from ge.compat.toolkit import environment

    variables = environment(os.environ)
    text = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    sys.stdout.buffer.write(os.fsencode(text))  # a path need not be valid text
