"""Which moves the CUDA engine joins to their readers."""

import numpy as np
import pytest

from ge.compiler import CompileOptions, compile_graph
from ge.cuda import plan
from ge.engines.cuda import ENGINE, HALF_ENGINE
from ge.errors import ModelError
from ge.frontend.stored import restore_graph
from ge.ops.compose.attention import rotate
from ge.ops.compose.terms import Term, concat
from ge.ops.movement import GatherV2D
from ge.ops.products import BatchMatMulV2
from ge.ops.recurrent import LSTMScan
from ge.ops.reductions import FusedLayerNorm, SoftmaxV2
from ge.ops.windows import Conv2D, MaxPoolV3
from tests.cuda.kernels.cases import scan
from tests.passes.support import SIZES
from tests.support.graphs import GraphBuilder, assert_same, interpret


def launches(b, *outputs, engine=ENGINE, tolerance=1e-5):
    """The ops of a compile whose graph, once restored, still gives the same results."""
    graph, feeds = b.finish(*(y.value for y in outputs)), b.feeds(**SIZES)
    wanted, model = interpret(graph, feeds), compile_graph(graph, engine)
    assert_same(interpret(restore_graph(model), feeds), wanted, tolerance)
    ops = {op.id: op for op in model.graphs[0].ops}
    return [ops[task.kernel.context.op_index] for task in model.tasks if task.kernel]


def types(ops):
    return " ".join(op.type for op in ops)


def inputs(*shapes):
    b = GraphBuilder()
    return b, *(Term(b, b.input(*shape)) for shape in shapes)


def test_a_rotary_embedding_as_exporters_write_it_is_one_launch():
    b, q, cos, sin = inputs(("n", "s", 3, 16), ("s", 16), ("s", 16))
    q = q.transpose(0, 2, 1, 3)
    y = q * cos + concat([-q.slice(3, 8, 16), q.slice(3, 0, 8)], 3) * sin
    assert types(launches(b, y)) == "StridedElementwise"


@pytest.mark.parametrize(
    ("high", "low"), [((8, 16), (1, 9)), ((0, 8), (8, 16)), ((15, 7, -1), (0, 8))]
)
def test_other_halves_are_not_swapped(high, low):
    b, x = inputs(("n", 16))
    assert "ConcatD" in types(launches(b, concat([-x.slice(1, *high), x.slice(1, *low)], 1)))


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_rotary_embedding_operator_moves_nothing_but_its_angles(interleaved):
    b, x, cos, sin = inputs(("n", 3, "s", 16), ("n", "s", 8), ("n", "s", 8))
    found = launches(b, rotate(x, 3, cos, sin, 0, interleaved))
    assert types(found) == "ConcatD Neg ConcatD StridedElementwise"


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [((40, 3), "StridedElementwise"), ((40, 50), "TransposeD Mul"), ((40, "n"), "TransposeD Mul")],
)
def test_a_transpose_that_fills_tiles_keeps_its_kernel(shape, wanted):
    b, x, other = inputs(shape, shape[::-1])
    found = launches(b, x.transpose(1, 0) * other)
    assert types(found) == wanted


def test_moves_in_a_row_are_one_copy():
    b, x = inputs(("n", 6, "s", 8))
    y = x.slice(1, 1, 5).reshape(x.shape[0], 2, 2, *x.shape[2:]).transpose(0, 3, 2, 1, 4)
    assert types(launches(b, y)) == "StridedElementwise"


def test_chains_join_across_a_reshape():
    b, x, scale = inputs(("n", 6, 8), (8,))
    assert types(launches(b, abs(x).reshape(x.shape[0], 2, 3, 8) * scale)) == "FusedElementwise"


def test_a_group_norm_stays_channels_last_and_in_float16():
    def conv(x):
        return x.apply(
            Conv2D(strides=(1,) * 4, pads=(0,) * 4, data_format="NCHW"),
            Term(b, b.weights(16, x.shape[1], 1, 1)),
        )

    b, x = inputs(("n", 8, 6, 4))
    rows = conv(x).reshape(x.shape[0], 4, 96)
    y = rows.apply(FusedLayerNorm(begin_norm_axis=2, epsilon=1e-5)).reshape(x.shape[0], 16, 6, 4)
    y = conv(y.apply(MaxPoolV3(ksize=(1, 1, 2, 2), strides=(1, 1, 2, 2))))
    _, *between, _ = found = launches(b, y, engine=HALF_ENGINE, tolerance=5e-3)
    assert types(between) == (
        "FusedConv2D GroupMoments StridedElementwise StridedElementwise MaxPoolV3 FusedConv2D"
    )
    assert {op.input_descs[0].dtype for op in (found[2], *found[4:])} == {1}


def test_an_odd_vocabulary_is_padded_and_cut_where_it_is_widened():
    b, x = inputs(("n", 64))
    y = x.apply(BatchMatMulV2(), Term(b, b.weights(64, 16387))) + Term(b, b.weights(16387))
    _, product, last = launches(b, y, engine=HALF_ENGINE, tolerance=5e-3)
    assert (product.output_descs[0].shape[1], last.type) == (16392, "StridedElementwise")


