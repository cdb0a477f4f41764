"""JSON as people write it by hand, with comments and trailing commas."""

from __future__ import annotations

import json
import re
from typing import Any

from ge.errors import ModelError, quote
from ge.files import read_text

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*(?:[]}}]|\Z))", re.S)


def _blank(match: re.Match[str]) -> str:
    """Strings stay. Anything else becomes spaces, so that an error's place stays right."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def read_json(path: str, if_empty: Any) -> Any:
    text = re.sub(r"\r\n?", "\n", read_text(path)).replace("\xa0", " ")
    text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
    try:
        return json.loads(text, strict=False) if text.strip() else if_empty
    except (ValueError, RecursionError) as error:
        raise ModelError(f"it is not JSON: {error}", where=f"file {quote(path)}") from None
