"""Each kernel against its operator's reference: on a card, or else emulated."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

from ge.cuda import (
    cublas,
    cudnn,
    formulas,
    indexing,
    lines,
    pointwise,
    products,
    recurrent,
    tiles,
    tuning,
)
from ge.cuda.plans import Plan, find_planner
from ge.cuda.problems import Way
from ge.errors import DeviceError, ModelError
from ge.ir.types import BOOL, TensorType
from ge.ops import activations as act
from ge.ops import elementwise as ew
from ge.ops.base import _registry, run_reference
from ge.ops.elementwise import FusedElementwise, Step
from ge.ops.joined import GroupMoments
from ge.ops.products import FusedMatMul
from ge.ops.recurrent import GATE_FUNCTIONS, LSTMScan
from ge.ops.reductions import LogSoftmaxV2
from ge.ops.structure import Const
from tests.cuda.kernels.bench import numbers
from tests.cuda.kernels.cases import OTHERS, PRODUCTS, matmul, scan

ATTRIBUTES = {
    act.ClipByValueD: {"clip_value_min": -0.5, "clip_value_max": np.inf},
    act.LeakyRelu: {"negative_slope": 0.1},
}


@pytest.mark.parametrize("name", OTHERS)
def test_kernel(bench, name):
    bench.check(*OTHERS[name])


@pytest.mark.parametrize("name", ["chain", "concat", "layer norm", "half attention", "half conv"])
def test_operands_need_no_alignment(bench, name):
    bench.check(*(OTHERS | PRODUCTS)[name], shift=1)


def every_formula(dtype):
    """One chain that computes the operator which its third input picks, to compile only once."""
    classes = [c for c in _registry.values() if issubclass(c, ew.Elementwise)]
    classes = [c for c in classes if c not in (ew.Cast, ew.SelectV2) and "Logical" not in c.type]
    ops = [
        cls(**ATTRIBUTES.get(cls, {})) for cls in classes if not cls._schema or cls in ATTRIBUTES
    ]
    ops += [act.Swish(scale=2), act.HardSigmoid(), act.HardSwish()]
    ops = [op for op in ops if formulas.has_formula(op, dtype, [dtype])]
    for first in range(0, len(ops), 12):
        steps, result = [], 0

        def add(op, *args, steps=steps):
            steps.append(Step(op, args))
            return 2 + len(steps)

        for number, op in enumerate(some := ops[first : first + 12]):
            value = add(op, *range(len(op.inputs.split())))
            if isinstance(op, ew.Comparison | ew.IsNan):
                value = add(ew.SelectV2(), value, 0, 1)
            picked = add(ew.Equal(), 2, add(Const(value=np.array(number))))
            result = add(ew.SelectV2(), picked, value, result)
        yield some, FusedElementwise(steps=tuple(steps))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_every_formula(bench, dtype):
    edges = [0, 1, -1, 2, -3, np.inf, -np.inf, np.nan, 0.5, 2.5]
    if dtype != "float32":
        edges = [0, -1, 31, 32, -(2**31), 2**31 - 1]
    values = np.r_[numbers(10, dtype=dtype), edges].astype(dtype)
    x, y = (axis.ravel() for axis in np.meshgrid(values, values))
    for ops, chain in every_formula(np.dtype(dtype)):
        for number in range(len(ops)):
            bench.check(chain, x, y, np.array([number]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_chain_rounds_its_products(bench, dtype):
    """Fused with the subtraction, one of the squares would leave its rounding error."""
    steps = Step(ew.Mul(), (0, 0)), Step(ew.Mul(), (1, 1)), Step(ew.Sub(), (2, 3))
    x = numbers(40, dtype=dtype)
    np.testing.assert_array_equal(bench.result(FusedElementwise(steps=steps), x, x), 0)


def test_every_gate_function(bench):
    names = [*GATE_FUNCTIONS, "Tanh"]
    for first in range(0, len(GATE_FUNCTIONS), 3):
        bench.check(*scan(LSTMScan, 2, 1, 20, tuple(names[first : first + 3]), extra=True))


def test_a_scatter_may_have_more_rows_than_the_scratch_has_claims(bench, monkeypatch):
    monkeypatch.setattr(indexing, "CLAIMED_ROWS", 16)
    bench.check(*OTHERS["scatter"])


def test_a_large_transpose_takes_larger_tiles(bench, monkeypatch):
    monkeypatch.setattr(pointwise, "_MANY", 0)
    bench.check(*OTHERS["tiled transpose"])


def test_moments_may_have_more_sums_than_the_scratch_has_room(bench, monkeypatch):
    monkeypatch.setattr(lines, "SCRATCH_SIZE", 400)
    bench.check(*OTHERS["half moments"])


def test_moments_keep_the_variance_beside_a_large_mean(bench):
    op, x = OTHERS["group moments"]
    (mean, rest, variance), wanted = bench.result(op, x), op.compute(x)
    np.testing.assert_allclose(variance, wanted[2], rtol=1e-6)
    np.testing.assert_allclose(mean - wanted[0] + rest, wanted[1], atol=1e-7)


def test_moments_keep_the_variance_of_a_flat_image_with_a_border(bench, monkeypatch):
    monkeypatch.setattr(bench.card, "multiprocessors", 1)
    op, x = GroupMoments(groups=32), np.full((4, 40_000, 32), 0.3, np.float32)
    x[:, :32] = 1.7
    np.testing.assert_allclose(bench.result(op, x)[2], op.compute(x)[2], rtol=1e-5)


@pytest.mark.parametrize("name", ["rnn", "linear gru", "lstm", "lstm in a cluster"])
def test_a_recurrent_layer_may_run_step_by_step(bench, monkeypatch, name):
    monkeypatch.setattr(recurrent, "whole_layout", lambda *_: None)
    bench.check(*OTHERS[name])


def test_a_scatter_sums_in_the_order_of_its_updates(bench):
    op, *inputs = OTHERS["scatter sums"]
    np.testing.assert_array_equal(bench.result(op, *inputs), op.compute(*inputs))


def test_log_softmax_keeps_a_tiny_loss(bench):
    x = np.array([[0, -40, -41], [1, 1, 0]], np.float64)
    found = bench.result(LogSoftmaxV2(), x)
    np.testing.assert_allclose(found, LogSoftmaxV2().compute(x), rtol=1e-12)


def test_logic(bench):
    steps = [Step(op(), (0, 1)) for op in (ew.LogicalAnd, ew.LogicalOr)]
    steps += [Step(ew.LogicalNot(), (2,)), Step(ew.LogicalXor(), (3, 4))]
    bench.check(FusedElementwise(steps=tuple(steps)), *np.array([[0, 0, 1, 1], [0, 1, 0, 1]], BOOL))


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_way_of_a_product(bench, libraries, name):
    def is_sampled(way):  # under emulation, every tile and split would take half a minute
        sampled = "32x32/1", "32x32/8", *(("64x64/2", "128x128/1") * (name == "half"))
        return not (bench.cuda.is_mock and way.startswith("tiled")) or way.endswith(sampled)

    ran = bench.check_every_way(*PRODUCTS[name], only=is_sampled)
    assert ran & {"tiled", "plain", "depthwise"}
    library = cublas if isinstance(PRODUCTS[name][0], FusedMatMul) else cudnn
    if library.library() and "depthwise" not in ran:
        assert library.__name__.rpartition(".")[2] in ran


@pytest.mark.parametrize("name", ["batches", "transposed batches", "half batches"])
def test_batches_through_the_library(bench, libraries, name):
    bench.check(*OTHERS[name])
    assert not libraries or libraries[0].products == 1


def test_a_library_that_fails_its_first_launch_leaves_the_work_to_others(
    bench, mock, libraries, monkeypatch, caplog
):
    monkeypatch.setattr(libraries[0], "cublasLtMatmul", lambda *_: 15)
    bench.check(*OTHERS["batches"])
    assert "cublasLtMatmul failed with status 15" in caplog.text


def test_a_way_that_has_run_is_never_replaced():
    def once(call):
        if call:
            raise DeviceError("the capture is spoilt")

    launch = tuning.first_usable([Way("first", lambda: once), Way("second", lambda: id)])
    launch(0)
    with pytest.raises(DeviceError, match="spoilt"):
        launch(1)


def test_a_fixed_shape_is_timed_once(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tiles, "TILES", tiles.TILES[:1])
    case = matmul(np.float32, 3, 40, 5)
    bench.check(*case, fixed=True)
    monkeypatch.delattr(products.tuning, "timings")
    bench.check(*case, fixed=True)


def test_a_card_may_refuse_clusters_and_early_starts(bench, mock, monkeypatch):
    monkeypatch.setattr(bench.card, "starts_early", True)
    mock.mockLimitLaunches(True)
    try:
        bench.check(*PRODUCTS["float"])
    finally:
        mock.mockLimitLaunches(False)
    assert not bench.card.starts_early


def test_a_long_sum_needs_neither_clusters_nor_libraries(bench, mock, monkeypatch):
    monkeypatch.setattr(bench.card, "starts_early", False)
    mock.mockLimitLaunches(True)
    try:
        bench.check(*matmul(np.float16, 1, 4608, 8))
    finally:
        mock.mockLimitLaunches(False)


def test_a_race_that_nobody_finished_is_run_again(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ways = [Way("guess", lambda: list.pop), Way("best", lambda: list.clear)]
    for times, left in (({}, [1]), ({"guess": 2, "best": 1}, [])):
        monkeypatch.setattr(tuning, "timings", lambda *_, times=times: times)
        tuning.fastest(bench.card, "a problem", ways, [8])(call := [1, 2])
        assert call == left


def test_a_fault_in_a_race_names_its_kernel(bench, mock):
    def fault(call):
        mock.mockFault(ctypes.c_uint64(call.stream))

    ways = [Way("broken", lambda: fault), Way("innocent", lambda: id)]
    try:
        with pytest.raises(DeviceError, match='"broken" faulted'):
            tuning.fastest(bench.card, "a problem", ways, [8])
    finally:
        mock.mockClearFault()


def planned(card, op, result, *inputs):
    result, *types = (x if x is None else TensorType(x.dtype, x.shape) for x in (result, *inputs))
    return Plan(find_planner(op, result, types), card, False, op, result, types)


def test_an_address_that_a_card_would_fault_on_is_refused(bench):
    op, x = OTHERS["identity"]
    with pytest.raises(ModelError, match="multiple of its element's size"):
        planned(bench.card, op, x, x).enqueue(0, [4098, 8192], 0, 0, 0)


def test_attention_refuses_views_that_would_shift_its_args(bench):
    op, q, k, v, mask = OTHERS["attention"]
    (y,) = run_reference(op, (q, k, v, mask))
    for wrong, its_mask in ((op.replace(q_view=(*op.q_view, 0)), mask), (op, mask[None])):
        with pytest.raises(ModelError, match="its views or its mask"):
            planned(bench.card, wrong, y, q, k, v, its_mask)


def launches(op, *inputs, shared_limit=227 << 10):
    """The kernel and the grid of each launch on an H100."""
    made = []
    card = SimpleNamespace(
        multiprocessors=132, shared_limit=shared_limit, architecture=90, starts_early=True
    )
    card.function = lambda source, entry: entry
    card.launch = lambda name, grid, *_: made.append((name, grid))
    planned(card, op, *run_reference(op, inputs), *inputs).enqueue(0, [0] * 3, 0, 0, 0)
    return made


@pytest.mark.parametrize("name", [name for name in OTHERS if name.endswith("in parts")])
def test_a_few_long_lines_take_several_blocks_each(name):
    made = launches(*OTHERS[name])
    assert len(made) > 1
    assert made[0][1].rows > 1
    assert all(grid.rows > 1 for entry, grid in made if entry != "ge_merge_shares")


def test_float16_attention_takes_the_tensor_cores_where_it_can():
    op, *inputs = OTHERS["half wide heads"]
    any_batch_stride = op.replace(q_view=(0, 1, *op.q_view[2:]))
    assert [name for name, _ in launches(any_batch_stride, *inputs)] == ["ge_half_attention"]
    assert [name for name, _ in launches(op, *inputs, shared_limit=99 << 10)] == ["ge_attention"]


def test_a_softmax_of_changing_length_needs_few_kernels():
    sources = set()
    card = SimpleNamespace(multiprocessors=132, shared_limit=227 << 10)
    card.function = lambda source, entry: sources.add(source)
    for length in range(1, 2100):
        x = np.empty((12, 1, length), np.float16)
        planned(card, LogSoftmaxV2(), x, x)
    assert len(sources) <= 12
