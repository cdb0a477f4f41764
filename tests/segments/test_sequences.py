"""Sequences inside a graph."""

import numpy as np
import pytest

import ge
from ge.ir.graph import ComputeGraph
from tests.onnx.support import assert_matches_peer, parse, weights
from tests.segments.models import segment_count


def model_of(body):
    return parse(f"""g (float[n, 6] x, float[m, 6] z, int64 k, bool c) => (y)
        <int64 zero = {{0}}, int64 two = {{2}}, int64 last = {{-1}}, int64[2] sizes = {{2, 4}}>
        {{ {body} }}""")


FEEDS = [
    {"x": weights(n, 6), "z": weights(m, 6), "k": np.array(k), "c": np.array(k == 1)}
    for n, m, k in [(3, 4, 1), (5, 2, 2)]
]
JOIN = " y = ConcatFromSequence<axis = 0>(s)"
STACK = " y = ConcatFromSequence<axis = -1, new_axis = 1>(s)"


def collecting(item, start="SequenceEmpty()"):
    return f"""e = {start}  s = Loop(k, "", e) <body = b (int64 i, bool go, old) => (go, new) {{
        {item}  new = SequenceInsert(old, item) }}>"""


def mapping(first, second):
    return f"""a = {first}  d = {second}  s = SequenceMap(a, d)
        <body = b (float[?, 6] u, float[?, 6] v) => (int64[?, 6] w) {{
            both = Concat<axis = 0>(u, v)  w = Cast<to = 7>(both) }}>"""


@pytest.mark.parametrize(
    "body",
    [
        "s = SequenceConstruct(x, z)" + JOIN,
        mapping("SequenceEmpty()", "Identity(z)") + " y = SequenceLength(s)",
        "s = SequenceConstruct(x, z) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis = 1, keepdims = 0>(x)" + STACK,
        "s = SplitToSequence<axis = 1>(x, two)" + STACK,
        "s = SplitToSequence<axis = -1>(x, sizes) y = SequenceAt(s, last)",
        "e = SequenceEmpty() a = SequenceInsert(e, x) s = SequenceInsert(a, z, zero)" + JOIN,
        "a = SequenceConstruct(x, z, x) s = SequenceErase(a, zero)" + JOIN,
        "a = SequenceConstruct(x, z) s = SequenceErase(a) y = SequenceLength(s)",
        "a = SequenceConstruct(x) o = Optional(a) s = OptionalGetElement(o)" + JOIN,
        collecting("item = Neg(x)").replace("Loop(k", "Loop(two") + STACK,
        """a = SequenceConstruct(x, z)
        s = SequenceMap(a) <body = b (float[?, 6] u) => (float[?, 6] v) { v = Relu(u) }>"""
        + JOIN,
        """a = SequenceConstruct(x, z)
        y = If(c) <then_branch = p () => (r) { r = SequenceAt(a, zero) },
                   else_branch = q () => (t) { t = Neg(x) }>""",
    ],
)
def test_a_sequence_that_can_be_listed_needs_no_host(body):
    assert segment_count(ge.compile(model_of(body))) is None
    assert_matches_peer(model_of(body), *FEEDS)


def appending(count):
    """A sequence `a` of distinct items, and its prefixes `s0`, `s1` and so on."""
    steps = (f"v{i + 1} = Sin(v{i})  s{i + 1} = SequenceInsert(s{i}, v{i})" for i in range(count))
    return f"v0 = Neg(x)  s0 = SequenceEmpty()  {' '.join(steps)}  a = Identity(s{count}) "


@pytest.mark.parametrize(
    ("use", "on_host"),
    [
        ("s = Identity(a)" + JOIN, False),
        ("s = SequenceInsert(s66, z)" + JOIN, False),
        ("d = SequenceInsert(a, z, two)  s = SequenceInsert(d, x)" + JOIN, False),
        ("s = SequenceErase(a, two)" + JOIN, False),
        ("y = SequenceLength(a)", False),
        (
            """y = If(c) <then_branch = p () => (r) { r = SequenceAt(a, last) },
                else_branch = q () => (t) { d = SequenceInsert(a, x)  t = SequenceAt(d, two) }>""",
            False,
        ),
        ("y = SequenceAt(a, k)", True),
        ("d = SequenceInsert(a, z, k)  s = SequenceInsert(d, x)" + JOIN, True),
        (collecting("item = Neg(z)", "Identity(a)") + JOIN, True),
    ],
)
def test_a_long_sequence_works_as_a_short_one_does(use, on_host):
    model = model_of(appending(70) + use)
    assert (segment_count(ge.compile(model)) is not None) == on_host
    assert_matches_peer(model, *FEEDS)


