"""The small languages inside flags: lists, shapes, ranges and gears."""

from __future__ import annotations

import re
from typing import NamedTuple

from ge.errors import ArgumentError, quote
from ge.model.interface import UNBOUNDED

# What is left around a value by doubled quoting, a word processor or a continued line.
_WRAPPING = " \t\r\n\\\"'\u00a0\u3000\ufeff\u2018\u2019\u201c\u201d"
_FULL_WIDTH = str.maketrans("\uff1a\uff1b\uff0c\uff5e", ":;,~")
_NUMBER = "[0-9]{1,18}"
_EXAMPLE = 'write it as in "image:1,3,224,224;mask:1,-1", or with a range as in "ids:1,8~64"'


class Span(NamedTuple):
    """The sizes that an axis may have."""

    low: int
    high: int

    @property
    def is_fixed(self) -> bool:
        return self.low == self.high


ANY_SIZE = Span(0, UNBOUNDED)


def bare(text: str) -> str:
    return text.strip(_WRAPPING)


def split(text: str, separator: str) -> list[str]:
    """The items of a list. Empty ones, as after a trailing separator, do not count."""
    return list(filter(None, map(bare, text.translate(_FULL_WIDTH).split(separator))))


def parse_numbers(text: str) -> tuple[int, ...]:
    """`1,2,4`."""
    items = _items(text)
    for item in items:
        if not re.fullmatch(_NUMBER, item):
            raise ArgumentError(f"{quote(item)} in {quote(text)} is not a size")
    return tuple(map(int, items))


def parse_shapes(text: str) -> dict[str, tuple[Span, ...]]:
    """`name:1,3,-1;other:[1~8,3]`. A name may hold colons itself, so the last one counts."""
    shapes: dict[str, tuple[Span, ...]] = {}
    for entry in split(text, ";"):
        name, _, dims = map(bare, entry.rpartition(":"))
        if not name:
            raise ArgumentError(f"the shape {quote(entry)} names no input", remedy=_EXAMPLE)
        if re.search(r":.*,", name):
            raise ArgumentError(f"{quote(entry)} lacks a semicolon between inputs", remedy=_EXAMPLE)
        if name in shapes:
            raise ArgumentError(f"the shape of {quote(name)} is given twice")
        shapes[name] = tuple(_span(item, entry) for item in _items(dims))
    return shapes


def parse_ranges(text: str, names: list[str]) -> dict[str, tuple[Span, ...]]:
    """As `parse_shapes`, or without names and in the inputs' order: `[1~8,3],[2,-1]`."""
    if not bare(text).startswith("["):
        return parse_shapes(text)
    groups = split(re.sub(r"\]\s*,", "];", text), ";")
    if len(groups) != len(names):
        raise ArgumentError(f"it has {len(groups)} shapes, but the model {len(names)} inputs")
    return {
        name: tuple(_span(item, group) for item in _items(group))
        for name, group in zip(names, groups, strict=True)
    }


def _items(text: str) -> list[str]:
    """Unlike in `split`, a gap is kept: it is an unset shell variable, and an axis too few."""
    inner = bare(bare(text).strip("[]()")).translate(_FULL_WIDTH).removesuffix(",")
    return list(map(bare, inner.split(","))) if inner else []


def _span(item: str, entry: str) -> Span:
    if item == "-1":
        return ANY_SIZE
    if match := re.fullmatch(rf"({_NUMBER})(?:\s*~\s*({_NUMBER}|-1))?", item):
        span = Span(int(match[1]), int(match[2] or match[1]))
        if span.low <= span.high or span.high == UNBOUNDED:
            return span
    cause = f"{quote(item)} in {quote(entry)} is not a size, -1 or a rising range"
    raise ArgumentError(cause, remedy=_EXAMPLE)
