"""Optional values that may be empty."""

import numpy as np
import pytest

import ge
from tests.onnx.support import assert_close, parse, peer
from tests.segments.models import segment_count
from tests.segments.test_sequences import FEEDS, model_of

EMPTY = "Optional<type = float[?, 6]>()"
OR_ELSE = """ has = OptionalHasElement(o)
    y = If(has) <then_branch = p () => (r) { r = OptionalGetElement(o) },
                 else_branch = q () => (t) { t = Neg(z) }>"""
MAYBE = f"""o = If(c) <then_branch = a () => (u) {{ u = Optional(x) }},
                       else_branch = b () => (v) {{ v = {EMPTY} }}>"""


def test_one_that_is_certainly_empty_needs_no_host():
    compiled = ge.compile(model_of(f"o = {EMPTY}" + OR_ELSE))
    assert segment_count(compiled) is None
    np.testing.assert_array_equal(compiled.run(FEEDS[0])["y"], -FEEDS[0]["z"])


def test_a_branch_may_leave_it_empty(tmp_path):
    model = model_of(MAYBE + OR_ELSE)
    ge.compile(model).save(tmp_path / "model.om")
    for feeds in FEEDS:
        assert_close(ge.load(tmp_path / "model.om").run(feeds), peer(model)(feeds))


def test_it_may_hold_a_sequence():
    compiled = ge.compile(
        model_of("""
        o = If(c) <then_branch = a () => (u) { s = SequenceConstruct(x, z) u = Optional(s) },
                   else_branch = b () => (v) { v = Optional<type = seq(float[?, 6])>() }>
        items = OptionalGetElement(o)  y = ConcatFromSequence<axis = 0>(items)""")
    )
    full, empty = FEEDS
    np.testing.assert_array_equal(compiled.run(full)["y"], np.concatenate([full["x"], full["z"]]))
    with pytest.raises(ge.ShapeError, match=r"(?s)items.*is empty"):
        compiled.run(empty)


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_a_loop_may_fill_it(turns):
    model = model_of(f"""e = {EMPTY}  o = Loop(k, "", e) <body = b (int64 i, bool go, old)
        => (go, new) {{
        begun = OptionalHasElement(old)
        sum = If(begun) <then_branch = a () => (u) {{ w = OptionalGetElement(old) u = Add(w, x) }},
                         else_branch = d () => (v) {{ v = Identity(x) }}>
        new = Optional(sum) }}> {OR_ELSE}""")
    feeds = FEEDS[0] | {"k": np.array(turns)}
    assert_close(ge.compile(model).run(feeds), {"y": feeds["x"] * turns if turns else -feeds["z"]})


@pytest.mark.parametrize(("turns", "wanted"), [(0, True), (2, False)])
def test_a_loop_may_empty_it(turns, wanted):
    model = model_of(f"""e = Optional(x)
        o = Loop(k, "", e) <body = b (int64 i, bool go, old) => (go, new) {{ new = {EMPTY} }}>
        y = OptionalHasElement(o)""")
    assert ge.compile(model).run(FEEDS[0] | {"k": np.array(turns)})["y"] == wanted


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (f"o = {EMPTY} y = OptionalGetElement(o)", ge.ShapeError, "is empty"),
        (f"o = {EMPTY} y = SequenceLength(o)", ge.ShapeError, "not an optional"),
        (f"o = {EMPTY} y = Neg(o)", ge.ModelError, "needs a tensor"),
    ],
)
def test_misuse(body, error, message):
    with pytest.raises(error, match=message):
        ge.compile(model_of(body))


def test_it_needs_a_type():
    with pytest.raises(ge.ModelError, match="an input or a type"):
        ge.compile(parse("g () => (y) { o = Optional() y = OptionalHasElement(o) }"))
