"""Converters of operators that draw random numbers."""

from __future__ import annotations

import struct

import numpy as np

from ge.dtypes import from_numpy
from ge.frontend.onnx.converter import Ints, OnnxBuilder, composes
from ge.frontend.onnx.reader import element_type
from ge.ir.dims import Shape
from ge.ir.types import BOOL, FLOAT32, INT64, DType
from ge.ops.compose.terms import Term, number
from ge.ops.random import Random, RandomStandardNormalD, RandomUniformD
from ge.ops.reductions import CumsumD, SoftmaxV2


def _draw(
    b: OnnxBuilder, op: type[Random], shape: Shape | Ints, dtype: DType, seed: float | None
) -> Term:
    # The bits of the seed, moved away from 0, which means none.
    state = 0 if seed is None else 2**32 + int.from_bytes(struct.pack("<f", seed), "little")
    return Term(b, b(op(shape=tuple(shape), dtype=from_numpy(dtype), seed=state)))


@composes("RandomUniform")
def uniform(
    b: OnnxBuilder,
    *,
    shape: Shape,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Term:
    return _draw(b, RandomUniformD, shape, element_type(dtype), seed) * (high - low) + low


@composes("RandomUniformLike")
def uniform_like(
    b: OnnxBuilder,
    x: Term,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Term:
    return _draw(b, RandomUniformD, x.shape, _type_like(x, dtype), seed) * (high - low) + low


@composes("RandomNormal")
def normal(
    b: OnnxBuilder,
    *,
    shape: Shape,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Term:
    return _draw(b, RandomStandardNormalD, shape, element_type(dtype), seed) * scale + mean


@composes("RandomNormalLike")
def normal_like(
    b: OnnxBuilder,
    x: Term,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Term:
    return _draw(b, RandomStandardNormalD, x.shape, _type_like(x, dtype), seed) * scale + mean


def _type_like(x: Term, dtype: int) -> DType:
    return element_type(dtype) if dtype else x.dtype


@composes("Bernoulli")
def bernoulli(b: OnnxBuilder, p: Term, *, dtype: int = 0, seed: float | None = None) -> Term:
    chance = p.widened()
    return (_draw(b, RandomUniformD, p.shape, chance.dtype, seed) < chance).cast(
        _type_like(p, dtype)
    )


@composes("Multinomial")
def multinomial(
    b: OnnxBuilder, logits: Term, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Term:
    batch, classes = logits.shape
    edges = logits.widened().apply(SoftmaxV2(axes=(1,))).apply(CumsumD(axis=1)).unsqueeze(1)
    points = _draw(b, RandomUniformD, (batch, sample_size, 1), edges.dtype, seed)
    passed = edges <= points * edges.slice(2, classes - 1, classes)
    return passed.cast(INT64).sum(2).minimum(classes - 1).cast(element_type(dtype))


@composes("Dropout")
def dropout(
    b: OnnxBuilder,
    x: Term,
    rate: Term | None = None,
    training: Term | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> list[Term]:
    if training is None or (training.value.const is not None and not np.any(training.value.const)):
        return [x, number(b, 1, BOOL if b.opset >= 10 else x.dtype).broadcast(*x.shape)]
    share = rate.reshape().cast(FLOAT32) if rate else number(b, ratio, FLOAT32)
    share = share.where(training.reshape(), 0)
    kept = _draw(b, RandomUniformD, x.shape, FLOAT32, seed) >= share
    return [x * (kept.cast(FLOAT32) / (1 - share)).cast(x.dtype), kept]
