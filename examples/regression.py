"""Fits a linear model with three graphs that share its variables: init, step and eval."""

import numpy as np

import ge
from ge import op

FEATURES, RATE, STEPS, BATCH = 3, 0.1, 300, 32
INIT, STEP, EVAL = range(3)


def variables() -> tuple[ge.Tensor, ge.Tensor, ge.Tensor]:
    """Graphs share a variable by its name."""
    return (
        op.Variable(name="weights", shape=(FEATURES, 1)),
        op.Variable(name="bias", shape=(1,)),
        op.Variable(name="steps", shape=(), dtype="int64"),
    )


def residuals(weights: ge.Tensor, bias: ge.Tensor) -> tuple[ge.Tensor, ge.Tensor]:
    x = op.Data(name="x", shape=("rows", FEATURES))
    y = op.Data(name="y", shape=("rows", 1))
    return x, op.Sub(op.MatMul(x, weights, bias), y)


def init_graph() -> ge.Graph:
    return ge.Graph(targets=[op.Assign(variable, 0) for variable in variables()])


def step_graph() -> ge.Graph:
    weights, bias, steps = variables()
    x, error = residuals(weights, bias)
    rows = op.Cast(op.Gather(op.Shape(x), 0), dst_type="float32")
    gradient = op.Div(op.MatMul(x, error, transpose_x1=True), rows)
    return ge.Graph(
        targets=[
            op.ApplyGradientDescent(weights, RATE, gradient),
            op.ApplyGradientDescent(bias, RATE, op.ReduceMean(error, [0])),
            op.AssignAdd(steps, 1),
        ]
    )


def eval_graph() -> ge.Graph:
    weights, bias, _ = variables()
    _, error = residuals(weights, bias)
    return ge.Graph(outputs={"loss": op.ReduceMean(op.Square(error), [0, 1])})


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, FEATURES), np.float32)
    y = x @ np.float32([[2], [-3], [0.5]]) + 1 + 0.01 * rng.standard_normal((1000, 1), np.float32)
    train, test = np.arange(800), np.arange(800, 1000)

    with ge.Session({"ge.graphRunMode": "1"}) as session:
        session.add_graph(INIT, init_graph())
        session.add_graph(STEP, step_graph())
        session.add_graph(EVAL, eval_graph())
        session.run_graph(INIT)
        for step in range(STEPS + 1):
            if step % 100 == 0:
                (loss,) = session.run_graph(EVAL, [x[test], y[test]])
                print(f"step {step}: loss {loss:.5f}")
            if step < STEPS:
                batch = rng.choice(train, BATCH)
                session.run_graph(STEP, [x[batch], y[batch]])
        for name, value in session.get_variables().items():
            print(f"{name}: {np.round(value.ravel().astype(float), 2).tolist()}")


if __name__ == "__main__":
    main()