def test_appending_does_not_connect_every_item_again(monkeypatch):
    edges, add = [], ComputeGraph.add
    monkeypatch.setattr(ComputeGraph, "add", lambda *args: edges.extend(args[3]) or add(*args))
    ge.compile(model_of(appending(400) + "y = SequenceAt(a, two)"))
    assert len(edges) < 10 * 400


@pytest.mark.parametrize(
    "body",
    [
        "s = SequenceConstruct(x, z, x) a = SequenceAt(s, k) y = Neg(a)",
        "s = SplitToSequence<keepdims = 0>(x)" + STACK,
        "s = SplitToSequence(x, k) a = SequenceAt(s, last) y = Relu(a)",
        """rows = Shape<end = 1>(x)  ones = ConstantOfShape<value = int64[1] {1}>(rows)
        s = SplitToSequence(x, ones)  a = SequenceAt(s, k)  y = Squeeze(a)""",
        "s = SplitToSequence(x, two) y = SequenceLength(s)",
        "a = SequenceConstruct(x, z) s = SequenceInsert(a, z, k)" + JOIN,
        "a = SequenceConstruct(x, z, x) s = SequenceErase(a, k)" + JOIN,
        collecting("item = Neg(x)") + STACK,
        collecting("item = Neg(z)", "SequenceConstruct(x)") + JOIN,
        collecting("p = Relu(x) item = NonZero(p)", "SequenceEmpty<dtype = 7>()")
        + " a = ConcatFromSequence<axis = 1>(s) y = Neg(a)",
        collecting("p = SequenceAt(old, last) item = Concat<axis = 0>(p, z)", "SplitToSequence(x)")
        + JOIN,
        """s = If(c) <then_branch = p () => (r) { r = SequenceConstruct(x, z) },
                      else_branch = q () => (t) { t = SplitToSequence(z) }>"""
        + JOIN,
        """a = SplitToSequence(x)
        y = If(c) <then_branch = p () => (r) { r = SequenceAt(a, zero) },
                   else_branch = q () => (t) { t = SequenceAt(a, last) }>""",
        mapping("SplitToSequence(x, k)", "SplitToSequence(x, k)") + JOIN,
        mapping("SplitToSequence(x)", "Identity(z)") + JOIN,
    ],
)
def test_the_host_holds_any_other(body):
    assert_matches_peer(model_of(body), *FEEDS)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("s = SequenceConstruct(x) y = Shape(s)", ge.ModelError, "needs a tensor"),
        ("y = SequenceLength(x)", ge.ShapeError, "needs a sequence"),
        ("s = SequenceConstruct(x, k) y = SequenceLength(s)", ge.ShapeError, "one dtype"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, two)", ge.ShapeError, "position 2"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, k)", ge.ShapeError, "position 1"),
        ("s = SequenceConstruct(k, sizes) y = SequenceAt(s, k)", ge.UnsupportedError, "in rank"),
        ("s = SplitToSequence(x, zero)" + JOIN, ge.ShapeError, "cannot be split by 0"),
        ("s = SplitToSequence(x, two)" + STACK, ge.ShapeError, "ConcatFromSequence"),
        (mapping("SplitToSequence(x)", "SplitToSequence(z)") + JOIN, ge.ShapeError, "in length"),
    ],
)
def test_misuse(body, error, message):
    with pytest.raises(error, match=message):
        ge.compile(model_of(body)).run(FEEDS[0])


@pytest.mark.parametrize("axis", [0, 1])
def test_unbind_as_pytorch_exports_it(axis):
    model = model_of(f"""one = Constant<value_int = 1>()
        s = SplitToSequence<axis = {axis}, keepdims = 0>(x, one)  y = SequenceAt(s, last)""")
    assert len(ge.compile(model).outputs[0].shape) == 1
    assert_matches_peer(model, *FEEDS)


@pytest.mark.parametrize("to", [1, 3, 9, 10, 16])
def test_scalars_keep_their_dtype_in_a_sequence(to):
    loop = collecting(f"item = Cast<to = {to}>(i)", f"SequenceEmpty<dtype = {to}>()")
    model = ge.compile(model_of(loop + " t = SequenceAt(s, last)  y = Cast<to = 7>(t)"))
    assert [model.run(feeds)["y"].item() for feeds in FEEDS] == [0, 1]
