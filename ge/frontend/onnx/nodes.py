"""Facts about the nodes of an ONNX graph: their names, their order and what they read.

Code that runs for every node slices a repeated field before it loops over it, since protobuf
ends an iteration with a slow exception.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator

import onnx
from onnx import AttributeProto

from ge.errors import ModelError, Status, describe_node, quote
from ge.frontend.onnx.reader import text

_PLAIN_ATTRIBUTES = frozenset(
    map(AttributeProto.AttributeType.Value, ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"))
)


class SourceNode:
    """What the importer needs of every NodeProto. Each field is slow to read, and is read once."""

    __slots__ = ("form", "inputs", "name", "op_type", "outputs", "proto", "reads")

    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto = proto
        self.op_type = text(proto.op_type)
        self.inputs: list[str] = proto.input[:]  # an omitted one has no name
        self.outputs: list[str] = proto.output[:]
        names = self.inputs + self.outputs
        if bytes in map(type, names):
            self.inputs, self.outputs = [*map(text, self.inputs)], [*map(text, self.outputs)]
        self.name = text(proto.name) or next(filter(None, self.outputs), "")
        self.reads = self.inputs  # and the outer values that its subgraphs use
        # Equal for nodes that differ only in their names. None if it holds a tensor or a graph.
        self.form: Hashable | None = None
        form: list[object] = [self.op_type, proto.domain, proto.overload, len(self.inputs)]
        for attr in proto.attribute[:]:
            if attr.type not in _PLAIN_ATTRIBUTES or attr.HasField("g"):
                self.reads = names_read(proto)
                return
            form.append(attr.SerializeToString())
        self.form = *form, *map(bool, names)


def domain_of(domain: str | bytes) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(o.domain): o.version for o in sorted(imports, key=lambda o: o.version)}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attr.g for attr in node.attribute[:] if attr.HasField("g")]


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer values that its subgraphs use."""
    names = [text(name) for name in node.input[:] if name]
    for graph in subgraphs(node):
        own = {
            *(text(info.name) for info in graph.input),
            *(text(tensor.name) for tensor in graph.initializer),
            *(text(tensor.values.name) for tensor in graph.sparse_initializer),
            *(text(name) for inner in graph.node for name in inner.output),
        }
        used = [name for inner in graph.node for name in names_read(inner)]
        used += (text(output.name) for output in graph.output)
        names += (name for name in used if name not in own)
    return names


def in_order(
    protos: Iterable[onnx.NodeProto], is_defined: Callable[[str], object]
) -> Iterator[SourceNode]:
    """Nodes in file order, but each after its inputs: some exporters do not sort.

    The caller defines a node's outputs before it asks for the next node.
    """
    waiting: dict[str, list[SourceNode]] = {}
    for proto in protos:
        ready = [SourceNode(proto)]
        while ready:
            node = ready.pop()
            for name in node.reads:
                if name and not is_defined(name):
                    waiting.setdefault(name, []).append(node)
                    break
            else:
                yield node
                for name in node.outputs if waiting else ():
                    ready += waiting.pop(name, ())
    stuck = [(name, node) for name, blocked in waiting.items() for node in blocked]
    produced = {output for _, node in stuck for output in node.outputs}
    for name, node in sorted(stuck, key=lambda item: item[0] in produced):
        where = describe_node(node.name, node.op_type)
        if name not in produced:
            raise ModelError(f"nothing computes its input {quote(name)}", where=where)
        raise ModelError(
            "it waits on a cycle in the graph", where=where, status=Status.GE_GRAPH_TOPO_SORT_FAILED
        )
