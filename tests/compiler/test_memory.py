"""Buffer reuse, in-place kernels, free moves and the packer."""

import csv
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from ge.compiler import memory
from ge.ops.activations import Tanh
from ge.ops.elementwise import Add
from ge.ops.movement import ConcatD, StridedSliceD
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import SoftmaxV2
from ge_native import packing
from ge_native.ordering import Order
from tests.compiler.support import arena_size, compile_and_check, kernels
from tests.compiler.test_streams import branches
from tests.support.graphs import GraphBuilder

PROBLEMS = Path(__file__).parents[3] / "shared" / "data" / "allocation"
TENSOR = 32 * 32 * 4


def product(b, x):
    return b(BatchMatMulV2(), x, b.weights(32, 32))


def test_a_chain_needs_two_buffers_however_long_it_is():
    assert arena_size(compile_and_check(*branches(1, 40))) == 2 * TENSOR
    assert arena_size(compile_and_check(*branches(1, 40), reuse_memory=False)) == 79 * TENSOR


def test_parallel_streams_reuse_their_own_and_each_others_dead_buffers():
    assert arena_size(compile_and_check(*branches(4, 50), cores=2)) <= 6 * TENSOR


def test_kernels_overwrite_an_input_that_dies():
    b = GraphBuilder()
    y = product(b, b(SoftmaxV2(), b(Tanh(), b(SoftmaxV2(), product(b, b.input(32, 32))))))
    assert arena_size(compile_and_check(b.finish(y), b.feeds())) == TENSOR


def test_an_input_that_is_broadcast_or_read_later_is_not_overwritten():
    b = GraphBuilder()
    x = product(b, b.input(32, 32))
    row = b(StridedSliceD(begin=(3, 0), end=(4, 32), strides=(1, 1)), x)
    late = b(Add(), b(SoftmaxV2(), x), product(b, b(Add(), x, row)))
    compile_and_check(b.finish(product(b, late)), b.feeds())


def test_reshapes_and_runs_of_rows_are_free():
    b = GraphBuilder()
    rows = b(StridedSliceD(begin=(1, 2, 0), end=(2, 7, 32), strides=(1, 1, 1)), b.input(3, 8, 32))
    model = compile_and_check(b.finish(product(b, b.reshape(rows, (5, 32)))), b.feeds())
    assert kernels(model) == ["matmul_packed"]


@pytest.mark.parametrize(
    ("begin", "end", "strides"), [((0, 1), (4, 9), (1, 1)), ((0, 0), (4, 32), (2, 1))]
)
def test_a_slice_with_gaps_is_copied(begin, end, strides):
    b = GraphBuilder()
    cut = b(StridedSliceD(begin=begin, end=end, strides=strides), b.input(4, 32))
    assert "copy" in kernels(compile_and_check(b.finish(b(SoftmaxV2(), cut)), b.feeds()))


def test_parts_are_computed_inside_their_concatenation():
    b = GraphBuilder()
    parts = [product(b, b.input(rows, 32)) for rows in (1, 3, 2)]
    y = b(ConcatD(concat_dim=0), b(ConcatD(concat_dim=0), *parts[:2]), parts[2])
    model = compile_and_check(b.finish(y), b.feeds())
    assert kernels(model) == ["matmul_packed"] * 3
    assert arena_size(model) == 0


def test_a_concatenation_that_keeps_growing_is_copied_now_and_then():
    b = GraphBuilder()
    y = row = b(Tanh(), b.input(1, 4))
    for step in range(300):
        y = b(ConcatD(concat_dim=0), y, b(Add(), row, b.number(step)))
    assert kernels(compile_and_check(b.finish(y), b.feeds())).count("concat") == 1


@pytest.mark.parametrize("case", ["inner axis", "twice", "model input", "dynamic"])
def test_a_concatenation_that_cannot_be_free_is_copied(case):
    b = GraphBuilder()
    x = b.input("n" if case == "dynamic" else 2, 32)
    first = product(b, x)
    second = {"twice": first, "model input": x}.get(case) or product(b, x)
    y = b(ConcatD(concat_dim=int(case == "inner axis")), first, second)
    assert "concat" in kernels(compile_and_check(b.finish(y, first), b.feeds(n=3)))


