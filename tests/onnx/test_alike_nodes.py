"""Nodes that are alike share checks, inference and fused chains. Those that differ must not."""

import gc

import numpy as np
import pytest

import ge
from ge.ir.graph import Node
from tests.onnx.support import parse

X = np.float32([[-1, 2], [3, -4]])


def pair(first, second, given=""):
    return f"g (float[2,2] x) => (float[] a, float[] b) <{given}> {{ {first} {second} }}"


@pytest.mark.parametrize(
    ("source", "a", "b"),
    [
        (
            pair("a = LeakyRelu <alpha = 0.0> (x)", "b = LeakyRelu <alpha = -0.0> (x)"),
            np.where(X < 0, -0.0, X),
            np.where(X < 0, 0.0, X),
        ),
        (
            pair("a = Clip(x, c)", 'b = Clip(x, "", c)', "float c = {1}"),
            np.maximum(X, 1),
            np.minimum(X, 1),
        ),
        (
            pair(
                "p = Mul(x, c) a = Neg(p)",
                "q = Mul(x, d) b = Neg(q)",
                "float c = {0.0}, float d = {-0.0}",
            ),
            -(X * 0.0),
            -(X * -0.0),
        ),
        (pair("p = Neg(x) a = Sub(p, x)", "q = Abs(x) b = Sub(x, q)"), -X - X, X - abs(X)),
    ],
    ids=["attribute", "omitted input", "scalar of a chain", "wiring of a chain"],
)
def test_nodes_that_differ_a_little_keep_their_own_results(source, a, b):
    found = ge.compile(parse(source)).run({"x": X})
    assert found["a"].tobytes() == a.tobytes()
    assert found["b"].tobytes() == b.tobytes()


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("b = Softmax <axis = 2> (x)", "out of range"),
        ("b = Softmax <axis = 1.0> (x)", "axis"),
        ("b = Softmax <axis = 1> (x, x)", "input size"),
        ("b = Softmax <axis = 1> (c)", "out of range"),
    ],
)
def test_a_faulty_node_is_named_after_a_sound_one_of_its_type(second, cause):
    source = pair("a = Softmax <axis = 1> (x)", second, "float[1] c = {1}")
    with pytest.raises(ge.GeError, match=f'(?s)"b".*{cause}'):
        ge.compile(parse(source))


def test_a_compile_leaves_no_node_for_the_collector():
    source = """g (float[n,2] x, bool c) => (float[n,2] y) <float[2,2] w = {1, 2, 3, 4}> {
        p = MatMul(x, w) unused = Neg(p) r = Relu(p)
        y = If(c) <then_branch = t () => (float[n,2] a) { a = Add(r, x) },
                   else_branch = e () => (float[n,2] b) { b = Tanh(r) }>
    }"""

    def nodes():
        return sum(type(item) is Node for item in gc.get_objects())

    gc.disable()
    try:
        before = nodes()
        ge.compile(parse(source))
        assert nodes() <= before
    finally:
        gc.enable()
