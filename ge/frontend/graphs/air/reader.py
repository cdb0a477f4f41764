"""Makes a Graph from a ModelDef, ours or another tool's, checking each node as `ge.op` does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ge.dtypes import DataType
from ge.errors import FileError, ModelError, Status, UnsupportedError, describe_node, quote
from ge.frontend.graphs.air.writer import DECLARING_TYPES, DIM_NAMES, PARENT_INDEX, is_inside
from ge.frontend.graphs.construct import CARRIED, make_node
from ge.frontend.graphs.graph import Graph
from ge.frontend.graphs.nodes import CONSTANT_TYPES, INPUT_TYPES, Node, Tensor
from ge.frontend.graphs.schema import Schema, find_schema
from ge.frontend.graphs.subgraphs import Returned, subgraph_keywords
from ge.model.descs import UNKNOWN_RANK, TensorDesc
from ge.model.om.foreign import LIST_FIELDS, filled_field
from ge.model.om.model_def import CONTROL_PORT
from ge.model.om.values import OWN, read_attrs, read_desc, read_text
from ge.ops.formats import PLAIN_FORMATS

_BOOKKEEPING = ("_input_name", "_output_name", "_opt_input", "_ir_", PARENT_INDEX)
_SIMPLE_FIELDS = ("s", "i", "f", "b", "bt")


class _Source(NamedTuple):
    name: str
    port: int


def read_graph(message: Any, folder: str) -> Graph:
    _require_known_types(message)
    root = message.graph[0]
    made = _Reader(message, folder).read(root, None)
    names = [read_text(desc.name) for desc in made.end.input_desc] if made.end else []
    is_named = len(set(names) - {""}) == len(made.outputs) == len(names)
    data = [node for node in made.nodes if node.type in INPUT_TYPES]
    if sorted(node.attrs["index"] or 0 for node in data) == list(range(len(data))):
        data.sort(key=lambda node: node.attrs["index"] or 0)
    for node in data:  # the order says it all, also when the graph is used as a branch
        node.attrs["index"] = None
    return Graph(
        dict(zip(names, made.outputs, strict=True)) if is_named else made.outputs,
        inputs=[node.outputs[0] for node in data],
        targets=made.targets,
        name=read_text(root.name),
    )


def _require_known_types(message: Any) -> None:
    unknown = []
    for op in (op for graph in message.graph for op in graph.op if op.type != "NetOutput"):
        try:
            find_schema(read_text(op.type))
        except UnsupportedError:
            unknown.append(describe_node(read_text(op.name), read_text(op.type)))
    if unknown:
        raise UnsupportedError(
            f"these op types are not known: {', '.join(unknown)}",
            remedy="define them with ge.register_op before loading the graph",
        )


class _Made(NamedTuple):
    nodes: list[Node]
    outputs: list[Tensor]
    targets: list[Node]
    end: Any


class _Reader:
    def __init__(self, message: Any, folder: str) -> None:
        self._folder = folder
        self._unused = {graph.name: graph for graph in message.graph[1:]}

    def read(self, graph: Any, arguments: Sequence[Tensor] | None) -> _Made:
        """`arguments` stand for the Data nodes of a subgraph."""
        ops = {op.name: op for op in graph.op}
        if len(ops) != len(graph.op):
            raise ModelError(f"the nodes of the graph {quote(graph.name)} repeat a name")
        nodes: dict[str, Node] = {}
        tensors: dict[str, Sequence[Tensor]] = {}
        merges: dict[str, Tensor] = {}  # by the name of the NextIteration that each awaits

        def tensor_of(source: _Source) -> Tensor:
            if not 0 <= source.port < len(tensors[source.name]):
                raise ModelError(f"the node {quote(source.name)} has no output {source.port}")
            return tensors[source.name][source.port]

        ends = [op for op in graph.op if op.type == "NetOutput"]
        for op in _in_order(ops):
            if op.type == "NetOutput":
                continue
            if arguments is not None and op.type in INPUT_TYPES:
                argument = arguments[_parent_index(op, len(arguments))]
                nodes[op.name], tensors[op.name] = argument.node, [argument]
                continue
            sources, before = _edges(op)
            later = [s.name for s in sources if s and _is_back_edge(op, ops[s.name])]
            inputs = [s and tensor_of(s) for s in sources if not (s and s.name in later)]
            keywords = {"control_inputs": [nodes[name] for name in before]}
            closing = {"merge": merges[op.name]} if op.name in merges else {}
            nodes[op.name] = node = self._make(op, inputs, keywords | closing)
            tensors[op.name] = node.outputs
            merges.update((name, node.outputs[0]) for name in later)
        if ends:
            sources, before = _edges(ends[0])
            results = [tensor_of(source) for source in sources if source]
            return _Made([*nodes.values()], results, [nodes[name] for name in before], ends[0])
        if graph.output:
            return _Made([*nodes.values()], [tensor_of(_source(x)) for x in graph.output], [], None)
        used = {before for node in nodes.values() for before in node.predecessors()}
        sinks = [n for n in nodes.values() if n not in used and n.type not in DECLARING_TYPES]
        return _Made([*nodes.values()], [x for n in sinks for x in n.outputs], sinks, None)

    def _make(self, op: Any, inputs: list[Tensor | None], keywords: dict[str, Any]) -> Node:
        schema = find_schema(read_text(op.type))
        attrs, name = _attributes(op, schema)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if op.type in DECLARING_TYPES:
            inputs = []
            attrs |= _declaration(op, attrs)
        elif op.type == "FileConstant":
            attrs["file_path"] = self._locate(attrs.get("file_path", ""))
        elif "filter_format" in schema.attributes and "filter_format" not in attrs:
            attrs |= _convolution_formats(op, schema)
        elif op.type == "TransData" and "origin_shape" not in attrs and op.output_desc:
            attrs |= _origin_shape(op, attrs)
        if schema.subgraphs:
            keywords |= subgraph_keywords(schema, self._functions(op, inputs))
        return make_node(schema, inputs, attrs | keywords | {"name": name}, "")[0]

    def _functions(self, op: Any, inputs: list[Tensor | None]) -> list[Callable[..., Returned]]:
        graphs = []
        for name in op.subgraph_name:
            if name not in self._unused:
                raise ModelError(f"the subgraph {quote(name)} is missing, or is used twice")
            graphs.append(self._unused.pop(name))
        outer = [tensor for tensor in inputs if tensor is not None]
        changing = _changing_slots(graphs[-1], len(outer)) if op.type == "While" else set()

        def function_of(graph: Any) -> Callable[..., Returned]:
            def function(*state: Tensor) -> Returned:
                # What a loop only passes on is an outer value: it may be a constant or a variable.
                arguments = [state[i] if i in changing else x for i, x in enumerate(outer)]
                made = self.read(graph, arguments)
                return Returned(made.outputs, made.targets)

            return function

        return list(map(function_of, graphs))

    def _locate(self, path: str) -> str:
        """A graph from elsewhere must not be able to read any file that it likes."""
        for candidate in (path, os.path.basename(path)):
            if is_inside(found := os.path.join(self._folder, candidate), self._folder):
                return found
        raise FileError(f"the constant's file {quote(path)} lies outside the graph's folder")


def _source(text: str) -> _Source:
    name, _, port = text.rpartition(":")
    return _Source(name, int(port))


def _edges(op: Any) -> tuple[list[_Source | None], list[str]]:
    """The data inputs, and the names of the control inputs."""
    sources = [_source(text) if text else None for text in op.input]
    before = [source.name for source in sources if source and source.port == CONTROL_PORT]
    return [source for source in sources if not source or source.port != CONTROL_PORT], before


def _is_back_edge(op: Any, producer: Any) -> bool:
    return bool(op.type == "Merge" and producer.type == "NextIteration")


def _in_order(ops: dict[str, Any]) -> Iterator[Any]:
    """The file's order, except that no op comes before one that it needs."""

    def needs(op: Any) -> Iterator[str]:
        for name in (_source(text).name for text in op.input if text):
            if name not in ops:
                cause = f"it reads the node {quote(name)}, which does not exist"
                raise ModelError(cause, where=describe_node(op.name, op.type))
            if not _is_back_edge(op, ops[name]):
                yield name

    done: set[str] = set()
    for root in ops:
        path = {} if root in done else {root: needs(ops[root])}
        while path:
            name, waiting = next(reversed(path.items()))
            before = next((other for other in waiting if other not in done), None)
            if before is None:
                done.add(path.popitem()[0])
                yield ops[name]
            elif before in path:
                raise ModelError(
                    "it depends on its own result",
                    where=describe_node(name, ops[name].type),
                    status=Status.GE_GRAPH_TOPO_SORT_FAILED,
                )
            else:
                path[before] = needs(ops[before])


