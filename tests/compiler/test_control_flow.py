"""If, Case and While as label tasks."""

import numpy as np
import pytest

import ge
from ge.compiler.options import Limits
from ge.ir.types import INT32
from ge.ops.activations import Relu, Tanh
from ge.ops.control import Case, If, PartitionedCall, While
from ge.ops.elementwise import Add, Less, Mul, Neg
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import ReduceSumD, SoftmaxV2
from tests.compiler.support import compile_and_check, kernels, task_counts
from tests.support.graphs import GraphBuilder


def branch(b, op, selector, arguments, *bodies):
    subgraphs = [b.subgraph(arguments, body) for body in bodies]
    return b.call(op, [selector, *arguments], subgraphs).outputs


def repeat(b, count, state, body):
    """Run `body` on the state `count` times."""

    def step(b, i, count, *state):
        return [b(Add(), i, b.const(1, INT32)), count, *body(b, *state)]

    inputs = [b.const(0, INT32), count, *state]
    test = b.subgraph(inputs, lambda b, i, count, *state: [b(Less(), i, count)])
    return b.call(While(), inputs, [test, b.subgraph(inputs, step)]).outputs[2:]


def variants(b, name, values, **sizes):
    feeds = b.feeds(**sizes)
    return [feeds | {name: np.array(value, feeds[name].dtype)} for value in values]


def layers(b, x, count):
    for _ in range(count):
        x = b(SoftmaxV2(), b(BatchMatMulV2(), x, b.weights(32, 32, scale=3)))
    return x


@pytest.mark.parametrize("dtype", [np.bool_, np.int64, np.float32, np.float64])
def test_if_runs_the_branch_that_its_condition_picks(dtype):
    b = GraphBuilder()
    cond, x = b.input(dtype=dtype), b.input(3, 4)
    ys = branch(b, If(), cond, [x], lambda b, x: [b(Relu(), x)], lambda b, x: [b(Neg(), x)])
    model = compile_and_check(b.finish(*ys), *variants(b, "x0", [0, 1, 0.5, 2**32, 0]))
    assert task_counts(model)["STREAM_LABEL_SWITCH_BY_INDEX"] == 1
    assert model.attrs["label_num"] == 3


def test_if_on_a_tensor_asks_whether_it_is_empty():
    b = GraphBuilder()
    cond, x = b.input("n"), b.input(3)
    ys = branch(b, If(), cond, [x], lambda b, x: [b(Relu(), x)], lambda b, x: [b(Neg(), x)])
    compile_and_check(b.finish(*ys), b.feeds(n=0), b.feeds(n=2))


def test_case_takes_the_last_branch_for_an_index_out_of_range():
    b = GraphBuilder()
    index, x = b.input(dtype=np.int64), b.input(5)
    bodies = [lambda b, x, k=k: [b(Mul(), x, b.number(k))] for k in (2, 3, 4)]
    ys = branch(b, Case(), index, [x], *bodies)
    model = compile_and_check(b.finish(*ys), *variants(b, "x0", [0, 1, 2, 3, -1, 2**32]))
    assert model.attrs["label_num"] == 4


def test_branches_may_return_inputs_constants_and_one_value_twice():
    b = GraphBuilder()
    cond, x = b.input(dtype=np.bool_), b.input(2, 3)
    ys = branch(
        b,
        If(),
        cond,
        [x],
        lambda b, x: [x, b.weights(2, 3), b.reshape(x, (6,))],
        lambda b, x: [y := b(Tanh(), x), y, b.reshape(y, (6,))],
    )
    compile_and_check(b.finish(*ys, x), *variants(b, "x0", [True, False]))


def test_weights_from_outside_are_packed_inside_and_stored_once():
    b = GraphBuilder()
    cond, x, weights = b.input(dtype=np.bool_), b.input(2, 64), b.weights(64, 64)
    ys = branch(
        b,
        If(),
        cond,
        [x, weights],
        lambda b, x, w: [b(BatchMatMulV2(), x, w)],
        lambda b, x, w: [b(Relu(), b(BatchMatMulV2(), x, w))],
    )
    model = compile_and_check(b.finish(*ys), *variants(b, "x0", [True, False]))
    assert kernels(model).count("matmul_packed") == 2
    assert len(model.weights) < 2 * weights.const.nbytes


