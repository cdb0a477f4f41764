"""The program: its messages, which scripts search for, and its exit status."""

from __future__ import annotations

import io
import shlex
import sys
from collections.abc import Sequence

from ge.compat.atc.flags import Flags, usage, warn
from ge.errors import GeError

BAD_INPUT, INTERRUPTED = 2, 130


def main(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names need not suit the terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    if not arguments or {"-h", "--h", "-help", "--help"}.intersection(arguments):
        print(usage())
        return 0 if arguments else BAD_INPUT
    print("ATC start working now, please wait for a moment.", flush=True)
    try:
        flags = Flags(arguments)

        from ge.compat.atc import modes  # slow to import, and --help does not need it

        modes.run(flags, shlex.join(["atc", *arguments]))
    except GeError as error:
        print(f"atc: {type(error).__name__} {error}", file=sys.stderr, flush=True)
        print("ATC run failed, Please check the detail log, Try 'atc --help' for more information")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    if unread := flags.unread():
        warn(f"no effect here: {', '.join(f'--{name}' for name in unread)}")
    print("ATC run success, welcome to the next use.")
    return 0
