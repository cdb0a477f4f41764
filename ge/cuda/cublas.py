"""Matrix products through cuBLASLt.

It is column-major, so it computes the transposed result, with the weights on the left.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from functools import cache, partial
from typing import NamedTuple

from ge.cuda.card import Card
from ge.cuda.libraries import Library, optional_library, start
from ge.cuda.plans import DOUBLE, FLOAT, HALF, SCRATCH_SIZE, VECTOR_BYTES, Call, Launcher, Site
from ge.cuda.problems import Problem, Way
from ge.errors import DeviceError
from ge.ops.activations import Gelu, GeluTanh, Relu

_DATA_TYPES = {FLOAT: 0, DOUBLE: 1, HALF: 2}
_COMPUTE_FLOAT, _COMPUTE_DOUBLE = 68, 70  # neither allows TF32
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS = 3, 4, 7, 8  # attributes of a product
_BATCH_COUNT, _BATCH_STRIDE = 5, 6  # of a matrix
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)  # of a preference
_REDUCE_IN_COMPUTE_TYPE = 2
_PLAIN, _WITH_RELU, _WITH_BIAS, _WITH_GELU = 1, 2, 4, 32
_RESULT_SIZE = 96  # of one suggestion, which starts with its algorithm
_SUGGESTIONS = 6


class Batch(NamedTuple):
    """Several products at once, on operands that may be stored the other way round."""

    size: int = 1
    x_stride: int = 0
    weights_stride: int = 0
    x_is_transposed: bool = False
    weights_are_transposed: bool = False


def library() -> Library | None:
    return optional_library("cublasLt", "cublasLtGetStatusString")


@cache
def _handle(lt: Library, card: Card) -> int:
    return start(lt, "cublasLtCreate")


def ways(site: Site, problem: Problem, batch: Batch | None = None) -> list[Way]:
    if not (site.aligned and problem.k) or problem.slide or problem.groups > 1:
        return []
    batch = batch or Batch()
    if max(problem.m, problem.n, problem.k, batch.size) >= 2**31 or (lt := library()) is None:
        return []
    try:
        product = _Product(lt, site, problem, batch)
        algorithms = product.suggest()
    except DeviceError:  # it cannot start on this card, or refuses the problem
        return []
    return [Way(f"cublas {i}", partial(product.build, x)) for i, x in enumerate(algorithms)]


def _activation_flag(problem: Problem) -> int:
    """Its GELU is the tanh form, within 5e-4 of the exact one: the rounding of a half."""
    if isinstance(problem.activation, Gelu | GeluTanh) and problem.dtype == HALF:
        return _WITH_GELU
    return _WITH_RELU if isinstance(problem.activation, Relu) else 0


class _Product:
    def __init__(self, lt: Library, site: Site, p: Problem, batch: Batch) -> None:
        self.lt, self.site, self.problem, self.batch = lt, site, p, batch
        self.handle, self.lock = _handle(lt, site.card), threading.Lock()
        self.scalar = ctypes.c_double if p.dtype == DOUBLE else ctypes.c_float
        types = (_COMPUTE_DOUBLE, 1) if p.dtype == DOUBLE else (_COMPUTE_FLOAT, 0)
        self.desc = self._create("MatmulDesc", *types)
        epilogue = (_activation_flag(p) | _WITH_BIAS * p.bias) or _PLAIN
        self._set("MatmulDesc", self.desc, _EPILOGUE, epilogue)
        self._set("MatmulDesc", self.desc, _TRANSPOSE_A, not batch.weights_are_transposed)
        self._set("MatmulDesc", self.desc, _TRANSPOSE_B, batch.x_is_transposed)
        self.weights = self._matrix(p.k, p.n, batch.weights_stride, batch.weights_are_transposed)
        self.x = self._matrix(p.k, p.m, batch.x_stride, batch.x_is_transposed)
        self.y = self._matrix(p.n, p.m, p.m * p.n, False)

    def _create(self, kind: str, *args: int) -> int:
        handle = self.lt.create(f"cublasLt{kind}Create", *args)
        weakref.finalize(self, self.lt.attempt, f"cublasLt{kind}Destroy", handle)
        return handle

    def _set(self, kind: str, handle: int, attribute: int, value: int, size: int = 4) -> None:
        data = int(value).to_bytes(size, "little")
        self.lt(f"cublasLt{kind}SetAttribute", handle, attribute, data, size)

    def _matrix(self, rows: int, columns: int, stride: int, transposed: bool) -> int:
        rows, columns = (columns, rows) if transposed else (rows, columns)
        matrix = self._create("MatrixLayout", _DATA_TYPES[self.problem.dtype], rows, columns, rows)
        if self.batch.size > 1:
            self._set("MatrixLayout", matrix, _BATCH_COUNT, self.batch.size)
            self._set("MatrixLayout", matrix, _BATCH_STRIDE, stride, 8)
        return matrix

    def suggest(self) -> list[bytes]:
        preference = self._create("MatmulPreference")
        self._set("MatmulPreference", preference, _MAX_WORKSPACE, SCRATCH_SIZE, 8)
        self._set("MatmulPreference", preference, _REDUCTION_SCHEMES, _REDUCE_IN_COMPUTE_TYPE)
        for attribute in _ALIGNMENTS:
            self._set("MatmulPreference", preference, attribute, VECTOR_BYTES)
        if self.problem.bias:  # only its alignment counts here
            self._set("MatmulDesc", self.desc, _BIAS, VECTOR_BYTES, 8)
        wanted = _SUGGESTIONS if self.site.fixed else 1
        results, found = ctypes.create_string_buffer(_RESULT_SIZE * wanted), ctypes.c_int()
        operands = self.desc, self.weights, self.x, self.y, self.y, preference
        self.lt(
            "cublasLtMatmulAlgoGetHeuristic",
            *(self.handle, *operands, wanted, results, ctypes.byref(found)),
        )
        return [results.raw[_RESULT_SIZE * i :][:_RESULT_SIZE] for i in range(found.value)]

    def build(self, algorithm: bytes) -> Launcher:
        launcher = partial(self._launch, algorithm)
        if self.problem.activation and not _activation_flag(self.problem):
            return self.problem.then_activation(self.site, launcher)
        return launcher

    def _launch(self, algorithm: bytes, call: Call) -> None:
        x, weights, bias, residual, y = call.addresses
        alpha, beta = (ctypes.byref(self.scalar(value)) for value in (1, bool(residual)))
        with self.lock:
            if bias:
                self._set("MatmulDesc", self.desc, _BIAS, bias, 8)
            self.lt(
                "cublasLtMatmul",
                *(self.handle, self.desc, alpha, weights, self.weights, x, self.x),
                *(beta, residual or y, self.y, y, self.y),
                *(algorithm, call.scratch, SCRATCH_SIZE, call.stream),
            )
