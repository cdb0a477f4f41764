import itertools

import numpy as np
import pytest

from ge.ops.algebra import DFTD, STFTD
from tests.kernels.harness import normal, run

pytestmark = pytest.mark.usefixtures("isa")

# Parts of x, inverse, onesided
KINDS = list(itertools.product([1, 2], [False, True], [False, True]))


def check(name, op, inputs, params):
    """To one rounding of float32, beyond an error of float64 in the largest bin."""
    expected = op.compute(*(x if x is None else np.float64(x) for x in inputs))
    dtype = inputs[0].dtype
    y = run(name, [x for x in inputs if x is not None], expected.shape, params, dtype)
    noise = 4e-15 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(y, expected, np.finfo(dtype).eps / 2, noise, err_msg=repr(op))


def check_dft(x, axis, length, inverse, onesided):
    op = DFTD(axis=axis, length=length, inverse=inverse, onesided=onesided)
    check("dft", op, [x], [axis, length, inverse, onesided])


def test_every_radix_and_primes_beyond_them(rng):
    for length in [1, 2, 3, 4, 30, 77, 122, 67, 268, 400]:
        for parts, *flags in KINDS:
            check_dft(rng.standard_normal((rng.integers(1, 12), length, parts)), 1, length, *flags)


def test_a_middle_axis_is_cropped_or_padded(rng):
    for samples, length in [(0, 4), (1, 6), (5, 12), (4, 9), (13, 8), (13, 5)]:
        for parts, *flags in KINDS:
            check_dft(normal(rng, 3, samples, 3, parts), 1, length, *flags)
    check_dft(normal(rng, 4, 0, 2), 0, 4, False, False)


@pytest.mark.large
@pytest.mark.parametrize(("signals", "length"), [(300, 64), (5, 12_000), (2, 40_009)])
def test_many_signals_and_those_too_long_for_the_scratch(rng, signals, length):
    check_dft(rng.standard_normal((signals, length, 1)), 1, length, False, True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stft(rng, dtype):
    for length, step in [(20, 5), (15, 16), (50, 2**63 - 1)]:
        for parts, has_window, onesided in KINDS:
            x, window = dtype(normal(rng, 3, 50, parts)), dtype(normal(rng, length))
            op = STFTD(step=step, length=length, onesided=onesided)
            params = [has_window, step, length, onesided]
            check("stft", op, [x, window if has_window else None], params)


@pytest.mark.parametrize("length", [16, 15, 134])
def test_signals_do_not_meet(rng, length):
    x, params = normal(rng, 11, length, 1), [1, length, False, False]
    clean = run("dft", [x], (11, length, 2), params)
    x[[1, 8], 3], x[10, 0] = np.nan, np.inf
    y, spoilt = run("dft", [x], clean.shape, params), [1, 8, 10]
    assert not np.isfinite(y[spoilt]).all(-1).any()
    np.testing.assert_array_equal(np.delete(y, spoilt, 0), np.delete(clean, spoilt, 0))


@pytest.mark.parametrize("length", [20, 134])
def test_real_bins_have_a_phase_of_0_or_pi(rng, length):
    y = run("dft", [normal(rng, 9, length, 1)], (9, length // 2 + 1, 2), [1, length, False, True])
    assert not y[:, [0, -1], 1].view(np.uint32).any()
