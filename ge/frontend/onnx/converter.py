"""What a converter is, and the tools that it works with.

A converter is a function `(b: OnnxBuilder, *inputs, **attributes)` that returns the node's
outputs. Its signature says what it understands: a node with any other input or attribute is
refused, so a later opset cannot change a result unnoticed.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ge import limits
from ge.errors import ModelError, UnsupportedError
from ge.frontend.onnx.guesses import Guesses
from ge.frontend.onnx.ratios import Ratios
from ge.ir.dims import Dim, Expr, symbols_in
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import TensorType
from ge.ops.base import Op
from ge.ops.builder import Builder
from ge.ops.checks import Checks
from ge.ops.compose.terms import Term
from ge.ops.sequences import SequenceConstruct, SequenceInsert, is_optional, is_sequence
from ge.ops.structure import Data, DimValues

OnValues = TypeVar("OnValues", bound=Callable[..., Value | Sequence[Value]])
OnTerms = TypeVar("OnTerms", bound=Callable[..., Term | Sequence[Term]])
Ints = Sequence[int]


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Value | Sequence[Value]]
    max_inputs: int
    attributes: frozenset[str]
    signature: inspect.FullArgSpec | None = None  # which stands in where an op type has no schema
    max_outputs: int = sys.maxsize  # a node that has more runs as its ONNX function body


CONVERTERS: dict[str, Converter] = {}


def _register(
    op_type: str,
    function: Callable[..., Any],
    signature: Callable[..., Any],
    max_outputs: int = sys.maxsize,
) -> None:
    spec = inspect.getfullargspec(signature)
    max_inputs = sys.maxsize if spec.varargs else len(spec.args) - 1
    CONVERTERS[op_type] = Converter(
        function, max_inputs, frozenset(spec.kwonlyargs), spec, max_outputs
    )


def converts(op_type: str) -> Callable[[OnValues], OnValues]:
    def register(function: OnValues) -> OnValues:
        _register(op_type, function, function)
        return function

    return register


def composes(op_type: str, max_outputs: int = sys.maxsize) -> Callable[[OnTerms], OnTerms]:
    """As `converts`, for a converter that is a formula, and so takes and returns terms."""

    def register(function: OnTerms) -> OnTerms:
        def convert(b: OnnxBuilder, *inputs: Value | None, **attrs: Any) -> list[Value]:
            result = function(b, *[x and Term(b, x) for x in inputs], **attrs)
            return [result.value] if isinstance(result, Term) else [y.value for y in result]

        _register(op_type, convert, function, max_outputs)
        return function

    return register


def custom_converter(op: type[Op]) -> Converter:
    """For an operator that the user has registered."""

    def convert(b: OnnxBuilder, /, *inputs: Value | None, **attrs: Any) -> Sequence[Value]:
        return b.apply(op(**attrs), inputs)

    return Converter(convert, sys.maxsize, frozenset(op._schema))


class UnknownValueError(UnsupportedError):
    """A tensor decides a shape, but the compiler does not know its elements."""

    def __init__(self, what: str, value: Value) -> None:
        verb = "are" if what.endswith("s") and not what.endswith("axis") else "is"
        super().__init__(f"{what} {verb} only known at run time")
        self.value = value


class DynamicDimError(UnsupportedError):
    """A number must be known at compile time, but is a dynamic dim."""

    def __init__(self, what: str, dim: Expr) -> None:
        super().__init__(f"{what} is the dynamic dim {dim}; fix it with input_shapes")
        self.dim = dim


class Levels(NamedTuple):
    """Integers as they were before their cast."""

    floats: Term
    offset: int = 0  # what the integers are larger by
    unrounded: tuple[Term, Value] | None = None  # what was rounded, and the zero point then added


class Quantized(NamedTuple):
    """Stands for (x - zero) * scale, which all broadcast."""

    x: Term
    zero: Term | None = None
    scale: Term | None = None


class Blocks(NamedTuple):
    """The operands of a dequantiser that has a scale for each block along one axis."""

    levels: Term
    scale: Term
    zero: Term | None
    axis: int
    size: int
    transposed: bool = False  # whether the matrix that they give was then transposed


class OnnxBuilder(Builder):
    """A builder that also knows the ONNX node being converted, and the graphs around its own."""

    def __init__(
        self,
        graph: ComputeGraph,
        outer: OnnxBuilder | None = None,
        arguments: list[Value] | None = None,
        guesses: Guesses | None = None,
    ) -> None:
        super().__init__(graph)
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        limits.SUBGRAPH_DEPTH.check(self.depth, "the model")
        self.arguments = [] if arguments is None else arguments  # of the node that owns the graph
        self.name = outer.name if outer else ""
        self.opset = 0
        self.wanted: list[bool] = []  # for each output of the node, whether it has a name
        self.checks = Checks()  # conditions of the node that none of its operators states
        self.copies: int = outer.copies if outer else 1  # that unrolled loops make of the node
        self.levels: dict[Value, Levels] = {}  # of the tensors that this graph has quantised
        self.dequantized: dict[Value, Quantized] = {}  # what these tensors were made from
        self.blocked: dict[Value, Blocks] = {}  # the same, where a scale is for a block
        # For a table that was unpacked: decodes only the rows that a function picks of its bytes.
        self.packed: dict[Value, Callable[[Callable[[Term], Term]], Term]] = {}
        self.retries: int = outer.retries if outer else 0  # owners that convert it a second time
        self.symbols: set[str] = outer.symbols if outer else set()  # of the whole model
        self.guesses: Guesses = outer.guesses if outer else guesses or Guesses()
        self.reads: dict[object, tuple[Dim, ...]] = {}  # the symbols of elements, once read
        self.deciders: dict[str, Value] = outer.deciders if outer else {}  # of those symbols
        self._ratios = Ratios(self, self.guesses.caution)
        self._adopted: dict[Value, Value] = {}

    def apply(self, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
        require_tensors(inputs)
        return self._ratios.follow(op, inputs, super().apply(op, inputs))

    def data(self, name: str, index: int, type: TensorType) -> Value:
        self.symbols.update(*map(symbols_in, type.shape))
        return super().data(name, index, type)

    def drop_unused_sequences(self, results: Sequence[Value]) -> None:
        """Those whose items were all taken at compile time would still bring in the host."""
        for node in reversed(self.graph.nodes_of(SequenceConstruct, SequenceInsert)):
            cannot_fail = isinstance(node.op, SequenceConstruct) or _appends(node)
            if cannot_fail and not (node.output.uses or node.output in results):
                self.graph.remove(node)

    def adopt(self, value: Value) -> Value:
        """A value of this graph or of one around it, as a value of this graph."""
        if self.outer is None or value.producer in self.graph:
            return value
        if value not in self._adopted:
            if value.const is not None:
                inner = self.const(value.const)
            elif value.known is not None:
                inner = self.dims(value.known, value.dtype)
            elif (items := listed_items(value)) is not None:
                items = [*map(self.adopt, items)]
                inner = self.graph.add(self.name, SequenceConstruct(), items, [value.type]).output
            else:
                self.arguments.append(self.outer.adopt(value))
                inner = self.data(value.name, len(self.arguments) - 1, value.type)
            self._adopted[value] = inner
        return self._adopted[value]

    def outer_values(self) -> dict[Value, Value]:
        """What each adopted value stands for."""
        return {inner: outer for outer, inner in self._adopted.items()}

    def read_for(self, *dims: Dim) -> list[Value]:
        """The tensors whose elements decide these dims."""
        names = (name for dim in dims for name in symbols_in(dim))
        return [self.deciders[name] for name in names if name in self.deciders]

    def inputs_behind(self, *values: Value) -> tuple[set[str], set[str]]:
        """The model's inputs, and the symbols, that the elements of these values come from."""
        names: set[str] = set()
        symbols: set[str] = set()
        seen, pending = {*values}, [*values]
        outer_values = self.outer_values()
        while pending:
            value = pending.pop()
            if value.producer not in self.graph:
                if self.outer:
                    outer_names, outer_symbols = self.outer.inputs_behind(value)
                    names, symbols = names | outer_names, symbols | outer_symbols
                continue
            if isinstance(value.producer.op, Data) and self.outer is None:
                names.add(value.producer.name)
            sources = [outer_values[value]] if value in outer_values else value.producer.operands
            if isinstance(op := value.producer.op, DimValues):
                sources = self.read_for(*op.values)
                symbols.update(*map(symbols_in, op.values))
            pending += set(sources) - seen
            seen.update(sources)
        return names, symbols

    def scalar(self, number: Any, like: Value) -> Value:
        return Term(self, like).like(number).value


