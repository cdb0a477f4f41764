import itertools

import numpy as np
import pytest

from ge_native.kernels import Reduction
from tests.kernels.harness import assert_close, launch, normal, run

pytestmark = pytest.mark.usefixtures("isa")

SPLITS = [
    *itertools.product([0, 1, 11], [0, 1, 7, 16, 45, 2500], [0, 1, 21]),
    (3, 200, 300),
    (300, 130, 1),
    *itertools.product([37], [1, 2, 19, 100], [2, 3, 4, 8]),
    *itertools.product([37], [5, 21, 512, 513, 1024], [1]),
]


def spoil(rng, x):
    for value in (np.nan, np.inf, -np.inf) if x.size > 50 else ():
        x.flat[rng.integers(x.size)] = value
    return x


@pytest.mark.parametrize("log", [0, 1])
def test_softmax(rng, log):
    for shape in SPLITS:
        x = spoil(rng, 5 * normal(rng, *shape))
        shifted = x.astype(float) - x.max(1, keepdims=True, initial=-np.inf)
        expected = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        y = run("softmax", [x], shape, [1, 2, log])
        if log:
            assert_close(y, expected)
        else:
            np.testing.assert_allclose(y, np.exp(expected), rtol=5e-6, atol=1e-29)
        launch("softmax", [x], x, [1, 2, log]).run()
        np.testing.assert_array_equal(x, y)


@pytest.mark.parametrize("inner", [1, 2])
@pytest.mark.parametrize("length", [3, 21, 600])
def test_log_softmax_is_accurate_near_zero(inner, length):
    x = np.full((length, inner), -100, np.float32)
    x[0], x[-2:] = 0, -18
    y = run("softmax", [x], x.shape, [0, 1, 1])
    np.testing.assert_allclose(y[0], -np.log1p(2 * np.exp(-18)), rtol=1e-6)


@pytest.mark.parametrize("op", [Reduction.SUM, Reduction.MEAN, Reduction.MAX, Reduction.MIN])
def test_reduce(rng, op):
    for shape in SPLITS:
        x = spoil(rng, normal(rng, *shape) + 1)
        total = x.sum(1, dtype=float)
        results = [total, total / shape[1], x.max(1, initial=-np.inf), x.min(1, initial=np.inf)]
        assert_close(run("reduce", [x], total.shape, [op, 1, 2]), results[op])


def test_product_of_floats(rng):
    for shape in *SPLITS, (2, 9, 2100):
        x = spoil(rng, 1 + normal(rng, *shape) / 20)
        y = run("reduce", [x], (shape[0], shape[2]), [Reduction.PROD, 1, 2])
        np.testing.assert_allclose(y, x.prod(1, dtype=float), rtol=2**-23)


def test_a_product_may_leave_the_range_of_float32_on_the_way():
    x = np.float32([2.0**100, 2.0**100, 2.0**-100, 2.0**-100, 3])
    assert run("reduce", [x], (), [Reduction.PROD, 0, 1]) == 3


@pytest.mark.parametrize("inner", [1, 4])
def test_a_product_keeps_its_order(inner):
    """Every other factor alone would overflow."""
    for factors, wanted in (np.arange(2000), 0), ([2.0**90, 2.0**-90] * 300, 1):
        x = np.float32(factors).repeat(inner).reshape(-1, inner)
        np.testing.assert_array_equal(run("reduce", [x], (inner,), [Reduction.PROD, 0, 1]), wanted)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_reduce_integers(rng, dtype):
    """Sums and products wrap. The factors are odd, or a long product would be 0."""
    limits = np.iinfo(dtype)
    for shape in *SPLITS, (2, 9, 2100):
        x = rng.integers(limits.min, limits.max, shape, dtype) | 1
        results = {
            Reduction.SUM: x.sum(1, dtype),
            Reduction.PROD: x.prod(1, dtype),
            Reduction.MAX: x.max(1, initial=limits.min),
            Reduction.MIN: x.min(1, initial=limits.max),
        }
        for op, wanted in results.items():
            y = run("reduce", [x], wanted.shape, [op, 1, 2], dtype)
            np.testing.assert_array_equal(y, wanted)


@pytest.mark.parametrize("inner", [1, 2])
def test_long_sums_stay_accurate(inner):
    x = np.full((1_000_000, inner), 0.1, np.float32)
    assert_close(run("reduce", [x], (inner,), [Reduction.SUM, 0, 1]), x.sum(0, dtype=float), 1e-6)


