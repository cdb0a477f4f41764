"""Small ONNX files, and ways to look at what atc made of them."""

import onnx
import onnx.parser

import ge
from ge.model import om
from ge.model.interface import read_interface


def onnx_file(graph, name="net.onnx"):
    """From ONNX's text syntax. Each node is called n0, n1 and so on."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "x": 1]> {graph}')
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    onnx.save(model, name)
    return name


def run(path="out.om", /, **inputs):
    with ge.load(path) as model:
        return model.run(inputs)


def interface(path="out.om"):
    return read_interface(om.load(path))


def kernel_types(path="out.om"):
    return {task.kernel.context.kernel_type for task in om.load(path).tasks if task.kernel}
