"""The MODEL_DEF partition: a model's graphs, attributes and shape program."""

from __future__ import annotations

from typing import Any

from ge import limits
from ge.errors import describe_node
from ge.model.descs import Attrs, Edge, GraphDesc, OpDesc
from ge.model.ge_model import GeModel
from ge.model.om.schema import ModelDef
from ge.model.om.values import (
    Fields,
    read_attrs,
    read_desc,
    read_sizes,
    read_text,
    write_attrs,
    write_desc,
    write_sizes,
    write_text,
)
from ge.model.shapes import Guard, Instruction, Opcode, Reg, ShapeProgram

_NAME = "_ge.name"
_SHAPES = "_ge.shapes"
_ABSENT_LAYOUT = "FORMAT_RESERVED"
CONTROL_PORT = -1


def write_model_def(model: GeModel) -> bytes:
    own = {_SHAPES: _write_shapes(model.shapes)} if model.shapes != ShapeProgram() else {}
    message = ModelDef(name=write_text(model.name), attr=write_attrs(model.attrs, own))
    names = _unique_names([op for graph in model.graphs for op in graph.ops])
    for graph in model.graphs:
        ops = message.graph.add(name=write_text(graph.name), attr=write_attrs(graph.attrs, {})).op
        for op in graph.ops:
            try:
                ops.add(**_write_op(op, names))
            except KeyError as error:
                node = describe_node(op.name, op.type)
                raise ValueError(f"{node} refers to {error}, which does not exist") from error
            except (TypeError, ValueError) as error:
                raise ValueError(f"{describe_node(op.name, op.type)}: {error}") from error
    check_size(message)  # or else the file would not open again
    data: bytes = message.SerializeToString(deterministic=True)
    return data


def read_model_def(data: memoryview) -> GeModel:
    limits.MESSAGE_BYTES.check(len(data), "the graph")
    message = ModelDef.FromString(bytes(data))
    check_size(message)
    attrs, own = read_attrs(message.attr)
    model = GeModel(read_text(message.name), attrs=attrs)
    if _SHAPES in own:
        model.shapes = _read_shapes(own[_SHAPES])
    ids = {op.name: op.id for graph in message.graph for op in graph.op}
    for graph in message.graph:
        ops = [_read_op(op, ids) for op in graph.op]
        model.graphs.append(GraphDesc(read_text(graph.name), ops, read_attrs(graph.attr)[0]))
    return model


def check_size(message: Any) -> None:
    """Refuse a ModelDef with too many nodes or too deep a nest, before any record is made."""
    graphs = message.graph
    limits.NODES.check(len(graphs), "the model")  # each has a node that owns it
    limits.NODES.check(sum(len(graph.op) for graph in graphs), "the model")
    if len(graphs) <= limits.SUBGRAPH_DEPTH.most:
        return
    owned = {g.name: {name for op in g.op for name in op.subgraph_name} for g in graphs}
    level, depth = {graphs[0].name}, 0
    while level := {name for owner in level for name in owned.get(owner, ())}:
        depth += 1
        limits.SUBGRAPH_DEPTH.check(depth, "the model")


def _unique_names(ops: list[OpDesc]) -> dict[int, str]:
    """A distinct, non-empty name for each op id, because edges are stored by name."""
    names: dict[int, str] = {}
    taken = {""}
    for op in ops:
        if op.id in names:
            raise ValueError(f"two ops have the id {op.id}")
        name = write_text(op.name)
        while name in taken:
            name += f"#{op.id}"
        names[op.id] = name
        taken.add(name)
    return names


def _write_op(op: OpDesc, names: dict[int, str]) -> Fields:
    own: Attrs = {} if names[op.id] == write_text(op.name) else {_NAME: op.name}
    inputs = [f"{names[producer]}:{port}" for producer, port in op.inputs]
    descs = [write_desc(desc) for desc in op.input_descs]
    for port in op.absent_inputs:
        inputs.insert(port, "")
        descs.insert(port, {"layout": _ABSENT_LAYOUT})
    return {
        "name": names[op.id],
        "type": write_text(op.type),
        "has_out_attr": True,  # without it, other tools ignore the id and the offsets
        "id": op.id,
        "stream_id": op.stream_id,
        "input": inputs + [f"{names[source]}:{CONTROL_PORT}" for source in op.control_inputs],
        "input_desc": descs,
        "is_input_const": op.is_input_const,
        "output_desc": [write_desc(desc) for desc in op.output_descs],
        "input_i": write_sizes(op.input_offsets, "_ge.input_i", own),
        "output_i": write_sizes(op.output_offsets, "_ge.output_i", own),
        "workspace": write_sizes(op.workspace_offsets, "_ge.workspace", own),
        "workspace_bytes": write_sizes(op.workspace_bytes, "_ge.workspace_bytes", own),
        "subgraph_name": [write_text(name) for name in op.subgraph_names],
        "attr": write_attrs(op.attrs, own),
    }


def _read_op(message: Any, ids: dict[str, int]) -> OpDesc:
    attrs, own = read_attrs(message.attr)
    edges, control_inputs, absent_inputs = [], [], []
    descs = message.input_desc[:]
    for position, text in enumerate(message.input[:]):
        producer, _, port = text.rpartition(":")
        if not text:
            absent_inputs.append(position)
        elif int(port) == CONTROL_PORT:
            control_inputs.append(ids[producer])
        else:
            edges.append(Edge(ids[producer], int(port)))
    for position in reversed(absent_inputs):
        del descs[position]
    name = own[_NAME] if _NAME in own else read_text(message.name)
    if not isinstance(name, str):
        raise TypeError("an op's name is not text")
    return OpDesc(
        name,
        read_text(message.type),
        message.id,
        message.stream_id,
        edges,
        list(map(read_desc, descs)),
        read_sizes(message.input_i[:], own.get("_ge.input_i")),
        message.is_input_const[:],
        absent_inputs,
        control_inputs,
        list(map(read_desc, message.output_desc[:])),
        read_sizes(message.output_i[:], own.get("_ge.output_i")),
        read_sizes(message.workspace[:], own.get("_ge.workspace")),
        read_sizes(message.workspace_bytes[:], own.get("_ge.workspace_bytes")),
        list(map(read_text, message.subgraph_name[:])),
        attrs,
    )


def _write_shapes(program: ShapeProgram) -> Attrs:
    return {
        "symbols": program.symbols,
        "opcodes": [int(instruction.opcode) for instruction in program.instructions],
        "a": [instruction.a for instruction in program.instructions],
        "b": [instruction.b for instruction in program.instructions],
        "guard_regs": [guard.reg.index for guard in program.guards],
        "guard_places": [guard.where for guard in program.guards],
        "guard_causes": [guard.cause for guard in program.guards],
    }


def _read_shapes(attrs: Attrs) -> ShapeProgram:
    def column(key: str, kind: type) -> list[Any]:
        if not isinstance(attrs[key], list) or any(type(v) is not kind for v in attrs[key]):
            raise TypeError(f"the shape program's {key} are not all of type {kind.__name__}")
        return list(attrs[key])

    code = zip(map(Opcode, column("opcodes", int)), column("a", int), column("b", int), strict=True)
    guards = zip(
        map(Reg, column("guard_regs", int)),
        column("guard_places", str),
        column("guard_causes", str),
        strict=True,
    )
    return ShapeProgram(
        column("symbols", str), list(map(Instruction._make, code)), list(map(Guard._make, guards))
    )
