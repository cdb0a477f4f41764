"""Builds ONNX models for tests, and compares GE's results with those of ONNX Runtime."""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ge
from ge.model.tasks import KernelType

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

IR_VERSION = 10


class Input:
    """A graph input. A string in its shape is a dynamic dim; values are drawn from `between`."""

    def __init__(self, *shape, dtype=np.float32, between=None):
        self.shape, self.dtype, self.between = shape, np.dtype(dtype), between

    def info(self, name):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(name, element, self.shape)

    def draw(self, rng, sizes):
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in self.shape]
        if self.dtype.kind in "iub":
            default = (
                (0, 2) if self.dtype.kind == "b" else (0 if self.dtype.kind == "u" else -9, 10)
            )
            values = rng.integers(*(self.between or default), shape)
        else:
            values = rng.uniform(*self.between, shape) if self.between else rng.normal(size=shape)
        return np.asarray(values).astype(self.dtype)


def weights(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).normal(size=shape) * 0.5).astype(dtype)


def as_constant(value):
    """Python floats stand for float32, and Python ints for int64."""
    array = np.asarray(value)
    plain = not isinstance(value, np.ndarray | np.generic)
    return array.astype(np.float32) if plain and array.dtype == np.float64 else array


def make_model(graph, opset, **fields):
    opsets = [helper.make_opsetid("", opset), *fields.pop("opsets", ())]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **fields)


def parse(source, opset=18):
    """A model from ONNX's text syntax. Functions go in the domain "local"."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header}\n{source}")


def draw_feeds(model, sizes, seed=0):
    rng, stored = np.random.default_rng(seed), {t.name for t in model.graph.initializer}

    def declared(tensor):
        shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
        return Input(*shape, dtype=helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    infos = (info for info in model.graph.input if info.name not in stored)
    return {info.name: declared(info.type.tensor_type).draw(rng, sizes) for info in infos}


def one_node(op_type, operands, outputs=1, opset=21, **attrs):
    """The model, and its inputs by name. An operand is an Input, a constant or None."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    inputs = {name: x for name, x in zip(names, operands, strict=True) if isinstance(x, Input)}
    constants = [
        numpy_helper.from_array(as_constant(x), name)
        for name, x in zip(names, operands, strict=True)
        if name and name not in inputs
    ]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "node", **attrs)],
        op_type,
        [x.info(name) for name, x in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        constants,
    )
    return make_model(graph, opset), inputs


def peer(model):
    """A function from feeds to ONNX Runtime's outputs, with none of its optimisations."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(found, wanted, tolerance=1e-5):
    """Equal names, dtypes and shapes. Floats may differ by a share of max(1, largest value)."""
    assert list(found) == list(wanted)
    for name, array in wanted.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind == "f":
            scale = float(np.abs(array[np.isfinite(array)]).max(initial=1))
            share = max(tolerance, 2 * float(np.finfo(array.dtype).eps))
            np.testing.assert_allclose(found[name], array, 0, share * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)


def assert_matches_peer(model, *all_feeds, **options):
    """Compile once, and compare on every set of feeds."""
    expected = peer(model)
    with ge.compile(model, **options) as compiled:
        for feeds in all_feeds or [draw_feeds(model, {})]:
            assert_close(compiled.run(feeds), expected(feeds))


def host_tasks(compiled):
    """The op types that run as AI_CPU tasks."""
    kernels = [task.kernel for task in compiled._open().ge_model.tasks if task.kernel]
    return [k.kernel_name for k in kernels if k.context.kernel_type == KernelType.AI_CPU]