def listed_items(sequence: Value) -> list[Value] | None:
    """The items of a sequence, if the compiler knows which they are."""
    node, last = sequence.producer, []
    while _appends(node):
        before, item = node.operands
        node = before.producer
        last.append(item)
    return [*node.operands, *reversed(last)] if isinstance(node.op, SequenceConstruct) else None


def _appends(node: Node) -> bool:
    return isinstance(node.op, SequenceInsert) and node.inputs[2] is None


def require_tensors(values: Sequence[Value | None]) -> None:
    for value in values:
        if value is not None and is_sequence(value.type):
            what = "an optional value" if is_optional(value.type) else "a sequence"
            raise ModelError(f"it needs a tensor, but gets {what}")


Source = Term | Value | Ints | None


def known_dims(source: Source, what: str) -> list[Dim]:
    """An integer list that the compiler must know, from an input or an attribute."""
    if source is None:
        raise ModelError(f"{what} is missing")
    if isinstance(source, Term):
        source = source.value
    if not isinstance(source, Value):
        return list(source)
    if source.dtype.kind not in "iu":
        raise ModelError(f"{what} must be integers, not {source.dtype}")
    if source.type.size == 0:
        return []
    if source.known is None:
        raise UnknownValueError(what, source)
    limits.LIST_ITEMS.check(source.known.size, what)
    return list(source.known.ravel().tolist())


def known_dim(source: Source, what: str) -> Dim:
    if len(values := known_dims(source, what)) != 1:
        raise ModelError(f"{what} must be one number, not {len(values)}")
    return values[0]


def known_ints(source: Source, what: str) -> list[int]:
    return [static(dim, what) for dim in known_dims(source, what)]


def known_int(source: Source, what: str) -> int:
    return static(known_dim(source, what), what)


def known_array(source: Term | Value, what: str) -> np.ndarray[Any, Any]:
    value = source.value if isinstance(source, Term) else source
    if value.const is None:
        raise UnknownValueError(what, value)
    return value.const


def static(dim: Dim, what: str) -> int:
    if isinstance(dim, Expr):
        raise DynamicDimError(what, dim)
    return dim
