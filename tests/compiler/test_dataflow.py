"""Graphs that branch with Switch and Merge, and loop with Enter, NextIteration and Exit."""

import numpy as np
import pytest

import ge
from ge.ir.types import INT32
from ge.ops.control import Enter, Exit, LoopCond, Merge, NextIteration, Switch
from ge.ops.elementwise import Add, Less, Mul, Neg
from ge.ops.random import RandomUniformD
from ge.ops.structure import Identity
from tests.compiler.support import build, check_runs, task_counts
from tests.support.graphs import GraphBuilder

X = np.array([1, -2, 3], np.float32)


def switch(b, data, pred):
    return b.node(Switch(), [data, pred]).outputs


def merge(b, *values):
    return b.node(Merge(), values).outputs


def loop(b, name, state, invariants, test, body):
    constants = [b(Enter(frame_name=name, is_constant=True), x) for x in invariants]
    entered = [b(Enter(frame_name=name), x) for x in state]
    merges = [b.node(Merge(), [x, x]) for x in entered]
    current = [node.outputs[0] for node in merges]
    go_on = b(LoopCond(), test(*current, *constants))
    done, running = zip(*(switch(b, x, go_on) for x in current), strict=True)
    for node, value in zip(merges, body(*running, *constants), strict=True):
        b.graph.set_input(node, 1, b(NextIteration(), value))
    return [b(Exit(), x) for x in done]


def check(graph, *cases):
    """Each case is a list of inputs and a list of outputs."""
    model = build(graph)
    feeds = [{f"x{i}": x for i, x in enumerate(inputs)} for inputs, _ in cases]
    wanted = [{f"y{i}": np.asarray(y) for i, y in enumerate(outputs)} for _, outputs in cases]
    check_runs(model, feeds, wanted)
    return model


def test_merge_gives_the_live_value_and_its_position():
    b = GraphBuilder()
    x, pred = b.input(3), b.input(dtype=np.bool_)
    off, on = switch(b, x, pred)
    graph = b.finish(*merge(b, b(Mul(), on, x), b(Neg(), off)))
    model = check(graph, ([X, True], [X * X, np.int32(0)]), ([X, False], [-X, np.int32(1)]))
    assert task_counts(model)["STREAM_LABEL_SWITCH_BY_INDEX"] == 1


def test_a_constant_belongs_to_the_branch_of_its_control_edge():
    b = GraphBuilder()
    pred = b.input(dtype=np.bool_)
    constants = [b.number(10), b.number(20)]
    for pivot, constant in zip(switch(b, pred, pred), constants, strict=True):
        b.graph.add_control_edge(b(Identity(), pivot).producer, constant.producer)
    graph = b.finish(merge(b, *constants)[0])
    check(graph, ([False], [np.float32(10)]), ([True], [np.float32(20)]))


def test_one_merge_can_close_nested_switches():
    b = GraphBuilder()
    x, p, q = b.input(3), b.input(dtype=np.bool_), b.input(dtype=np.bool_)
    off, on = switch(b, x, p)
    off_off, off_on = switch(b, off, q)
    graph = b.finish(*merge(b, b(Neg(), off_off), on, b(Add(), off_on, x)))
    check(
        graph,
        ([X, False, False], [-X, np.int32(0)]),
        ([X, True, False], [X, np.int32(1)]),
        ([X, False, True], [2 * X, np.int32(2)]),
    )


def test_two_conditionals_in_a_row_may_share_a_predicate():
    b = GraphBuilder()
    y, pred = b.input(3), b.input(dtype=np.bool_)
    for _ in range(2):
        off, on = switch(b, y, pred)
        y, _ = merge(b, b(Add(), off, b.number(1)), b(Mul(), on, b.number(3)))
    check(b.finish(y), ([X, False], [X + 2]), ([X, True], [9 * X]))


def test_two_conditionals_in_a_row_may_share_their_branches():
    b = GraphBuilder()
    x, pred = b.input(3), b.input(dtype=np.bool_)
    off, on = switch(b, x, pred)
    square, ten = b(Mul(), on, on), b.number(10)
    b.graph.add_control_edge(b(Identity(), off).producer, ten.producer)
    y = x
    for _ in range(3):
        off, on = switch(b, y, pred)
        y, _ = merge(b, b(Add(), off, ten), b(Add(), on, square))
    check(b.finish(y), ([X, False], [X + 30]), ([X, True], [X + 3 * X * X]))


