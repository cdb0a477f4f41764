"""What the verifier reports, and how it names tasks and bytes."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

MOST_FINDINGS = 100


class Kind(StrEnum):
    """Causes come before their likely effects, and findings are listed in this order."""

    MALFORMED = "malformed"
    LIMIT = "limit"
    OUT_OF_RANGE = "out-of-range"
    READ_ONLY = "read-only"
    DEADLOCK = "deadlock"
    EVENT = "event"
    RACE = "race"
    OVERLAP = "overlap"
    UNWRITTEN = "unwritten"
    UNPROVEN = "unproven"


class Finding(NamedTuple):
    kind: Kind
    text: str
    tasks: tuple[int, ...]  # positions in the task list
    dims: Mapping[str, int]  # of a dynamic model: the first values at which it showed

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


class TooManyFindings(Exception):
    """Ends a verification that has said enough."""


class Findings:
    """Keeps one finding for each fault, however many paths and shapes meet it."""

    def __init__(self) -> None:
        self.dims: Mapping[str, int] = {}
        self._found: dict[object, Finding] = {}

    def any_of(self, *kinds: Kind) -> bool:
        return any(finding.kind in kinds for finding in self._found.values())

    def add(self, kind: Kind, text: str, *tasks: int, about: object = None) -> None:
        """`about` tells apart findings that name the same tasks, or none."""
        key = kind, frozenset(tasks), about or (None if tasks else text)
        self._found.setdefault(key, Finding(kind, text, tasks, self.dims))
        if len(self._found) >= MOST_FINDINGS:
            raise TooManyFindings

    def listed(self) -> tuple[Finding, ...]:
        """What a racing task sees depends on the order, so only its race is reported."""
        found = self._found.values()
        racing = {task for finding in found if finding.kind is Kind.RACE for task in finding.tasks}
        kept = (
            finding
            for finding in found
            if finding.kind not in (Kind.OVERLAP, Kind.UNWRITTEN)
            or racing.isdisjoint(finding.tasks[:1])
        )
        return tuple(sorted(kept, key=lambda finding: list(Kind).index(finding.kind)))
