"""Subgraphs and dataflow loops, as built and after a trip through an .air file."""

import cProfile
import sys

import numpy as np
import pytest

import ge
from ge import op
from ge.frontend.graphs import lower
from tests.graphs.support import assert_close, data, floats, reloaded, run

X = floats(2, 3)


@pytest.fixture(params=[0, 2], ids=["built", "reloaded"])
def finish(request, tmp_path):
    def graph_of(*args, **keywords):
        graph = ge.Graph(*args, **keywords)
        for _ in range(request.param):
            graph = reloaded(graph, tmp_path)
        return graph

    return graph_of


def scalar(dtype):
    return op.Data(shape=(), dtype=dtype)


def test_if_reads_arguments_outer_values_and_outer_shapes(finish):
    cond, x = scalar("bool"), op.Data(shape=("n", 3))
    outer, shape = op.Abs(x), op.Shape(x)
    y, count = op.If(
        cond,
        x,
        then_branch=lambda x: (op.Reshape(op.Flatten(op.Add(x, outer), axis=0), shape), 1),
        else_branch=lambda x: (outer, 2),
    )
    graph = finish([y, count])
    assert_close(run(graph, np.True_, X), [X + abs(X), 1])
    assert_close(run(graph, np.False_, X), [abs(X), 2])


@pytest.mark.parametrize(("index", "factor"), [(0, 1), (1, 2), (7, 3), (-1, 3)])
def test_case_takes_the_last_branch_out_of_range(finish, index, factor):
    selector, x = scalar("int32"), data(X)
    y = op.Case(selector, branches=[lambda n=n: op.Mul(x, n) for n in (1, 2, 3)])
    assert_close(run(finish(y), np.int32(index), X), [X * factor])


def test_loops_nest_and_read_values_from_two_levels_up(finish):
    limit, x = scalar("int32"), data(X)

    def outer_body(i, total):
        _, total = op.While(
            0,
            total,
            cond=lambda j, _: op.LessEqual(j, i),
            body=lambda j, total: (op.Add(j, 1), op.Add(total, x)),
        )
        return op.Add(i, 1), total

    results = op.While(0, x, cond=lambda i, _: op.Less(i, limit), body=outer_body)
    graph = finish(results)
    assert_close(run(graph, np.int32(4), X), [4, 11 * X])
    assert_close(run(graph, np.int32(0), X), [0, X])


def test_graphs_serve_as_subgraphs(finish):
    a, b = op.Data(), op.Data()
    _, power = op.While(
        0, a, cond=lambda i, _: op.Less(i, 2), body=lambda i, p: (op.Add(i, 1), op.Mul(p, b))
    )
    numbered = ge.Graph(op.Neg(op.Data(index=2)))  # as in GE, the index counts the condition
    cond, x = scalar("bool"), data(X)
    y = op.If(cond, x, op.Add(x, 1), then_branch=ge.Graph(power), else_branch=numbered)
    graph = finish(op.PartitionedCall(y, f=ge.Graph(op.Mul(op.Data(), 2))))
    assert_close(run(graph, np.True_, X), [2 * X * (X + 1) ** 2])
    assert_close(run(graph, np.False_, X), [-2 * (X + 1)])


def test_subgraphs_read_and_write_variables(finish):
    cond, total = scalar("bool"), op.Variable(np.float32([1, 2]), name="total")

    def body(i):
        doubled = op.If(
            cond, then_branch=lambda: op.AssignAdd(total, total), else_branch=lambda: total
        )
        calls = op.AssignAdd(op.Variable(0, name="calls"), 1)
        return op.Add(i, 1, control_inputs=[doubled, calls])

    before = op.Identity(total)
    loop = op.While(0, cond=lambda i: op.Less(i, 3), body=body)
    with ge.Session() as session:
        session.add_graph(0, finish([before, op.Neg(total)], targets=[loop]))
        assert_close(session.run_graph(0, [np.True_]), [[1.0, 2.0], [-8.0, -16.0]])
        assert_close(session.run_graph(0, [np.False_]), [[8.0, 16.0], [-8.0, -16.0]])
        assert session.get_variables()["calls"] == 6


