"""The facts of an ONNX file as it is written, whether or not GE can compile it."""

from __future__ import annotations

from pathlib import Path

import onnx

from ge.dtypes import from_numpy
from ge.errors import GeError, ModelError, quote
from ge.frontend.onnx import inputs, nodes, reader
from ge.frontend.onnx.reader import text
from ge.tools.inspection.summary import Facts, port_facts, tally


def onnx_facts(name: str, source: str | bytes) -> Facts:
    where = f"file {quote(name)}"
    data = source if isinstance(source, bytes) else reader.read_file(Path(source))
    model = reader.parse_model(data, where)
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("it is truncated, or not an ONNX model", where=where)
    graph = model.graph
    types = [text(node.op_type) for node in nodes.all_nodes(graph.node)]
    weights = {x.name for x in graph.initializer} | {
        x.values.name for x in graph.sparse_initializer
    }
    return {
        "name": text(graph.name),
        "nodes": len(types),
        "op_types": tally(types),
        "inputs": [_port(info) for info in graph.input if info.name not in weights],
        "outputs": [*map(_port, graph.output)],
        "opsets": nodes.opset_versions(model.opset_import),
    }


def _port(info: onnx.ValueInfoProto) -> Facts:
    kind, held = inputs.unwrap(info)
    try:
        dtype = reader.element_type(held.tensor_type.elem_type)
        names = dtype.name, from_numpy(dtype).name
    except GeError:
        other = (held.WhichOneof("value") or "undefined").removesuffix("_type")
        is_text = held.tensor_type.elem_type == onnx.TensorProto.STRING
        names = ("string", "STRING") if is_text else (other, "UNDEFINED")
    shape = inputs.declared_shape(info)
    dims = shape and [None if dim in ("", -1) else dim for dim in shape]
    tensor = {"dtype": names[0], "data_type": names[1], "shape": dims}
    return port_facts(text(info.name), kind, tensor, "ND")
