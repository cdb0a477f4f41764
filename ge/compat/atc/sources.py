"""The two kinds of source model, behind what `atc` needs of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Protocol

import onnx

from ge.compat.atc.flags import Flags
from ge.errors import ArgumentError, ModelError, UnsupportedError, quote
from ge.files import map_file
from ge.frontend import graphs
from ge.frontend.graphs.inputs import frozen_variables, input_types, lower_typed
from ge.frontend.onnx import import_model, inputs, nodes, reader
from ge.frontend.onnx.reader import text
from ge.ir.dims import Shape
from ge.ir.graph import ComputeGraph
from ge.model.interface import require_tensor
from ge.ops.control import results
from ge.ops.sequences import kind_of

Declared = inputs.ShapeSpec | None  # None where even the rank is not known

ONNX, AIR = "5", "1"
_FOREIGN = {
    "0": ("Caffe", "caffe2onnx: python -m caffe2onnx.convert --prototxt P --caffemodel C --onnx O"),
    "3": ("TensorFlow", "tf2onnx: python -m tf2onnx.convert --graphdef P --inputs I --outputs O"),
}


class Source(Protocol):
    name: str

    def input_shapes(self) -> dict[str, Declared]: ...

    def nodes(self) -> list[tuple[str, str]]:
        """The name and the type of each."""

    def tensor_name(self, entry: str) -> str:
        """What an output is called that the user names by `node:index` or by its own name."""

    def keep_outputs(self, entries: Sequence[str]) -> None:
        """Make these the outputs, and drop the nodes that they do not need."""

    def lower(self, shapes: Mapping[str, Shape]) -> ComputeGraph: ...


def framework_of(flags: Flags) -> str:
    framework = flags.required("framework")
    if framework in _FOREIGN:
        name, tool = _FOREIGN[framework]
        raise UnsupportedError(
            f"GE does not read {name} models",
            remedy=f"convert the model to ONNX and pass it with --framework=5. Use {tool}",
        )
    if framework not in (ONNX, AIR):
        raise ArgumentError(f"--framework is {quote(framework)}, but must be 5 (ONNX) or 1 (AIR)")
    return framework


def open_source(flags: Flags) -> Source:
    kind = OnnxSource if framework_of(flags) == ONNX else AirSource
    return kind(Path(flags.required("model")))


def _no_such_output(entry: str, known: Sequence[str]) -> ArgumentError:
    close = get_close_matches(entry, known, 3)
    return ArgumentError(
        f"{quote(entry)} is neither node:index nor a tensor of the model",
        remedy=f"did you mean {' or '.join(map(quote, close))}?" if close else "",
    )


def _label(node: onnx.NodeProto) -> str:
    """An unnamed node goes by its first output, as in the importer's messages."""
    return text(node.name or next(filter(None, node.output), ""))


class OnnxSource:
    def __init__(self, path: Path) -> None:
        self._path, where = path, f"file {quote(path)}"
        self.model = reader.parse_model(bytes(map_file(path)), where)
        if not self.model.HasField("graph"):
            raise ModelError("it has no graph: it is truncated, or not an ONNX model", where=where)
        self.name = text(self.model.graph.name)

    def input_shapes(self) -> dict[str, Declared]:
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        weights |= {tensor.values.name for tensor in graph.sparse_initializer}
        infos = {text(x.name): x for x in graph.input if x.name not in weights}
        for name, info in infos.items():
            require_tensor(name, inputs.unwrap(info)[0])
        return {name: inputs.declared_shape(info) for name, info in infos.items()}

    def nodes(self) -> list[tuple[str, str]]:
        return [(_label(node), text(node.op_type)) for node in self.model.graph.node]

    def tensor_name(self, entry: str) -> str:
        graph = self.model.graph
        known = {text(name): text(name) for node in graph.node for name in node.output if name}
        known |= {text(x.name): text(x.name) for x in (*graph.input, *graph.output)}
        for node in graph.node:
            label = _label(node)
            known |= {f"{label}:{i}": text(name) for i, name in enumerate(node.output) if name}
        if entry not in known:
            raise _no_such_output(entry, list(known))
        return known[entry]

    def keep_outputs(self, entries: Sequence[str]) -> None:
        """The cut comes before the import, since it often removes nodes that are unsupported."""
        graph, names = self.model.graph, list(map(self.tensor_name, entries))
        makers = {text(name): i for i, node in enumerate(graph.node) for name in node.output}
        needed, pending = set(), list(names)
        while pending:
            if (index := makers.get(pending.pop())) is not None and index not in needed:
                needed.add(index)
                pending += nodes.names_read(graph.node[index])
        for index in reversed(range(len(graph.node))):
            if index not in needed:
                del graph.node[index]
        graph.value_info.extend(graph.output)
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)

    def lower(self, shapes: Mapping[str, Shape]) -> ComputeGraph:
        graph = import_model(self.model, shapes, self._path)
        for info, value in zip(self.model.graph.output, results(graph), strict=True):
            require_tensor(text(info.name), kind_of(value.type))
        return graph


class AirSource:
    def __init__(self, path: Path) -> None:
        self._graph = graphs.Graph.load(path)
        self.name = self._graph.name

    def input_shapes(self) -> dict[str, Declared]:
        return {name: x.node.attrs["shape"] for name, x in self._graph.inputs.items()}

    def nodes(self) -> list[tuple[str, str]]:
        return [(self._graph.names[node], node.type) for node in self._graph.nodes]

    def _tensor(self, entry: str) -> graphs.Tensor:
        graph = self._graph
        known = graph.outputs | {
            f"{graph.names[node]}:{x.port}": x for node in graph.nodes for x in node.outputs
        }
        if entry not in known:
            raise _no_such_output(entry, list(known))
        return known[entry]

    def tensor_name(self, entry: str) -> str:
        tensor = self._tensor(entry)
        return next((name for name, x in self._graph.outputs.items() if x is tensor), entry)

    def keep_outputs(self, entries: Sequence[str]) -> None:
        outputs = {self.tensor_name(entry): self._tensor(entry) for entry in entries}
        self._graph = graphs.Graph(outputs, inputs=[*self._graph.inputs.values()], name=self.name)

    def lower(self, shapes: Mapping[str, Shape]) -> ComputeGraph:
        ranks = {name: [None] * len(shape) for name, shape in shapes.items()}
        declared = zip(self._graph.inputs, input_types(self._graph, ranks), strict=True)
        types = [type.with_shape(shapes[name]) for name, type in declared]
        return lower_typed(self._graph, types, frozen_variables(self._graph))
