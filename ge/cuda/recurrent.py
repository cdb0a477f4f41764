"""Layers with a state. A small recurrent one is one launch, and a large one is one a step."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import NamedTuple

from ge.cuda.card import WITH_CLUSTERS, Grid
from ge.cuda.formulas import literal
from ge.cuda.plans import (
    DOUBLE,
    FLOAT,
    THREADS,
    WARP,
    Call,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    planner,
    power_of_two,
    with_fault,
)
from ge.cuda.problems import Way
from ge.cuda.tuning import first_usable
from ge.ir.types import DType
from ge.ops.base import Ints
from ge.ops.linear_attention import LinearAttentionScan
from ge.ops.recurrent import GRUScan, LSTMScan, RecurrentScan

_UNITS, _ROWS = 8, 4  # of a block
_FEW_WEIGHTS, _MOST_WEIGHTS = 64, 176  # in the registers of a thread
_WHOLE_ROWS = 5
_SHARE = 0.43  # of a card's multiprocessors, so that both directions find room for their clusters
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
    gates = {
        "T": y.dtype,
        "GATES": op.gates,
        "RESETS_FIRST": _resets_first(op),
        "INPUT_FORGET": isinstance(op, LSTMScan) and op.input_forget,
        "CLIP": literal(op.clip, y.dtype),
        **_activations(op, y.dtype),
    }
    shape = x.shape[0], *y.shape[1:]
    ways = [Way("by step", partial(_step_by_step, site, op, y.dtype, shape, gates))]
    if layout := whole_layout(op, y.dtype, shape[2], site.card.architecture >= WITH_CLUSTERS):
        ways.insert(0, Way("whole", partial(_whole, site, op, layout, shape, gates)))
    return first_usable(ways)


def _resets_first(op: RecurrentScan) -> bool:
    return isinstance(op, GRUScan) and not op.linear_before_reset


class Layout(NamedTuple):
    """Of `kernels/whole_scan.cu`."""

    parts: int
    slices: int


def whole_layout(op: RecurrentScan, dtype: DType, hidden: int, clusters: bool) -> Layout | None:
    """The fewest blocks whose threads hold few weights, or else the most, if they can hold all."""
    if dtype != FLOAT or _resets_first(op) or not hidden:
        return None
    for parts in (1, 2, 4, 8) if clusters else (1,):
        slices = min(THREADS // power_of_two(ceil_div(hidden, parts)), WARP)
        weights = op.gates * 4 * ceil_div(hidden, 4 * slices) if slices else _MOST_WEIGHTS + 1
        if weights <= _FEW_WEIGHTS:
            break
    return Layout(parts, slices) if weights <= _MOST_WEIGHTS else None


def _whole(
    site: Site, op: RecurrentScan, layout: Layout, shape: Ints, gates: Mapping[str, object]
) -> Launcher:
    (steps, batch, hidden), (parts, slices) = shape, layout
    rows = min(
        ceil_div(batch * parts, ceil(_SHARE * site.card.multiprocessors)), _WHOLE_ROWS, slices
    )
    threads = WARP * ceil_div(hidden * slices, parts * WARP)
    parts = ceil_div(hidden * slices, threads)  # a block without units would not be waited for
    shared = 2 * rows * (16 * slices * ceil_div(hidden, 4 * slices) + 8 * hidden)
    kernel = site.kernel(
        "whole_scan",
        Grid(ceil_div(batch, rows), threads, shared, cluster=parts),
        (steps, batch, op.reverse),
        BLOCK=threads,
        PARTS=parts,
        SLICES=slices,
        ROWS=rows,
        HIDDEN=hidden,
        **gates,
    )
    return with_fault(kernel)


def _step_by_step(
    site: Site, op: RecurrentScan, dtype: DType, shape: Ints, gates: Mapping[str, object]
) -> Launcher:
    steps, batch, hidden = shape
    rows, resets_first = _ROWS if batch > 1 else 1, _resets_first(op)
    blocks = ceil_div(batch, rows) * ceil_div(hidden, _UNITS)
    grid = Grid(blocks, THREADS, THREADS * rows * op.gates * dtype.itemsize)
    kernel = site.kernel("recurrent", grid, (*shape, op.reverse), UNITS=_UNITS, ROWS=rows, **gates)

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
