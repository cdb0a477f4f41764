"""Settles the shapes of a model's inputs, from its declarations and the flags.

Every geared or ranged dim becomes a symbol, so the model is compiled once for all its sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ge.compat.atc import syntax
from ge.compat.atc.flags import Flags, warn
from ge.compat.atc.sources import Declared
from ge.compat.atc.syntax import ANY_SIZE, Span
from ge.errors import ArgumentError, GeError, quote
from ge.ir.dims import MAX_SYMBOL, Dim, Expr, Shape, broadcast_parts, symbol
from ge.ir.graph import ComputeGraph

GearKind = Literal["", "batch", "image_size", "dims"]
Spans = dict[str, tuple[Span, ...]]

MIN_GEARS, MAX_GEARS = 2, 100
_GEAR_FLAGS: dict[str, GearKind] = {
    "dynamic_batch_size": "batch",
    "dynamic_image_size": "image_size",
    "dynamic_dims": "dims",
}
_GEAR_SYMBOLS = {"batch": ["batch"], "image_size": ["height", "width"]}
_PLACEHOLDERS = ("", "?", "-1", "None")  # what exporters write for a dim without a name


@dataclass
class InputShapes:
    shapes: dict[str, Shape]  # in the order of --input_shape, and then in the model's
    spans: Spans = field(default_factory=dict)  # of the inputs that are dynamic without gears
    gear_kind: GearKind = ""
    gear_symbols: list[str] = field(default_factory=list)  # one for each value of a gear
    gears: list[tuple[int, ...]] = field(default_factory=list)

    def at_gear(self, gear: tuple[int, ...]) -> dict[str, int]:
        return dict(zip(self.gear_symbols, gear, strict=True))


def settle_shapes(flags: Flags, declared: Mapping[str, Declared]) -> InputShapes:
    with flags.reading("input_shape") as text:
        spans = _checked(syntax.parse_shapes(text), declared)
    with flags.reading("input_shape_range") as text:
        spans |= _checked(syntax.parse_ranges(text, list(declared)), declared)
    geared = [name for name in _GEAR_FLAGS if name in flags]
    if len(geared) > 1:
        raise ArgumentError(f"--{geared[0]} and --{geared[1]} exclude each other")
    if not geared:
        return _with_ranges(spans, declared)
    with flags.reading(geared[0]) as text:
        return _with_gears(_GEAR_FLAGS[geared[0]], text, spans, declared)


def _checked(spans: Spans, declared: Mapping[str, Declared]) -> Spans:
    for name, given in spans.items():
        if name not in declared:
            known = ", ".join(map(quote, declared))
            raise ArgumentError(f"it names {quote(name)}, but the model's inputs are {known}")
        if (own := declared[name]) is not None and len(own) != len(given):
            raise ArgumentError(f"it gives {len(given)} dims for {quote(name)}, which is {[*own]}")
        if any(max(span) > MAX_SYMBOL for span in given):
            raise ArgumentError(f"a dim of {quote(name)} is larger than {MAX_SYMBOL}")
    return spans


def _name_of(entry: Dim | str | None) -> str:
    return entry if isinstance(entry, str) and entry not in _PLACEHOLDERS else ""


def _add_unmentioned(shapes: dict[str, Shape], declared: Mapping[str, Declared]) -> list[str]:
    """A named dim takes what the flags made of it in another input. Gives those left dynamic."""
    settled: dict[str, Dim] = {}
    for name, shape in shapes.items():
        for entry, dim in zip(declared[name] or (), shape, strict=False):
            settled.setdefault(_name_of(entry), dim)
    settled.pop("", None)
    dynamic: dict[str, None] = {}

    def dim_of(name: str, axis: int, entry: Dim | str | None) -> Dim:
        if isinstance(entry, int) and entry >= 0:
            return entry
        if _name_of(entry) not in settled:
            dynamic[name] = None
        return settled.get(_name_of(entry), symbol(_name_of(entry) or f"{name}.{axis}"))

    for name, own in declared.items():
        if name not in shapes:
            if own is None:
                cause = f"the model does not give the shape of {quote(name)}"
                raise ArgumentError(cause, remedy="give it in --input_shape")
            shapes[name] = tuple(dim_of(name, *item) for item in enumerate(own))
    return list(dynamic)


def _with_ranges(spans: Spans, declared: Mapping[str, Declared]) -> InputShapes:
    """Each ranged axis starts free of the others, as on a card, whatever the model calls it."""
    shapes = {
        name: tuple(s.low if s.is_fixed else symbol(f"{name}.{a}") for a, s in enumerate(given))
        for name, given in spans.items()
    }
    by_dim = {d: s for name in spans for d, s in zip(shapes[name], spans[name], strict=True)}
    for name in _add_unmentioned(shapes, declared):
        warn(f"the input {quote(name)} stays dynamic, since --input_shape does not give its size")
    every = {
        name: tuple(Span(d, d) if isinstance(d, int) else by_dim.get(d, ANY_SIZE) for d in shape)
        for name, shape in shapes.items()
    }
    return InputShapes(shapes, {n: s for n, s in every.items() if not all(x.is_fixed for x in s)})


def join_dims(
    inputs: InputShapes,
    declared: Mapping[str, Declared],
    lower: Callable[[Mapping[str, Shape]], ComputeGraph],
) -> None:
    """Make ranged dims one where they share a name and a range, and the model broadcasts them.

    That lets attention be fused. The name alone proves nothing, as exporters reuse names.
    """
    labels = {
        dim: (_name_of(entry), span)
        for name, spans in inputs.spans.items()
        for dim, entry, span in zip(inputs.shapes[name], declared[name] or (), spans, strict=False)
        if isinstance(dim, Expr) and _name_of(entry)
    }
    if len(set(labels.values())) == len(labels):
        return
    try:
        graph = lower(inputs.shapes)
    except GeError:  # the compilation meets it again, and reports it
        return
    used = dict.fromkeys(dim for node in graph.nodes() for y in node.outputs for dim in y.shape)
    graph.clear()
    joined: dict[Dim, Dim] = {dim: dim for dim in labels}
    for parts in map(broadcast_parts, used):
        firsts: dict[object, Dim] = {}
        for b in (x for x in labels if x in parts):
            a = firsts.setdefault(labels[b], b)
            if joined[a] != joined[b]:
                joined |= {dim: joined[a] for dim in joined if joined[dim] == joined[b]}
    for name, shape in inputs.shapes.items():
        inputs.shapes[name] = tuple(joined.get(dim, dim) for dim in shape)


def _with_gears(
    kind: GearKind, text: str, spans: Spans, declared: Mapping[str, Declared]
) -> InputShapes:
    if any(not (span.is_fixed or span == ANY_SIZE) for given in spans.values() for span in given):
        raise ArgumentError("gears and shape ranges exclude each other")
    marks = {
        name: [a for a, s in enumerate(given) if s == ANY_SIZE] for name, given in spans.items()
    }
    labels = [f"{name}.{axis}" for name, axes in marks.items() for axis in axes]
    if not labels:
        raise ArgumentError("no dim is geared", remedy="write -1 for it in --input_shape")
    symbols = _GEAR_SYMBOLS.get(kind, labels)
    gears = _parse_gears(kind, text, len(symbols))
    if kind == "dims":  # dims that agree in every gear are one, which helps the compiler
        columns = list(zip(*gears, strict=True))
        symbols = [labels[columns.index(column)] for column in columns]

    shapes: dict[str, Shape] = {}
    pending: Iterator[str] = iter(symbols)
    for name, given in spans.items():
        if kind != "dims":
            if len(marks[name]) not in (0, len(symbols)):
                wanted = f"one for the {' and one for the '.join(symbols)}"
                raise ArgumentError(f"the shape of {quote(name)} must have -1 only as {wanted}")
            pending = iter(symbols)
        shapes[name] = tuple(s.low if s.is_fixed else symbol(next(pending)) for s in given)
    for name in _add_unmentioned(shapes, declared):
        cause = f"the input {quote(name)} has a dynamic dim that no gear sets"
        raise ArgumentError(cause, remedy="give its shape in --input_shape")
    return InputShapes(shapes, {}, kind, symbols, gears)


def _parse_gears(kind: GearKind, text: str, count: int) -> list[tuple[int, ...]]:
    gears = list(map(syntax.parse_numbers, syntax.split(text, ";")))
    if kind == "batch":
        gears = [(size,) for sizes in gears for size in sizes]
    least = 0 if kind == "dims" else 1  # an empty cache of keys and values is a usual first gear
    for index, gear in enumerate(gears[: MAX_GEARS + 1]):
        shown = ",".join(map(str, gear))
        if len(gear) != count:
            cause = f"the gear {quote(shown)} has {len(gear)} values, but {count} are needed"
            raise ArgumentError(cause, remedy="separate gears with ; and quote the whole value")
        if not all(least <= size <= MAX_SYMBOL for size in gear):
            raise ArgumentError(f"the gear {shown} is not within {least} to {MAX_SYMBOL}")
        if gear in gears[:index]:
            raise ArgumentError(f"the gear {shown} is given twice")
    if not MIN_GEARS <= len(gears) <= MAX_GEARS:
        raise ArgumentError(f"there must be {MIN_GEARS} to {MAX_GEARS} gears, not {len(gears)}")
    return gears
