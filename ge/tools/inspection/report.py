"""The facts of a model as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ge.dtypes import ValueKind
from ge.errors import describe_node, plain, quote
from ge.tools.inspection.summary import Facts
from ge.tools.text import counted, typed

_MARGIN, _WIDTH = 9, 100
_LISTED = 12  # entries of a list, unless all are asked for
_LISTED_SOURCES = 4
_FROM_DATA = "size#"


def report(facts: Facts, *, everything: bool = False, tensors: bool = False) -> str:
    limit = None if everything else _LISTED
    lines = [f"{quote(facts['file'])}: {facts['kind']}, {counted(facts['nodes'], 'node')}"]
    made_by = [
        f"{key} {plain(facts[key])}" for key in ("atc_version", "soc_version") if key in facts
    ]
    lines += _entry("vendor", [", ".join(made_by)] if made_by else [])
    for title, key in (("input", "inputs"), ("output", "outputs")):
        lines += _entry(title, [*map(_port, facts[key])])
    lines += _entry("ops", _tally(facts["op_types"]))
    plan = facts.get("compiled") or facts
    if "compile_error" in facts:
        lines += ["", "it does not compile:", *map(plain, facts["compile_error"].splitlines())]
    elif plan is not facts:
        lines += ["", f"compiled: {counted(plan['nodes'], 'node')}"]
        lines += _entry("ops", _tally(plan["op_types"]))
    if "tasks" in plan:
        lines += _plan(plan, limit)
    fused = [_fusion(op, None if everything else _LISTED_SOURCES) for op in plan.get("fused", ())]
    lines += _entry("fused", fused, limit)
    for title, names in plan.get("tensors", {}).items() if tensors else ():
        lines += _entry(title, [*map(quote, names)])
    return "\n".join(lines)


def _plan(plan: Facts, limit: int | None) -> Iterator[str]:
    yield from _entry("tasks", _tally(plan["tasks"]))
    yield from _entry("streams", [f"{plan['streams']:,}, with {counted(plan['events'], 'event')}"])
    yield from _entry("memory", [_memory(plan)])
    yield from _entry("weights", [counted(plan["weight_size"], "byte")])
    segments = [
        f"{index}: {counted(sum(segment['tasks'].values()), 'task')} on "
        f"{counted(segment['streams'], 'stream')}, {_memory(segment)}"
        for index, segment in enumerate(plan.get("segments", ()))
    ]
    yield from _entry("segments", segments, limit)
    yield from _entry("host", [*map(_node, plan.get("host_ops", ()))], limit)
    yield from _entry("AI_CPU", [*map(_node, plan["ai_cpu"])] or ["none"], limit)


def _entry(title: str, lines: Sequence[str], limit: int | None = None) -> Iterable[str]:
    shown = list(lines[:limit])
    if rest := len(lines) - len(shown):
        shown.append(f"and {rest:,} more, which --all lists")
    return (f"{'' if index else title:{_MARGIN}}{line}" for index, line in enumerate(shown))


def _tally(counts: Mapping[str, int]) -> list[str]:
    joined = ", ".join(f"{plain(name)}\0{count}" for name, count in counts.items())
    return [line.replace("\0", " ") for line in textwrap.wrap(joined, _WIDTH - _MARGIN)]


def _port(port: Facts) -> str:
    layout = "" if port["format"] == "ND" else f" {plain(port['format'])}"
    kind, item = ValueKind(port.get("kind", ValueKind.TENSOR)), port.get("item", port)
    return f"{quote(port['name'])} {kind.prefix}{typed(item['dtype'], item['shape'])}{layout}"


def _node(op: Facts) -> str:
    return describe_node(op["name"], op["type"]).removeprefix("node ")


def _fusion(op: Facts, limit: int | None) -> str:
    shown = op["sources"][:limit]
    rest = len(op["sources"]) - len(shown)
    return f"{_node(op)} from {', '.join(map(quote, shown))}{f' and {rest} more' if rest else ''}"


def _memory(plan: Facts) -> str:
    """The sizes that depend on the data can be dozens, and their names mean nothing to a reader."""
    sizes = plan["dims"]
    from_data = [name for name in sizes if name.startswith(_FROM_DATA) and sizes[name] == 1]
    dims = [f"{plain(name)}={size}" for name, size in sizes.items() if name not in from_data]
    if from_data:
        dims.append(f"{counted(len(from_data), 'size')} of 1 from the data")
    return counted(plan["memory_size"], "byte") + (f" at {', '.join(dims)}" if dims else "")