@pytest.mark.parametrize(
    ("has_gamma", "has_beta", "rms"), list(itertools.product([0, 1], repeat=3))
)
def test_layer_norm(rng, has_gamma, has_beta, rms):
    for rows, length, mean in itertools.product([0, 1, 90], [0, 1, 13, 384, 1500], [0, 10_000]):
        x = spoil(rng, normal(rng, rows, length) + mean)
        gamma, beta = normal(rng, length), normal(rng, length)
        centred = x.astype(float) - (0 if rms else x.sum(1, float, keepdims=True) / length)
        expected = centred / np.sqrt((centred**2).sum(1, keepdims=True) / length + 1e-5)
        expected = expected * (gamma if has_gamma else 1) + beta * has_beta
        inputs = [x] + [gamma] * has_gamma + [beta] * has_beta
        params = [1, has_gamma, has_beta, 1e-5, rms]
        assert_close(run("layer_norm", inputs, x.shape, params), expected)
        launch("layer_norm", inputs, x, params).run()
        assert_close(x, expected)


@pytest.mark.parametrize(("channels", "groups"), [(0, 1), (7, 7), (30, 3), (64, 32), (1100, 2)])
def test_group_moments(rng, channels, groups):
    sizes = [(0, 5), (3, 0), (1, 1), (3, 23), (1, 700)]
    for (images, pixels), offset in itertools.product(sizes, [0, 10_000]):
        x = normal(rng, images, pixels, channels) + offset
        x[:, :1, ::2] += 300  # the first pixel is among those that the sums start from
        x[1:2, -1:, -1:] = np.inf
        mean, lost, variance = run("group_moments", [x], [3, images, 1, channels], [groups])
        grouped = x.astype(float).reshape(images, pixels, groups, channels // groups)
        with np.errstate(all="ignore"):
            count = pixels * grouped.shape[3]
            centred = grouped - grouped.sum((1, 3), keepdims=True) / count
            expected = centred / np.sqrt((centred**2).sum((1, 3), keepdims=True) / count + 1e-5)
            assert_close((x - mean - lost) / np.sqrt(variance + 1e-5), expected.reshape(x.shape))


@pytest.mark.parametrize("pixel", [0, 1, 15, 16, 300])
def test_an_outlier_whose_square_fits_leaves_the_moments_finite(rng, pixel):
    x = normal(rng, 1, 700, 8)
    x[0, pixel] = 1.2e19
    mean, _, variance = run("group_moments", [x], [3, 1, 1, 8], [8])
    assert_close(mean[0], x.astype(float).mean(1))
    assert_close(variance[0], x.astype(float).var(1))


@pytest.mark.parametrize("value", [3.3e26, 1e30, -3e38])
def test_equal_values_have_no_variance_however_large(value):
    x = np.full((1, 64, 8), value, np.float32)
    mean, _, variance = run("group_moments", [x], [3, 1, 1, 8], [1])
    np.testing.assert_array_equal(mean, x[:, :1])
    assert not variance.any()


def best_first(x, largest, nan_wins):
    """The positions along axis 1."""
    is_nan = x != x
    merit = np.where(is_nan, 0, x if largest else -x).astype(float)
    return np.lexsort([-merit, is_nan != nan_wins], axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_top_k(rng, dtype):
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0] if dtype == np.float32 else [2**31 - 1, 0]
    for _ in range(150):
        shape = rng.choice([0, 1, 3]), rng.choice([1, 2, 7, 21, 150]), rng.choice([1, 1, 3, 77])
        x = rng.integers(-40, rng.choice([-1, 40]), shape).astype(dtype)
        x = np.where(rng.random(shape) < rng.choice([0, 0.05, 1]), rng.choice(special, shape), x)
        k, flags = min(rng.choice([0, 1, 1, 1, 5, 150]), shape[1]), rng.integers(2, size=2)
        expected = best_first(x, *flags)[:, :k]
        y = run("top_k", [x.astype(dtype)], expected.shape, [1, k, *flags], np.int64)
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("length", [1, 2, 5, 21, 32, 33, 64, 65, 150, 513])
def test_extremes_of_many_rows(rng, length):
    x = spoil(rng, rng.integers(-length, 1, (203, length)).astype(np.float32))
    x[:3] = [[-np.inf], [np.inf], [np.nan]]
    for largest, wanted in enumerate([x.argmin(1), x.argmax(1)]):
        y = run("top_k", [x], wanted.shape, [1, 1, largest, 1], np.int64)
        np.testing.assert_array_equal(y, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize(("exclusive", "reverse"), [*itertools.product([0, 1], repeat=2)])
def test_cumsum(rng, dtype, exclusive, reverse):
    """The integers wrap. The floats are whole, so that their sums are exact in any order."""
    limit = 2**24 if dtype == np.float32 else np.iinfo(dtype).max
    for shape in (0, 3, 2), (2, 0, 3), (3, 2, 0), (3, 1, 5), (90, 7, 1), (2, 9, 21), (1, 20, 2100):
        x = rng.integers(-limit, limit, shape).astype(dtype)
        ordered = x[:, :: -1 if reverse else 1].astype(float if dtype == np.float32 else dtype)
        sums = ordered.cumsum(1, ordered.dtype) - ordered * exclusive
        y = run("cumsum", [x], shape, [1, exclusive, reverse], dtype)
        np.testing.assert_array_equal(y[:, :: -1 if reverse else 1], sums.astype(dtype))
