"""The integer products are exact, whatever the operands."""

import numpy as np
import pytest

from ge.ops.recurrent import IntegerLSTMScan
from ge_native.kernels import Activation
from tests.kernels.harness import ALL_SETS, NO_EPILOGUE, assert_close, normal, random_epilogue, run
from tests.kernels.test_windows import random_window, windows

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ALL_SETS, indirect=True),
]


def pack_quads(matrix):
    padded = np.pad(matrix, [(0, -len(matrix) % 4), (0, -matrix.shape[1] % 16)]).astype(np.int8)
    panels = padded.shape[1] // 16
    sums = padded.sum(0, np.int32).view(np.int8).reshape(panels, 1, 16, 4)
    quads = padded.reshape(len(padded) // 4, 4, panels, 16).transpose(2, 0, 3, 1)
    return np.ascontiguousarray(np.concatenate([sums, quads], 1))


def random_weights(rng, depth, cols):
    """From those with no large pair to those with many."""
    spread = rng.choice([10, 30, 200])
    return np.clip(rng.normal(0, spread, (depth, cols)), -128, 127).astype(np.int64)


def centered(x, zero):
    return np.minimum(np.fmax(np.rint(x), -zero), 255 - zero).astype(np.int64)


def window_rows(x, zero, window):
    rows = np.moveaxis(windows(centered(x, zero), *window), 3, 5)
    return rows.reshape(*rows.shape[:3], np.prod(rows.shape[3:]))


def check(rng, name, x, zero, rows, window=(), widths=(0, 1, 7, 16, 24, 45, 80)):
    """With any of the optional operands."""
    depth, cols = rows.shape[-1], rng.choice(widths)
    weights, has_zeros = random_weights(rng, depth, cols), rng.integers(2)
    zeros = rng.integers(-128, 128, cols, np.int32) * has_zeros
    sums = (rows.astype(float) @ (weights - zeros)).astype(np.int64)
    first, last = [x, pack_quads(weights)], [np.array(zero, np.float32)]
    last += [zeros.astype(np.int32)] * has_zeros
    offsets, scale = rng.integers(-9999, 9999, cols, np.int32), normal(rng, cols) / 2**18
    match rng.integers(3):
        case 0:
            params = [1, *NO_EPILOGUE[1:], 0, has_zeros, *window]
            y = run(name, [*first, offsets, *last], sums.shape, params, np.int32)
            np.testing.assert_array_equal(y, sums + offsets)
        case 1:
            params = [1, 0, Activation.ROUND_CLIP, -3.0, 100.0, 1, has_zeros, *window]
            y = run(name, [*first, offsets, scale * 64, *last], sums.shape, params)
            scaled = (sums + offsets).astype(np.float32) * (scale * 64)
            np.testing.assert_array_equal(y, np.clip(np.rint(scaled), -3, 100))
        case _:
            extras, params, expected = random_epilogue(rng, sums * scale.astype(float))
            params += [1, has_zeros, *window]
            assert_close(run(name, [*first, *extras, scale, *last], sums.shape, params), expected)


def test_integer_matmul(rng):
    for _ in range(100):
        shape = rng.choice([0, 1, 2, 3, 4, 5, 7, 30, 201]), rng.choice([1, 3, 4, 9, 64, 131, 300])
        x, zero = normal(rng, *shape) * 100, rng.integers(256)
        check(rng, "integer_matmul", x, zero, centered(x, zero))


def test_integer_conv2d(rng):
    for _ in range(50):
        size, window = random_window(rng)
        x = normal(rng, rng.choice([0, 1, 1, 2]), *size, rng.choice([1, 3, 8, 21])) * 100
        zero = rng.integers(256)
        rows = window_rows(x, zero, window)
        check(rng, "integer_conv2d", x, zero, rows, [*np.concatenate(window)[:8]])


@pytest.mark.large
@pytest.mark.parametrize(("shape", "stride"), [((2, 45, 70, 64), 1), ((1, 90, 150, 33), 2)])
def test_an_image_of_several_bands(rng, shape, stride):
    x, window = normal(rng, *shape) * 100, ((3, 3), (stride, stride), (1, 1), (1, 1, 1, 1))
    rows = window_rows(x, 9, window)
    check(rng, "integer_conv2d", x, 9, rows, [*np.concatenate(window)[:8]], [19])


@pytest.mark.parametrize(
    "shape",
    [
        *((1, 8, 8, 16), (3, 7, 7, 36), (2, 11, 30, 20), (1, 37, 41, 32), (1, 9, 10, 140)),
        *((1, 1, 3, 16), (0, 8, 8, 16), (1, 12, 12, 18)),  # which take the direct way
        pytest.param((2, 70, 150, 64), marks=pytest.mark.large),
    ],
)
def test_integer_winograd(rng, shape):
    for pads in [(1, 1, 1, 1), (2, 0, 0, 0), (0, 3, 5, 1)] * 2:
        x, zero, window = (
            normal(rng, *shape) * 100,
            rng.integers(256),
            ((3, 3), (1, 1), (1, 1), pads),
        )
        rows, params = window_rows(x, zero, window), [*np.concatenate(window)[:8], 1]
        check(rng, "integer_conv2d", x, zero, rows, params, [16, 23, 48])


@pytest.mark.parametrize("zero", [0, 128, 255])
def test_winograd_is_exact_at_its_limits(rng, zero):
    """Sizes of up to 255 add up to 2^18 - 1, and meet the extreme levels with their own signs."""
    channels, window = 128, ((3, 3), (1, 1), (1, 1), (0, 0, 0, 0))
    sizes = np.diff(np.arange(0, 255 * (9 * channels + 1), 255).clip(max=2**18 - 1))
    zeros = np.int32([-128, 127] * 8)
    differences = rng.permuted(np.outer(sizes, -np.sign(zeros)), axis=0)
    x = np.float32(rng.choice([-300, 300], (6, 6, 6, 1)).repeat(channels, 3))
    x[0], x[1] = -300, 300
    operands = [x, pack_quads(differences + zeros), np.array(zero, np.float32), zeros]
    params = [*NO_EPILOGUE, 0, 1, *np.concatenate(window)[:8], 1]
    y = run("integer_conv2d", operands, (6, 4, 4, 16), params, np.int32)
    np.testing.assert_array_equal(y, window_rows(x, zero, window) @ differences)


def sums_of(x, weights, zero=0):
    operands = [np.float32(x), pack_quads(weights), np.array(zero, np.float32)]
    shape = len(x), weights.shape[1]
    return run("integer_matmul", operands, shape, [*NO_EPILOGUE, 0, 0], np.int32)


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_no_pair_of_weights_saturates(rows):
    """Each pair near the limit is alone in its panel, so that no other can have it split."""
    near = [-128, -127, -65, -64, -1, 0, 1, 2, 63, 64, 65, 127]
    weights = np.zeros((4, 16 * len(near) ** 2), np.int64)
    for i, pair in enumerate((a, b) for a in near for b in near):
        weights[i % 2 * 2 :][:2, 16 * i + i // 2 % 16] = pair
    x = np.full((rows, 4), 255)
    np.testing.assert_array_equal(sums_of(x, weights), x @ weights)


@pytest.mark.parametrize("rows", [3, 17])
def test_a_pair_is_split_if_any_row_could_saturate_it(rng, rows):
    """Each step has one pair, which one row brings near the limit, from either side."""
    steps = 128
    x, weights = np.zeros((rows, steps, 2, 2), np.int64), np.zeros((steps, 2, 2, 64), np.int64)
    for step in range(steps):
        half, first, level = rng.integers(2), rng.integers(120, 128), rng.integers(160, 256)
        second = min(127, 2**15 // level - first + rng.integers(2))
        weights[step, half, :, rng.integers(64)] = rng.choice([-1, 1]) * np.array([first, second])
        x[rng.integers(rows), step, half] = level
    x, weights = x.reshape(rows, -1), weights.reshape(-1, 64)
    np.testing.assert_array_equal(sums_of(x, weights), x @ weights)


@pytest.mark.parametrize("steps", [8, 16, 32, 64])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_run_ends_before_its_sum_leaves_16_bits(rng, steps, sign):
    """One row leaves the centres in the very direction of a column, so that the bound is tight.

    Their product is 2^15 in one panel, and just below and above that in the others.
    """
    for _ in range(6):
        rows, runs, distance = rng.integers(34, 41), rng.integers(2, 4), rng.choice([16, 32, 64])
        size = 2**14 // (steps * distance)
        signs = np.zeros((runs, steps, 2, 2), np.int64)
        signs[rng.integers(runs), :, rng.integers(2)] = rng.choice([-1, 1], (steps, 2))
        x = np.tile(rng.integers(64, 192, signs.size), (rows, 1))
        x[rng.integers(rows)] += sign * distance * signs.ravel()
        weights = np.zeros((signs.size, 5, 16), np.int64)
        for panel, change in enumerate([-3, -1, 0, 1, 4]):
            weights[:, panel, rng.integers(16)] = min(size + change, 127) * signs.ravel()
        weights = weights.reshape(-1, 80)
        np.testing.assert_array_equal(sums_of(x, weights), x @ weights)


def test_rows_near_their_centres_lie_among_others(rng):
    """So the tiles of a strip take runs of every size, or none."""
    for _ in range(25):
        rows, depth = rng.choice([16, 19, 21, 29, 50, 195]), rng.choice([64, 65, 93, 147, 290, 530])
        spreads = rng.choice([0, 2, 8, 20, 100], -(-rows // 9)).repeat(9)[:rows, None]
        x = np.float32(normal(rng, depth) * 40 + normal(rng, rows, depth) * spreads)
        zero = rng.integers(256)
        check(rng, "integer_matmul", x, zero, centered(x, zero), widths=[64, 70, 95])


@pytest.mark.large
def test_runs_at_the_largest_depth_that_a_block_holds_enough_rows_of(rng):
    x, weights = rng.integers(250, 256, (16, 16384)), rng.integers(-5, 32, (16384, 64))
    np.testing.assert_array_equal(sums_of(x, weights), x @ weights)


@pytest.mark.parametrize(
    ("rows", "depth"), [(8, 5), (13, 50), pytest.param(200, 1365, marks=pytest.mark.large)]
)
def test_panels_with_many_large_pairs_lie_among_others(rng, rows, depth):
    sizes = np.repeat([10, 128, *[10] * 9, 128, 10], 16)[:-3]
    x = rng.integers(256, size=(rows, depth))
    weights = rng.integers(-sizes, sizes, (depth, len(sizes)))
    np.testing.assert_array_equal(sums_of(x, weights), x @ weights)


@pytest.mark.large
@pytest.mark.parametrize("rows", [2, 5, 9])
def test_the_largest_sums_at_the_largest_depth(rows):
    x, weights = np.full((rows, 1 << 15), 255), np.tile([-128, 127], (1 << 15, 1))
    np.testing.assert_array_equal(sums_of(x, weights), x @ weights)
    np.testing.assert_array_equal(sums_of(-x, weights, 255), -x @ weights)


def test_x_is_rounded_to_even_before_its_zero_is_added_and_then_clipped():
    x = np.tile([0.5, 1.5, -0.5, -2.5, 252.4, 1e9, -1e9, np.inf, -np.inf, np.nan], (7, 1))
    found = sums_of(x, np.eye(10, dtype=np.int64), 3)
    assert found.tolist() == [[0, 2, 0, -2, 252, 252, -3, 252, -3, -3]] * 7


@pytest.mark.parametrize(("batch", "hidden"), [(0, 5), (1, 1), (2, 133), (3, 50), (9, 21), (50, 8)])
@pytest.mark.parametrize("reverse", [False, True])
def test_integer_lstm(rng, batch, hidden, reverse):
    """One step at a time, since a last bit may move a state to the next level."""
    op = IntegerLSTMScan(
        activations=("Sigmoid", "Tanh", "Tanh"),
        activation_alpha=(0.0,) * 3,
        activation_beta=(0.0,) * 3,
        reverse=reverse,
    )
    x, state = normal(rng, 3, batch, 4 * hidden), normal(rng, 2, batch, hidden)
    state[0, :1], state[0, 1:2] = 0, np.abs(state[0, 1:2])
    weights = random_weights(rng, hidden, 4 * hidden)
    scale = np.float32(rng.uniform(1e-4, 1e-3, 4 * hidden))
    zeros = [rng.integers(-128, 128, 4 * hidden, np.int32)] if reverse else []

    def scan(x, state):
        operands = [x, pack_quads(weights), state, scale, *zeros]
        shape = len(x) + 2, batch, hidden
        return run("integer_recurrent", operands, shape, [3, reverse, 0, len(zeros)])

    whole = scan(x, state)
    for time in range(3)[:: -1 if reverse else 1]:
        y = scan(x[time : time + 1], state)
        others = None, scale, zeros[0] if zeros else None
        assert_close(y, op.compute(x[time : time + 1], np.int8(weights), state, *others), 1e-5)
        np.testing.assert_array_equal(whole[time], y[0])
        state = y[1:]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_state_that_is_not_finite_spoils_its_own_sequence(rng, value):
    state, weights = normal(rng, 2, 3, 8), pack_quads(random_weights(rng, 8, 32))
    state[0, 1, 5] = value
    operands = [normal(rng, 2, 3, 32), weights, state, np.ones(32, np.float32)]
    y = run("integer_recurrent", operands, (4, 3, 8), [3, 0, 0, 0])
    np.testing.assert_array_equal(np.isnan(y).all((0, 2)), [False, True, False])
    assert np.isfinite(y[:, ::2]).all()
