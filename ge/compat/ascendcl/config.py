"""The JSON file that aclInit takes. GE only checks it, since none of its settings applies."""

from __future__ import annotations

import sys

from ge.compat.ascendcl.native import Code, error
from ge.compat.json_files import read_json
from ge.errors import FileError, ModelError, quote


def check_config(path: str) -> None:
    where = f"file {quote(path)}"
    try:
        settings = read_json(path, {})
    except FileError as problem:
        raise error(Code.INVALID_FILE, problem.cause, where=where) from None
    except ModelError as problem:
        raise error(Code.PARSE_FILE, problem.cause, where=where) from None
    if not isinstance(settings, dict):
        raise error(Code.PARSE_FILE, "it must hold an object, such as {}", where=where)
    if ignored := [quote(name) for name, value in settings.items() if value]:
        print(f"GE: {', '.join(ignored)} in {where} has no effect here", file=sys.stderr)