def draw(b, after):
    noise = b(RandomUniformD(shape=(), dtype=0))
    b.graph.add_control_edge(b(Identity(), after).producer, noise.producer)
    return noise


def test_one_draw_is_never_made_twice():
    b = GraphBuilder()
    y, pred = b.input(3), b.input(dtype=np.bool_)
    noise = draw(b, switch(b, pred, pred)[1])
    for _ in range(2):
        off, on = switch(b, y, pred)
        y, _ = merge(b, off, b(Add(), on, noise))
    with pytest.raises(ge.UnsupportedError, match="two conditionals share"):
        build(b.finish(y))

    b, drawn = GraphBuilder(), []

    def test(x):
        drawn.append(draw(b, x))
        return b(Less(), x, drawn[0])

    (y,) = loop(b, "loop", [b.input()], [], test, lambda x: [b(Add(), x, drawn[0])])
    with pytest.raises(ge.UnsupportedError, match="the body of a loop share"):
        build(b.finish(y))


def test_conditionals_on_different_predicates_may_interleave():
    b = GraphBuilder()
    x, p, q = b.input(3), b.input(dtype=np.bool_), b.input(dtype=np.bool_)
    (not_p, if_p), (not_q, if_q) = switch(b, x, p), switch(b, x, q)
    by_q, _ = merge(b, b(Neg(), not_q), if_q)
    by_p, _ = merge(b, not_p, b(Mul(), if_p, by_q))
    check(
        b.finish(by_p),
        ([X, False, False], [X]),
        ([X, True, False], [-X * X]),
        ([X, True, True], [X * X]),
    )


def test_an_output_that_can_be_dead_is_refused():
    b = GraphBuilder()
    _, on = switch(b, b.input(3), b.input(dtype=np.bool_))
    with pytest.raises(ge.ModelError, match="can be dead"):
        build(b.finish(on))


def counted(b, name, count, x, invariants, step):
    def body(i, x, count, *invariants):
        return [b(Add(), i, b.const(1, INT32)), step(i, x, count, *invariants)]

    def test(i, x, count, *invariants):
        return b(Less(), i, count)

    return loop(b, name, [b.const(0, INT32), x], [count, *invariants], test, body)[1]


def test_a_frame_loops_with_its_constants():
    b = GraphBuilder()
    x, count = b.input(3), b.input(dtype=np.int32)
    y = counted(b, "loop", count, x, [x], lambda i, y, count, x: b(Add(), y, x))
    check(b.finish(y), *(([X, np.int32(n)], [(n + 1) * X]) for n in (0, 1, 1000)))


def test_frames_nest_and_hold_conditionals():
    b = GraphBuilder()
    x, count = b.input(3), b.input(dtype=np.int32)

    def inner(i, y, count):
        off, on = switch(b, y, b(Less(), i, b.const(1, INT32)))
        return merge(b, b(Add(), off, b.number(1)), b(Mul(), on, b.number(2)))[0]

    def outer(i, y, count):
        return counted(b, "inner", count, y, [], inner)

    wanted = X
    for _ in range(3):
        wanted = wanted * 2 + 2
    check(b.finish(counted(b, "outer", count, x, [], outer)), ([X, np.int32(3)], [wanted]))


def test_frames_may_follow_each_other_or_stand_side_by_side():
    b = GraphBuilder()
    x, count = b.input(3), b.input(dtype=np.int32)

    def doubled(name, start):
        return counted(b, name, count, start, [], lambda i, y, count: b(Add(), y, y))

    graph = b.finish(doubled("second", doubled("first", x)), doubled("beside", x))
    check(graph, ([X, np.int32(2)], [16 * X, 4 * X]))


def test_a_frame_without_a_condition_is_refused():
    b = GraphBuilder()
    y = b(Exit(), b(Enter(frame_name="f"), b.input(3)))
    with pytest.raises(ge.ModelError, match="0 LoopCond"):
        build(b.finish(y))
