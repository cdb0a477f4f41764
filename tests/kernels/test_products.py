import itertools

import numpy as np
import pytest

from ge_native.kernels import Activation
from tests.kernels.harness import assert_close, normal, pack, random_epilogue, run

pytestmark = pytest.mark.usefixtures("isa")

SMALL = list(itertools.product([0, 1, 2, 3, 4, 5, 7, 13], [0, 1, 19], [0, 1, 8, 29, 150]))
LARGE = [
    (197, 130, 300),
    (50, 2100, 40),
    (1, 1100, 700),
    (5, 300, 530),
    (700, 9, 1),
    (60, 990, 600),
]


@pytest.mark.parametrize("shapes", [SMALL, LARGE], ids=["small", "large"])
def test_matmul_packed(rng, shapes):
    for rows, depth, cols in shapes:
        x, w = normal(rng, 1, rows, depth), normal(rng, depth, cols) / max(depth, 1) ** 0.5
        extras, params, expected = random_epilogue(rng, x.astype(float) @ w)
        assert_close(run("matmul_packed", [x, pack(w), *extras], expected.shape, params), expected)


@pytest.mark.parametrize("transpose_a", [0, 1])
@pytest.mark.parametrize("transpose_b", [0, 1])
def test_matmul(rng, transpose_a, transpose_b):
    batches = [((), ()), ((3,), ()), ((2, 1), (3,)), ((1,), (2, 2)), ((2, 3), (2, 1)), ((0,), (1,))]
    cases = [*zip(SMALL, itertools.cycle(batches)), *zip(LARGE, itertools.cycle(batches[:2]))]
    for (rows, depth, cols), (a_batch, b_batch) in cases:
        a = normal(rng, *a_batch, rows, depth)
        b = normal(rng, *b_batch, depth, cols) / max(depth, 1) ** 0.5
        expected = a.astype(float) @ b
        inputs = [a.mT if transpose_a else a, b.mT if transpose_b else b]
        assert_close(run("matmul", inputs, expected.shape, [transpose_a, transpose_b]), expected)


def test_relu_keeps_nan_and_infinity_in_their_rows(rng):
    x, w = normal(rng, 9, 20), normal(rng, 20, 21)
    x[2, 3], x[5, 0] = np.nan, np.inf
    y = run("matmul_packed", [x, pack(w)], (9, 21), [0, 0, Activation.CLIP, 0.0, np.inf])
    assert_close(y, np.maximum(x.astype(float) @ w, 0))


def attend(q, k, v, mask, zero_nan_rows=0):
    """Runs attention on [B, S, H, D] operands, and checks it against the definition."""
    (batch, queries, heads, depth), (_, keys, kv_heads, value_depth) = q.shape, v.shape
    shape = (batch, queries, heads, value_depth)
    params = [batch, heads, kv_heads, queries, keys, depth, value_depth]
    params += [0.3, mask is not None, zero_nan_rows]
    for _, rows, count, length in (q.shape, k.shape, v.shape, shape):
        params += [0, rows * count * length, length, count * length]
    y = run("attention", [q, k, v] + ([] if mask is None else [mask]), shape, params)

    k, v = (np.repeat(x.astype(float), heads // kv_heads, axis=2) for x in (k, v))
    scores = 0.3 * q.swapaxes(1, 2) @ k.transpose(0, 2, 3, 1) + (0 if mask is None else mask)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(-1, keepdims=True)
    if zero_nan_rows:
        weights = np.nan_to_num(weights)
    assert_close(y, (weights @ v.swapaxes(1, 2)).swapaxes(1, 2))


@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 1), (1, 600), (3, 17), (5, 70), (50, 50), (250, 300), (0, 4), (4, 0)]
)
@pytest.mark.parametrize(("depth", "value_depth"), [(32, 32), (5, 19), (0, 1), (270, 140)])
def test_attention(rng, queries, keys, depth, value_depth):
    q = normal(rng, 2, queries, 2, depth) / max(depth, 1) ** 0.25
    kv_heads = 1 + keys % 2
    k, v = normal(rng, 2, keys, kv_heads, depth), normal(rng, 2, keys, kv_heads, value_depth)
    attend(q, k, v, None)
    for shape in [(2, 1, 1, keys), (2, queries, keys), (queries, 1)][: 1 if depth > 32 else 3]:
        attend(q, k, v, normal(rng, *shape))


@pytest.mark.parametrize("zero_nan_rows", [0, 1])
def test_attention_with_masked_and_spoilt_rows(rng, zero_nan_rows):
    q, k, v = normal(rng, 1, 7, 1, 8), normal(rng, 1, 600, 1, 8), normal(rng, 1, 600, 1, 8)
    mask = np.zeros((7, 600), np.float32)
    mask[0] = mask[1, :500] = mask[2, 10:] = -np.inf
    mask[3, 20], mask[4, 300], mask[5, 5:] = np.nan, np.inf, np.finfo(np.float32).min
    attend(q, k, v, mask, zero_nan_rows)
