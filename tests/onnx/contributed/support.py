"""Models of one operator of ONNX Runtime's own domain."""

import numpy as np
from onnx import helper, numpy_helper

import ge
from tests.onnx.support import assert_close, host_tasks, one_node, parse, peer


def contributed(op_type, operands, unnamed=(), domain="com.microsoft", **attrs):
    """`unnamed` lists the outputs that are left out."""
    model, inputs = one_node(op_type, operands, **attrs)
    model.graph.node[0].domain = domain
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for index in sorted(unnamed, reverse=True):
        model.graph.node[0].output[index] = ""
        del model.graph.output[index]
    return model, inputs


def with_constants(source, **constants):
    model = parse(source, 21)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    return model


def draw(inputs, sizes):
    rng = np.random.default_rng(0)
    return {name: x.draw(rng, sizes) for name, x in inputs.items()}


def check(op_type, operands, sizes=({"n": 3, "s": 5, "p": 4},), tolerance=1e-5, **attrs):
    """One compile matches ONNX Runtime at all these sizes, on native kernels alone."""
    model, inputs = contributed(op_type, operands, **attrs)
    expected = peer(model)
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        for feeds in (draw(inputs, each) for each in sizes):
            assert_close(compiled.run(feeds), expected(feeds), tolerance)


def kernels_of(compiled):
    ops = compiled._open().ge_model.graphs[0].ops
    return [op.attrs["_kernelname"] for op in ops if "_kernelname" in op.attrs]
