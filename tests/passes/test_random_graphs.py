"""Seeded graphs, rich in the moves and patterns that rules meet together."""

import math
import os

import numpy as np
import pytest

from ge.ir.dims import product, symbol
from ge.ops.formats import trans_data
from ge.ops.movement import GatherV2D
from ge.ops.reductions import ReduceMaxD, ReduceMeanD, SoftmaxV2
from tests.passes import patterns as p
from tests.passes.support import optimise
from tests.support.graphs import GraphBuilder

N = symbol("n").atom


class Grower:
    def __init__(self, seed):
        self.b = GraphBuilder(seed)
        self.rng = self.b.rng
        shape = [int(dim) for dim in self.rng.choice([1, 2, 3, 4], self.pick([2, 3, 4, 4]))]
        self.values = [self.b.input(self.pick(["n", shape[0]]), *shape[1:])]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def partner(self, x):
        """Something that broadcasts with x."""
        alike = [y for y in self.values if y.shape == x.shape]
        shape = [self.pick([1, dim, dim]) for dim in x.shape][self.pick([0, 0, 1, x.rank - 1]) :]
        if self.pick([0, 1]):
            return self.pick(alike)
        if all(isinstance(dim, int) for dim in shape) and self.pick([0, 1]):
            return self.b.weights(*shape)
        return self.b.input(*(dim if isinstance(dim, int) or dim.atom == N else 1 for dim in shape))

    def regrouped(self, x):
        axis = self.pick(range(x.rank))
        head, dim, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        shapes = [(*head, 1, dim, *tail), (*head, product((dim, *tail[:1])), *tail[1:])]
        if isinstance(dim, int):
            shapes.append((*head, math.gcd(dim, 2), dim // math.gcd(dim, 2), *tail))
        return p.reshape(self.b, x, *self.pick(shapes))

    def steps(self, x):
        b, axis = self.b, self.pick(range(-x.rank, x.rank))
        yield from [lambda: p.transpose(b, x, *self.rng.permutation(x.rank))] * 3
        yield from [lambda: self.regrouped(x)] * 2
        yield from [lambda: self.pick([p.add, p.sub, p.mul])(b, x, self.partner(x))] * 3
        yield lambda: self.pick([p.relu, p.tanh, p.gelu, p.hard_swish])(b, x)
        yield lambda: self.pick([ReduceMeanD, ReduceMaxD])(axes=(axis,), keep_dims=x.rank < 3)
        yield lambda: SoftmaxV2(axes=(axis,))
        yield lambda: b(GatherV2D(axis=axis), x, b.const([0, 0]))
        yield lambda: p.concat(b, axis, x, self.pick([y for y in self.values if y.type == x.type]))
        yield lambda: p.pad(b, x, *self.rng.choice([0, 0, 1], 2 * x.rank))
        yield lambda: p.cut(b, x, (0,) * x.rank, x.shape, tuple(self.rng.integers(1, 3, x.rank)))
        if x.rank >= 2 and isinstance(x.shape[-1], int):
            yield from [lambda: p.dense(b, x, self.pick([1, 3, x.shape[-1]]))] * 2
        if x.rank >= 2:
            swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
            yield lambda: p.attend(b, x, p.transpose(b, x, *swap), x)
        if x.rank == 4 and isinstance(x.shape[1], int):
            tiled = self.pick(["NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"])
            yield from [lambda: p.conv(b, x, self.pick([1, 2, x.shape[1]]))] * 3
            yield lambda: p.batch_norm(b, x)
            yield lambda: trans_data(b, p.neg(b, trans_data(b, x, "NHWC", tiled)), tiled, "NCHW")

    def grow(self, count):
        for _ in range(count):
            x = self.pick(self.values[-2:] if self.pick([0, 1, 1]) else self.values)
            made = self.pick(list(self.steps(x)))()
            y = made if isinstance(made, type(x)) else self.b(made, x)
            if y.rank <= 5:
                self.values.append(y)
        unused = [y for y in self.values if not y.uses]
        return [*unused, self.pick(self.values)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("GE_FUZZ_SEEDS", "100"))))
def test_no_pass_changes_a_result(seed):
    grower = Grower(seed)
    graph = optimise(grower.b, *grower.grow(14))
    assert not np.isin(["Conv2D", "TransData"], [node.op.type for node in graph.nodes()]).any()
