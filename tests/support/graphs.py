"""Builds IR graphs for tests, and runs them by the operators' references or on the device."""

from collections import Counter

import numpy as np

from ge.compiler import compile_graph
from ge.compiler.options import CompileOptions
from ge.engines.cpu import ENGINE
from ge.ir import dims
from ge.ir.graph import ComputeGraph
from ge.ir.types import TensorType
from ge.loader import PreparedModel
from ge.ops.base import run_reference
from ge.ops.builder import Builder
from ge.ops.control import Case, If, Owner, While
from ge.ops.elementwise import Step
from ge.ops.structure import Data, NetOutput
from ge.rt import open_driver
from ge.session.model import Model


class GraphBuilder(Builder):
    """A builder with seeded constants. A string in a shape is a dynamic dim."""

    def __init__(self, seed=0):
        super().__init__(ComputeGraph("test"))
        self.rng = np.random.default_rng(seed)
        self.inputs = []

    def input(self, *shape, dtype=np.float32):
        shape = tuple(dims.symbol(dim) if isinstance(dim, str) else dim for dim in shape)
        index = len(self.inputs)
        self.inputs.append(self.data(f"x{index}", index, TensorType(np.dtype(dtype), shape)))
        return self.inputs[-1]

    def weights(self, *shape, scale=0.5):
        return self.const(self.rng.standard_normal(shape) * scale, np.float32)

    def number(self, value):
        return self.const(value, np.float32)

    def finish(self, *outputs):
        self.node(NetOutput(names=tuple(f"y{i}" for i in range(len(outputs)))), outputs)
        return self.graph

    def subgraph(self, arguments, body):
        """The graph of `body(b, *parameters)`, which returns a list of values."""
        b = GraphBuilder(self.rng.integers(2**31))
        return b.finish_subgraph(
            body(b, *(b.data(f"p{i}", i, x.type) for i, x in enumerate(arguments)))
        )

    def feeds(self, **sizes):
        def array(value):
            shape = [dims.evaluate(dim, sizes) for dim in value.shape]
            if value.dtype.kind == "f":
                return self.rng.standard_normal(shape).astype(value.dtype)
            return self.rng.integers(0, 2, shape).astype(value.dtype)

        return {value.name: array(value) for value in self.inputs}


def op_counts(graph):
    """How many nodes of each type compute something."""
    types = (node.op.type for node in graph.nodes())
    return dict(Counter(t for t in types if t not in ("Data", "Const", "NetOutput")))


def interpret(graph, feeds):
    """The outputs of a graph by name, computed node by node with NumPy."""
    nodes = graph.nodes()
    inputs = sorted((n for n in nodes if isinstance(n.op, Data)), key=lambda n: n.op.index)
    sizes = {
        dim.atom.name: size
        for node in inputs
        for dim, size in zip(node.output.shape, np.shape(feeds[node.name]), strict=True)
        if isinstance(dim, dims.Expr)
    }
    (output,) = (node for node in nodes if isinstance(node.op, NetOutput))
    results = _interpret(graph, [np.asarray(feeds[node.name]) for node in inputs], sizes)
    return dict(zip(output.op.names, results, strict=True))


def _interpret(graph, arguments, sizes):
    def settled(attribute):
        if isinstance(attribute, dims.Expr):
            return dims.evaluate(attribute, sizes)
        if isinstance(attribute, Step):
            op, args = attribute
            return Step(op.replace(**{k: settled(v) for k, v in op.attrs.items()}), args)
        return tuple(map(settled, attribute)) if type(attribute) is tuple else attribute

    arrays, results = {None: None}, []
    for node in graph.nodes():
        inputs = [arrays[value] for value in node.inputs]
        if isinstance(node.op, Data):
            arrays[node.output] = arguments[node.op.index]
        elif isinstance(node.op, NetOutput):
            results = inputs
        elif isinstance(node.op, Owner):
            arrays.update(zip(node.outputs, _control(node, inputs, sizes), strict=True))
        else:
            op = node.op.replace(**{k: settled(v) for k, v in node.op.attrs.items()})
            arrays.update(zip(node.outputs, run_reference(op, inputs), strict=True))
    return results


def _control(node, inputs, sizes):
    def true(array):
        return bool(array) if array.ndim == 0 else array.size > 0

    graphs = node.subgraphs
    if isinstance(node.op, While):
        while true(*_interpret(graphs[0], inputs, sizes)):
            inputs = _interpret(graphs[1], inputs, sizes)
        return inputs
    index = 0
    if isinstance(node.op, If):
        index = 0 if true(inputs[0]) else 1
    elif isinstance(node.op, Case):
        index = inputs[0].item() if 0 <= inputs[0].item() < len(graphs) else -1
    return _interpret(graphs[index], inputs[node.op.selectors :], sizes)


def load_model(ge_model, threads=None):
    return Model(PreparedModel(ge_model, open_driver("cpu")), threads)


def run_compiled(graph, feeds, **options):
    """Compile a graph, which changes it, and run it once."""
    with load_model(compile_graph(graph, ENGINE, CompileOptions(**options))) as model:
        return model.run(feeds)


def assert_same(found, wanted, tolerance=1e-5):
    """Equal names, dtypes and shapes, with floats within a share of the largest wanted value."""
    assert list(found) == list(wanted)
    for name, array in wanted.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind == "f":
            scale = np.abs(array[np.isfinite(array)]).max(initial=0)
            np.testing.assert_allclose(found[name], array, 0, tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)