def test_outputs_never_share_bytes_with_inputs_constants_or_each_other():
    b = GraphBuilder()
    x = b.input(2, 32)
    y = product(b, x)
    graph = b.finish(x, b.weights(3), y, y, b.reshape(y, (64,)))
    assert kernels(compile_and_check(graph, b.feeds())).count("copy") == 4


def test_one_plan_is_safe_however_dynamic_sizes_compare():
    b = GraphBuilder()
    p, q = product(b, b.input("p", 32)), product(b, b.input("q", 32))
    scores = b(SoftmaxV2(), b(BatchMatMulV2(adj_x2=True), p, q))
    y = b(Add(), product(b, b(BatchMatMulV2(), scores, product(b, q))), p)
    sizes = [(1, 1), (300, 2), (2, 300), (0, 5), (64, 64), (1, 1)]
    compile_and_check(b.finish(y), *(b.feeds(p=p, q=q) for p, q in sizes))


def test_buffers_that_are_all_alive_cost_a_few_instructions_each():
    b = GraphBuilder()
    x = b.input("n", 32)
    parts = [b(SoftmaxV2(), b(BatchMatMulV2(), x, b.weights(32, 1 + i))) for i in range(100)]
    graph = b.finish(b(ConcatD(concat_dim=1), *parts))
    model = compile_and_check(graph, *(b.feeds(n=n) for n in (1, 300, 0)))
    assert len(model.shapes.instructions) < 12 * len(parts)


def test_a_graph_too_wide_to_compare_in_pairs_still_reuses(monkeypatch):
    monkeypatch.setattr(memory, "_PAIRS", 0)
    monkeypatch.setattr(memory, "_PAIRS_PER_BUFFER", 0)
    assert arena_size(compile_and_check(*branches(4, 50), cores=2)) <= 8 * TENSOR


def pack(spans, sizes):
    """The height of a checked packing of buffers that live over [first, last]."""
    ranked = sorted(range(len(spans)), key=spans.__getitem__)
    count = max(last for _, last in spans) + 1
    order = Order([0] * count, [()] * count, {})
    births, deaths = ([(spans[i][end],) for i in ranked] for end in (0, 1))
    conflicts = packing.find_conflicts(order, births, deaths, 10**9)
    starts = dict(zip(ranked, packing.place([sizes[i] for i in ranked], conflicts), strict=True))
    for i, j in combinations(range(len(spans)), 2):
        if spans[i][0] <= spans[j][1] and spans[j][0] <= spans[i][1]:
            assert starts[i] + sizes[i] <= starts[j] or starts[j] + sizes[j] <= starts[i]
    return max(starts[i] + size for i, size in enumerate(sizes))


@pytest.mark.parametrize("seed", range(5))
def test_random_lifetimes_pack_close_to_their_peak(seed):
    rng = np.random.default_rng(seed)
    spans = [(first, first + int(rng.geometric(0.2))) for first in range(60)]
    sizes = rng.integers(1, 100, 60).tolist()
    live = (
        sum(s for s, (a, z) in zip(sizes, spans, strict=True) if a <= t <= z) for t in range(60)
    )
    assert pack(spans, sizes) <= 1.1 * max(live)


@pytest.mark.skipif(not PROBLEMS.is_dir(), reason="the MiniMalloc problems are not present")
@pytest.mark.parametrize(
    ("name", "greedy"),
    [("A", 1.31), ("C", 1.35), ("E", 1.44), ("G", 1.39), ("I", 1.41), ("K", 1.33)],
)
def test_hard_problems_pack_at_least_as_well_as_greedy(name, greedy):
    with open(PROBLEMS / f"{name}.1048576.csv", newline="") as file:
        rows = [
            [int(row[key]) for key in ("lower", "upper", "size")] for row in csv.DictReader(file)
        ]
    times = {t: rank for rank, t in enumerate(sorted({t for row in rows for t in row[:2]}))}
    height = pack([(times[a], times[z] - 1) for a, z, _ in rows], [size for *_, size in rows])
    assert height <= greedy * 2**20
