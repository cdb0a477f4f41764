"""Stores a variable in the format that its readers convert it to: upstream's VariableOpPass."""

from __future__ import annotations

from collections.abc import Mapping

from ge.ir.dims import concrete
from ge.ir.graph import ComputeGraph, Node, Use, Value
from ge.ops.builder import Builder
from ge.ops.checks import Checks
from ge.ops.formats import PLAIN_FORMATS, TransData
from ge.ops.structure import Identity
from ge.ops.variables import Update, Variable


def inverse(op: TransData) -> TransData:
    return op.replace(src_format=op.dst_format, dst_format=op.src_format)


def _is(node: Node, conversion: TransData) -> bool:
    return isinstance(node.op, TransData) and node.op.attrs == conversion.attrs


def _accesses(variable: Node) -> tuple[list[Value], list[Node], list[Use]]:
    """The values that are the variable's storage, the nodes that write it, and the reads."""
    values, writers, reads = [variable.output], [], []
    for value in values:
        for use in value.uses:
            if isinstance(use.node.op, Update) and use.port == 0:
                writers.append(use.node)
                values.append(use.node.output)
            else:
                reads.append(use)
    return values, writers, reads


def _variables(graph: ComputeGraph) -> list[Node]:
    return [node for node in graph.nodes() if isinstance(node.op, Variable)]


def preferred_conversions(graph: ComputeGraph) -> dict[str, TransData]:
    """The variables that every reader converts alike, and that every writer converts back."""
    found = {}
    for variable in _variables(graph):
        _, writers, reads = _accesses(variable)
        op = reads[0].node.op if reads else None
        if not isinstance(op, TransData) or op.src_format not in PLAIN_FORMATS:
            continue
        written = (writer.operands[-1].producer for writer in writers)
        agrees = all(_is(use.node, op) for use in reads) and all(
            _is(n, inverse(op)) for n in written
        )
        if agrees and op.moves(variable.output.dtype):
            found[variable.name] = op
    return found


def store_converted(graph: ComputeGraph, conversions: Mapping[str, TransData]) -> None:
    """Make a graph work on the converted storage, dropping or adding conversions as it needs."""
    b = Builder(graph)
    for variable in _variables(graph):
        if (conversion := conversions.get(variable.name)) is None:
            continue
        assert isinstance(variable.op, Variable)
        values, writers, reads = _accesses(variable)
        stored = conversion.infer(Checks(), variable.output.type)
        variable.op = variable.op.replace(shape=concrete(stored.shape))
        for value in values:
            value.type = stored
        b.name = variable.name
        for node, port in reads:
            source = node.inputs[port]
            assert source is not None
            if not _is(node, conversion):
                graph.set_input(node, port, b.node(inverse(conversion), [source]).output)
            elif writers or node.has_control_edges:
                graph.set_op(node, Identity())  # the reader must not see a later write
            else:
                graph.replace_uses(node.output, source)
                graph.remove(node)
        for writer in writers:
            graph.set_input(writer, len(writer.inputs) - 1, b(conversion, writer.operands[-1]))