def _parent_index(op: Any, count: int) -> int:
    numbers = {entry.key: entry.value.i for entry in op.attr}
    index: int = numbers.get(PARENT_INDEX, numbers.get("index", 0))
    if not 0 <= index < count:
        raise ModelError(
            f"it stands for input {index} of {count}", where=describe_node(op.name, op.type)
        )
    return index


def _changing_slots(body: Any, count: int) -> set[int]:
    slots = {op.name: _parent_index(op, count) for op in body.op if op.type in INPUT_TYPES}
    results = [source for op in body.op if op.type == "NetOutput" for source in _edges(op)[0]]
    kept = {i for i, source in enumerate(results) if source and slots.get(source.name) == i}
    return set(range(count)) - kept


def _attributes(op: Any, schema: Schema) -> tuple[dict[str, Any], str]:
    """The op's own attributes and the simple private ones, and the name that it was given."""
    entries = []
    for entry in op.attr:
        field = entry.value.WhichOneof("value")
        if field == "list":
            field = _settle_list(entry.value.list)
        key = read_text(entry.key)
        is_private = key.startswith("_") or key in CARRIED
        is_kept = is_private and field in _SIMPLE_FIELDS and not key.startswith(_BOOKKEEPING)
        if is_kept or key in schema.attributes:
            entries.append(entry)
    keys = {entry.key for entry in entries}
    # Exact values come with the approximate ones that they correct, and go with them too.
    entries = [e for e in entries if not _corrects(e.key) or _corrects(e.key) in keys]
    attrs, own = read_attrs(entries)
    value = attrs.get("value")
    if isinstance(value, TensorDesc) or (value is None and op.type in ("Const", "Constant")):
        raise ModelError(
            "its value has no data",
            where=describe_node(op.name, op.type),
            remedy="use the source model: a compiler's dumps leave the weights out",
        )
    return attrs, own.get(f"{OWN}name", read_text(op.name))


