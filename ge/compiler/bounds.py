"""The most that each output can hold, which programs allocate before any run tells the shape."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ge.ir.dims import Atom, Dim, Kind, minimum, new_atoms, product, symbols_in, terms_of
from ge.ir.graph import ComputeGraph, Node
from ge.model.interface import Dims
from ge.ops.control import results
from ge.ops.host import HostOp, NonMaxSuppressionV6, NonZero, UniqueRows
from ge.ops.sequences import is_sequence

Range = tuple[int, int]  # the lowest and the highest value

HUGE = 1 << 256  # stands for no bound, and stays above every real one when it is divided
_MOST_BYTES = 1 << 30  # a looser bound is of less use than none


class Bounds(NamedTuple):
    sizes: tuple[int, ...] = ()  # of each output in bytes, or 0 without a bound
    shapes: tuple[tuple[Dims, ...], ...] = ()  # of each output, for each case


def output_bounds(graph: ComputeGraph, cases: Iterable[Mapping[str, Range]]) -> Bounds:
    """Each case gives the ranges of the inputs' symbols."""
    outputs = results(graph)
    sizes, shapes = [0] * len(outputs), []
    for case in cases:
        ranges = _Ranges(case)
        for node in graph.nodes():
            if isinstance(node.op, HostOp) and (most := _most_found(node)) is not None:
                (name,) = symbols_in(*node.op.fresh)
                ranges.symbols[name] = 0, ranges.of(most)[1]
        row = []
        for index, y in enumerate(outputs):
            spans = [(0, HUGE) if is_sequence(y.type) else ranges.of(dim) for dim in y.shape]
            size = math.prod(max(high, 0) for _, high in spans) * y.dtype.itemsize
            sizes[index] = max(sizes[index], size)
            row.append(_holding_shape(spans) if 0 < size <= _MOST_BYTES else (-1,) * y.rank)
        shapes.append(tuple(row))
    return Bounds(tuple(size if size <= _MOST_BYTES else 0 for size in sizes), tuple(shapes))


def _holding_shape(spans: list[Range]) -> Dims:
    """Only the outermost dim above 1 may be rounded up: a result is then the start of the whole."""
    outer = next((axis for axis, (_, high) in enumerate(spans) if high > 1), len(spans))
    if all(low == high for low, high in spans[outer + 1 :]):
        return tuple(high for _, high in spans)
    return tuple(high if low == high else -1 for low, high in spans)


def _most_found(node: Node) -> Dim | None:
    """For an operator that searches its input, how much it can find."""
    match node.op:
        case NonZero():
            return product(node.operands[0].shape)
        case UniqueRows():
            return node.operands[0].shape[0]
        case NonMaxSuppressionV6():
            _, scores, most, *_ = node.operands
            images, classes, boxes = scores.shape
            kept = boxes if most.const is None else minimum(boxes, node.op.most_kept(most.const))
            return images * classes * kept
    return None


class _Ranges:
    """Interval arithmetic on dims."""

    def __init__(self, symbols: Mapping[str, Range]) -> None:
        self.symbols = dict(symbols)
        self._atoms: dict[Atom, Range] = {}

    def of(self, dim: Dim) -> Range:
        for atom in new_atoms(dim, self._atoms):
            self._atoms[atom] = self._of_atom(atom)
        low = high = 0
        for atoms, coefficient in terms_of(dim).items():
            term = coefficient, coefficient
            for atom in atoms:
                term = _span([a * b for a in term for b in self._atoms[atom]])
            low, high = low + term[0], high + term[1]
        return low, high

    def _of_atom(self, atom: Atom) -> Range:
        if atom.kind is Kind.SYMBOL:
            return self.symbols.get(atom.name, (0, HUGE))
        args = [self.of(arg) for arg in atom.args]
        lows, highs = zip(*args, strict=True)
        match atom.kind:
            case Kind.MIN:
                return min(lows), min(highs)
            case Kind.MAX:
                return max(lows), max(highs)
            case Kind.FLOOR_DIV if lows[1] > 0:
                return _span([a // b for a in args[0] for b in args[1]])
            case Kind.FLOOR_DIV:
                most = max(map(abs, args[0]))
                return -most if min(lows) < 0 else 0, most
        return min(lows), max(highs)  # a broadcast is one of its operands, as is a group


def _span(values: list[int]) -> Range:
    return min(values), max(values)