def test_both_directions_of_a_recurrent_layer_run_at_once():
    b, (op, *arrays) = GraphBuilder(), scan(LSTMScan, 50, 64, 256, ("Sigmoid", "Tanh", "Tanh"))
    operands = [x if x is None else b.input(*x.shape) for x in arrays]
    graph = b.finish(b(op, *operands), b(op.replace(reverse=True), *operands))
    model = compile_graph(graph, ENGINE, CompileOptions(cores=2))
    assert len({task.stream_id for task in model.tasks if task.kernel}) == 2


@pytest.mark.parametrize(
    ("step", "change", "cause"),
    [
        (0, {"begin": [0, 7], "end": [4, 10]}, "reads elements 7 to 33"),
        (1, {"_args": [5]}, "do not suit"),
        (1, {"_type": "Data"}, "a Data cannot be a step"),
    ],
)
def test_moves_from_a_file_are_not_trusted(cuda, step, change, cause):
    b, x = inputs((4, 8))
    (op,) = launches(b, abs(x.slice(1, 2, 5)))
    op.attrs["steps"][step] |= change
    with cuda.current(), pytest.raises(ModelError, match=cause):
        plan(0, op, [(0, (4, 8)), (0, (4, 3))], [])


def test_a_single_query_reads_a_float32_cache_as_it_is():
    b, q, *cache = inputs((2, 3, 1, 8), *[(2, 3, "s", 8)] * 2)
    scores = (q @ cache[0].transpose(0, 1, 3, 2)).apply(SoftmaxV2())
    assert types(launches(b, scores @ cache[1], engine=HALF_ENGINE)) == "FusedAttention"


@pytest.mark.parametrize(("last", "wanted"), [(2, ""), (-1, "TransposeD GatherV2D ")])
def test_attention_reads_what_indices_pick_from_one_projection(last, wanted):
    b, x = inputs(("n", "s", 3, 2, 8))
    x, pick = x.transpose(2, 0, 3, 1, 4), GatherV2D(axis=0, negative_index_support=True)
    q, k, v = (x.apply(pick, Term(b, b.const(np.int64(i)))) for i in (0, 1, last))
    y = (q @ k.transpose(0, 1, 3, 2)).apply(SoftmaxV2()) @ v
    assert types(launches(b, y.transpose(0, 2, 1, 3))) == f"{wanted}FusedAttention"


def test_a_table_may_be_sliced_at_a_dynamic_position():
    b, x = inputs(("s", 8))
    row = Term(b, b.weights(64, 8)).slice(0, x.shape[0] % 32, x.shape[0] % 32 + 1)
    assert types(launches(b, abs(row))) == "StridedElementwise"


def test_slices_that_need_no_launch_get_none():
    b, x = inputs((2, 3, 128))
    steps = x.transpose(1, 0, 2)
    ys = (steps.at(0, i).apply(SoftmaxV2()) for i in range(3))
    assert types(launches(b, *ys)) == "TransposeD SoftmaxV2 SoftmaxV2 SoftmaxV2"


@pytest.mark.parametrize("shape", [(256, 5001), (1 << 20, 1)])
def test_padding_hardly_adds_to_the_weights(shape):
    b, *xs = inputs(*[(1, shape[0])] * 3)
    weights = Term(b, b.weights(*shape))
    model = compile_graph(b.finish(*((x @ weights).value for x in xs)), HALF_ENGINE)
    assert model.weights.size < 1.01 * 2 * weights.size


def test_weights_are_stored_once_where_one_reader_cannot_be_padded():
    b, *xs = inputs(*[(1, 256)] * 2)
    weights = Term(b, b.weights(256, 5001))
    model = compile_graph(b.finish((xs[0] @ weights + xs[1] @ weights).value), HALF_ENGINE)
    assert model.weights.size < 1.01 * 2 * weights.size


def test_a_reshape_of_an_empty_tensor_is_no_merge_of_axes():
    b, x, scale = inputs((4, 4, 0), (4,))
    y = x.transpose(2, 0, 1).reshape(0, 4) * scale
    assert "StridedElementwise" not in types(launches(b, y))


def test_wide_launches_before_a_recurrent_layer_stay_on_one_stream():
    b, (op, *arrays) = GraphBuilder(), scan(LSTMScan, 2, 1024, 256, ("Sigmoid", "Tanh", "Tanh"))
    x, *operands = (x if x is None else b.input(*x.shape) for x in arrays)
    branches = [Term(b, x) @ Term(b, b.weights(1024, 1024)) for _ in range(4)]
    y = concat([y.apply(SoftmaxV2()) for y in branches], 0)
    model = compile_graph(b.finish(b(op, y.value, *operands)), ENGINE, CompileOptions(cores=4))
    assert {task.stream_id for task in model.tasks if task.kernel} == {0}
