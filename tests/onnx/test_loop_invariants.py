"""What is the same in every turn of a loop is not carried, and not computed again."""

from collections import Counter

import numpy as np
import onnx
import pytest

import ge
from ge.frontend.onnx import import_model
from tests.onnx.support import assert_matches_peer, parse, weights

CONSTANTS = "int64[1] zero = {0}, int64[1] one = {1}, float[1] nothing = {0}, int64[1] nine = {9}"
KEPT = "w2 = Identity(w1)  k2 = Identity(k1)"
PADDLE = """w2 = Identity(w1)
    wide = Unsqueeze(k1, zero)  sum = Add(wide, nothing)  k2 = Squeeze(sum, zero)"""
STEP = "keys = MatMul(k1, w1)  own = MatMul(s1, w1)  both = Add(keys, own)  s2 = Tanh(both)"


def loop(body, on_host=False):
    going = (
        "top = ReduceMax<keepdims = 0>(s2)  d = Equal(top, top)" if on_host else "d = Identity(c)"
    )
    model = parse(f"""g (int64 turns, float[n, 4] s, float[n, m] k) => (w3, s3, k3, rows)
        <bool go = {{1}}, {CONSTANTS}> {{
        w3, s3, k3, rows = Loop(turns, go, w, s, k) <
            body = b (int64 i, bool c, w1, s1, k1) => (bool d, w2, s2, k2, row) {{
                {body}  {going}  row = Neg(s2) }}>
    }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights(4, 4), "w"))
    return model


def runs(m=4):
    return [{"turns": np.array(t), "s": weights(2, 4), "k": weights(2, m) + 1} for t in (1, 3)]


def products(model, m=4):
    """Outside and inside the loop: how many are used, by whether their weights are constant."""

    def count(graph):
        nodes = (x for x in graph.nodes() if x.op.type == "BatchMatMulV2" and x.output.uses)
        return dict(Counter(x.inputs[1].const is not None for x in nodes))

    def bodies(graph):
        inner = [x for node in graph.nodes() for x in node.subgraphs]
        return [*inner, *(x for graph in inner for x in bodies(graph))]

    graph = import_model(model, {"k": ("n", m)})
    return count(graph), *filter(None, map(count, bodies(graph)))


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("kept", [KEPT, PADDLE])
def test_carried_weights_are_constant_and_their_fixed_product_moves_out(kept, on_host):
    model = loop(f"{STEP}  {kept}", on_host)
    assert products(model) == ({True: 1}, {True: 1})
    assert_matches_peer(model, *runs(), input_shapes={"k": ("n", 4)})


@pytest.mark.parametrize(
    "update", ["w2 = Transpose(w1)", "w2 = Add(w1, w)", "w2 = Identity(w)", "w2 = Add(w1, nothing)"]
)
def test_state_that_may_change_stays(update):
    model = loop(f"{STEP}  {update}  k2 = Identity(k1)")
    assert products(model) == ({}, {False: 2})
    assert_matches_peer(model, *runs(), input_shapes={"k": ("n", 4)})


@pytest.mark.parametrize(
    "update",
    [
        "length = Shape(cache)  next = Add(place, length)",
        """length = Shape(cache)  started = Cast<to = 9>(length)
        next = If(started) <then_branch = a () => (u) { u = Add(place, one) },
                            else_branch = b () => (v) { v = Identity(place) }>""",
    ],
)
def test_state_may_change_only_once_other_state_has_grown(update):
    model = parse(f"""g (int64 turns, float[1] x) => (last, all)
        <{CONSTANTS}, float[0] none = {{}}> {{
        last, all = Loop(turns, "", zero, none) <
            body = b (int64 i, bool c, place, cache) => (bool d, next, longer) {{
                d = Identity(c)  {update}  longer = Concat<axis = 0>(cache, x) }}> }}""")
    assert_matches_peer(model, {"turns": np.array(4), "x": weights(1)})


@pytest.mark.parametrize("node", ["Conv(x, w)", "Conv(x, w, nothing)", "ConvTranspose(x, w)"])
def test_a_convolution_of_outer_values(node):
    model = parse(f"""g (int64 turns, float[1, 1, 5] x) => (y)
        <{CONSTANTS}, float[1, 1, 1] w = {{2}}> {{
        y = Loop(turns, "", x) <body = b (int64 i, bool c, s) => (bool d, t) {{
            d = Identity(c)  k = {node}  t = Add(s, k) }}> }}""")
    assert_matches_peer(model, *({"turns": np.array(n), "x": weights(1, 1, 5)} for n in (0, 3)))


def test_a_product_that_may_not_fit_waits_for_a_turn():
    model = loop(f"{STEP}  {KEPT}")
    assert products(model, "m") == ({}, {True: 2})
    assert_matches_peer(model, *runs())
    none = runs(m=5)[0] | {"turns": 0}
    np.testing.assert_array_equal(ge.compile(model).run(none)["s3"], none["s"])


def test_a_slice_at_the_turn_is_no_invariant():
    model = loop(f"""begin = Unsqueeze(i, zero)  part = Slice(k1, begin, nine, zero)
        keys = MatMul(part, w1)  total = ReduceSum(keys, zero)  s2 = Add(s1, total)  {KEPT}""")
    assert products(model) == ({}, {True: 1})
    assert_matches_peer(model, *runs(), input_shapes={"k": ("n", 4)})


def test_a_carried_shape_that_cannot_fit_fails_only_a_turn():
    model = ge.compile(
        parse("""g (int64 turns, float[4] x) => (y) <int64[1] size = {5}> {
        y, last = Loop(turns, "", x, size) <body = b (int64 i, bool c, s, n) => (bool d, t, m) {
            d = Identity(c)  t = Reshape(s, n)  m = Identity(n) }> }""")
    )
    assert model.run({"turns": 0, "x": weights(4)})["y"].shape == (4,)
    with pytest.raises(ge.ShapeError, match="Reshape"):
        model.run({"turns": 1, "x": weights(4)})
