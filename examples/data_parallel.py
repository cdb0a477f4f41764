"""Trains a small network with each rank on its own share of every batch.

    mpiexec -n 3 python examples/data_parallel.py [WEIGHTS.npz]

Any number of ranks, or a process alone, arrives at the same weights.
"""

import sys

import numpy as np

import ge
from ge import op

FEATURES, HIDDEN, RATE, STEPS, BATCH = 4, 16, 0.2, 200, 48
SHAPES = {"inner": (FEATURES, HIDDEN), "outer": (HIDDEN, 1)}
WORLD = "hccl_world_group"
INIT, STEP = range(2)


def variables() -> list[ge.Tensor]:
    return [op.Variable(name=name, shape=shape) for name, shape in SHAPES.items()]


def init_graph() -> ge.Graph:
    """Every rank starts from the weights of rank 0."""
    return ge.Graph(targets=op.HcomBroadcast(*variables(), root_rank=0, group=WORLD))


def batch_mean(partial_sum: ge.Tensor) -> ge.Tensor:
    return op.Div(op.HcomAllReduce(partial_sum, reduction="sum", group=WORLD), BATCH)


def step_graph() -> ge.Graph:
    """The outer layer's gradient travels while the inner layer's is still being computed."""
    inner, outer = variables()
    x = op.Data(name="x", shape=("rows", FEATURES))
    y = op.Data(name="y", shape=("rows", 1))
    hidden = op.Tanh(op.MatMul(x, inner))
    error = op.Sub(op.MatMul(hidden, outer), y)
    outer_gradient = batch_mean(op.MatMul(hidden, error, transpose_x1=True))
    slope = op.Mul(op.MatMul(error, outer, transpose_x2=True), op.Sub(1.0, op.Square(hidden)))
    inner_gradient = batch_mean(op.MatMul(x, slope, transpose_x1=True))
    return ge.Graph(
        outputs={"loss": batch_mean(op.ReduceSum(op.Square(error), [0, 1]))},
        targets=[
            op.ApplyGradientDescent(outer, RATE, outer_gradient),
            op.ApplyGradientDescent(inner, RATE, inner_gradient),
        ],
    )


def main(result: str | None = None) -> None:
    rank, size = ge.collectives.rank(), ge.collectives.size()
    shared, own = np.random.default_rng(100), np.random.default_rng(rank)
    with ge.Session({"ge.graphRunMode": "1"}) as session:
        session.add_graph(INIT, init_graph())
        session.add_graph(STEP, step_graph())
        session.set_variables(
            {name: 0.3 * own.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
        )
        session.run_graph(INIT)
        for step in range(STEPS + 1):
            x = shared.standard_normal((BATCH, FEATURES), np.float32)[rank::size]
            (loss,) = session.run_graph(STEP, [x, np.sin(x[:, :1]) - 0.5 * x[:, 1:2]])
            if rank == 0 and step % 100 == 0:
                print(f"step {step}: loss {loss:.4f}")
        if rank == 0 and result:
            np.savez(result, **session.get_variables())


if __name__ == "__main__":
    main(*sys.argv[1:])
