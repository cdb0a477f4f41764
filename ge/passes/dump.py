"""Graphs as text, for people to read and to diff."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ge.errors import FileError, quote
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.base import Op

_MAX_SHOWN = 8  # elements of a constant


class Dumper:
    """Writes numbered files into a folder, after those that are already there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers: Iterator[int] | None = None

    def __call__(self, stage: str, graph: ComputeGraph) -> None:
        label = "-".join(re.sub(r"\W", "_", part, flags=re.A)[:60] for part in (graph.name, stage))
        text = format_graph(graph)
        try:
            if self._numbers is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._numbers = itertools.count(len(list(self._folder.glob("[0-9]*.txt"))))
            for number in self._numbers:
                try:
                    with open(
                        self._folder / f"{number:04}-{label}.txt", "x", encoding="utf-8"
                    ) as f:
                        f.write(text)
                    return
                except FileExistsError:
                    continue
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FileError(f"cannot dump to {quote(self._folder)}: {reason}") from None


def format_graph(graph: ComputeGraph) -> str:
    return "".join(f"{line}\n" for line in _lines(graph))


def _lines(graph: ComputeGraph) -> Iterator[str]:
    nodes = graph.nodes()
    numbers = {node: number for number, node in enumerate(nodes)}

    def reference(value: Value | None) -> str:
        if value is None:
            return "_"
        port = f".{value.port}" if len(value.producer.outputs) > 1 else ""
        return f"%{numbers[value.producer]}{port}"

    yield f"graph {quote(graph.name)} {{"
    for node in nodes:
        arguments = ", ".join([*map(reference, node.inputs), *_attributes(node)])
        line = f"  %{numbers[node]} = {node.op.type}({arguments})"
        if node.outputs:
            line += " -> " + ", ".join(str(value.type) for value in node.outputs)
        if node.control_inputs:
            line += " after " + ", ".join(f"%{numbers[other]}" for other in node.control_inputs)
        yield f"{line}  # {quote(node.name)}" if node.name else line
        for subgraph in node.subgraphs:
            yield from (f"    {inner}" for inner in _lines(subgraph))
    for natural in graph.guards:
        yield f"  require {natural.spelled_out()} >= 0"
    yield "}"


def _attributes(node: Node) -> list[str]:
    own = node.op.attrs if isinstance(node.op, Op) else {}
    return [f"{name}={_text(value)}" for name, value in (own | node.attrs).items()]


def _text(attribute: object) -> str:
    match attribute:
        case Op():
            inner = ", ".join(f"{name}={_text(value)}" for name, value in attribute.attrs.items())
            return f"{attribute.type}({inner})" if inner else attribute.type
        case tuple() | list():
            return f"[{', '.join(map(_text, attribute))}]"
        case np.ndarray():
            shown = ", ".join(map(str, attribute.flat[:_MAX_SHOWN]))
            more = ", ..." if attribute.size > _MAX_SHOWN else ""
            return f"[{shown}{more}]" if attribute.ndim else shown
        case str():
            return quote(attribute)
    return str(attribute)