@pytest.mark.parametrize(("keeps_first", "wanted"), [(True, [1.0, 3.0]), (False, [31.0, 33.0])])
def test_a_loop_state_that_starts_as_a_variable_is_a_copy(finish, keeps_first, wanted):
    v = op.Variable(1.0, name="v")

    def body(i, state, total):
        write = op.AssignAdd(v, 10)
        total = op.Add(total, state, control_inputs=[write])
        return op.Add(i, 1), state if keeps_first else v, total

    _, *results = op.While(0, v, 0.0, cond=lambda i, *_: op.Less(i, 3), body=body)
    with ge.Session() as session:
        session.add_graph(0, finish(results))
        assert_close(session.run_graph(0), wanted)


def test_a_branch_may_wait_for_a_write_to_the_variable_that_it_writes(finish):
    cond, x, v = scalar("bool"), scalar("float32"), op.Variable(0.0, name="v")

    def function():
        first = op.Assign(v, x)
        branches = {"then_branch": lambda: op.AssignAdd(v, 1), "else_branch": lambda: v}
        return op.If(cond, **branches, control_inputs=[first])

    with ge.Session() as session:
        session.add_graph(0, finish([op.PartitionedCall(f=function), v]))
        assert session.run_graph(0, [True, 5.0]) == [6, 6]
        assert session.run_graph(0, [False, 3.0]) == [3, 3]