def test_calls_and_known_branches_are_inlined():
    b = GraphBuilder()
    x = b.input(4)

    def callee(b, cond, x):
        return branch(b, If(), cond, [x], lambda b, x: [b(Tanh(), x)], lambda b, x: [x])

    arguments = [b.const(True), x]
    ys = b.call(PartitionedCall(), arguments, [b.subgraph(arguments, callee)]).outputs
    ys = branch(b, Case(), b.const(7), ys, lambda b, x: [x], lambda b, x: [b(Neg(), x)])
    assert task_counts(compile_and_check(b.finish(*ys), b.feeds())) == {"KERNEL": 1}


def test_a_loop_updates_its_state_without_copies_or_python():
    b = GraphBuilder()
    count, x = b.input(dtype=np.int32), b.input(32, 32)
    ys = repeat(b, count, [x], lambda b, x: [layers(b, x, 1)])
    model = compile_and_check(b.finish(*ys), *variants(b, "x0", [0, 1, 5]))
    launches = kernels(model)
    assert "AI_CPU" not in launches
    assert "copy" not in launches[launches.index("elementwise") :]


def test_state_that_is_swapped_or_read_late_is_not_overwritten_early():
    b = GraphBuilder()
    count, state = b.input(dtype=np.int32), [b.input(4, 4) for _ in range(4)]

    def body(b, p, q, r, s):
        new_r = b(Tanh(), r)
        return [q, p, new_r, b(Add(), b(BatchMatMulV2(), s, r), b.transpose(new_r, (1, 0)))]

    ys = repeat(b, count, state, body)
    compile_and_check(b.finish(*ys), *variants(b, "x0", [0, 1, 2, 3]))


def test_a_value_from_outside_survives_every_iteration():
    b = GraphBuilder()
    count, x = b.input(dtype=np.int32), b.input(8, 8)
    outer = b(Tanh(), x)

    def body(b, total, outer):
        return [b(Add(), total, b(SoftmaxV2(), b(SoftmaxV2(), outer))), outer]

    total, _ = repeat(b, count, [x, outer], body)
    compile_and_check(b.finish(total), *variants(b, "x0", [3]))


def test_nested_control_flow_at_dynamic_shapes():
    b = GraphBuilder()
    count, x = b.input(dtype=np.int32), b.input("rows", 4)

    def outer(b, x, count):
        positive = b(Less(), b.number(0), b(ReduceSumD(axes=(0, 1)), x))
        (y,) = branch(
            b,
            If(),
            positive,
            [x, count],
            lambda b, x, n: repeat(b, n, [x], lambda b, x: [b(Add(), x, b.number(-0.25))]),
            lambda b, x, n: [b(Neg(), x)],
        )
        return [y, count]

    y, _ = repeat(b, count, [x, count], outer)
    feeds = [*variants(b, "x0", [0, 3], rows=2), *variants(b, "x0", [4], rows=300)]
    compile_and_check(b.finish(y), *feeds)


def test_branches_of_a_loop_body_run_on_streams_that_each_iteration_starts():
    b = GraphBuilder()
    count, x = b.input(dtype=np.int32), b.input(32, 32)
    ys = repeat(b, count, [x], lambda b, x: [b(Add(), layers(b, x, 20), layers(b, x, 20))])
    model = compile_and_check(b.finish(*ys), *variants(b, "x0", [0, 1, 4]), cores=2)
    assert model.attrs["stream_num"] == 2
    assert task_counts(model)["STREAM_ACTIVE"] == 1


def test_a_body_longer_than_a_stream_is_split_outside_its_labels():
    b = GraphBuilder()
    count, x = b.input(dtype=np.int32), b.input(32, 32)
    ys = repeat(b, count, [layers(b, x, 20)], lambda b, x: [layers(b, x, 60)])
    model = compile_and_check(
        b.finish(*ys), *variants(b, "x0", [0, 3]), limits=Limits(tasks_per_stream=100)
    )
    assert model.attrs["stream_num"] > 4
    labels = [task for task in model.tasks if task.label_set or task.label_goto_ex]
    assert len({task.stream_id for task in labels}) == 1


def test_branches_must_agree_on_their_results():
    b = GraphBuilder()
    cond, x = b.input(dtype=np.bool_), b.input(2, 3)
    with pytest.raises(ge.ShapeError, match="results of its branches"):
        branch(b, If(), cond, [x], lambda b, x: [x], lambda b, x: [b.transpose(x, (1, 0))])


def test_a_loop_must_keep_its_shapes():
    b = GraphBuilder()
    with pytest.raises(ge.ShapeError, match="loop's inputs and results"):
        repeat(b, b.const(2, INT32), [b.input(2, 3)], lambda b, x: [b.reshape(x, (6,))])
