"""Parses the command line, and turns errors into messages and exit statuses."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from ge import __version__
from ge.errors import GeError
from ge.tools import analysis_commands, check, commands, config, demo, env

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ge", description="Compile and run neural networks.")
    parser.add_argument("--version", action="version", version=f"ge {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add_command in (
        demo.add_command,
        commands.add_compile,
        commands.add_run,
        analysis_commands.add_inspect,
        check.add_command,
        analysis_commands.add_profile,
        analysis_commands.add_compare,
        config.add_command,
        env.add_command,
    ):
        add_command(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names need not suit the terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int | None = args.run(args)
        print(end="", flush=True)
    except GeError as error:
        public = next(cls for cls in type(error).__mro__ if cls.__module__ == GeError.__module__)
        print(f"ge: {public.__name__} {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:  # of the standard output: other files raise a FileError
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        if isinstance(error, BrokenPipeError):
            return BROKEN_PIPE
        print(f"ge: {error}", file=sys.stderr)
        return BAD_INPUT
    return status or 0