def test_switch_and_merge_with_a_constant_that_waits_for_its_branch(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    zeros = op.Const(np.zeros_like(X), control_inputs=[op.Identity(false)])
    graph = finish(op.Merge(zeros, op.Neg(true)))
    assert_close(run(graph, np.True_, X), [-X, 1])
    assert_close(run(graph, np.False_, X), [0 * X, 0])


UNREAD = {
    "like": (lambda x, outer: op.OnesLike(x), np.ones_like(X)),
    "fill": (lambda x, outer: op.Fill(op.Mul(op.Shape(x), 1), 7.0), np.full_like(X, 7)),
    "shape": (lambda x, outer: op.Neg(op.Reshape(outer, op.Shape(x))), -X),
    "control": (lambda x, outer: op.Abs(outer, control_inputs=[op.Shape(x)]), abs(X)),
    "call": (lambda x, outer: op.PartitionedCall(op.OnesLike(x), f=op.Neg), -np.ones_like(X)),
    "switch": (
        lambda x, outer: op.Merge(
            *op.Switch(op.OnesLike(x), op.Less(op.ReduceSum(outer, [0, 1]), 0))
        )[0],
        np.ones_like(X),
    ),
}


@pytest.mark.parametrize("rows", [2, "n"])
@pytest.mark.parametrize("other", [op.ZerosLike, lambda x: op.Sub(x, x)])
@pytest.mark.parametrize("case", UNREAD)
def test_a_result_stays_in_a_branch_whose_values_it_does_not_read(finish, case, other, rows):
    pred, x = scalar("bool"), op.Data(shape=(rows, 3))
    false, true = op.Switch(x, pred)
    function, wanted = UNREAD[case]
    graph = finish(op.Merge(other(false), function(true, x)))
    assert_close(run(graph, np.True_, X), [wanted, 1])
    assert_close(run(graph, np.False_, X), [np.zeros_like(X), 0])


def test_a_node_that_waits_for_a_switch_runs_on_both_sides(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    always = op.Abs(x, control_inputs=[true])
    graph = finish([op.Merge(false, op.Add(true, always))[0], always])
    assert_close(run(graph, np.True_, X), [X + abs(X), abs(X)])
    assert_close(run(graph, np.False_, X), [X, abs(X)])


def test_a_switch_that_repeats_its_branch_needs_no_merge(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    again = op.Switch(op.Abs(true), pred)[1]
    graph = finish(op.Merge(op.Switch(false, op.Identity(pred))[0], op.Neg(again)))
    assert_close(run(graph, np.True_, X), [-abs(X), 1])
    assert_close(run(graph, np.False_, X), [X, 0])


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("one_sided", [False, True])
def test_an_inner_conditional_may_switch_a_value_from_outside_both(finish, early, one_sided):
    p, q, x = scalar("bool"), scalar("bool"), data(X)
    outside = op.Switch(op.Abs(x), q) if early else None
    false, true = op.Switch(x, p)
    inside = op.Switch(true, q)
    outside = outside or op.Switch(op.Abs(x), q)
    addend = op.Abs(x) if one_sided else outside[0]
    inner, _ = op.Merge(op.Add(inside[0], addend), op.Mul(inside[1], outside[1]))
    graph = finish(op.Merge(false, inner)[0])
    assert_close(run(graph, np.True_, np.True_, X), [X * abs(X)])
    assert_close(run(graph, np.True_, np.False_, X), [X + abs(X)])
    assert_close(run(graph, np.False_, np.True_, X), [X])


def test_switches_that_repeat_their_branch_may_have_a_merge(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    inner, _ = op.Merge(op.Switch(true, pred)[0], op.Switch(op.Neg(true), pred)[1])
    graph = finish(op.Merge(false, inner)[0])
    assert_close(run(graph, np.True_, X), [-X])
    assert_close(run(graph, np.False_, X), [X])


def test_the_side_that_a_repeated_switch_never_takes_is_dead_up_to_a_merge(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    never, again = op.Switch(op.Switch(op.Neg(true), pred)[1], pred)
    inner, position = op.Merge(op.Add(never, again), op.Reshape(true, op.Shape(never)), again)
    graph = finish([op.Merge(false, inner)[0], op.Merge(op.Switch(-1, pred)[0], position)[0]])
    assert_close(run(graph, np.True_, X), [-X, 2])
    assert_close(run(graph, np.False_, X), [X, -1])
    with pytest.raises(ge.ModelError, match="can be dead"):
        ge.compile(finish(never))


def test_a_folded_result_does_not_wait_for_what_it_was_folded_from(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    out_of_range = op.GatherElements(true, np.full(X.shape, 9))
    graph = finish(op.Merge(false, op.OnesLike(out_of_range))[0])
    assert_close(run(graph, np.True_, X), [np.ones_like(X)])


def test_an_inner_conditional_may_switch_a_folded_result(finish):
    p, q, x = scalar("bool"), scalar("bool"), data(X)
    false, true = op.Switch(x, p)
    inner, _ = op.Merge(op.Switch(true, q)[0], op.Switch(op.OnesLike(true), q)[1])
    graph = finish(op.Merge(op.Neg(false), inner)[0])
    assert_close(run(graph, np.True_, np.True_, X), [np.ones_like(X)])
    assert_close(run(graph, np.True_, np.False_, X), [X])
    assert_close(run(graph, np.False_, np.True_, X), [-X])


def test_the_shape_of_a_value_in_a_branch_serves_outside_it(finish):
    p, q, x = scalar("bool"), scalar("bool"), data(X)
    false, true = op.Switch(x, p)
    ones = op.OnesLike(true)
    first, _ = op.Merge(op.Add(false, ones), true)
    low, high = op.Switch(x, q)
    second, _ = op.Merge(low, op.Sub(high, ones))
    third, _ = op.Merge(*op.Switch(ones, q))
    graph = finish([first, second, third])
    assert_close(run(graph, np.False_, np.True_, X), [X + 1, X - 1, np.ones_like(X)])


def test_the_shapes_of_both_sides_serve_in_another_conditional(finish):
    p, q, x = scalar("bool"), scalar("bool"), data(X)
    false, true = op.Switch(x, p)
    low, high = op.Switch(x, q)
    y, _ = op.Merge(op.Add(low, op.OnesLike(false)), op.Sub(high, op.OnesLike(true)))
    assert_close(run(finish(y), np.True_, np.False_, X), [X + 1])
    assert_close(run(finish(y), np.True_, np.True_, X), [X - 1])


def test_a_folded_result_is_not_taken_for_a_merges_live_input(finish):
    pred, x = scalar("bool"), data(X)
    false, true = op.Switch(x, pred)
    ones = op.OnesLike(true)
    assert_close(run(finish(op.Merge(x, ones)[0]), np.False_, X), [X])
    assert_close(run(finish(op.Merge(ones, false)[0]), np.False_, X), [X])
    with pytest.raises(ge.UnsupportedError, match="do not all hang on one Switch"):
        ge.compile(finish(op.Merge(ones, x)[0]))


def test_a_frame_loop_is_closed_by_next_iteration(finish):
    def enter(x, is_constant=True):
        return op.Enter(x, frame_name="loop", is_constant=is_constant)

    value, _ = op.Merge(enter(scalar("float32"), is_constant=False))
    done, going = op.Switch(value, op.LoopCond(op.Less(value, enter(100.0))))
    op.NextIteration(op.Mul(going, enter(2.0)), merge=value)
    assert_close(run(finish(op.Exit(done)), np.float32(3)), [192.0])
    with pytest.raises(ge.ArgumentError, match="already closed"):
        op.NextIteration(going, merge=value)


def test_a_switch_branch_reads_a_variable_before_a_later_write(finish):
    pred, v = scalar("bool"), op.Variable(2.0, name="v")
    false, true = op.Switch(scalar("float32"), pred)
    scaled = op.Mul(true, v)
    write = op.AssignAdd(v, 1)
    merged, _ = op.Merge(false, scaled)
    with ge.Session() as session:
        session.add_graph(0, finish(op.AssignAdd(write, merged)))
        assert session.run_graph(0, [True, 5.0]) == [13]
        assert session.run_graph(0, [False, 5.0]) == [19]


def doubled_past_100(x):
    def enter(x, is_constant=True):
        return op.Enter(x, frame_name="loop", is_constant=is_constant)

    value, _ = op.Merge(enter(x, is_constant=False))
    done, going = op.Switch(value, op.LoopCond(op.Less(value, enter(100.0))))
    op.NextIteration(op.Mul(going, enter(2.0)), merge=value)
    return op.Exit(done)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, f: op.PartitionedCall(x, f=f),
        lambda x, f: op.If(True, x, then_branch=f, else_branch=op.Neg),
        lambda x, f: op.Case(1, x, branches=[op.Neg, lambda x: op.PartitionedCall(x, f=f)]),
    ],
)
def test_an_inlined_subgraph_may_hold_switches_and_frames(finish, call):
    def function(x):
        false, true = op.Switch(x, op.Less(x, 0))
        return doubled_past_100(op.Merge(false, op.Neg(true))[0])

    x = scalar("float32")
    graph = finish([call(x, function), call(op.Add(x, 10), function)])
    assert_close(run(graph, np.float32(-3)), [192.0, 112.0])
    assert_close(run(graph, np.float32(5)), [160.0, 120.0])


def tiled(x):
    return op.TransData(x, src_format="ND", dst_format="FRACTAL_NZ")


def plain(x):
    return op.TransData(x, src_format="FRACTAL_NZ", dst_format="ND")


def test_subgraphs_convert_their_own_tensors_and_outer_ones(finish):
    cond, x = scalar("bool"), data(X)
    outer = op.Neg(tiled(x))
    _, looped = op.While(
        0,
        x,
        cond=lambda i, _: op.Less(i, 2),
        body=lambda i, y: (op.Add(i, 1), op.Add(plain(op.Abs(tiled(y))), plain(outer))),
    )
    chosen = op.If(
        cond, then_branch=lambda: op.PartitionedCall(outer, f=plain), else_branch=lambda: x
    )
    assert_close(run(finish([looped, chosen]), np.True_, X), [abs(abs(X) - X) - X, -X])


def test_a_converted_tensor_shows_the_shape_that_it_will_have():
    x = tiled(data(X))
    results = [
        plain(y) for y in (op.Relu(x), op.CumsumD(x, axis=0), op.PartitionedCall(x, f=op.Neg))
    ]
    assert [y.shape for y in run(ge.Graph(results), X)] == [y.shape for y in results]


def test_the_work_is_linear_in_the_subgraphs_along_a_chain_of_tiles():
    def calls(length):
        x, results = tiled(data(X)), []
        for _ in range(length):
            results.append(op.PartitionedCall(x := op.Tanh(op.Neg(x)), f=op.Abs))
        graph = ge.Graph(results)
        with cProfile.Profile() as profile:
            lower(graph, {})
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(200) <= 2.1 * calls(100)


def leak(x):
    inside = []
    op.While(x, cond=lambda x: False, body=lambda x: inside.append(op.Neg(x)) or x)
    ge.Graph(inside)


MISTAKES = {
    "else_branch must be a function": lambda x: op.If(True, then_branch=lambda: x),
    "cannot be called with 1": lambda x: op.PartitionedCall(x, f=lambda: x),
    "returns 2 tensors, but must return 1": lambda x: op.While(
        x, cond=lambda x: False, body=lambda x: (x, x)
    ),
    "results of its branches": lambda x: op.If(
        True, then_branch=lambda: x, else_branch=lambda: op.TransposeD(x, perm=(1, 0))
    ),
    "result 0 is None": lambda x: op.PartitionedCall(f=lambda: None),
    "use a function": lambda x: op.PartitionedCall(f=ge.Graph(x)),
    "must be a list": lambda x: op.Case(0, branches=[]),
    "in a branch of a Switch": lambda x: op.Assign(op.Variable(X), op.Switch(x, True)[1]),
    "frame of a loop": lambda x: op.AssignAdd(
        op.Variable(0), 1, control_inputs=op.Enter(x, frame_name="f", is_constant=False)
    ),
    "used outside it": leak,
    "result of ge.op.Merge": lambda x: op.NextIteration(x, merge=x),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_where_it_is_made(message):
    with pytest.raises(ge.GeError, match=message):
        MISTAKES[message](data(X))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are not deferred")
def test_the_annotations_of_a_function_are_not_evaluated():
    def negate(x: Unimported) -> np.missing:  # noqa: F821
        return op.Neg(x)

    op.PartitionedCall(data(X), f=negate)
    with pytest.raises(ge.ArgumentError, match="cannot be called with 0"):
        op.PartitionedCall(f=negate)


def test_a_branch_or_a_frame_may_read_what_a_host_operator_has_found():
    def enter(value, is_constant=True):
        return op.Enter(value, frame_name="counting", is_constant=is_constant)

    x, p = op.Data(shape=(3,), name="x"), op.Data(shape=(), dtype="bool", name="p")
    total = op.ReduceSum(op.Unique(x)[0], [0])
    (a, b), (c, d) = op.Switch(x, p), op.Switch(total, p)
    chosen, _ = op.Merge(op.Add(a, c), op.Mul(b, d))
    count, _ = op.Merge(enter(op.Const(0.0), is_constant=False))
    done, going = op.Switch(count, op.LoopCond(op.Less(count, enter(total))))
    op.NextIteration(op.Add(going, enter(2.0)), merge=count)
    with ge.compile(ge.Graph({"chosen": chosen, "count": op.Exit(done)})) as model:
        found = model.run({"x": [1, 2, 2], "p": True})
    assert (found["chosen"].tolist(), found["count"]) == ([3, 6, 6], 4)
