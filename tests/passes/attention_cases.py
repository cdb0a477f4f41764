"""The cases of the rule that fuses attention."""

import numpy as np

from ge.ops.activations import Tanh
from ge.ops.elementwise import Add, SelectV2
from ge.ops.movement import BroadcastToD
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import SoftmaxV2
from tests.passes import patterns as p
from tests.passes.cases import declines, fires


def heads(b, key_batch="n"):
    return b.input("n", 3, 4), b.input(key_batch, 4, "s"), b.input("n", "s", 2)


def hidden_row(b):
    return b.number(np.where(np.arange(3) == 1, -np.inf, 0)[:, None])


def exposed_weights(b):
    y = p.attend(b, *heads(b))
    return y, y.producer.inputs[0]


def biased_and_masked(b):
    q, k, v = heads(b)
    scores = b(Add(), b(Add(), p.matmul(b, q, k), b.input("s")), b.input("n", 1, "s"))
    return p.matmul(b, b(SoftmaxV2(axes=(-1,)), scores), v)


fires(
    "attention",
    "FusedAttention Reshape",
    lambda b: p.multi_head(b, b.input("n", "s", 18)),
    lambda b: p.multi_head(b, b.input("n", "s", 18), mask=b.input("n", 1, 1, "s")),
    lambda b: p.multi_head(b, b.input(2, 3, 18), mask=hidden_row(b), guard=True),
    lambda b: p.multi_head(b, b.input(2, 3, 18), mask=hidden_row(b)),
)
fires(
    "attention",
    "Reshape TransposeD Reshape FusedAttention Reshape",
    lambda b: p.attend(b, *heads(b), mask=b.input("n", 1, "s")),
)
fires(
    "attention",
    "Add Reshape TransposeD Reshape FusedAttention Reshape",
    biased_and_masked,
)
declines(
    "attention",
    lambda b: p.attend(b, *heads(b), axis=1),
    lambda b: p.attend(b, *heads(b, key_batch=1)),
    lambda b: p.attend(b, *heads(b, key_batch="one")),
    lambda b: p.attend(b, *heads(b), mask=b.input(2, 1, 1, "s")),
    lambda b: p.attend(b, b.input(2, 3, "s"), b.input(2, "s", 4), b.input(2, 4, 2)),
    exposed_weights,
)


def repeated_heads(b, key_axis=2, value_axis=2):
    """Repeating along axis 2 keeps the copies of a head together, as language models have them."""

    def repeated(size, axis):
        x = b.input("n", *np.insert([2], axis - 1, 1).tolist(), "s", size)
        shape = (x.shape[0], *np.insert([2], axis - 1, 3).tolist(), *x.shape[3:])
        return b.reshape(b(BroadcastToD(shape=shape), x), (shape[0], 6, *shape[3:]))

    keys = b.transpose(repeated(4, key_axis), (0, 1, 3, 2))
    return p.attend(b, b.input("n", 6, 3, 4), keys, repeated(2, value_axis))


fires("attention", "FusedGroupedAttention TransposeD", repeated_heads)
fires(
    "attention",
    "BroadcastToD BroadcastToD FusedAttention TransposeD",
    lambda b: repeated_heads(b, key_axis=1),
    lambda b: repeated_heads(b, value_axis=1),
)


def folded_heads(b, key_batch=6, value_batch=6):
    q, k, v = b.input(6, "s", 4), b.input(key_batch, 4, 3), b.input(value_batch, 3, 2)
    scores, length = p.matmul(b, q, k), q.shape[1]
    masked = b(Add(), b.reshape(scores, (2, 3, length, 3)), b.input(2, 1, 1, 3))
    return p.matmul(b, b(SoftmaxV2(axes=(2,)), b.reshape(masked, scores.shape)), v)


fires("attention", "Reshape TransposeD FusedAttention TransposeD Reshape", folded_heads)
declines(
    "attention", lambda b: folded_heads(b, key_batch=1), lambda b: folded_heads(b, value_batch=1)
)


