"""Symbolic dims agree with integer arithmetic, and simplify as real models need."""

import operator
import re
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ge.ir import dims
from ge.ir.dims import broadcast, ceil_div, evaluate, maximum, minimum, provably_le, symbol

a, b = symbol("a"), symbol("b")

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (minimum, min),
    (maximum, max),
    (dims.floor_div, operator.floordiv),
]
trees = st.recursive(
    st.sampled_from("ab") | st.integers(-9, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)
points = st.fixed_dictionaries({"a": st.integers(0, 40), "b": st.integers(0, 40)})


def fold(tree, leaf, kind):
    if isinstance(tree, tuple):
        return tree[0][kind](fold(tree[1], leaf, kind), fold(tree[2], leaf, kind))
    return leaf(tree) if isinstance(tree, str) else tree


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(trees, trees, points)
def test_simplification_bounds_and_proofs_are_sound(left, right, point):
    try:
        numbers = [fold(tree, point.get, 1) for tree in (left, right)]
    except ZeroDivisionError:
        return
    expressions = [fold(tree, symbol, 0) for tree in (left, right)]
    for expression, number in zip(expressions, numbers, strict=True):
        assert evaluate(expression, point) == number
        low, high = dims.bounds(expression)
        assert low <= number <= high
    assert not provably_le(*expressions) or numbers[0] <= numbers[1]


@pytest.mark.parametrize(
    ("found", "wanted"),
    [
        (a * b * 384 // (a * b), 384),
        ((a * b + b) // (a + 1), b),
        ((a + b) * (a - b), a * a - b * b),
        (a * 384 // 12, 32 * a),
        (a // 2 // 2, a // 4),
        (ceil_div(ceil_div(a, 2), 2), ceil_div(a, 4)),
        ((2 * a + 1) % 2, 1),
        (minimum(a, 2**63 - 1), a),
        (maximum(a, minimum(a, 512)), a),
        (minimum(a // 2, a), a // 2),
        (broadcast(a, minimum(a, 512)), a),
        (broadcast(broadcast(a, b), a), broadcast(b, a)),
        (broadcast(a, 7), 7),
        (dims.total([a, 2, b, -a, 3]), b + 5),
        (dims.total([]), 0),
    ],
)
def test_equal_values_get_one_form(found, wanted):
    assert found == wanted


def test_broadcast_of_dynamic_dims_follows_numpy():
    both = broadcast(a, b)
    cases = {(1, 5): 5, (5, 1): 5, (5, 5): 5, (0, 1): 0, (1, 0): 0}
    assert {(x, y): evaluate(both, {"a": x, "b": y}) for x, y in cases} == cases


def test_an_unknown_value_has_no_truth():
    with pytest.raises(TypeError, match="not known at compile time"):
        bool(a - b)


def test_expressions_read_well():
    assert str(2 * a * b - 1) == "2*a*b - 1"
    assert str(3 - minimum(a, 8)) in ("-min(8, a) + 3", "-min(a, 8) + 3")


def test_dims_nest_deeper_than_the_recursion_limit():
    dim = a
    for _ in range(1500):
        dim = maximum(dim - b, 0)
    assert evaluate(dim, {"a": 5000, "b": 3}) == 500


def test_a_long_chain_of_strides_keeps_its_numbers_small():
    dim = a
    for _ in range(100):
        dim = ceil_div(dim, 2)
    assert evaluate(dim, {"a": 5000}) == 1
    assert max(map(int, re.findall(r"\d+", repr(dim)))) < 2**31


def test_products_of_long_sums_stay_short_and_still_divide():
    long = sum(symbol(f"s{index}") for index in range(40))
    power = dims.product([long + 1] * 8)
    assert len(power.terms) == 1
    assert evaluate(power, {f"s{index}": 1 for index in range(40)}) == 41**8
    assert (long * a * 4) // long == 4 * a
    assert (long * 6) // long == 6


@pytest.mark.parametrize("count", [1, 3])
def test_the_tail_of_an_axis_broadcasts_to_the_axis(count):
    length = (dims.symbol("h") + 31) // 32
    assert dims.broadcast(length - dims.maximum(0, length - count), length) == length


def test_a_cut_that_may_be_empty_stays_in_a_broadcast():
    length = dims.symbol("h")
    assert dims.evaluate(dims.broadcast(dims.maximum(0, length - 1), length), {"h": 1}) == 0


def test_a_long_sum_of_cuts_does_not_stall_a_proof():
    ends = [symbol(f"end{index}") for index in range(65)]
    total = sum(dims.maximum(end - begin, 0) for begin, end in pairwise(ends))
    calls = dims._natural_by_cases.cache_info().misses
    assert not dims.provably_le(total, ends[-1] - ends[0])
    dims.provably_le(ends[-1] - ends[0], total)
    assert dims._natural_by_cases.cache_info().misses - calls < 1000


def test_many_dims_broadcast_with_a_few_comparisons_each():
    sizes = [symbol(f"size{index}") for index in range(200)]
    calls = dims._is_capped.cache_info().misses
    result = reduce(broadcast, sizes)
    assert dims._is_capped.cache_info().misses - calls < 20 * len(sizes)
    assert dims.broadcast_parts(result) == set(sizes)
    assert broadcast(result, sizes[-1]) == result
    ones = {str(size): 1 for size in sizes}
    for name in ("size0", "size77", "size199"):
        assert [evaluate(result, ones | {name: n}) for n in (0, 1, 9)] == [0, 1, 9]


def test_a_nested_broadcast_absorbs_its_parts():
    """A loop runs on the device only if its state keeps its dims."""
    sizes = [symbol(f"size{index}") for index in range(30)]
    result = reduce(broadcast, sizes)
    for part in (*sizes, broadcast(sizes[0], sizes[17]), reduce(broadcast, sizes[::-1])):
        assert broadcast(result, part) == result


def test_a_dim_that_many_layers_have_rounded_prints_short():
    dim = a
    for _ in range(20):
        dim = broadcast(dim, dim // 2 * 2)
    assert len(str(dim)) < 200
    assert [evaluate(dim, {"a": n}) for n in (2, 64)] == [2, 64]


def test_a_wide_dim_is_brief_unless_it_is_spelled_out():
    sizes = [symbol(f"size{index}") for index in range(40)]
    assert re.fullmatch(r"(size\d+ \+ ){3}37 more terms", str(sum(sizes)))
    assert str(sum(sizes[:6])).count("size") == 6
    assert sum(sizes).spelled_out().count("size") == 40
    assert str(reduce(broadcast, sizes[:3])).count("size") == 3
    for count in (4, 7, 40):
        assert str([reduce(broadcast, sizes[:count]) + 1, 8]) == "[broadcast(...) + 1, 8]"
    assert reduce(broadcast, sizes[:7]).spelled_out().count("size") == 7


@pytest.fixture
def built(monkeypatch):
    """The terms of each expression that is built."""
    seen, init = [], dims.Expr.__init__
    monkeypatch.setattr(dims.Expr, "__init__", lambda *args: seen.append(args[1]) or init(*args))
    return seen


def test_layers_that_are_alike_share_their_arithmetic(built):
    def layer():
        return dims.product([a, 16, (b - 3) // 2 + 1, 7 - b, broadcast(a, b)])

    first = layer()
    built.clear()
    assert layer() == first
    assert not built


def test_numpy_integers_leave_no_trace_in_a_dim():
    size = symbol("beside_numpy")
    for three in (np.int32(3), np.array(3), 3):
        assert [*dims.terms_of(size * three + three).values()] == [3, 3]
        assert all(type(c) is int for c in dims.terms_of(size * three - three).values())
    with pytest.raises(TypeError):
        size * 3.0


def test_a_claim_that_bounds_or_samples_decide_builds_no_expression(built):
    x, y = symbol("left"), symbol("right")
    both = x + y
    built.clear()
    assert provably_le(x, both)
    assert not provably_le(both, y)
    assert not built
