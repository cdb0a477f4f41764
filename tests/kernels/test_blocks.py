"""Products with weights that are quantised in blocks."""

import math

import numpy as np
import pytest

from tests.kernels.harness import (
    ALL_SETS,
    NO_EPILOGUE,
    assert_close,
    normal,
    pack,
    random_epilogue,
    run,
)

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("isa", ALL_SETS, indirect=True),
]


def pack_words(levels, bits):
    """From [K, N]."""
    places = levels.reshape(len(levels) * bits // 32, 32 // bits, levels.shape[1])
    words = (places << np.arange(0, 32, bits)[:, None]).sum(1).astype("<u4")
    return pack(words)[..., None].view(np.uint8)


def rounded(x, block_size):
    y, size = x.astype(float), math.gcd(block_size, 256)
    for k in range(0, x.shape[1], size):
        part = x[:, k : k + size]
        peak = np.abs(part).max(1, keepdims=True)
        y[:, k : k + size] = np.rint(part * (np.float32(127) / peak)) * (peak / np.float32(127))
    return y


def check(rng, rows, depth, cols, block_size, bits, byte_inputs):
    blocks, has_zeros = -(-depth // block_size), rng.integers(2)
    levels, dtype = rng.integers(2**bits, size=(blocks * block_size, cols)), rng.choice(["e", "f"])
    scales = (normal(rng, blocks, cols) / 2**bits / math.sqrt(depth)).astype(dtype)
    zeros = rng.uniform(0, 2**bits, scales.shape) if has_zeros else 0 * scales + 2 ** (bits - 1)
    zeros, x = zeros.astype(dtype), normal(rng, rows, depth)
    matrix = (levels - np.repeat(zeros, block_size, 0)) * np.repeat(scales, block_size, 0)
    sums = (rounded(x, block_size) if byte_inputs else x) @ matrix[:depth]
    extras, params, expected = random_epilogue(rng, sums)
    operands = [x, pack_words(levels, bits), *extras, pack(scales), *[pack(zeros)] * has_zeros]
    params += [bits, block_size, has_zeros, byte_inputs]
    assert_close(run("block_matmul", operands, sums.shape, params), expected)


FORMS = pytest.mark.parametrize(("bits", "byte_inputs"), [(4, 0), (8, 0), (4, 1)])


@FORMS
def test_block_matmul(rng, bits, byte_inputs):
    for _ in range(40):
        rows, depth = rng.choice([0, 1, 2, 3, 4, 7, 8, 11, 30]), rng.choice([1, 16, 33, 96, 300])
        cols, block_size = rng.choice([0, 1, 16, 23, 90]), rng.choice([16, 32, 48, 64, 96, 512])
        check(rng, rows, depth, cols, block_size, bits, byte_inputs)


@pytest.mark.large
@FORMS
@pytest.mark.parametrize("block_size", [16, 32, 160, 2048])
@pytest.mark.parametrize(
    "shape", [(3, 33000, 17), (1, 16384, 40), (400, 1024, 19), (9, 2500, 600), (200, 768, 70)]
)
def test_several_passes(rng, shape, block_size, bits, byte_inputs):
    check(rng, *shape, block_size, bits, byte_inputs)


def multiply(x, level, byte_inputs):
    """With a scale of 1 and a zero point of 0."""
    ones = np.ones((2, 16), np.float32)
    operands = [x, pack_words(np.full((64, 16), level), 4), pack(ones), pack(0 * ones)]
    return run("block_matmul", operands, (len(x), 16), [*NO_EPILOGUE, 4, 32, 1, byte_inputs])


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("value", [127, -127, 0])
def test_the_largest_sums_do_not_saturate(rows, value):
    y = multiply(np.full((rows, 64), value, np.float32), 15, byte_inputs=1)
    np.testing.assert_array_equal(y, 64 * 15 * value)


@pytest.mark.parametrize("byte_inputs", [0, 1])
@pytest.mark.parametrize("rows", [2, 8])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_stays_in_its_row(rows, value, byte_inputs):
    x = np.ones((rows, 64), np.float32)
    x[0, 37] = value
    y = multiply(x, 3, byte_inputs)
    assert not np.isfinite(y[0]).any()
    assert_close(y[1:], np.full((rows - 1, 16), 192))


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_gather_words(rng, index_dtype):
    levels = rng.integers(256, size=(24, 37))
    indices, w = rng.integers(-37, 37, (3, 5)).astype(index_dtype), pack_words(levels, 8)
    y = run("gather_words", [w, indices], (3, 5, 24), [37, 1], np.uint8)
    np.testing.assert_array_equal(y, levels.T[indices])
    for index, allow_negative in (37, 1), (-38, 1), (-1, 0):
        with pytest.raises(RuntimeError, match="out of range"):
            run("gather_words", [w, index_dtype([index])], (1, 24), [37, allow_negative], np.uint8)
