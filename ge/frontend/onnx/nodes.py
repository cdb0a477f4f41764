"""Facts about the nodes of an ONNX graph: their names, their order and what they read.

Code that runs for every node slices a repeated field before it loops over it, since protobuf
ends an iteration with a slow exception.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse

import onnx

from ge.errors import ModelError, Status, describe_node, quote
from ge.frontend.onnx.reader import text


def node_name(node: onnx.NodeProto) -> str:
    """An unnamed node goes by its first output."""
    return text(node.name or next(filter(None, node.output[:]), ""))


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
    nodes: Iterable[onnx.NodeProto], is_defined: Callable[[str], bool]
) -> Iterator[onnx.NodeProto]:
    """Nodes in file order, but each after its inputs: some exporters do not sort.

    The caller defines a node's outputs before it asks for the next node.
    """
    waiting: dict[str, list[onnx.NodeProto]] = {}
    for first in nodes:
        ready = [first]
        while ready:
            node = ready.pop()
            missing = next(filterfalse(is_defined, names_read(node)), None)
            if missing is not None:
                waiting.setdefault(missing, []).append(node)
                continue
            yield node
            for name in node.output if waiting else ():
                ready += waiting.pop(text(name), ())
    stuck = [(name, node) for name, blocked in waiting.items() for node in blocked]
    produced = {text(output) for _, node in stuck for output in node.output}
    for name, node in sorted(stuck, key=lambda item: item[0] in produced):
        where = describe_node(node_name(node), text(node.op_type))
        if name not in produced:
            raise ModelError(f"nothing computes its input {quote(name)}", where=where)
        raise ModelError(
            "it waits on a cycle in the graph", where=where, status=Status.GE_GRAPH_TOPO_SORT_FAILED
        )
