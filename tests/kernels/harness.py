"""Runs kernels between inaccessible pages, and builds their operands."""

import ctypes
import math
import mmap
import struct

import numpy as np

from ge.dtypes import from_numpy
from ge_native import kernels
from ge_native.kernels import Activation

EMULATED = [
    *("simde-avx512_vnni", "simde-avx512", "simde-avx2_vnni"),
    *("qemu-neon_dot", "qemu-neon", "qemu-portable"),
]
ALL_SETS = [*kernels.available_isas(), *EMULATED]
BASE_SETS = [name for name in ALL_SETS if "_" not in name]  # the others differ only for integers
SPLITS = [(1, True), (2, False), (7, True)]  # cores, and whether operands end at a guard page
NO_EPILOGUE = [0, 0, Activation.NONE, 0.0, 0.0]

_libc = ctypes.CDLL(None)
erf = np.vectorize(math.erf, otypes=[np.float64])


def guarded(array, *, at_end=True, writable=False):
    """A copy that ends, or starts, right at a page whose access kills the process."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    start = page + (size - array.nbytes if at_end else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    inside = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    for offset, length, access in [(0, size + 2 * page, 0), (page, size, inside)]:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        if length:  # qemu refuses an empty range
            assert _libc.mprotect(address, ctypes.c_size_t(length), access) == 0
    return copy


def launch(name, inputs, y, params, cores=1):
    operands = [(from_numpy(x.dtype), x) for x in inputs]
    return kernels.Launch(name, operands, [(from_numpy(y.dtype), y)], encode(params), cores)


def run(name, inputs, shape, params, dtype=np.float32):
    """The kernel's output, which must be the same for every core count."""
    results = []
    for cores, at_end in SPLITS:
        y = guarded(np.full(shape, 77, dtype), at_end=at_end, writable=True)
        launch(name, [guarded(x, at_end=at_end) for x in inputs], y, params, cores).run()
        results.append(y)
        assert np.array_equal(y, results[0], equal_nan=True), f"differs on {cores} cores"
    return results[0]


def encode(params):
    """Params as integers: floats travel as the bits of a double."""
    return [
        struct.unpack("q", struct.pack("d", p))[0] if isinstance(p, float) else int(p)
        for p in params
    ]


def normal(rng, *shape):
    return np.asarray(rng.standard_normal(shape, np.float32))


def pack(matrix):
    """[K, N] as panels [ceil(N / 16), K, 16]."""
    depth, cols = matrix.shape
    padded = np.pad(matrix, [(0, 0), (0, -cols % 16)])
    return np.ascontiguousarray(padded.reshape(depth, -(-cols // 16), 16).transpose(1, 0, 2))


def pack_filter(w, groups=1):
    """[O, C / G, KH, KW] as the panels of each group."""
    depth = math.prod(w.shape[1:])
    parts = w.transpose(0, 2, 3, 1).reshape(groups, len(w) // groups, depth)
    return np.stack([pack(part.T) for part in parts])


def activate(x, kind, alpha, beta):
    formulas = {
        Activation.NONE: lambda: x,
        Activation.CLIP: lambda: np.clip(x, alpha, beta),
        Activation.LEAKY_RELU: lambda: np.where(x < 0, alpha * x, x),
        Activation.GELU: lambda: x * (1 + erf(x / math.sqrt(2))) / 2,
        Activation.GELU_TANH: lambda: (
            x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
        ),
        Activation.SIGMOID: lambda: 1 / (1 + np.exp(-x)),
        Activation.TANH: lambda: np.tanh(x),
        Activation.SWISH: lambda: x / (1 + np.exp(-alpha * x)),
        Activation.HARD_SIGMOID: lambda: np.clip(alpha * x + beta, 0, 1),
        Activation.HARD_SWISH: lambda: x * np.clip(alpha * x + beta, 0, 1),
        Activation.ROUND_CLIP: lambda: np.minimum(np.fmax(np.rint(x), alpha), beta),
    }
    return formulas[kind]()


def random_epilogue(rng, sums):
    """The extra inputs and the params of some epilogue, and what it makes of the sums."""
    has_bias, has_residual = rng.integers(2, size=2)
    inputs = [normal(rng, sums.shape[-1])] * has_bias + [normal(rng, *sums.shape)] * has_residual
    kind = Activation(rng.choice([0, 1, rng.integers(Activation.ROUND_CLIP)]))  # not steps
    params = [has_bias, has_residual, kind, 0.25, 0.75]
    return inputs, params, activate(sum(inputs, sums), kind, 0.25, 0.75)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
