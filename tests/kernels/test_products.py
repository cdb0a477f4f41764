import itertools

import numpy as np
import pytest

from ge.ops.linear_attention import LinearAttentionScan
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


@pytest.mark.parametrize(
    "shapes", [SMALL, pytest.param(LARGE, marks=pytest.mark.large)], ids=["small", "large"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_matmul_packed(rng, shapes, dtype):
    for rows, depth, cols in shapes:
        x, w = normal(rng, 1, rows, depth), normal(rng, depth, cols) / max(depth, 1) ** 0.5
        w = w.astype(dtype)
        extras, params, expected = random_epilogue(rng, x.astype(float) @ w)
        assert_close(run("matmul_packed", [x, pack(w), *extras], expected.shape, params), expected)


def test_every_tile_gives_the_same_sums_from_float16_weights(rng):
    for rows, cols in itertools.product(range(1, 15), [3, 31, 127, 144]):
        x, w = normal(rng, rows, 7), normal(rng, 7, cols).astype(np.float16)
        extras, params, expected = random_epilogue(rng, x.astype(float) @ w)
        half, full = (
            run("matmul_packed", [x, pack(weights), *extras], expected.shape, params)
            for weights in (w, w.astype(np.float32))
        )
        assert_close(full, expected)
        np.testing.assert_array_equal(half, full)


def test_every_float16_is_widened_exactly():
    w = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[None]
    y = run("matmul_packed", [np.ones((1, 1), np.float32), pack(w)], w.shape, [0] * 5)
    np.testing.assert_array_equal(y, w.astype(np.float32))


def test_a_deep_column_of_float16_weights_fits_in_scratch(rng):
    x, w = (rng.integers(-2, 3, shape) for shape in [(7, 32768), (32768, 1)])
    y = run("matmul_packed", [x.astype(np.float32), pack(w.astype(np.float16))], (7, 1), [0] * 5)
    np.testing.assert_array_equal(y, x @ w)


@pytest.mark.parametrize("transpose_a", [0, 1])
@pytest.mark.parametrize("transpose_b", [0, 1])
@pytest.mark.parametrize("large", [False, pytest.param(True, marks=pytest.mark.large)])
def test_matmul(rng, transpose_a, transpose_b, large):
    batches = [((), ()), ((3,), ()), ((2, 1), (3,)), ((1,), (2, 2)), ((2, 3), (2, 1)), ((0,), (1,))]
    cases = zip(LARGE if large else SMALL, itertools.cycle(batches[:2] if large else batches))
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


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "shapes",
    [
        [(9, 32, 48), (20, 70, 83), (13, 129, 215), (300, 40, 64)],
        pytest.param([(110, 2100, 100), (120, 1000, 1100)], marks=pytest.mark.large),
    ],
    ids=["small", "large"],
)
def test_skipping_zeros_changes_no_bit(rng, shapes, dtype):
    for (rows, depth, cols), density in itertools.product(shapes, [0, 0.3, 1]):
        x = normal(rng, rows, depth) * (rng.random((rows, depth)) < density)
        x[1], x[2, -1], x[3, 0], x[4, 1] = normal(rng, depth), np.nan, np.inf, 1e-42
        w = (normal(rng, depth, cols) / depth**0.5).astype(dtype)
        extras, params, expected = random_epilogue(rng, x.astype(float) @ w)
        dense, sparse = (
            run("matmul_packed", [x, pack(w), *extras], expected.shape, [*params, flag])
            for flag in (0, 1)
        )
        assert_close(sparse[4:], expected[4:])
        np.testing.assert_array_equal(sparse, dense)


def test_zeros_are_skipped_only_by_permission(rng):
    x, w = np.zeros((12, 64), np.float32), normal(rng, 64, 64)
    w[5] = np.inf
    dense, sparse = (run("matmul_packed", [x, pack(w)], x.shape, [0] * 5 + [f]) for f in (0, 1))
    assert np.isnan(dense).all()
    assert not sparse.any()


def attend(q, k, v, mask, zero_nan_rows=0, shown=None):
    """Runs attention on [B, S, H, D] operands, and checks it against the definition."""
    (batch, queries, heads, depth), (_, keys, kv_heads, value_depth) = q.shape, v.shape
    shape = (batch, queries, heads, value_depth)
    params = [batch, heads, kv_heads, queries, keys, depth, value_depth]
    params += [0.3, mask is not None, zero_nan_rows]
    for _, rows, count, length in (q.shape, k.shape, v.shape, shape):
        params += [0, rows * count * length, length, count * length]
    y = run("attention", [x for x in (q, k, v, mask, shown) if x is not None], shape, params)

    k, v = (np.repeat(x.astype(float), heads // kv_heads, axis=2) for x in (k, v))
    scores = 0.3 * q.swapaxes(1, 2) @ k.transpose(0, 2, 3, 1)
    scores = np.where(shown is None or shown, scores, 0) + (0 if mask is None else mask)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(-1, keepdims=True)
    if zero_nan_rows:
        weights = np.nan_to_num(weights)
    assert_close(y, (weights @ v.swapaxes(1, 2)).swapaxes(1, 2))


@pytest.mark.parametrize(
    ("queries", "keys"),
    [
        (1, 1),
        (1, 600),
        (3, 17),
        (5, 70),
        (50, 50),
        (0, 4),
        (4, 0),
        pytest.param(250, 300, marks=pytest.mark.large),
    ],
)
@pytest.mark.parametrize(
    ("depth", "value_depth"),
    [(32, 32), (5, 19), (0, 1), pytest.param(270, 140, marks=pytest.mark.large)],
)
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


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("keys", [65, 300])
def test_attention_that_may_skip_hidden_keys(rng, keys, hidden):
    q, k, v = normal(rng, 2, 100, 1, 8), normal(rng, 2, keys, 1, 8), normal(rng, 2, keys, 1, 5)
    causal = np.float32(np.where(np.arange(keys) <= np.arange(100)[:, None], 0, hidden))
    padding = np.float32(np.where(np.arange(keys) < np.reshape([3, 64], (2, 1, 1, 1)), 0, hidden))
    for mask in causal, causal[::-1], causal[:, ::-1], padding:
        attend(q, k, v, mask)
    for row, values in (7, hidden), (90, [*causal[90, :-1], np.nan]), (0, [*causal[0, :-1], 1]):
        mask = causal.copy()
        mask[row] = values
        attend(q, k, v, mask)
    for spoilt in k, v:
        spoilt[0, -1, 0, 2] = np.nan
        attend(q, k, v, padding)
        spoilt[0, -1, 0, 2] = 0


@pytest.mark.parametrize(("queries", "keys"), [(1, 37), (50, 300)])
def test_attention_whose_mask_replaces_hidden_scores(rng, queries, keys):
    q, (k, v) = normal(rng, 2, queries, 4, 4), normal(rng, 2, 2, keys, 2, 4)
    k[:, -1] = np.nan
    for shape in (2, 4, 1, keys), (queries, keys), (4, queries, 1):
        shown = rng.random(shape) < 0.5
        shown[0] = False
        shown[..., -1] &= shape[-1] == 1
        attend(q, k, v, np.float32(np.where(shown, 0, -1e4)), shown=shown)
    causal = np.tri(queries, keys, dtype=bool)
    attend(q, k, v, np.float32(np.where(causal, 0, -np.inf)), shown=causal)


@pytest.mark.parametrize("kv_heads", [2, 4])
def test_what_one_head_may_skip_another_may_not(rng, kv_heads):
    q, (k, v) = normal(rng, 1, 50, 4, 8), normal(rng, 2, 1, 140, kv_heads, 8)
    lengths = np.reshape([3, 130, 70, 3], (4, 1, 1))
    masks = np.float32(np.where(np.arange(140) < lengths, 0, -np.inf))
    attend(q, k, v, masks)
    for spoilt in k, v:
        spoilt[0, -1, 1, 2] = np.nan
        attend(q, k, v, masks[0])
        spoilt[0, -1, 1, 2] = 0


@pytest.mark.large
@pytest.mark.parametrize("length", [264, 328, 392, 516])
def test_skipped_keys_do_not_depend_on_the_cores(rng, length):
    q, k, v = normal(rng, 3, 1, length, 1, 8)
    attend(q, k, v, np.triu(np.full((length, length), -np.inf, np.float32), 1))


@pytest.mark.parametrize("score", [1, 1e10])
def test_a_score_may_outweigh_a_finite_mask(rng, score):
    q, k, v = normal(rng, 3, 1, 100, 1, 8)
    q[..., 0], k[0, -1, 0, 0] = 1, score
    attend(q, k, v, np.float32(np.where(np.arange(100) < 9, 0, -1e9)))


def test_a_hidden_score_that_overflows_is_not_skipped(rng):
    q, k, v = normal(rng, 3, 1, 200, 1, 8)
    q[..., 0], k[0, -1, 0, 0] = 1e3, 1e38
    mask = np.float32(np.where(np.arange(200) < 9, 0, -np.inf))
    params = [1, 1, 1, 200, 200, 8, 8, 0.3, 1, 0, *[0, 0, 0, 8] * 4]
    assert np.isnan(run("attention", [q, k, v, mask], q.shape, params)).all()


@pytest.mark.parametrize("mask_shape", [(2, 6, 1, 70), (2, 1, 1, 70), (6, 1, 1)])
@pytest.mark.parametrize("kv_heads", [1, 2, 3])
def test_one_query_in_heads_that_share_keys(rng, kv_heads, mask_shape):
    k, v = normal(rng, 2, 70, kv_heads, 8), normal(rng, 2, 70, kv_heads, 5)
    attend(normal(rng, 2, 1, 6, 8), k, v, normal(rng, *mask_shape))


@pytest.mark.parametrize(
    "sizes",
    [
        *((2, 5, 3, 1, 16, 32), (1, 4, 2, 3, 7, 45), (1, 3, 1, 1, 1, 1), (1, 9, 4, 1, 64, 70)),
        *((2, 0, 2, 1, 4, 5), (0, 2, 2, 1, 4, 5), (1, 2, 2, 0, 4, 5), (1, 2, 2, 1, 0, 5)),
    ],
)
@pytest.mark.parametrize("decays", [None, "by head", "by row"])
@pytest.mark.parametrize("has_rate", [False, True])
def test_linear_attention(rng, sizes, decays, has_rate):
    *tokens, group, depth, width = sizes
    q, k = normal(rng, *tokens, group, depth), normal(rng, *tokens, depth) / max(depth, 1) ** 0.5
    v, state = normal(rng, *tokens, width), normal(rng, *tokens[::2], depth, width)
    decay = decays and rng.random((*tokens, depth if decays == "by row" else 1), np.float32)
    operands = [q, k, v, state, decay, rng.random(tokens, np.float32) if has_rate else None]
    expected = LinearAttentionScan().compute(*(x if x is None else np.float64(x) for x in operands))
    given = [x for x in operands if x is not None]
    assert_close(run("linear_attention", given, expected.shape, [bool(decays), has_rate]), expected)
