import numpy as np
import pytest

from ge_native import kernels
from tests.kernels.harness import assert_close, normal, pack_filter, random_epilogue, run

pytestmark = pytest.mark.usefixtures("isa")


def windows(x, kernel, strides, dilations, pads, fill=0.0):
    """[N, OH, OW, C, KH, KW] in float64. pads is top, left, bottom, right."""
    widths = [(0, 0), pads[::2], pads[1::2], (0, 0)]
    padded = np.pad(x.astype(float), widths, constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def random_window(rng):
    """An image size, then kernel, strides, dilations and pads that fit it."""
    kernel, strides = rng.choice([1, 2, 3, 3, 5, 7], 2), rng.choice([1, 1, 2, 2, 3], 2)
    dilations, pads = rng.choice([1, 1, 1, 2], 2), rng.choice([0, 0, 1, 2, 4], 4)
    smallest = np.maximum((kernel - 1) * dilations + 1 - pads[:2] - pads[2:], 0)
    return smallest + rng.integers([9, 36]), (kernel, strides, dilations, pads)


def pack_diagonals(w):
    channels, size = w.shape[:2]
    packed = np.zeros((-(-channels // 16), w[0, 0].size, size, 16), np.float32)
    for c, k in np.ndindex(channels, size):
        packed[c // 16, :, k, c % 16] = w[c ^ k, c % size].ravel()
    return packed


def check_conv(rng, name, x_shape, out_channels, groups, window, tolerance=1e-5, dtype=np.float32):
    kernel, strides, dilations, pads = window
    x, w = normal(rng, *x_shape), normal(rng, out_channels, x_shape[3] // groups, *kernel)
    w = (w / max(w[:1].size, 1) ** 0.5).astype(dtype)
    parts = zip(np.split(windows(x, *window), groups, 3), np.split(w, groups), strict=True)
    sums = np.concatenate([np.tensordot(a, b, [(3, 4, 5), (1, 2, 3)]) for a, b in parts], 3)
    extras, params, expected = random_epilogue(rng, sums)
    weights = [w[:, 0].transpose(1, 2, 0) if "depthwise" in name else pack_filter(w, groups)]
    if "depthwise" in name and (out_channels > groups or rng.integers(2)):
        weights = [w]
    if "grouped" in name:
        weights = [pack_diagonals(w)]
    params += [*kernel, *strides, *dilations, *pads[:2]]
    variants = [[]]
    if "winograd" in name:
        variants.append([np.concatenate([*map(kernels.winograd_filter, np.split(w, groups))], 1)])
    for stored in variants:
        y = run(name, [x, *weights, *stored, *extras], expected.shape, params)
        assert_close(y, expected, tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_conv2d_with_random_windows(rng, dtype):
    for _ in range(120):
        size, window = random_window(rng)
        groups, channels, outputs = rng.choice([1, 1, 3]), *rng.choice([0, 1, 3, 3, 8, 21, 21], 2)
        shape = (rng.choice([0, 1, 1, 2, 2]), *size, groups * channels)
        check_conv(rng, "conv2d", shape, groups * outputs, groups, window, dtype=dtype)


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "kernel", "stride", "pad"),
    [
        ((2, 15, 15, 40), 70, 1, 1, 1, 0),
        ((1, 15, 15, 40), 70, 2, 1, 1, 0),
        ((1, 14, 14, 250), 40, 1, 3, 2, 1),
        ((1, 9, 9, 500), 40, 2, 3, 1, 1),
        ((2, 40, 41, 3), 32, 1, 7, 2, 3),
        ((2, 30, 70, 128), 128, 32, 3, 1, 1),
        ((1, 7, 7, 40), 40, 5, 3, 1, 1),
        ((1, 64, 64, 3), 50, 1, 16, 16, 0),
    ],
)
@pytest.mark.large
def test_conv2d_layers(rng, shape, outputs, groups, kernel, stride, pad):
    window = ((kernel,) * 2, (stride,) * 2, (1, 1), (pad,) * 4)
    for dtype in (np.float32, np.float16):
        check_conv(rng, "conv2d", shape, outputs, groups, window, dtype=dtype)


@pytest.mark.parametrize("pads", [(1, 1, 1, 1), (0, 0, 0, 0), (2, 0, 1, 5)])
@pytest.mark.parametrize(
    ("shape", "outputs"),
    [
        ((2, 30, 27, 19), 37),
        pytest.param((1, 14, 14, 130), 150, marks=pytest.mark.large),
        pytest.param((1, 40, 41, 128), 64, marks=pytest.mark.large),
        ((1, 3, 3, 16), 16),
        pytest.param((1, 16, 16, 2048), 20, marks=pytest.mark.large),
        ((0, 20, 20, 16), 16),
        ((1, 20, 20, 0), 16),
    ],
)
def test_conv2d_winograd(rng, shape, outputs, pads):
    check_conv(rng, "conv2d_winograd", shape, outputs, 1, ((3, 3), (1, 1), (1, 1), pads), 1e-4)


@pytest.mark.parametrize(
    ("image", "groups", "inputs", "outputs"),
    [((2, 17, 22), 3, 24, 24), ((1, 36, 36), 2, 17, 41), ((1, 12, 12), 5, 32, 16)],
)
def test_conv2d_winograd_in_groups(rng, image, groups, inputs, outputs):
    shape, window = (*image, groups * inputs), ((3, 3), (1, 1), (1, 1), (1, 2, 1, 0))
    check_conv(rng, "conv2d_winograd", shape, groups * outputs, groups, window, 1e-4)


@pytest.mark.parametrize("dilations", [(2, 2), (1, 3), (5, 2), (12, 12)])
@pytest.mark.parametrize("size", [(24, 48), (31, 45)])
def test_dilated_conv2d_winograd(rng, size, dilations):
    for pads in [dilations * 2, (0, 1, 2, 0)]:
        check_conv(
            rng, "conv2d_winograd", (1, *size, 33), 48, 1, ((3, 3), (1, 1), dilations, pads), 1e-4
        )


@pytest.mark.parametrize(
    ("shape", "outputs", "window"),
    [
        ((1, 20, 21, 40), 70, ((3, 3), (1, 1), (12, 12), (12,) * 4)),
        ((2, 9, 11, 64), 35, ((3, 3), (1, 1), (24, 24), (24,) * 4)),
        ((3, 10, 30, 48), 67, ((2, 3), (2, 3), (9, 20), (14, 22, 11, 25))),  # some see nothing
        ((30, 2, 3, 50), 80, ((5, 5), (1, 1), (1, 1), (2,) * 4)),
        pytest.param(
            (1, 40, 40, 400), 300, ((3, 3), (1, 1), (22, 22), (22,) * 4), marks=pytest.mark.large
        ),
    ],
)
def test_windows_that_lie_mostly_in_the_padding(rng, shape, outputs, window):
    for dtype in (np.float32, np.float16) * 2:
        check_conv(rng, "conv2d", shape, outputs, 1, window, dtype=dtype)
    if window[:2] == ((3, 3), (1, 1)):
        check_conv(rng, "conv2d_winograd", shape, outputs, 1, window, 1e-4)


@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
def test_conv2d_to_few_channels(rng, outputs):
    for _ in range(15):
        size, window = random_window(rng)
        shape = (2, *np.add(size, 6), rng.choice([11, 32, 67]))
        check_conv(
            rng, "conv2d", shape, outputs, 1, window, dtype=rng.choice([np.float32, np.float16])
        )


@pytest.mark.parametrize("group_size", [2, 4, 8])
def test_grouped_conv2d(rng, group_size):
    for _ in range(25):
        (size, window), groups = random_window(rng), rng.choice([1, 2, 3, 5, 23])
        shape = (rng.choice([0, 1, 1, 2, 3]), *size, groups * group_size)
        check_conv(rng, "grouped_conv2d", shape, shape[3], groups, window)


@pytest.mark.parametrize("group_size", [2, 4, 8])
def test_a_nan_stays_in_its_group(rng, group_size):
    x, w = normal(rng, 1, 5, 5, 40), pack_diagonals(normal(rng, 40, group_size, 3, 3))
    x[0, 0, 4, 27] = np.nan
    y = run("grouped_conv2d", [x, w], x.shape, [0] * 5 + [3, 3, 1, 1, 1, 1, 1, 1])
    spoilt = np.zeros(x.shape, bool)
    spoilt[0, :2, 3:] = np.arange(40) // group_size == 27 // group_size
    np.testing.assert_array_equal(np.isnan(y), spoilt)


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_depthwise_conv2d_of_few_channels(rng, channels):
    for _ in range(20):
        (height, width), (kernel, strides, dilations, pads) = random_window(rng)
        shape = (2, height, width + rng.integers(150), channels)
        window = kernel, (strides[0], 1), dilations, pads
        check_conv(rng, "depthwise_conv2d", shape, channels, channels, window)


@pytest.mark.parametrize(
    ("shape", "outputs", "taps", "dilation"),
    [
        ((1, 1, 401, 64), 48, 3, 1),
        ((2, 3, 130, 35), 70, 4, 2),
        ((2, 1, 1500, 16), 17, 7, 3),
        ((1, 1, 700, 24), 16, 11, 5),
        ((1, 1, 333, 17), 33, 40, 1),
        pytest.param((1, 1, 9000, 32), 32, 7, 12, marks=pytest.mark.large),
        pytest.param((1, 1, 200, 1024), 300, 7, 1, marks=pytest.mark.large),
    ],
)
def test_conv2d_of_signals(rng, shape, outputs, taps, dilation):
    reach = (taps - 1) * dilation
    for left, right, dtype in [(reach, 0, np.float32), (1, reach + 5, np.float16)]:
        window = (1, taps), (1, 1), (1, dilation), (0, left, 0, right)
        check_conv(rng, "conv2d", shape, outputs, 1, window, 2e-5, dtype)


def test_a_nan_in_a_signal_stays_near_its_place(rng):
    x, w = normal(rng, 2, 1, 400, 32), pack_filter(normal(rng, 32, 32, 1, 7))
    x[0, 0, [200, -1], 5] = np.nan
    y = run("conv2d", [x, w], x.shape, [0] * 5 + [1, 7, 1, 1, 1, 1, 0, 3])
    spoilt = set(np.flatnonzero(np.isnan(y).any(3)))
    assert {*range(197, 204), *range(396, 400)} < spoilt <= {*range(193, 208), *range(392, 400)}


@pytest.mark.parametrize("multiplier", [2, 3, 4, 6, 8, 15])
def test_depthwise_conv2d_with_several_filters_for_a_channel(rng, multiplier):
    for _ in range(20):
        size, window = random_window(rng)
        channels = rng.choice([1, 3, 16, 21, 80])
        shape = (rng.choice([0, 1, 1, 2, 2]), *size, channels)
        check_conv(rng, "depthwise_conv2d", shape, channels * multiplier, channels, window)


@pytest.mark.large
@pytest.mark.parametrize(("shape", "multiplier"), [((1, 2, 9, 8192), 2), ((1, 900, 1, 17), 5)])
def test_multiplied_channels_at_the_limits(rng, shape, multiplier):
    window = (2, 1), (1, 1), (1, 1), (1, 0, 0, 0)
    check_conv(rng, "depthwise_conv2d", shape, shape[3] * multiplier, shape[3], window)


@pytest.mark.parametrize("taps", [4, 8, 13, 14, 31])
def test_depthwise_conv2d_with_wide_filters(rng, taps):
    for _ in range(12):
        pads = rng.integers([3, taps + 9, 3, taps + 9])
        shape = 1, 3, max(taps - pads[1] - pads[3], 0) + rng.integers(50), rng.choice([3, 8, 21])
        window = (2, taps), (1, 1), (1, rng.choice([1, 1, 2]) if shape[2] > 2 * taps else 1), pads
        check_conv(rng, "depthwise_conv2d", shape, shape[3], shape[3], window)


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pads"),
    [
        ((2, 40, 9, 128), (7, 7), 1, (3, 3, 3, 3)),
        ((1, 9, 130, 256), (5, 5), 2, (7, 0, 9, 6)),
        ((1, 1, 1100, 512), (1, 9), 1, (0, 8, 0, 0)),
        ((2, 70, 1, 1024), (7, 1), 1, (3, 0, 3, 0)),
        ((1, 5, 6, 40), (25, 25), 1, (12, 12, 12, 12)),
        ((1, 0, 4, 512), (3, 3), 1, (2, 1, 2, 1)),
    ],
)
def test_depthwise_conv2d_in_slices(rng, shape, kernel, stride, pads):
    window = kernel, (stride, stride), (1, 1), pads
    check_conv(rng, "depthwise_conv2d", shape, shape[3], shape[3], window)


def test_depthwise_conv2d(rng):
    for _ in range(150):
        size, window = random_window(rng)
        channels = rng.choice([1, 8, 21, 48])
        shape = (rng.choice([0, 1, 1, 2, 2]), *size, channels)
        check_conv(rng, "depthwise_conv2d", shape, channels, channels, window)


@pytest.mark.parametrize(
    ("name", "channels", "outputs"),
    [*(("depthwise_conv2d", n, n) for n in (1, 3, 20)), ("conv2d", 16, 20), ("conv2d", 9, 1)],
)
def test_signals_along_either_axis(rng, name, channels, outputs):
    groups = channels if "depthwise" in name else 1
    for taps, stride, dilation in (3, 1, 1), (5, 2, 1), (7, 1, 3), (25, 1, 1), (41, 3, 1):
        length, (before, after) = rng.integers(8000, 9000) // channels, rng.integers(30, size=2)
        row = (1, taps), (1, stride), (1, dilation), (0, before, 0, after)
        column = (taps, 1), (stride, 1), (dilation, 1), (before, 0, after, 0)
        check_conv(rng, name, (1, 1, length, channels), outputs, groups, row, 2e-5)
        check_conv(rng, name, (2, length // 8, 1, channels), outputs, groups, column, 2e-5)


def test_one_channel_with_a_stride(rng):
    for kernel, dilations in ((5, 5), (1, 1)), ((3, 13), (2, 1)), ((7, 7), (1, 2)):
        window = (
            kernel,
            (rng.integers(1, 4), rng.integers(2, 5)),
            dilations,
            rng.integers(9, size=4),
        )
        check_conv(rng, "depthwise_conv2d", (2, 19, 45, 1), 1, 1, window)


@pytest.mark.parametrize(("channels", "dilation"), [(1024, 1), (256, 4), (68, 256), (1, 1024)])
def test_depthwise_taps_that_lie_whole_pages_apart(rng, channels, dilation):
    for kernel, stride, pad in [(3, 1, dilation), (2, 2, 0), (3, 3, 2 * dilation + 1)]:
        window = (2, kernel), (1, stride), (2, dilation), (1, pad, 2, pad)
        check_conv(
            rng, "depthwise_conv2d", (1, 3, dilation + 4, channels), channels, channels, window
        )


@pytest.mark.parametrize(("kernel", "stride", "groups"), [(1, 1, 1), (1, 2, 2), (3, 2, 1)])
def test_conv2d_that_skips_zeros(rng, kernel, stride, groups):
    x = np.maximum(normal(rng, 2, 9, 11, 40 * groups) - 0.7, 0)
    w = pack_filter(normal(rng, 70 * groups, 40, kernel, kernel), groups)
    shape = (2, 8 // stride + 1, 10 // stride + 1, 70 * groups)
    params = [0] * 5 + [kernel, kernel, stride, stride, 1, 1, kernel // 2, kernel // 2]
    dense, sparse = (run("conv2d", [x, w], shape, [*params, flag]) for flag in (0, 1))
    np.testing.assert_array_equal(sparse, dense)


def check_expanded(rng, x_shape, channels, window, dtype=np.float32):
    """The joined kernel gives exactly what the two kernels give."""
    kernel, strides, dilations, pads = window
    x, w = normal(rng, *x_shape), normal(rng, *kernel, channels)
    e = pack_filter(normal(rng, channels, x_shape[3], 1, 1)).astype(dtype)
    biases = [[normal(rng, channels)] * rng.integers(2) for _ in range(2)]
    first, second = ([len(bias), 0, rng.choice([0, 1, 1, 7]), 0.25, 0.75] for bias in biases)
    second += [*kernel, *strides, *dilations, *pads[:2]]
    wide = run("conv2d", [x, e, *biases[0]], (*x_shape[:3], channels), first + [1] * 6 + [0, 0])
    shape = windows(wide, *window).shape[:4]
    expected = run("depthwise_conv2d", [wide, w, *biases[1]], shape, second)
    inputs, params = [x, e, *biases[0], w, *biases[1]], [*second, first[0], *first[2:]]
    np.testing.assert_array_equal(run("expanded_depthwise_conv2d", inputs, shape, params), expected)


def test_expanded_depthwise_conv2d_with_random_windows(rng):
    for _ in range(60):
        size, window = random_window(rng)
        shape = (rng.choice([0, 1, 1, 2]), *size, rng.choice([0, 3, 8]))
        dtype = rng.choice([np.float32, np.float16])
        check_expanded(rng, shape, rng.choice([2, 21, 48, 70]), window, dtype)


@pytest.mark.parametrize(
    ("shape", "channels", "kernel", "stride", "dilation"),
    [
        ((1, 30, 40, 4), 72, 3, 1, 1),
        ((1, 9, 170, 2), 16, 3, 2, 1),
        ((1, 40, 20, 2), 21, 2, 1, 16),
        pytest.param((2, 61, 90, 5), 400, 3, 2, 1, marks=pytest.mark.large),
        pytest.param((1, 50, 333, 3), 70, 5, 1, 3, marks=pytest.mark.large),
        pytest.param((1, 70, 200, 3), 20, 2, 5, 1, marks=pytest.mark.large),
        pytest.param((1, 40, 170, 3), 65, 2, 1, 31, marks=pytest.mark.large),
        pytest.param((1, 7, 7, 1100), 130, 3, 1, 1, marks=pytest.mark.large),
    ],
)
def test_expanded_depthwise_conv2d_layers(rng, shape, channels, kernel, stride, dilation):
    window = (kernel,) * 2, (stride,) * 2, (dilation,) * 2, (kernel // 2 * dilation,) * 4
    for dtype in (np.float32, np.float16):
        check_expanded(rng, shape, channels, window, dtype)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_pool2d(rng, mode):
    for turn in range(100):
        size, (kernel, strides, dilations, pads) = random_window(rng)
        if turn % 10 == 0:  # an image of one column
            size[1] = kernel[1] = strides[1] = 1
            pads[1::2] = 0
        channels = rng.choice([0, 1, 3, 8, 43])
        if turn % 10 == 1:  # long rows of few channels
            size[1], channels = size[1] + 1100, rng.choice([1, 1, 2, 4])
        x = normal(rng, 2, *size, channels)
        x[rng.random(x.shape) < 0.01] = np.nan
        # The extra row and column are what a ceil-mode window has beyond the padding.
        extra = np.array([0, 0, 1, int(turn % 10 > 0)])
        window = (kernel, strides, dilations, pads + extra)
        if mode == 0:
            expected = windows(x, *window, -np.inf).max((4, 5))
        else:
            counted = np.pad(
                np.ones_like(x), [(0, 0), pads[::2], pads[1::2], (0, 0)], constant_values=mode - 1
            )
            counts = windows(counted, kernel, strides, dilations, extra).sum((4, 5))
            expected = windows(x, *window).sum((4, 5)) / counts
        params = [mode, *kernel, *strides, *dilations, *pads]
        assert_close(run("pool2d", [x], expected.shape, params), expected)


def test_pooling_an_empty_image_takes_no_time():
    height = 2**31 - 1
    x = np.empty((1, height, 0, 1), np.float32)
    y = run("pool2d", [x], (1, 1, 1000, 1), [0, height, 1, 1, 1, 1, 1, 0, 500, 0, 500])
    assert (y == -np.inf).all()
