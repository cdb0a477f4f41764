import itertools
import math

import numpy as np
import pytest

from ge.ops.sampling import BilinearSample
from tests.kernels.harness import assert_close, normal, run

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("inner", [0, 1, 3, 8, 77])
@pytest.mark.parametrize(
    ("lines", "picks", "taps", "index_dtype"),
    [
        (1, (), 1, np.int64),
        (7, (1100,), 2, np.int64),
        (2, (3, 50), 4, np.int32),
        (5, (70,), 64, np.int64),
        (3, (0,), 2, np.int64),
    ],
)
def test_gather_sum(rng, lines, picks, taps, inner, index_dtype):
    x = normal(rng, lines, 9, inner)
    pairs = [
        (np.array(rng.integers(9, size=picks), index_dtype), normal(rng, *picks, 1))
        for _ in range(taps)
    ]
    expected = sum(x[:, indices].astype(float) * weights for indices, weights in pairs)
    assert_close(run("gather_sum", [x, *itertools.chain(*pairs)], expected.shape, [1]), expected)


@pytest.mark.large
@pytest.mark.parametrize(("lines", "inner"), [(1, 1), (5, 1), (2, 3)])
def test_gather_sum_of_a_few_long_lines(rng, lines, inner):
    test_gather_sum(rng, lines, (30_011,), 2, inner, np.int64)


@pytest.mark.parametrize("inner", [1, 9])
def test_gather_sum_keeps_special_values(inner):
    x = np.float32([-0.0, np.inf, np.nan, 1]).repeat(inner).reshape(4, inner)
    taps = [
        np.array([0, 1, 1, 2]),
        np.float32([1, 1, 0, 0]),
        np.array([0, 3, 3, 3]),
        np.ones(4, "f"),
    ]
    y = run("gather_sum", [x, *taps], (4, inner), [0])
    np.testing.assert_array_equal(y.T, [[0, np.inf, np.nan, np.nan]] * inner)
    assert np.signbit(y[0]).all()


@pytest.mark.parametrize("index", [5, -1])
def test_gather_sum_names_an_index_out_of_range(index):
    ones = np.ones(2, np.float32)
    inputs = [np.zeros((5, 2), np.float32), np.array([0, 1]), ones, np.array([0, index]), ones]
    with pytest.raises(RuntimeError, match=f"^index {index} is out of range for axis 0 of size 5$"):
        run("gather_sum", inputs, (2, 2), [0])


def sampled(x, rows, columns):
    """By the kernel, which must agree with the operator's reference."""
    operands = [np.float32(array) for array in (x, rows, columns)]
    y = run("bilinear_sample", operands, (*np.shape(rows), x.shape[3]), [])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, BilinearSample().compute(*operands), 1e-5, 1e-6)
    return y


@pytest.mark.parametrize("channels", [0, 1, 2, 3, 8, 77])
@pytest.mark.parametrize(
    ("images", "height", "width", "points"),
    [(1, 9, 7, 1100), (5, 1, 6, 23), (2, 4, 1, 40), (2, 0, 3, 5), (3, 2, 2, 0)],
)
def test_bilinear_sample(rng, images, height, width, points, channels):
    x = normal(rng, images, height, width, channels)
    axes = [np.float32(rng.uniform(-2, size + 1, (images, points))) for size in (height, width)]
    down, across = (
        np.maximum(1 - abs(np.arange(size) - at[..., None]), 0)
        for at, size in zip(axes, (height, width), strict=True)
    )
    assert_close(sampled(x, *axes), np.einsum("nph,npw,nhwc->npc", down, across, x))


@pytest.mark.parametrize("channels", [1, 9])
def test_bilinear_sample_of_special_values(channels):
    x = np.float32([[1, 2], [3, np.inf]]).repeat(channels).reshape(1, 2, 2, channels)
    rows = [1, 1.5, -0.5, 2, 3e9, -3e38, np.nan, 0, -np.inf]
    columns = [1, 1.5, -0.5, 1, 0, 3e38, 0, np.inf, 9]
    wanted = [np.inf, np.inf, 0.25, 0, 0, 0, np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(sampled(x, [rows], [columns])[0].T, [wanted] * channels)


def cell_weights(start, end, cells, size, samples, half_pixel):
    """[cells, size]: how much each pixel counts in each cell."""
    step = (end - start if half_pixel else max(end - start, 1)) / cells
    samples, weights = samples or math.ceil(step), np.zeros((cells, size))
    for cell, sample in itertools.product(range(cells), range(samples)):
        point = start - half_pixel / 2 + (cell + (sample + 0.5) / samples) * step
        if -1 <= point <= size:
            weights[cell] += np.maximum(1 - abs(np.arange(size) - np.clip(point, 0, size - 1)), 0)
    return weights / max(samples, 1)


@pytest.mark.parametrize(("samples", "half_pixel"), [(0, 0), (0, 1), (2, 0), (5, 1)])
@pytest.mark.parametrize(("pooled", "channels"), [((1, 1), 3), ((7, 4), 41)])
def test_roi_align(rng, pooled, channels, samples, half_pixel):
    """Some boxes are inverted, some overhang the image and some miss it."""
    x, images = normal(rng, 2, 30, 25, channels), rng.integers(2, size=40)
    boxes = np.float32(rng.integers(-40, 140, (40, 4)) + 0.375)
    boxes[::2] = np.sort(boxes[::2])
    expected = [
        np.einsum(
            "ih,jw,hwc->ijc",
            cell_weights(top, bottom, pooled[0], 30, samples, half_pixel),
            cell_weights(left, right, pooled[1], 25, samples, half_pixel),
            x[image],
            optimize=True,
        )
        for (left, top, right, bottom), image in zip(boxes.astype(float) / 4, images, strict=True)
    ]
    y = run("roi_align", [x, boxes, images], (40, *pooled, channels), [0.25, samples, half_pixel])
    assert_close(y, expected)


@pytest.mark.parametrize(
    ("right", "image", "cause"),
    [
        (np.nan, 0, "a box is not finite"),
        (-np.inf, 0, "a box is not finite"),
        (1e6, 0, "a box needs 1000000 samples along one side"),
        (1, 1, "index 1 is out of range for axis 0 of size 1"),
    ],
)
def test_roi_align_names_a_box_that_it_cannot_pool(right, image, cause):
    inputs = [np.ones((1, 4, 4, 1), np.float32), np.float32([[0, 0, right, 1]]), np.array([image])]
    with pytest.raises(RuntimeError, match=cause):
        run("roi_align", inputs, (1, 2, 2, 1), [1.0, 0, 1])
