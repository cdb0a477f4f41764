"""The JSON file that aclInit takes. GE only checks it, since none of its settings applies."""

from __future__ import annotations

import json
import re
import sys

from ge.compat.ascendcl.native import Code, error
from ge.errors import FileError, quote
from ge.files import read_text

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*(?:[]}}]|\Z))", re.S)


def _blank(match: re.Match[str]) -> str:
    """Strings stay. Anything else becomes spaces, so that an error's place stays right."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def check_config(path: str) -> None:
    where = f"file {quote(path)}"
    try:
        text = read_text(path)
    except FileError as problem:
        raise error(Code.INVALID_FILE, problem.cause, where=where) from None
    text = re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")
    text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
    try:
        settings = json.loads(text, strict=False) if text.strip() else {}
    except (ValueError, RecursionError) as problem:
        raise error(Code.PARSE_FILE, f"it is not JSON: {problem}", where=where) from None
    if not isinstance(settings, dict):
        raise error(Code.PARSE_FILE, "it must hold an object, such as {}", where=where)
    if ignored := [quote(name) for name, value in settings.items() if value]:
        print(f"GE: {', '.join(ignored)} in {where} has no effect here", file=sys.stderr)
