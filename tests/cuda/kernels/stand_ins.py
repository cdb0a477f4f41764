"""cuBLASLt and cuDNN for the mock driver: their documented arithmetic, in NumPy.

They are called through the C ABI and queue their work on the stream, so GE's descriptors, layouts
and epilogues are tested as they are. The numbers are those of NVIDIA's headers.
"""

import ctypes
import itertools
import struct
import traceback
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from ge.cuda.libraries import Library

_WORD = ctypes.c_uint64
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}  # both libraries number them so
_REFUSED = 15


def read(address, code):
    return struct.unpack(code, ctypes.string_at(address, struct.calcsize(code)))


def write(address, code, *values):
    ctypes.memmove(address, struct.pack(code, *values), struct.calcsize(code))


def strided(address, dtype, shape, strides):
    size = np.dtype(dtype).itemsize
    reach = size * (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)))
    memory = (ctypes.c_char * reach).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[size * step for step in strides])


class StandIn:
    """Its methods with the library's prefix are exported. One that raises returns a failure."""

    def __init__(self, cuda):
        self.cuda, self.objects, self.products = cuda, {}, 0
        self._handles, self._callbacks = itertools.count(1 << 40), []
        self.library = Library(None, lambda raw, status: b"refused")
        names = [name for name in dir(self) if name.startswith(("cublas", "cudnn"))]
        exports = {name: self._export(name) for name in names}
        self.library.raw = SimpleNamespace(owner=self, **exports)

    def _export(self, name):
        def call(*args):
            try:
                return getattr(self, name)(*args) or 0
            except Exception:
                traceback.print_exc()
                return _REFUSED

        count = getattr(self, name).__code__.co_argcount - 1
        self._callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *[_WORD] * count)(call))
        return ctypes.cast(self._callbacks[-1], ctypes.CFUNCTYPE(ctypes.c_int))

    def create(self, result, attributes):
        self.objects[handle := next(self._handles)] = attributes
        write(result, "Q", handle)

    def destroy(self, handle):
        del self.objects[handle]

    def enqueue(self, stream, work):
        self.products += 1
        self._callbacks.append(ctypes.CFUNCTYPE(None)(work))
        self.cuda.call("mockEnqueue", stream, self._callbacks[-1])


class CublasLt(StandIn):
    TRANSA, TRANSB, EPILOGUE, BIAS_POINTER = 3, 4, 7, 8
    BATCH_COUNT, STRIDED_BATCH_OFFSET = 5, 6
    RELU, BIAS, GELU = 2, 4, 32

    cublasLtMatmulDescDestroy = cublasLtMatrixLayoutDestroy = StandIn.destroy
    cublasLtMatmulPreferenceDestroy = StandIn.destroy

    def cublasLtCreate(self, result):
        self.create(result, {})

    cublasLtMatmulPreferenceCreate = cublasLtCreate

    def cublasLtMatmulDescCreate(self, result, compute_type, scale_type):
        self.create(result, {"scale": {(68, 0): "f", (70, 1): "d"}[compute_type, scale_type]})

    def cublasLtMatrixLayoutCreate(self, result, dtype, rows, columns, leading):
        assert leading >= rows
        self.create(result, {"dtype": _DTYPES[dtype], "shape": (rows, columns), "ld": leading})

    def cublasLtMatmulDescSetAttribute(self, handle, attribute, data, size):
        self.objects[handle][attribute] = int.from_bytes(ctypes.string_at(data, size), "little")

    cublasLtMatrixLayoutSetAttribute = cublasLtMatmulDescSetAttribute
    cublasLtMatmulPreferenceSetAttribute = cublasLtMatmulDescSetAttribute

    def cublasLtMatmulAlgoGetHeuristic(
        self, handle, desc, a, b, c, d, wishes, room, results, found
    ):
        write(results, "96s", b"algorithm")
        write(found, "i", 1)

    def _matrices(self, address, layout, transposed=False):
        """They are column-major."""
        layout = self.objects[layout]
        shape = layout.get(self.BATCH_COUNT, 1), *layout["shape"]
        strides = layout.get(self.STRIDED_BATCH_OFFSET, 0), 1, layout["ld"]
        assert address % 16 == 0
        matrices = strided(address, layout["dtype"], shape, strides)
        return matrices.swapaxes(1, 2) if transposed else matrices

    def cublasLtMatmul(
        self, handle, desc, alpha, a, a_is, b, b_is, beta, c, c_is, d, d_is, how, room, size, stream
    ):
        assert read(how, "9s") == (b"algorithm",)
        desc = self.objects[desc]
        a = self._matrices(a, a_is, desc.get(self.TRANSA))
        b = self._matrices(b, b_is, desc.get(self.TRANSB))
        c, d = self._matrices(c, c_is), self._matrices(d, d_is)
        (alpha,), (beta,) = read(alpha, desc["scale"]), read(beta, desc["scale"])
        epilogue, bias = desc[self.EPILOGUE], 0
        assert epilogue in (1, 2, 4, 6, 32, 36)
        if epilogue & self.BIAS:
            bias = strided(desc[self.BIAS_POINTER], d.dtype, (d.shape[1], 1), (1, 0))

        def multiply():
            wide = np.promote_types(d.dtype, np.float32)
            y = alpha * (a.astype(wide) @ b.astype(wide)) + (beta * c if beta else 0) + bias
            if epilogue & self.GELU:
                y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y * y * y)))
            d[...] = np.maximum(y, 0) if epilogue & self.RELU else y

        self.enqueue(stream, multiply)


