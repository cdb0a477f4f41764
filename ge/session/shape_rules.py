"""Input shape ranges and multi-batch gears.

Upstream compiles a branch for each gear. Here a graph compiles once, for symbolic dims, and a
range or a list of gears is only a guard on them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ge.errors import ArgumentError, ShapeError, quote
from ge.frontend.graphs import Graph
from ge.frontend.graphs.attributes import ShapeSpec
from ge.ir import dims
from ge.ir.dims import Dim, Expr
from ge.ir.graph import ComputeGraph, Guard
from ge.ir.types import TensorType
from ge.session.options import Options

RANGES = "ge.exec.dataInputsShapeRange"
_MODE = "ge.exec.dynamicGraphExecuteMode"
_SHAPES = "ge.inputShape"
_GEAR_KEYS = ("ge.dynamicDims", "ge.dynamicBatchSize", "ge.dynamicImageSize")
_MAX_GEARS = 100
_NUMBER = r"\d{1,10}"


class Range(NamedTuple):
    input: str
    axis: int
    low: int
    high: int


class ShapeRules(NamedTuple):
    shapes: Mapping[str, ShapeSpec]  # these replace the declared ones
    ranges: Sequence[Range] = ()
    geared: Sequence[tuple[str, int]] = ()  # input and axis
    gears: Sequence[tuple[int, ...]] = ()  # each has a size for every geared axis

    def guard(self, graph: ComputeGraph, types: Mapping[str, TensorType]) -> None:
        """These guards go first, since their messages tell the user the most."""
        guards: list[tuple[Dim, Guard]] = []
        for name, axis, low, high in self.ranges:
            dim = types[name].shape[axis]
            guard = Guard(f"input {quote(name)}", f"dim {axis} must be from {low} to {high}")
            guards += (dim - low, guard), (high - dim, guard)
        if self.gears:
            sizes = [types[name].shape[axis] for name, axis in self.geared]
            guards.append((sum(_is_gear(sizes, gear) for gear in self.gears) - 1, self._gears()))
        for natural, guard in guards:
            if isinstance(natural, int) and natural < 0:
                raise ShapeError(guard.cause, where=guard.where)
        dynamic = {natural: guard for natural, guard in guards if isinstance(natural, Expr)}
        graph.guards = dynamic | {k: v for k, v in graph.guards.items() if k not in dynamic}

    def _gears(self) -> Guard:
        names = ", ".join(map(quote, dict.fromkeys(name for name, _ in self.geared)))
        axes = ", ".join(f"dim {axis} of {quote(name)}" for name, axis in self.geared)
        allowed = ", ".join(str(gear if len(gear) > 1 else gear[0]) for gear in self.gears)
        return Guard(f"input {names}", f"{axes} must be one of the gears {allowed}")


def _is_gear(sizes: Sequence[Dim], gear: Sequence[int]) -> Dim:
    """1 or 0. It avoids min and max, whose simplification is slow for many gears."""
    return dims.floor_div(1, 1 + sum((a - b) * (a - b) for a, b in zip(sizes, gear, strict=True)))


def shape_rules(graph: Graph, options: Options) -> ShapeRules:
    ranges, gear_keys = options.get(RANGES), [key for key in _GEAR_KEYS if options.get(key)]
    if bool(ranges) != (options.get(_MODE) == "dynamic_execute"):
        raise ArgumentError(f"{RANGES} and {_MODE}=dynamic_execute need each other")
    if len(gear_keys) + bool(ranges) > 1:
        raise ArgumentError(f"only one of {', '.join((RANGES, *_GEAR_KEYS))} may be set")
    if ranges:
        return _parse_ranges(graph, ranges)
    shapes = _parse_shapes(options.get(_SHAPES, ""))
    return _parse_gears(shapes, gear_keys[0], options) if gear_keys else ShapeRules(shapes)


def _malformed(key: str, text: str, example: str) -> ArgumentError:
    return ArgumentError(f"the option {key} is {quote(text)}", remedy=f"write it as in {example}")


def _parse_ranges(graph: Graph, text: str) -> ShapeRules:
    compact, entry = "".join(text.split()), rf"(-1|{_NUMBER}(~(-1|{_NUMBER}))?)"
    bracket = rf"\[({entry}(,{entry})*)?\]"
    if not re.fullmatch(rf"{bracket}(,{bracket})*", compact):
        raise _malformed(RANGES, text, "[1~20,3,-1],[]")
    brackets = re.findall(r"\[(.*?)\]", compact)
    if len(brackets) != len(graph.inputs):
        raise ArgumentError(f"{RANGES} has {len(brackets)} brackets for {len(graph.inputs)} inputs")
    shapes, ranges = {}, []
    for (name, tensor), listed in zip(graph.inputs.items(), brackets, strict=True):
        bounds = [_bounds(item) for item in listed.split(",") if item]
        for axis, (declared, (low, high)) in enumerate(
            zip(tensor.shape or (), bounds, strict=False)
        ):
            if isinstance(declared, int) and not low <= declared <= high:
                cause = f"dim {axis} is declared as {declared}, outside its range {low} to {high}"
                raise ShapeError(cause, where=f"input {quote(name)}")
        shapes[name] = tuple(low if low == high else None for low, high in bounds)
        ranges += [Range(name, axis, *pair) for axis, pair in enumerate(bounds)]
    return ShapeRules(shapes, ranges)


def _bounds(text: str) -> tuple[int, int]:
    first, *rest = map(int, text.split("~"))
    last = rest[0] if rest else first
    low, high = max(first, 0), dims.MAX_SYMBOL if last == -1 else last
    if low > high:
        raise ArgumentError(f"the range {text} in {RANGES} is empty")
    return low, high


def _parse_shapes(text: str) -> dict[str, ShapeSpec]:
    shapes: dict[str, ShapeSpec] = {}
    for item in filter(str.strip, text.split(";")):
        name, _, listed = (part.strip() for part in item.rpartition(":"))
        sizes = [size.strip() for size in listed.split(",")] if listed else []
        if not name or name in shapes or not all(re.fullmatch(f"-1|{_NUMBER}", s) for s in sizes):
            raise _malformed(_SHAPES, text, "x:-1,3;y:-1,4")
        shapes[name] = tuple(None if size == "-1" else int(size) for size in sizes)
    return shapes


def _parse_gears(shapes: Mapping[str, ShapeSpec], key: str, options: Options) -> ShapeRules:
    """A batch size serves every -1, and an image size every pair of them."""
    geared = [(name, i) for name, shape in shapes.items() for i, n in enumerate(shape) if n is None]
    if not geared:
        raise ArgumentError(f"{key} needs {_SHAPES}, with -1 for each dim that it sets")
    text = "".join(options[key].split()).rstrip(";,")
    width = {"ge.dynamicBatchSize": 1, "ge.dynamicImageSize": 2}.get(key, len(geared))
    rows = [row.split(",") for row in (text.replace(",", ";") if width == 1 else text).split(";")]
    if not all(re.fullmatch(_NUMBER, size) and int(size) for row in rows for size in row):
        raise _malformed(key, options[key], "1,16;2,16;4,32")
    if any(len(row) != width for row in rows) or len(geared) % width:
        raise ArgumentError(f"the gears of {key} do not match the {len(geared)} -1s of {_SHAPES}")
    gears = list(dict.fromkeys(tuple(map(int, row)) * (len(geared) // width) for row in rows))
    if len(gears) > _MAX_GEARS:
        raise ArgumentError(f"{key} has {len(gears)} gears, but may have at most {_MAX_GEARS}")
    return ShapeRules(shapes, (), geared, gears)
