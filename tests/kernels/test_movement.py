import numpy as np
import pytest

from tests.kernels.harness import normal, pack, run

pytestmark = pytest.mark.usefixtures("isa")

DTYPES = [np.uint8, np.int16, np.float32, np.int32, np.int64, np.complex128]


def random_array(rng, dtype, shape=None):
    if shape is None:
        shape = rng.choice([0, 1, 2, 2, 3, 3, 4, 9, 9, 21], rng.integers(4)).tolist()
        shape.insert(rng.integers(len(shape) + 1), rng.choice([1, 7, 70, 300]))
    return rng.integers(1 << 30, size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_copy(rng, dtype):
    for _ in range(60):
        x = random_array(rng, dtype)
        steps = rng.choice([1, 1, 1, 1, 1, 2, -1], x.ndim)
        view = x[tuple(slice(None, None, step) for step in steps)].transpose(
            rng.permutation(x.ndim)
        )
        view = np.broadcast_to(view, [3 if dim == 1 else dim for dim in view.shape])
        places = [view.ctypes.data - x.ctypes.data, *view.strides]
        y = run("copy", [x], view.shape, [place // x.itemsize for place in places], dtype)
        np.testing.assert_array_equal(y, view)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 7, 8, 15, 16, 67])
def test_copy_between_image_layouts(rng, dtype, channels):
    for pixels in 2500, 7, 16, 17, 19, 20, 65:
        for rows, cols in (channels, pixels), (pixels, channels):
            x = random_array(rng, dtype, (2, rows, cols))
            y = run("copy", [x], (2, cols, rows), [0, rows * cols, 1, cols], dtype)
            np.testing.assert_array_equal(y, x.mT)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("channels", [1, 3, 4, 5, 15])
def test_copy_of_some_channels_to_planes(rng, dtype, channels):
    x = random_array(rng, dtype, (300, channels + 1))
    for view in x[:, 1:].T, x[::-1, 1:].T:
        places = [view.ctypes.data - x.ctypes.data, *view.strides]
        y = run("copy", [x], view.shape, [place // x.itemsize for place in places], dtype)
        np.testing.assert_array_equal(y, view)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize("inner", [(2, 2), (2, 2, 3), (3, 1, 4), (4, 2, 9), (2,) * 6])
def test_copy_with_short_inner_axes(rng, dtype, inner):
    x = random_array(rng, dtype, (2, 601, *inner))
    for _ in range(5):
        view = x.transpose(0, 1, *2 + rng.permutation(len(inner)))[:, :, :: rng.choice([1, -1])]
        places = [view.ctypes.data - x.ctypes.data, *view.strides]
        y = run("copy", [x], view.shape, [place // x.itemsize for place in places], dtype)
        np.testing.assert_array_equal(y, view)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("widths", [(1, 1), (2, 0, 3, 4), (1, 9, 20), (4,) * 256])
def test_concat_of_short_parts(rng, dtype, widths):
    parts = [random_array(rng, dtype, (5003 // len(widths), width)) for width in widths]
    y = np.hstack(parts)
    np.testing.assert_array_equal(run("concat", parts, y.shape, [1], dtype), y)


@pytest.mark.parametrize("dtype", DTYPES)
def test_concat(rng, dtype):
    for _ in range(20):
        y = random_array(rng, dtype)
        axis = rng.integers(y.ndim)
        parts = np.split(y, np.sort(rng.integers(y.shape[axis] + 1, size=rng.integers(6))), axis)
        np.testing.assert_array_equal(run("concat", parts, y.shape, [axis], dtype), y)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pad(rng, dtype):
    for _ in range(30):
        x = random_array(rng, dtype)
        before, after = rng.choice([0, 0, 0, 1, 2, -1, -2], (2, x.ndim))
        shape = np.maximum(x.shape + before + after, 0)
        window = tuple(
            slice(2 - pad, 2 - pad + dim) for pad, dim in zip(before, shape, strict=True)
        )
        expected = np.pad(x, (2, 4), constant_values=5)[window]
        y = run("pad", [x, np.array(5, dtype)], shape, before, dtype)
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("number", "mode"), [(1, "edge"), (2, "reflect"), (3, "wrap")])
def test_pad_from_inside(rng, dtype, number, mode):
    for _ in range(30):
        x = random_array(rng, dtype)
        pads = rng.choice([0, 0, 0, 0, 1, 2, 11, -1, -2], (x.ndim, 2))
        pads[x.shape + np.minimum(pads, 0).sum(1) < 1] = 0
        crops = zip(x.shape, np.maximum(-pads, 0), strict=True)
        kept = x[tuple(slice(first, dim - last) for dim, (first, last) in crops)]
        expected = np.pad(kept, np.maximum(pads, 0), mode)
        y = run("pad", [x, np.array(5, dtype)], expected.shape, [*pads[:, 0], number], dtype)
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("number", "mode"), [(1, "edge"), (2, "reflect")])
@pytest.mark.parametrize("shape", [(3, 2500, 2), (2, 5, 900), (1, 1, 700)])
def test_long_pads_of_a_signal_with_channels(rng, dtype, number, mode, shape):
    x = random_array(rng, dtype, shape)
    expected = np.pad(x, [(1, 0), (40, 17), (0, 0)], mode)
    y = run("pad", [x, np.array(5, dtype)], expected.shape, [1, 40, 0, number], dtype)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("index_shape", [(), (0,), (3, 5)])
def test_gather(rng, index_dtype, index_shape):
    for dtype in DTYPES:
        x = random_array(rng, dtype, (6, 7, 300))
        for axis in range(3):
            indices = np.array(rng.integers(-6, 6, index_shape), index_dtype)
            expected = np.take(x, indices, axis)
            y = run("gather", [x, indices], expected.shape, [axis, 1], dtype)
            np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("inner", [1, 3])
def test_gather_elements(rng, dtype, index_dtype, inner):
    x = random_array(rng, dtype, (9, 7, inner))
    indices = rng.integers(-7, 7, (9, 300, inner), index_dtype)
    y = run("gather_elements", [x, indices], indices.shape, [1], dtype)
    np.testing.assert_array_equal(y, np.take_along_axis(x, indices, 1))


@pytest.mark.parametrize("inner", [1, 2, 3, 4, 5])
def test_gather_by_many_indices(rng, inner):
    x, indices = normal(rng, 11, 50, inner), rng.integers(-50, 50, 2500)
    y = run("gather", [x, indices], (11, 2500, inner), [1, 1])
    np.testing.assert_array_equal(y, x[:, indices])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("length", [11, 12, 13, 700, 2500])
def test_gather_by_runs_of_indices(rng, dtype, length):
    x = random_array(rng, dtype, (11, 2600, 2))
    starts = rng.integers(-2600, 2600 - length, -(-2500 // length))
    indices = (starts[:, None] + np.arange(length)).ravel()
    y = run("gather", [x, indices], (11, len(indices), 2), [1, 1], dtype)
    np.testing.assert_array_equal(y, x[:, indices])


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("index_shape", [(), (0,), (3, 9)])
def test_gather_panels(rng, index_dtype, index_shape):
    w, indices = normal(rng, 300, 37), np.array(rng.integers(-37, 37, index_shape), index_dtype)
    y = run("gather_panels", [pack(w), indices], (300, *index_shape), [37, 1])
    np.testing.assert_array_equal(y, w[:, indices])
    with pytest.raises(RuntimeError, match="index -1 is out of range"):
        run("gather_panels", [pack(w), np.array(-1, index_dtype)], (300,), [37, 0])


@pytest.mark.parametrize(("index", "allow_negative"), [(5, 1), (-6, 1), (-1, 0), (-(2**63), 1)])
def test_gather_names_an_index_out_of_range(index, allow_negative):
    inputs = [np.zeros((5, 2), np.float32), np.array([0, index])]
    with pytest.raises(RuntimeError, match=f"^index {index} is out of range for axis 0 of size 5$"):
        run("gather", inputs, (2, 2), [0, allow_negative])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("count", [0, 1, 256])
def test_store_ints(dtype, count):
    values = list(range(-3, count - 3))
    assert run("store_ints", [], (count,), values, dtype).tolist() == values
