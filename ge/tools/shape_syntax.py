"""Input shapes as a command line writes them: `name:1,3,224,224;other:batch,-1`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ge.errors import ArgumentError, quote

_SPACE_AND_QUOTES = " \t\r\n\"'"
_INTEGER = re.compile(r"-1|[0-9]{1,18}")
_EXAMPLE = 'write it as in "pixels:1,3,224,224;ids:batch,-1"'


def parse_shapes(texts: Iterable[str]) -> dict[str, tuple[int | str | None, ...]]:
    shapes = {}
    for entry in (part.strip(_SPACE_AND_QUOTES) for text in texts for part in text.split(";")):
        if not entry:
            continue
        # A tensor's name may hold colons itself, so the last separator counts.
        match = re.fullmatch(r"(.+)[:=]([^:=]*)", entry, re.DOTALL)
        if not match:
            raise ArgumentError(f"the shape {quote(entry)} names no input", remedy=_EXAMPLE)
        name, dims = match[1].strip(_SPACE_AND_QUOTES), match[2].strip(_SPACE_AND_QUOTES + "[]()")
        if re.search(r"[:=].*,", name):
            raise ArgumentError(f"{quote(entry)} lacks a semicolon between inputs", remedy=_EXAMPLE)
        if name in shapes:
            raise ArgumentError(f"the shape of {quote(name)} is given twice")
        if re.fullmatch(r"(-1|[0-9]+)(x(-1|[0-9]+))+", dims):
            dims = dims.replace("x", ",")
        items = dims.removesuffix(",").split(",") if dims else []
        shapes[name] = tuple(_dim(item.strip(_SPACE_AND_QUOTES), entry) for item in items)
    return shapes


def _dim(text: str, entry: str) -> int | str | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    if text in ("?", "None"):
        return None
    if text.isidentifier():
        return text
    cause = f"{quote(text)} in the shape {quote(entry)} is not a size, -1 or a name"
    raise ArgumentError(cause, remedy=_EXAMPLE)
