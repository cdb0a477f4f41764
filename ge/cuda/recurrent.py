"""Layers with a state. Each step of a recurrent one is a launch, which can use the whole card."""

from __future__ import annotations

from ge.cuda.card import Grid
from ge.cuda.formulas import literal
from ge.cuda.plans import DOUBLE, FLOAT, THREADS, Call, Launcher, Site, Tensor, ceil_div, planner
from ge.ir.types import DType
from ge.ops.linear_attention import LinearAttentionScan
from ge.ops.recurrent import GRUScan, LSTMScan, RecurrentScan

_UNITS, _ROWS = 8, 4  # of a block
_RESET, _STEP, _END = range(3)

GATE_FORMULAS = {
    "Sigmoid": "sigmoid(x)",
    "Tanh": "tanh(x)",
    "Relu": "maximum(x, T(0))",
    "Affine": "{alpha} * x + {beta}",
    "LeakyRelu": "x < 0 ? {alpha} * x : x",
    "ThresholdedRelu": "x > {alpha} ? x : 0",
    "ScaledTanh": "{alpha} * tanh({beta} * x)",
    "HardSigmoid": "minimum(maximum({alpha} * x + {beta}, T(0)), T(1))",
    "Elu": "x < 0 ? {alpha} * expm1(x) : x",
    "Softsign": "x / (1 + fabs(x))",
    "Softplus": "maximum(x, T(0)) + log1p(exp(-fabs(x)))",
}


def _activations(op: RecurrentScan, dtype: DType) -> dict[str, str]:
    functions = zip(op.activations, op.activation_alpha, op.activation_beta, strict=True)
    formulas = [
        GATE_FORMULAS[name].format(alpha=literal(alpha, dtype), beta=literal(beta, dtype))
        for name, alpha, beta in functions
    ]
    return dict(zip(("FIRST", "SECOND", "THIRD"), (*formulas, "x", "x"), strict=False))


@planner(
    RecurrentScan,
    when=lambda op, y, *inputs: y.dtype in (FLOAT, DOUBLE),  # it keeps its state in the result
    fault="the length {} does not lie between 0 and the number of steps",
)
def plan_scan(site: Site, op: RecurrentScan, y: Tensor, x: Tensor, *_: Tensor | None) -> Launcher:
    steps, (batch, hidden) = x.shape[0], y.shape[1:]
    rows = _ROWS if batch > 1 else 1
    resets_first = isinstance(op, GRUScan) and not op.linear_before_reset
    blocks = ceil_div(batch, rows) * ceil_div(hidden, _UNITS)
    kernel = site.kernel(
        "recurrent",
        Grid(blocks, THREADS, THREADS * rows * op.gates * y.dtype.itemsize),
        (steps, batch, hidden, op.reverse),
        T=y.dtype,
        UNITS=_UNITS,
        ROWS=rows,
        GATES=op.gates,
        RESETS_FIRST=resets_first,
        INPUT_FORGET=isinstance(op, LSTMScan) and op.input_forget,
        CLIP=literal(op.clip, y.dtype),
        **_activations(op, y.dtype),
    )

    def launch(call: Call) -> None:
        def run(phase: int, time: int) -> None:
            kernel(call._replace(addresses=(*call.addresses, call.fault, call.tag, phase, time)))

        for time in range(steps)[:: -1 if op.reverse else 1]:
            if resets_first:
                run(_RESET, time)
            run(_STEP, time)
        run(_END, 0)

    return launch


@planner(LinearAttentionScan, when=lambda op, y, *inputs: y.dtype in (FLOAT, DOUBLE))
def plan_linear_attention(
    site: Site, op: LinearAttentionScan, y: Tensor, q: Tensor, *others: Tensor | None
) -> Launcher:
    decay, width = others[3], y.shape[1]
    sizes = *q.shape, width, decay.shape[3] if decay else 0
    return site.per_element("linear_attention", q.shape[0] * q.shape[2] * width, sizes, T=y.dtype)
