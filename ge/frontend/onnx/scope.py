"""Converts the nodes of one graph, subgraph or function body.

An unsupported node does not stop the walk. It is noted, its outputs are lost or replaced by
stand-ins, and the walk goes on, so that one error lists every such node.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from ge.errors import GeError, ModelError, ShapeError, UnsupportedError, describe_node, plain, quote
from ge.frontend.onnx import functions, inputs, nodes, reader, signatures
from ge.frontend.onnx.converter import (
    CONVERTERS,
    Converter,
    DynamicDimError,
    OnnxBuilder,
    UnknownValueError,
    custom_converter,
    require_tensors,
)
from ge.frontend.onnx.guesses import Fit, Guesses
from ge.frontend.onnx.nodes import SourceNode
from ge.frontend.onnx.reader import text
from ge.frontend.onnx.refusals import REFUSED, reason_for
from ge.ir.dims import symbols_in
from ge.ir.graph import Value
from ge.ir.types import TensorType
from ge.ops.custom import find_custom

MIN_OPSET = 7  # in an earlier one, only operators that had not changed by then are accepted

# Engines disagree on whether these are set when they are neither 0 nor 1.
_FLAGS = frozenset(
    {
        *("align_corners", "allowzero", "antialias", "ceil_mode", "count_include_pad", "exclusive"),
        *("exclude_outside", "fmod", "interleaved", "is_causal", "keepdims", "largest", "layout"),
        *("noop_with_empty_axes", "periodic", "reverse", "select_last_index", "storage_order"),
    }
)
_UNOFFICIAL_FLAGS = "causal", "do_rotary", "interleaved", "rotary_interleaved", "unidirectional"
# ONNX Runtime's tools write these into the default domain, whatever the opset.
_UNOFFICIAL = "LayerNormalization", "SimplifiedLayerNormalization"
_TAKE_SEQUENCES = {
    *("Identity", "Loop", "Optional", "OptionalGetElement", "OptionalHasElement"),
    *("ConcatFromSequence", "SequenceAt", "SequenceErase", "SequenceInsert"),
    *("SequenceLength", "SequenceMap"),
}


def _check_flags(attrs: Iterable[tuple[str, object]], flags: Container[str]) -> None:
    for name, value in attrs:
        if name in flags and value not in (0, 1):
            raise ModelError(f"the attribute {name} is {value}, but must be 0 or 1")


class _Lost(Exception):
    """A value cannot be computed because of a node that has already been refused."""


class _Call(NamedTuple):
    """A converter with the attributes of a node that has passed every check."""

    function: Callable[..., Value | Sequence[Value]]
    attrs: dict[str, Any]
    wanted: list[bool]


@dataclass
class Reading:
    """What all the scopes of one model share."""

    model: onnx.ModelProto
    path: Path | None
    guesses: Guesses
    input_types: dict[str, TensorType] = field(default_factory=dict)
    refusals: dict[str, None] = field(default_factory=dict)  # an ordered set
    deciding_inputs: set[str] = field(default_factory=set)  # whose values decide a shape
    deciding_dims: set[str] = field(default_factory=set)  # of inputs, which must be fixed
    curable: set[str] = field(default_factory=set)  # the refusals that those values may lift
    read_at_top: set[Value] = field(default_factory=set)  # outside subgraphs, if only for a shape

    def __post_init__(self) -> None:
        self.functions = functions.LocalFunctions(self.model)

    @cached_property
    def inferred(self) -> dict[str, onnx.ValueInfoProto]:
        try:
            graph = onnx.shape_inference.infer_shapes(self.model).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            graph = self.model.graph
        return {text(info.name): info for info in (*graph.value_info, *graph.output)}


@dataclass(frozen=True)
class Body:
    """A graph attribute, with the scope whose values it may read."""

    graph: onnx.GraphProto
    scope: Scope

    @property
    def node_count(self) -> int:
        return 1 + sum(1 for _ in nodes.all_nodes(self.graph.node))

    def __call__(self, b: OnnxBuilder, arguments: Sequence[Value] = ()) -> list[Value]:
        """Add its nodes to a builder: that of its owner, or that of a new subgraph."""
        outer = self.scope
        scope = Scope(outer.reading, b, outer.opsets, outer, outer.prefix, outer.stands_for)
        saved = b.name, b.opset, b.wanted
        scope.add_initializers(self.graph)
        names = [text(info.name) for info in self.graph.input]
        if len(names) < len(arguments) or not scope.values.keys() >= set(names[len(arguments) :]):
            raise ModelError(f"its subgraph has {len(names)} inputs, not {len(arguments)}")
        scope.values.update(zip(names, arguments, strict=False))
        scope.add_nodes(self.graph.node)
        b.name, b.opset, b.wanted = saved
        return scope.results(text(output.name) for output in self.graph.output)


class Branch(NamedTuple):
    builder: OnnxBuilder
    results: list[Value]


def convert_branches(
    bodies: Sequence[Body], new_builder: Callable[[], OnnxBuilder]
) -> list[Fit[Branch] | ShapeError]:
    """Each body in a graph of its own, or why it cannot run. One's refusal hides no other's."""

    def convert(body: Body) -> Branch:
        builder = new_builder()
        return Branch(builder, body(builder))

    results: list[Fit[Branch] | ShapeError] = []
    for body in bodies:
        try:
            with suppress(_Lost):
                results.append(body.scope.reading.guesses.until_it_fits(partial(convert, body)))
        except ShapeError as error:
            results.append(error)
    if len(results) < len(bodies):
        raise _Lost
    return results


class Scope:
    def __init__(
        self,
        reading: Reading,
        builder: OnnxBuilder,
        opsets: Mapping[str, int],
        outer: Scope | None = None,
        prefix: str = "",
        stands_for: tuple[str, str] | None = None,
    ) -> None:
        """`stands_for` is the name and type of a user's node, when ONNX supplies these nodes."""
        self.reading, self.builder, self.opsets, self.outer = reading, builder, opsets, outer
        self.prefix, self.stands_for = prefix, stands_for
        self.values: dict[str, Value | None] = {}  # None: lost to an unsupported node
        self._guessed: set[str] = set()  # values that follow from a stand-in
        self._calls: dict[Hashable, _Call] = {}  # by the form of a node, which is checked once
        newest = onnx.defs.onnx_opset_version()
        if not 1 <= (opset := opsets.get("", newest)) <= newest:
            raise UnsupportedError(
                f"the model uses opset {opset}, but the newest known is {newest}",
                remedy="convert it with onnx.version_converter, or upgrade onnx",
            )
        self._checker = onnx.checker.C.CheckerContext()
        self._checker.ir_version = onnx.IR_VERSION
        self._checker.opset_imports = {
            **{domain: version for domain, version in opsets.items() if 0 <= version < 2**31},
            "ai.onnx": opset,
        }

    def add_initializers(self, graph: onnx.GraphProto) -> None:
        tensors: Iterable[tuple[str, Any, Any]] = chain(
            ((t.name, t, reader.read_tensor) for t in graph.initializer),
            ((t.values.name, t, reader.read_sparse_tensor) for t in graph.sparse_initializer),
        )
        for name, tensor, read in tensors:
            self.builder.name = name = text(name)
            try:
                self.values[name] = value = self.builder.const(read(tensor, self.reading.path))
                value.name = name
            except UnsupportedError as error:
                self.refuse(describe_node(name, "initializer"), error)
                self.values[name] = None
            except GeError as error:
                raise error.at(f"initializer {quote(name)}") from None

    def add_nodes(self, protos: Iterable[onnx.NodeProto]) -> None:
        for node in nodes.in_order(protos, self._owner):
            self._add_node(node)

    def results(self, names: Iterable[str]) -> list[Value]:
        found = []
        for name in names:
            if self._owner(name) is None:
                raise ModelError(f"nothing computes the output {quote(name)}")
            found.append(self._read(name))
        return found

    def refuse(self, where: str, error: UnsupportedError) -> None:
        reading, cause = self.reading, error.cause
        names, symbols = self._causes(error)
        if names:
            reading.deciding_inputs |= names
            cause += f", from the values of {', '.join(map(quote, sorted(names)))}"
        else:
            reading.deciding_dims |= symbols
        reading.refusals[line := f"{where}: {cause}"] = None
        if names or symbols:
            reading.curable.add(line)

    def _causes(self, error: UnsupportedError) -> tuple[set[str], set[str]]:
        """The inputs and the dims of inputs whose values a node has waited for."""
        b = self.builder
        if isinstance(error, UnknownValueError):
            names, symbols = b.inputs_behind(error.value)
        elif isinstance(error, DynamicDimError):
            names, symbols = b.inputs_behind(*b.read_for(error.dim))
            symbols |= symbols_in(error.dim)
        else:
            return set(), set()
        return names, symbols & b.guesses.input_dims

    def _owner(self, name: str) -> Scope | None:
        return self if name in self.values else self.outer and self.outer._owner(name)

    def _read(self, name: str) -> Value:
        owner = self if name in self.values else self._owner(name)
        if owner is None or (value := owner.values[name]) is None:
            raise _Lost
        if self.builder.outer is None:
            self.reading.read_at_top.add(value)
        return self.builder.adopt(value)

    def _add_node(self, node: SourceNode) -> None:
        label, op_type = self.stands_for or (self.prefix + node.name, node.op_type)
        names = node.outputs
        named: set[str] = set()
        for name in filter(None, names):
            if name in self.values or name in named:
                cause = f"its output {quote(name)} is defined twice"
                raise ModelError(cause, where=describe_node(label, op_type))
            named.add(name)
        guessed = bool(self._guessed) and not self._guessed.isdisjoint(node.reads)
        results: Sequence[Value | None] | None = None
        try:
            if call := self._calls.get(node.form):
                results = self._call(call, node, label, op_type)
            else:
                results = self._convert(node, label, op_type)
        except UnsupportedError as error:
            if not (guessed and isinstance(error, UnknownValueError | DynamicDimError)):
                self.refuse(describe_node(label, op_type), error)
        except GeError as error:
            if not guessed:
                where = describe_node(label, op_type)
                raise (error if self.stands_for else error.at(where)) from None
        except _Lost:
            pass
        if guessed or results is None:
            self._guessed.update(named)
        for name, value in zip(names, results or map(self._stand_in, names), strict=False):
            if name:
                self.values[name] = value
                if value and not self.stands_for:
                    value.add_name(self.prefix + name)

    def _stand_in(self, name: str) -> Value | None:
        """An input of the type that ONNX infers, which lets the nodes after a refusal be tried."""
        if self.outer or self.prefix or self.stands_for or name not in self.reading.inferred:
            return None
        info = self.reading.inferred[name]
        try:
            type: TensorType = inputs.value_type(info, inputs.declared_shape(info))
        except GeError:
            return None
        return self.builder.data(name, 0, type)

    def _convert(self, source: SourceNode, label: str, op_type: str) -> Sequence[Value | None]:
        node, own_type = source.proto, source.op_type
        domain = nodes.domain_of(node.domain)
        if custom := find_custom(f"{domain}::{own_type}", own_type):
            return self._call(self._bind(custom_converter(custom), source), source, label, op_type)
        if not self.stands_for and (function := self.reading.functions.find(node)):
            return self._inline(function, node, prefix=f"{label}/")
        if domain and (converter := CONVERTERS.get(f"{domain}::{own_type}")):
            return self._call(self._bind_unofficial(converter, source), source, label, op_type)
        converter = None if domain or "::" in own_type else CONVERTERS.get(own_type)
        schema = functions.find_schema(own_type, self.opsets.get(domain, 0), domain)
        defined = converter or (schema and functions.has_body(schema))
        if not defined or (converter is None and own_type in REFUSED):
            raise UnsupportedError(reason_for(domain, own_type))
        if converter and schema is None and own_type in _UNOFFICIAL:
            return self._call(self._bind_unofficial(converter, source), source, label, op_type)
        if schema is None:
            raise ModelError(f"opset {self.opsets.get(domain)} has no such op type")
        if not domain and self.opsets[""] < MIN_OPSET:
            later = functions.find_schema(own_type, MIN_OPSET)
            if later is None or later.since_version != schema.since_version:
                raise UnsupportedError(
                    f"its meaning before opset {MIN_OPSET} is not supported; "
                    "convert the model with onnx.version_converter"
                )
        # The checker would copy a Constant's tensor, and does not know a subgraph's scope.
        if not (own_type == "Constant" or schema.deprecated or nodes.subgraphs(node)):
            try:
                onnx.checker.check_node(node, self._checker)
            except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
                raise ModelError(plain(str(error).splitlines()[0])) from None
        _check_flags(((attr.name, attr.i) for attr in node.attribute[:]), _FLAGS)
        if converter and not any(source.outputs[converter.max_outputs :]):
            return self._call(self._bind(converter, source), source, label, op_type)
        body = functions.standard_body(schema, self.opsets[domain], node, self._operands(source))
        return self._inline(body, node, stands_for=(label, op_type))

    def _operands(self, node: SourceNode) -> list[Value | None]:
        operands = [self._read(name) if name else None for name in node.inputs]
        if node.op_type not in _TAKE_SEQUENCES:
            require_tensors(operands)
        return operands

    def _bind_unofficial(self, converter: Converter, node: SourceNode) -> _Call:
        attrs = self._attributes(node)
        if converter.signature:
            attrs = signatures.conform(node, attrs, converter.signature)
        _check_flags(attrs.items(), _UNOFFICIAL_FLAGS)
        return self._bind(converter, node, attrs)

    def _bind(
        self, converter: Converter, node: SourceNode, attrs: dict[str, Any] | None = None
    ) -> _Call:
        attrs = self._attributes(node) if attrs is None else attrs
        if unknown := sorted(attrs.keys() - converter.attributes):
            raise UnsupportedError(f"the attribute {quote(unknown[0])} is not supported")
        if any(node.inputs[converter.max_inputs :]):
            raise UnsupportedError(f"input {converter.max_inputs} is not supported")
        call = _Call(converter.function, attrs, [*map(bool, node.outputs)])
        if node.form:
            self._calls[node.form] = call
        return call

    def _call(self, call: _Call, node: SourceNode, label: str, op_type: str) -> list[Value]:
        function, attrs, wanted = call
        if attrs:  # a converter may edit its lists
            attrs = {k: v.copy() if isinstance(v, list) else v for k, v in attrs.items()}
        b = self.builder
        b.name, b.opset, b.wanted = label, self.opsets.get("", 0), wanted
        b.added.clear()
        operands = self._operands(node)
        while operands and operands[-1] is None:
            operands.pop()
        try:
            result = function(b, *operands, **attrs)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            given = ", ".join(str(x.type) if x else "none" for x in operands)
            raise ModelError(
                f"its inputs or attributes are malformed ({error})",
                remedy=f"check the ranks and lengths of its inputs: {given}" if given else "",
            ) from error
        if b.checks.guards:
            b.keep_guards(b.checks, op_type)
        results = [result] if isinstance(result, Value) else list(result)
        if len(results) < len(wanted) and any(wanted[len(results) :]):
            raise ModelError(f"it has {len(wanted)} outputs, but computes {len(results)}")
        return results

    def _inline(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        prefix: str = "",
        stands_for: tuple[str, str] | None = None,
    ) -> list[Value | None]:
        opsets = {**self.opsets, **nodes.opset_versions(function.opset_import)}
        scope = Scope(self.reading, self.builder, opsets, None, prefix, stands_for)
        for formal, actual in zip(function.input, call.input, strict=False):
            if actual:
                owner = self._owner(text(actual))
                scope.values[text(formal)] = owner.values[text(actual)] if owner else None
        scope.add_nodes(functions.bound_nodes(function, call))
        return [
            scope.results([text(formal)])[0] if actual else None
            for formal, actual in zip(function.output, call.output, strict=False)
        ]

    def _attributes(self, node: SourceNode) -> dict[str, Any]:
        return {text(attr.name): self._attribute(attr) for attr in node.proto.attribute[:]}

    def _attribute(self, attr: AttributeProto) -> Any:
        if attr.type == AttributeProto.TENSOR:
            return reader.read_tensor(attr.t, self.reading.path)
        if attr.type == AttributeProto.SPARSE_TENSOR:
            return reader.read_sparse_tensor(attr.sparse_tensor, self.reading.path)
        if attr.type == AttributeProto.GRAPH:
            return Body(attr.g, self)
        if attr.type == AttributeProto.STRINGS:
            return [*map(text, attr.strings)]
        try:
            value = onnx.helper.get_attribute_value(attr)
        except ValueError:
            raise ModelError(f"the attribute {quote(text(attr.name))} has no value") from None
        return text(value) if isinstance(value, bytes) else value