def adjusted(*steps, lead=("n", 2), length="s", size=4):
    """Attention whose scores pass through these functions of a builder and a value."""

    def case(b):
        q, k, v = (b.input(*lead, length, size) for _ in range(3))
        scores = b(BatchMatMulV2(adj_x2=True), q, k)
        for step in steps:
            scores = step(b, scores)
        return p.matmul(
            b, b(SoftmaxV2(axes=(-1,)), b.reshape(scores, (*q.shape[:-1], scores.shape[-1]))), v
        )

    return case


def flags(b, *shape):
    return b.input(*shape, dtype=bool)


def filled(fill, *shape):
    return lambda b, x: b(SelectV2(), flags(b, *shape), b.number(fill), x)


def kept(*shape):
    return lambda b, x: b(SelectV2(), flags(b, *shape), x, b.number(-1e4))


def expanded_flags(b, x):
    return b(SelectV2(), b(BroadcastToD(shape=x.shape), flags(b, "n", 1, 1, "s")), x, b.number(-9))


def with_input(combine, *shape):
    return lambda b, x: combine(b, x, b.input(*shape))


def by_window(windows):
    def step(b, x):
        split = b.reshape(x, (x.shape[0] // windows, windows, *x.shape[1:]))
        return b(Add(), split, b.weights(windows, 1, *x.shape[2:]))

    return step


def with_weights(combine, *shape):
    return lambda b, x: combine(b, x, b.weights(*shape))


def causal(b, x):
    return b(SelectV2(), b.const(np.tri(x.shape[-1], dtype=bool)), x, b.number(-1e4))


MANY_SCORES = {"length": 17, "size": 1}
SELECTS = "SelectV2 FusedSelectiveAttention TransposeD"
fires("attention", SELECTS, adjusted(kept("s", "s")), adjusted(kept("n", 1, "s", 1)))
fires("attention", SELECTS, adjusted(expanded_flags), adjusted(with_input(p.add, "s"), kept("s")))
fires("attention", "FusedAttention TransposeD", adjusted(with_input(p.add, "n", 1, 1, "one")))
fires("attention", f"LogicalNot {SELECTS}", adjusted(filled(-np.inf, "s", "s")))
fires("attention", f"Add {SELECTS}", adjusted(kept("s", "s"), with_input(p.add, "n", 1, 1, "s")))
fires("attention", f"LogicalAnd SelectV2 {SELECTS}", adjusted(kept("s", 1), kept("s")))
fires(
    "attention",
    "Mul FusedAttention TransposeD",
    adjusted(with_input(p.mul, 2, 1, 1)),
    adjusted(with_input(p.add, "s"), lambda b, x: p.mul(b, x, 0.3)),
)
fires(
    "attention",
    "Neg Div Div FusedAttention TransposeD",
    adjusted(with_input(p.sub, "s"), with_input(p.div, "s", 1)),
)
fires("attention", "FusedAttention TransposeD", adjusted(by_window(3), lead=(6, 2), length=5))
fires("attention", "FusedAttention TransposeD Reshape", adjusted(lead=("n", 3, 2)))
fires(
    "attention",
    "FusedAttention Reshape",
    adjusted(with_weights(p.add, 256, 1, 17), lead=(256,), **MANY_SCORES),
)
declines(
    "attention",
    adjusted(with_input(p.mul, "s")),
    adjusted(lambda b, x: p.div(b, b.input(1), x)),
    adjusted(lambda b, x: b(Tanh(), x)),
    adjusted(size=1025),
    adjusted(with_input(p.div, "s", 1), kept("s", "s")),
    lambda b: p.attend(b, b.input(2, 3, 4), b.input(2, 4, "one"), b.input(2, "s", 2), b.input("s")),
    adjusted(by_window(16), lead=(256, 1), **MANY_SCORES),
    adjusted(with_weights(p.add, 256, 1, 17), causal, lead=(1, 256), **MANY_SCORES),
    adjusted(causal, with_weights(p.mul, 256, 1, 1), lead=(1, 256), **MANY_SCORES),
)
