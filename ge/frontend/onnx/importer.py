"""Walks an ONNX graph and converts its nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from ge.errors import GeError, ModelError, Status, UnsupportedError, describe_node, quote
from ge.frontend.onnx import inputs, reader
from ge.frontend.onnx.converter import CONVERTERS, OnnxBuilder
from ge.frontend.onnx.reader import text
from ge.ir.graph import ComputeGraph, Value
from ge.ops.structure import NetOutput

MIN_OPSET = 7
_DEFAULT_DOMAINS = ("", "ai.onnx")


def import_model(
    source: Path | bytes | onnx.ModelProto, input_shapes: Mapping[str, inputs.ShapeSpec]
) -> ComputeGraph:
    path = source if isinstance(source, Path) else None
    where = f"file {quote(path)}" if path else "the model"
    if isinstance(source, Path):
        source = reader.read_file(source)
    model = reader.parse_model(source, where) if isinstance(source, bytes) else source
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"it has no {missing}: it is truncated, or not an ONNX model", where=where)
    return _Importer(model, path).run(input_shapes)


class _Importer:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        self.model, self.path = model, path
        opsets = (o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS)
        opset, newest = max(opsets, default=MIN_OPSET), onnx.defs.onnx_opset_version()
        if not MIN_OPSET <= opset <= newest:
            raise UnsupportedError(
                f"the model uses opset {opset}, outside {MIN_OPSET} to {newest}",
                remedy="convert it with onnx.version_converter, or upgrade onnx",
            )
        self.builder = OnnxBuilder(ComputeGraph(text(model.graph.name)), opset)
        self.checker = onnx.checker.C.CheckerContext()
        self.checker.ir_version = onnx.IR_VERSION
        self.checker.opset_imports = {"": opset, "ai.onnx": opset}
        self.values: dict[str, Value | None] = {}  # None: lost to an unsupported node
        self.guessed: set[str] = set()  # values that follow from an unsupported node
        self.unsupported: list[str] = []

    def run(self, input_shapes: Mapping[str, inputs.ShapeSpec]) -> ComputeGraph:
        source, builder = self.model.graph, self.builder
        self._add_initializers()
        infos = {text(i.name): i for i in source.input if text(i.name) not in self.values}
        for index, (name, type) in enumerate(inputs.input_types(infos, input_shapes).items()):
            self.values[name] = builder.data(name, index, type)
        for node in self._sorted_nodes():
            self._add_node(node)
        if self.unsupported:
            count = len(self.unsupported)
            title = "1 node is" if count == 1 else f"{count} nodes are"
            raise UnsupportedError("\n  ".join([f"{title} not supported:", *self.unsupported]))
        names = tuple(text(output.name) for output in source.output)
        if not names:
            raise ModelError("the graph has no outputs")
        for name in names:
            if name not in self.values:
                raise ModelError(f"nothing computes the output {quote(name)}")
        builder.name = "Node_Output"
        builder.node(NetOutput(names=names), [self.values[name] for name in names])
        return builder.graph

    def _add_initializers(self) -> None:
        source = self.model.graph
        tensors: list[tuple[str, Any, Any]] = [
            *((t.name, t, reader.read_tensor) for t in source.initializer),
            *((t.values.name, t, reader.read_sparse_tensor) for t in source.sparse_initializer),
        ]
        for name, tensor, read in tensors:
            self.builder.name = name = text(name)
            try:
                self.values[name] = value = self.builder.const(read(tensor, self.path))
                value.name = name
            except UnsupportedError as error:
                self._refuse(describe_node(name, "initializer"), error, [])
                self.values[name] = None
            except GeError as error:
                raise error.at(f"initializer {quote(name)}") from None

    def _sorted_nodes(self) -> Iterator[onnx.NodeProto]:
        """Nodes in file order, but each after its inputs: some exporters do not sort."""
        waiting: dict[str, list[onnx.NodeProto]] = {}
        for first in self.model.graph.node:
            ready = [first]
            while ready:
                node = ready.pop()
                missing = [
                    name for name in map(text, node.input) if name and name not in self.values
                ]
                if missing:
                    waiting.setdefault(missing[0], []).append(node)
                    continue
                yield node
                for name in node.output:
                    ready += waiting.pop(text(name), ())
        stuck = [(name, node) for name, nodes in waiting.items() for node in nodes]
        produced = {text(output) for _, node in stuck for output in node.output}
        for name, node in stuck:
            if name not in produced:
                raise ModelError(f"nothing computes its input {quote(name)}", where=_describe(node))
        if stuck:
            raise ModelError(
                "it waits on a cycle in the graph",
                where=_describe(stuck[0][1]),
                status=Status.GE_GRAPH_TOPO_SORT_FAILED,
            )

    def _add_node(self, node: onnx.NodeProto) -> None:
        input_names, names = [*map(text, node.input)], [*map(text, node.output)]
        for name in filter(None, names):
            if name in self.values:
                raise ModelError(
                    f"its output {quote(name)} is defined twice", where=_describe(node)
                )
        guessed = not self.guessed.isdisjoint(input_names)
        if guessed:
            self.guessed.update(filter(None, names))
        try:
            results = self._convert(node, input_names, names)
        except UnsupportedError as error:
            self._refuse(_describe(node), error, names)
            return
        except GeError as error:
            if not guessed:
                raise error.at(_describe(node)) from None
            results = None
        for index, name in enumerate(names):
            if name:
                self.values[name] = value = results[index] if results else None
                if value:
                    value.name = value.name or name

    def _convert(
        self, node: onnx.NodeProto, input_names: list[str], names: list[str]
    ) -> list[Value] | None:
        if node.domain not in _DEFAULT_DOMAINS:
            raise UnsupportedError(f"the domain {quote(text(node.domain))} is not supported")
        if (converter := CONVERTERS.get(node.op_type)) is None:
            raise UnsupportedError("this op type is not supported")
        if node.op_type != "Constant":  # the checker would copy its tensor, and seek its file
            try:
                onnx.checker.check_node(node, self.checker)
            except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
                raise ModelError(quote(str(error).splitlines()[0])[1:-1]) from None
        attrs = {text(attr.name): self._attribute(attr) for attr in node.attribute}
        if unknown := sorted(attrs.keys() - converter.attributes):
            raise UnsupportedError(f"the attribute {quote(unknown[0])} is not supported")
        while input_names and not input_names[-1]:
            input_names.pop()
        if len(input_names) > converter.max_inputs:
            raise UnsupportedError(f"input {converter.max_inputs} is not supported")
        if any(name and self.values[name] is None for name in input_names):
            return None
        self.builder.name, self.builder.wanted = _name(node), [*map(bool, names)]
        self.builder.added.clear()
        try:
            operands = (self.values[name] if name else None for name in input_names)
            result = converter.function(self.builder, *operands, **attrs)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"its inputs or attributes are malformed ({error})") from error
        self.builder.keep_guards(self.builder.checks, node.op_type)
        results = [result] if isinstance(result, Value) else list(result)
        if any(names[len(results) :]):
            raise UnsupportedError(f"output {len(results)} is not supported")
        return results

    def _attribute(self, attr: AttributeProto) -> Any:
        if attr.type == AttributeProto.TENSOR:
            return reader.read_tensor(attr.t, self.path)
        if attr.type == AttributeProto.SPARSE_TENSOR:
            return reader.read_sparse_tensor(attr.sparse_tensor, self.path)
        try:
            value = onnx.helper.get_attribute_value(attr)
        except ValueError:
            raise ModelError(f"the attribute {quote(text(attr.name))} has no value") from None
        return text(value) if isinstance(value, bytes) else value

    def _refuse(self, where: str, error: UnsupportedError, outputs: list[str]) -> None:
        """Note a refusal, and go on with stand-ins so that later ones are found too."""
        self.unsupported.append(f"{where}: {error.cause}")
        for name in filter(None, outputs):
            self.guessed.add(name)
            try:
                info = self._inferred[name]
                type = inputs.tensor_type(info, inputs.declared_shape(info))
                self.values[name] = self.builder.data(name, 0, type)
            except (KeyError, GeError):
                self.values[name] = None

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        try:
            graph = onnx.shape_inference.infer_shapes(self.model).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            graph = self.model.graph
        return {text(info.name): info for info in (*graph.value_info, *graph.output)}


def _name(node: onnx.NodeProto) -> str:
    """An unnamed node goes by its first output."""
    return text(node.name or next(filter(None, node.output), ""))


def _describe(node: onnx.NodeProto) -> str:
    return describe_node(_name(node), text(node.op_type))