def _corrects(key: str) -> str:
    return key.partition(":")[2] if key.startswith(OWN) else ""


def _settle_list(values: Any) -> str:
    """Other tools may leave out a list's element type. Returns the field that holds it."""
    field = filled_field(values)
    values.val_type = LIST_FIELDS.index(field) + 1
    return field


def _described(desc: Any) -> TensorDesc:
    for entry in desc.attr:
        if entry.value.WhichOneof("value") == "list":
            _settle_list(entry.value.list)
    return read_desc(desc)


def _format(desc: TensorDesc) -> str:
    origin = desc.attrs.get("origin_format")
    format = origin if origin in ("NCHW", "NHWC", "HWCN") else desc.format
    return "ND" if format in ("", "FORMAT_RESERVED") else str(format)


def _declaration(op: Any, attrs: dict[str, Any]) -> dict[str, Any]:
    """The shape, dtype and format of an input, a variable or a constant."""
    if not op.output_desc:
        return {}
    desc = _described(op.output_desc[0])
    found: dict[str, Any] = {"format": _format(desc)}
    if op.type in CONSTANT_TYPES or "value" in attrs:
        return found
    if desc.dtype != DataType.UNDEFINED:
        found["dtype"] = desc.dtype
    if desc.shape != UNKNOWN_RANK:
        names = desc.attrs.get(DIM_NAMES) or [""] * len(desc.shape)
        found["shape"] = [name or dim for name, dim in zip(names, desc.shape, strict=True)]
    return found


def _convolution_formats(op: Any, schema: Schema) -> dict[str, str]:
    """The descriptors of image and filter decide, where they say anything."""
    attributes = {"x": "data_format", "out_backprop": "data_format", "filter": "filter_format"}
    described = zip(schema.inputs, op.input_desc, strict=False)
    formats = {port.name: _format(_described(desc)) for port, desc in described}
    return {
        key: formats[port] for port, key in attributes.items() if formats.get(port, "ND") != "ND"
    }


def _origin_shape(op: Any, attrs: dict[str, Any]) -> dict[str, Any]:
    """A plain result's descriptor tells how much of a tiled input was padding."""
    desc = _described(op.output_desc[0])
    is_fixed = desc.shape and all(isinstance(dim, int) and dim >= 0 for dim in desc.shape)
    is_plain = (
        attrs.get("dst_format") in PLAIN_FORMATS and attrs.get("src_format") not in PLAIN_FORMATS
    )
    return {"origin_shape": desc.shape} if is_fixed and is_plain else {}