class Cudnn(StandIn):
    """Its first suggestion is an engine that rounds its inputs, and says so in its notes."""

    TYPES: ClassVar = {
        1: "i",
        2: "?",
        3: "q",
        4: "f",
        7: "i",
        8: "i",
        14: "i",
        0: "Q",
        6: "Q",
        15: "Q",
    }
    DOWN_CONVERTS_INPUTS, RELU = 1, 100

    cudnnBackendDestroyDescriptor = StandIn.destroy

    def cudnnCreate(self, result):
        self.create(result, {"stream": 0})

    def cudnnSetStream(self, handle, stream):
        self.objects[handle]["stream"] = stream

    def cudnnBackendCreateDescriptor(self, kind, result):
        self.create(result, {"kind": kind})

    def cudnnBackendSetAttribute(self, handle, attribute, kind, count, data):
        values = read(data, f"{count}{self.TYPES[kind]}")
        assert "final" not in self.objects[handle]
        if kind == 15:
            values = [self.objects[other] for other in values]
            assert all("final" in other for other in values)
        self.objects[handle][attribute] = values

    def cudnnBackendFinalize(self, handle):
        self.objects[handle]["final"] = True

    def cudnnBackendGetAttribute(self, handle, attribute, kind, room, found, data):
        own, count = self.objects[handle], 1
        if attribute == 202:  # a heuristic's configurations
            for config, notes in zip(
                read(data, "2Q"), ([self.DOWN_CONVERTS_INPUTS], []), strict=True
            ):
                self.objects[config] |= {"graph": own[201][0], "notes": notes, "final": True}
            count = 2
        elif attribute == 300:  # a configuration's engine
            self.objects[read(data, "Q")[0]] |= {1303: own["notes"], 1305: []}
        elif attribute == 402:  # a plan's workspace
            write(data, "q", 4096)
        else:
            write(data, f"{(count := len(own[attribute]))}i", *own[attribute])
        write(found, "q", count)

    def cudnnBackendExecute(self, handle, plan, pointers):
        (config,), pointers = self.objects[plan][401], self.objects[pointers]
        addresses = dict(zip(pointers[1000], pointers[1001], strict=True))
        assert pointers[1003][0]
        assert not config["notes"]

        def convolve():
            virtual = {}

            def tensor(descriptors):
                (t,) = descriptors
                (id,), dtype = t[906], _DTYPES[t[901][0]]
                if t[907][0]:
                    return virtual.setdefault(id, np.full(t[902], np.nan, dtype))
                return strided(addresses[id], dtype, t[902], t[903])

            for step in config["graph"][801]:
                if 702 in step:
                    assert step[700] + step[701] == (1, 0)
                    x, weights = (tensor(step[port]).astype(np.float32) for port in (704, 703))
                    y = tensor(step[705])
                    y[...] = _correlate(x, weights, step[702][0], y.shape)
                elif step[750][0][0] == (self.RELU,):
                    tensor(step[753])[...] = np.maximum(tensor(step[751]), 0)
                else:
                    assert step[750][0][0] == (0,)
                    tensor(step[753])[...] = tensor(step[751]) + tensor(step[752])

        self.enqueue(self.objects[handle]["stream"], convolve)


def _correlate(x, weights, convolution, shape):
    """On tensors whose dims are in NCHW order."""
    assert convolution[101] == (1,)
    dilations, strides, after, before = (convolution[number] for number in range(102, 106))
    x = np.pad(x, ((0, 0), (0, 0), *zip(before, after, strict=True)))
    spans = [(n - 1) * step + 1 for n, step in zip(weights.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    groups = x.shape[1] // weights.shape[1]
    pairs = zip(np.split(windows, groups, 1), np.split(weights, groups), strict=True)
    y = np.concatenate([np.tensordot(a, b, ((1, 4, 5), (1, 2, 3))) for a, b in pairs], -1)
    assert np.moveaxis(y, -1, 1).shape == shape
    return np.moveaxis(y, -1, 1)
