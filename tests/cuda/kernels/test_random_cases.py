"""Kernels at seeded random sizes: many on a card, and a small one of each kind under emulation."""

import os
import random

import numpy as np
import pytest

from ge.ops import reductions as rd
from ge.ops.elementwise import Add, Mul, Step
from ge.ops.joined import GroupMoments
from ge.ops.movement import ConcatD, GatherV2D, StridedSliceD, TransposeD
from ge.ops.products import WithEpilogue
from ge.ops.recurrent import GRUScan, LSTMScan, RNNScan
from ge.ops.strided import StridedElementwise
from ge.ops.windows import AvgPoolV2, MaxPoolV3
from tests.cuda.card import find_card
from tests.cuda.kernels import cases
from tests.cuda.kernels.bench import numbers as n
from tests.cuda.kernels.cases import spoilt


class Draw(random.Random):
    def __init__(self, seed, most):
        super().__init__(seed)
        self.most = most

    def size(self, most):
        """Of any magnitude, and often a whole number of vectors."""
        size = round(min(most, self.most) ** self.random())
        return size + -size % self.choice((1, 1, 2, 8))

    def shape(self, rank, elements):
        shape = []
        for _ in range(rank):
            shape.append(self.size(max(elements // int(np.prod(shape)), 1)))
        return self.sample(shape, rank)

    def dtype(self):
        return self.choice((np.float16, np.float32))

    def flag(self):
        return self.random() < 0.5


def strided_chain(d):
    shape, dtype = d.shape(d.randint(1, 4), 300_000), d.choice((np.float16, np.float32, np.int64))
    perm = d.sample(range(len(shape)), len(shape)) if d.flag() else range(len(shape))
    sizes = [shape[axis] for axis in perm]
    spans = [
        d.choice(((0, s, 1), (0, s, 1), (s - 1, -1, -1), (s // 3, s, 1), (0, s, 2))) for s in sizes
    ]
    begin, end, strides = zip(*spans, strict=True)
    cut = StridedSliceD(begin=begin, end=end, strides=strides)
    other = n(*(d.choice((1, len(range(*span)))) for span in spans), dtype=dtype)
    steps = (
        Step(TransposeD(perm=perm), (0,)),
        Step(cut, (2,)),
        Step(Mul(), (3, 1)),
        Step(Add(), (4, 3)),
    )
    return StridedElementwise(steps=steps[: d.choice((2, 4, 4))]), n(*shape, dtype=dtype), other


def gather(d):
    shape, axis = d.shape(3, 20_000), d.randrange(3)
    indices = np.array([d.randrange(shape[axis]) for _ in range(d.size(70))])
    return GatherV2D(axis=axis), n(*shape, dtype=d.dtype()), indices


def transpose(d):
    shape = d.shape(d.randint(2, 3), 5_000_000)
    return TransposeD(perm=d.sample(range(len(shape)), len(shape))), n(*shape, dtype=d.dtype())


def concat(d):
    (rows, inner), dtype = d.shape(2, 2000), d.dtype()
    parts = (n(rows, d.size(30) - 1, inner, dtype=dtype) for _ in range(d.size(70)))
    return ConcatD(concat_dim=1), *parts


def pool(d):
    size, stride = ([d.size(most) for _ in range(2)] for most in (11, 4))
    dilations, pads = (
        [d.randint(1, 2) for _ in range(2)],
        [d.randrange(size[i // 2]) for i in range(4)],
    )
    image = [d.size(30) + (size[i] - 1) * dilations[i] for i in range(2)]
    x = spoilt(n(d.randint(1, 3), *image, d.size(70) + 7, dtype=d.dtype()), np.nan)
    attrs = {"pads": pads, "dilations": (1, *dilations, 1), "ceil_mode": d.flag()}
    if d.flag():
        return cases.pool(MaxPoolV3, x, size, stride, **attrs)
    return cases.pool(AvgPoolV2, x, size, stride, exclusive=d.flag(), **attrs)


def along_lines(d):
    x, axis = n(*d.shape(3, 2_000_000), dtype=d.dtype()), d.choice((1, 2))
    kinds = rd.ReduceMeanD, rd.ReduceMaxD, rd.SoftmaxV2, rd.LogSoftmaxV2
    return d.choice([rd.ArgMaxD(dimension=axis), *(cls(axes=(axis,)) for cls in kinds)]), x + 1


def norm(d):
    dtype, shape = d.dtype(), d.shape(2, 1_000_000)
    op = rd.FusedLayerNorm(begin_norm_axis=1, epsilon=0.1, rms=d.flag())
    gamma, beta = (n(shape[1], dtype=dtype) if d.flag() else None for _ in range(2))
    return op, n(*shape, dtype=dtype), gamma, beta


def moments(d):
    images, pixels, groups, size = d.shape(4, 1_000_000)
    return GroupMoments(groups=groups, widens=True), n(
        images, pixels, groups * size, dtype=d.dtype()
    )


def matmul(d):
    m = d.size(d.choice((8, 300)))
    return cases.matmul(d.dtype(), m, d.size(9000), d.size(500), d.flag(), d.flag())


def convolution(d, groups=None, depth=None, width=None):
    groups, dtype = groups or d.size(6), d.dtype()
    depth, width = depth or d.size(40), groups * (width or d.size(70))
    size = [d.choice((1, 2, 3, 3, 5, 7, 13)) for _ in range(2)]
    strides, dilations = ([d.choice((1, 1, 1, 2, 3, 5)) for _ in range(2)] for _ in range(2))
    pads = [d.randrange(size[i // 2]) for i in range(4)]
    spare = [d.size(30) for _ in range(2)]
    image = [spare[i] + (size[i] - 1) * dilations[i] for i in range(2)]
    result = [(spare[i] - 1 + pads[2 * i] + pads[2 * i + 1]) // strides[i] + 1 for i in range(2)]
    batch, attrs = d.randint(1, 3), {"strides": strides, "dilations": dilations, "pads": pads}
    shapes = (batch, *image, groups * depth), (width, depth, *size)
    residual = (batch, *result, width) if d.flag() else None
    return cases.conv(dtype, *shapes, d.flag(), residual, groups=groups, **attrs)


def depthwise(d):
    return convolution(d, max(d.size(100), 2), 1, 1)


def attention(d, queries=None, keys=300):
    batch, group, queries, keys = d.size(12), d.size(6), queries or d.size(150), d.size(keys)
    heads, dtype = group * d.randint(1, 3), d.dtype()
    shape = [d.choice((1, size)) for size in (batch, heads, queries, keys)]
    mask = n(*shape, dtype=d.choice((dtype, np.float32))) if d.flag() else None
    sizes = batch, heads, queries, keys, d.size(200), d.size(200)
    return cases.grouped_attention(dtype, group, *sizes, mask)


def decoding(d):
    return attention(d, 1, 2000)


def scan(d):
    cls, steps, batch = d.choice((RNNScan, GRUScan, LSTMScan)), d.size(9), d.size(70)
    lengths = [d.randint(0, steps) for _ in range(batch)] if d.flag() else None
    attrs = {"linear_before_reset": d.random() < 0.8} if cls is GRUScan else {}
    hidden, gates = d.choice((d.size(700), d.size(20) * 20)), ("Sigmoid", "Tanh", "Tanh")
    extra = cls is not RNNScan and d.flag()
    return cases.scan(
        cls, steps, batch, hidden, gates[: cls.functions], lengths, extra, reverse=d.flag(), **attrs
    )


KINDS = strided_chain, gather, along_lines, norm, moments, matmul, convolution, depthwise, attention
KINDS += decoding, scan, transpose, concat, pool


def pytest_generate_tests(metafunc):
    is_sampled = find_card().is_mock and not os.environ.get("GE_TEST_EMULATE_ALL")
    metafunc.parametrize("seed", range(1 if is_sampled else 40))


@pytest.mark.parametrize("kind", KINDS)
def test_random_case(bench, kind, seed):
    d = Draw(seed, 12 if bench.cuda.is_mock else 2**30)
    op, *inputs = kind(d)
    if isinstance(op, WithEpilogue):
        share = 0.1 if bench.cuda.is_mock else 0.4
        bench.check_every_way(op, *inputs, only=lambda way: d.random() < share)
    bench.check(op, *inputs, shift=int(d.random() < 0.1))
