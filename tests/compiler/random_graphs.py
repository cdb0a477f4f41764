"""Seeded random graphs with branches, shared bytes and nested control flow."""

import random

import numpy as np

from ge.dtypes import DataType
from ge.ir.types import INT32
from ge.ops.activations import Relu, Tanh
from ge.ops.control import Case, If, While
from ge.ops.elementwise import Add, Atan, Less, Maximum, Mul, Sub
from ge.ops.movement import ConcatD, StridedSliceD
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import FusedLayerNorm, ReduceMeanD, SoftmaxV2
from ge.ops.variables import Assign, AssignAdd, Variable
from tests.support.graphs import GraphBuilder

ROWS, WIDTH = 16, 32
VARIABLE_OFFSETS = {"u": 0, "v": 4 * ROWS * WIDTH}
MOST_DEPTH = 3


class _Grower:
    """Grows one graph. All its values have one shape, so any of them fits anywhere."""

    def __init__(self, rng, b, values, numbers, depth, labelled, stateful):
        self.rng, self.b, self.depth, self.labelled = rng, b, depth, labelled
        self.values, self.numbers = list(values), list(numbers)
        self.stateful = stateful
        self.unused, self.variables = [], {}

    def grow(self, steps):
        plain = [self.unary, self.binary, self.binary, self.product, self.reshaped, self.joined]
        plain += [self.update] * 2 * self.stateful
        control = [self.branch, self.loop] if self.depth < MOST_DEPTH else []
        for _ in range(steps):
            make = self.rng.choice(control if control and self.rng.random() < 0.2 else plain)
            made = make()
            self.values += made
            self.unused += made
        for node in self.b.graph.nodes() if self.labelled else ():
            if node.inputs and self.rng.random() < 0.5:
                node.attrs["_stream_label"] = self.rng.choice("abc")

    def pick(self):
        value = self.rng.choice(self.values[-4:] if self.rng.random() < 0.5 else self.values)
        self.unused = [other for other in self.unused if other is not value]
        return value

    def results(self, count):
        """The first keeps all the work alive. The others may be inputs, or the same twice."""
        results = [self.pick() for _ in range(count)]
        for value in self.unused:
            results[0] = self.b(Tanh(), self.b(Sub(), results[0], value))
        self.rng.shuffle(results)
        return results

    def unary(self):
        normalise = FusedLayerNorm(begin_norm_axis=1, epsilon=0.1)
        return [
            self.b(self.rng.choice([Tanh(), Relu(), Atan(), SoftmaxV2(), normalise]), self.pick())
        ]

    def binary(self):
        b, x = self.b, self.pick()
        y = self.pick() if self.rng.random() < 0.8 else b(ReduceMeanD(axes=(1,), keep_dims=True), x)
        return [b(Tanh(), b(self.rng.choice([Add(), Sub(), Mul(), Maximum()]), x, y))]

    def product(self):
        x = self.pick()
        for width in (*self.rng.choice([[], [8], [96], [256, 40]]), WIDTH):
            weights = self.b.weights(x.shape[1], width, scale=x.shape[1] ** -0.5)
            x = self.b(Tanh(), self.b(BatchMatMulV2(), x, weights))
        return [x]

    def reshaped(self):
        b, x = self.b, self.pick()
        y = b.reshape(x, (x.shape[0] * 2, WIDTH // 2))
        y = b(SoftmaxV2(), y) if self.rng.random() < 0.5 else b.transpose(y, (1, 0))
        return [b.reshape(y, x.shape)]

    def joined(self):
        """A concatenation and slices of it, which cost no task where they can."""
        parts = [self.pick() for _ in range(self.rng.randint(2, 3))]
        whole = self.b(ConcatD(concat_dim=0), *parts)
        if self.rng.random() < 0.5:
            whole = self.b(SoftmaxV2(), whole)
        rows = parts[0].shape[0]
        starts = self.rng.sample([0, rows // 2, rows * (len(parts) - 1)], 2)
        return [
            self.b(StridedSliceD(begin=(at, 0), end=(at + rows, WIDTH), strides=(1, 1)), whole)
            for at in starts
        ]

    def update(self):
        """Read a variable, which each graph declares for itself, and perhaps write it first."""
        b, name = self.b, self.rng.choice(list(VARIABLE_OFFSETS))
        if name not in self.variables:
            declared = Variable(shape=(ROWS, WIDTH), dtype=DataType.FLOAT)
            self.variables[name] = b.node(declared, []).output
            self.variables[name].producer.name = name
        variable = self.variables[name]
        if op := self.rng.choice([Assign(), AssignAdd(), None]):
            variable = b(op, variable, self.pick())
        return [b(Tanh(), variable)]

    def subgraph(self, numbers, values, finish):
        def body(b, *parameters):
            own_numbers, own_values = parameters[: len(numbers)], parameters[len(numbers) :]
            inner = _Grower(
                self.rng, b, own_values, own_numbers, self.depth + 1, self.labelled, self.stateful
            )
            inner.grow(self.rng.randint(0, 4))
            return finish(inner)

        return self.b.subgraph([*numbers, *values], body)

    def branch(self):
        arguments = [self.pick() for _ in range(self.rng.randint(1, 3))]
        op, ways = self.rng.choice([(If(), 2), (Case(), self.rng.randint(1, 3))])
        count = self.rng.randint(1, 2)
        subgraphs = [
            self.subgraph(self.numbers, arguments, lambda inner: inner.results(count))
            for _ in range(ways)
        ]
        inputs = [self.rng.choice(self.numbers), *self.numbers, *arguments]
        return list(self.b.call(op, inputs, subgraphs).outputs)

    def loop(self):
        """The state is a counter, its limit, and values that the body may also keep or swap."""
        state = [self.pick() for _ in range(self.rng.randint(1, 3))]
        numbers = [self.b.const(0, INT32), self.rng.choice(self.numbers)]

        def step(inner):
            counter, limit = inner.numbers
            following = inner.b(Add(), counter, inner.b.const(1, INT32))
            return [following, limit, *inner.results(len(state))]

        test = self.b.subgraph([*numbers, *state], lambda b, i, limit, *_: [b(Less(), i, limit)])
        body = self.subgraph(numbers, state, step)
        return list(self.b.call(While(), [*numbers, *state], [test, body]).outputs[2:])


def random_graph(seed, *, dynamic=False, labelled=True, stateful=False):
    """A graph, and feeds that take different ways through it."""
    rng, b = random.Random(seed), GraphBuilder(seed)
    numbers = [b.input(dtype=INT32) for _ in range(2)]
    values = [b.input("rows" if dynamic else ROWS, WIDTH) for _ in range(2)]
    grower = _Grower(rng, b, values, numbers, 0, labelled, stateful)
    grower.grow(rng.randint(4, 14))
    feeds = [
        b.feeds(rows=rows) | {"x0": np.array(first, INT32), "x1": np.array(second, INT32)}
        for rows, first, second in [(1, 0, 1), (70, 3, 0), (6, 1, 2), (16, 2, 3)]
    ]
    return b.finish(*grower.results(rng.randint(1, 3))), feeds
