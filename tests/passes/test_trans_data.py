"""TransData, against the position that each format gives to each element."""

import itertools
import math

import numpy as np
import pytest

from ge.errors import ShapeError, UnsupportedError
from ge.ops.activations import Relu
from ge.ops.formats import trans_data
from tests.support.graphs import GraphBuilder, interpret, op_counts, run_compiled

FORMATS = ("NCHW", "NHWC", "HWCN", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ")


def up(count, block):
    return -(-count // block)


def stored(x, format, groups=1):
    """An NCHW array in a format, placed element by element."""
    if format in ("NCHW", "NHWC", "HWCN"):
        return np.einsum(f"NCHW->{format}", x)
    (N, C, H, W), c0 = x.shape, 32 if x.itemsize == 1 else 16
    n, c, h, w = np.indices(x.shape)
    if format == "NC1HWC0":
        shape, index = (N, up(C, c0), H, W, c0), (n, c // c0, h, w, c % c0)
    elif format == "FRACTAL_NZ":
        shape, index = (
            (N, C, up(W, c0), up(H, 16), 16, c0),
            (n, c, w // c0, h // 16, h % 16, w % c0),
        )
    else:
        P = N // groups
        E = min(groups, math.lcm(math.lcm(C, c0) // C, math.lcm(P, 16) // P))
        C1, g = up(E * C, c0), n // P
        ci, co = g % E * C + c, g % E * P + n % P
        shape = (up(groups, E) * C1 * H * W, up(E * P, 16), 16, c0)
        index = (((g // E * C1 + ci // c0) * H + h) * W + w, co // 16, co % 16, ci % c0)
    result = np.zeros(shape, x.dtype)
    result[index] = x
    return result


def sample(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


def convert(array, *args, **kwargs):
    """By the reference, which the device must match."""
    b = GraphBuilder()
    graph = b.finish(trans_data(b, b.input(*array.shape, dtype=array.dtype), *args, **kwargs))
    wanted = interpret(graph, {"x0": array})["y0"]
    np.testing.assert_array_equal(run_compiled(graph, {"x0": array})["y0"], wanted, strict=True)
    assert "TransData" not in op_counts(graph)
    return wanted


def plain(x, format):
    return stored(x, format if format in FORMATS[:3] else "NCHW")


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
@pytest.mark.parametrize(("src", "dst"), list(itertools.product(FORMATS, FORMATS)))
def test_every_pair_of_formats(src, dst, dtype):
    x = sample(18, 35, 3, 2, dtype=dtype)

    def in_format(format, other):  # FRACTAL_NZ tiles the last axes of the plain end
        return stored(plain(x, other) if format == "FRACTAL_NZ" else x, format)

    found = convert(in_format(src, dst), src, dst, plain(x, dst).shape)
    np.testing.assert_array_equal(found, in_format(dst, src), strict=True)


@pytest.mark.parametrize(
    ("shape", "groups", "stored_shape"),
    [
        ((103, 1, 3, 3), 103, (63, 1, 16, 16)),
        ((64, 3, 7, 7), 1, (49, 4, 16, 16)),
        ((24, 4, 2, 1), 6, (4, 1, 16, 16)),
        ((10, 3, 1, 2), 2, (2, 1, 16, 16)),
        ((32, 16, 1, 1), 2, (2, 1, 16, 16)),
    ],
)
def test_grouped_filters(shape, groups, stored_shape):
    x = sample(*shape)
    wanted = stored(x, "FRACTAL_Z", groups)
    assert wanted.shape == stored_shape
    np.testing.assert_array_equal(
        convert(x, "NCHW", "FRACTAL_Z", groups=groups), wanted, strict=True
    )
    np.testing.assert_array_equal(convert(wanted, "FRACTAL_Z", "NCHW", shape, groups), x)


def test_a_matrix_and_a_vector_as_fractal_nz():
    x = sample(100, 1568)
    np.testing.assert_array_equal(
        convert(x, "ND", "FRACTAL_NZ"), stored(x[None, None], "FRACTAL_NZ")[0, 0], strict=True
    )
    assert convert(sample(20), "ND", "FRACTAL_NZ").shape == (2, 1, 16, 16)


@pytest.mark.parametrize("tiled", FORMATS[3:])
def test_the_origin_shape_is_found_through_elementwise_nodes(tiled):
    b = GraphBuilder()
    y = b(Relu(), trans_data(b, b.input("n", 4, 5, "c"), "NHWC", tiled))
    graph, feeds = b.finish(trans_data(b, y, tiled, "NCHW")), b.feeds(n=2, c=19)
    wanted = np.maximum(feeds["x0"], 0).transpose(0, 3, 1, 2)
    for run in (interpret, run_compiled):
        np.testing.assert_array_equal(run(graph, feeds)["y0"], wanted, strict=True)


def test_without_an_origin_shape_nothing_counts_as_padding():
    x = sample(2, 32, 3, 4)
    found = convert(stored(x, "NC1HWC0"), "NC1HWC0", "NHWC")
    np.testing.assert_array_equal(found, stored(x, "NHWC"))


@pytest.mark.parametrize(
    ("shape", "args", "error", "text"),
    [
        ((2, 3, 4), ("NCHW", "NC1HWC0"), ShapeError, "rank 4"),
        ((), ("ND", "FRACTAL_NZ"), ShapeError, "scalar"),
        ((1, 2, 3, 4), ("NCHW", "NDHWC"), UnsupportedError, "NDHWC"),
        ((9, 1, 16, 16), ("FRACTAL_Z", "NCHW"), ShapeError, "pass origin_shape"),
        ((1, 1, 2, 2, 16), ("NC1HWC0", "NCHW", (1, 17, 2, 2)), ShapeError, "must be equal"),
        ((1, 1, 2, 2, 8), ("NC1HWC0", "NCHW"), ShapeError, "must be equal"),
        ((5, 2, 3, 3), ("NCHW", "FRACTAL_Z", None, 2), ShapeError, "2 groups"),
        ((4, 2, 3, 3), ("NCHW", "FRACTAL_Z", None, 0), ShapeError, "0 groups"),
    ],
)
def test_bad_conversions_are_refused(shape, args, error, text):
    with pytest.raises(error, match=text):
        convert(sample(*shape), *args)
