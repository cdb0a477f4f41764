"""What the converters of branches and of loops share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ge.errors import UnsupportedError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.converter import OnnxBuilder, UnknownValueError
from ge.frontend.onnx.optionals import either
from ge.ir import dims
from ge.ir.dims import Dim, Expr
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import TensorType
from ge.ops.checks import common_dtype
from ge.ops.host import HostOp, needs_host
from ge.ops.sequences import VARYING, is_optional, is_sequence, joined

MAX_NESTED_RETRIES = 8


def subgraph(b: OnnxBuilder, arguments: list[Value]) -> OnnxBuilder:
    """A builder that appends the outer values that it uses to `arguments`."""
    return OnnxBuilder(ComputeGraph(b.name), b, arguments)


@contextmanager
def retrying(b: OnnxBuilder) -> Iterator[None]:
    """Around a second conversion of a body. Nested ones would take exponential time."""
    if b.retries >= MAX_NESTED_RETRIES:
        raise UnsupportedError("control flow that changes shapes is nested too deeply")
    b.retries += 1
    try:
        yield
    finally:
        b.retries -= 1


class Widening:
    """Finds the types that fit both branches, or a loop's state in every turn."""

    def __init__(self, b: OnnxBuilder, control: Value) -> None:
        self._b, self._control = b, control
        self._outer_symbols = {*b.symbols}
        self.fresh: list[Dim] = []  # for the dims that may differ

    def is_inner(self, dim: Dim) -> bool:
        """Whether a dim has a value only within a subgraph."""
        return not dims.symbols_in(dim) <= self._outer_symbols

    def __call__(self, x: TensorType, y: TensorType) -> TensorType:
        if is_sequence(x) or is_sequence(y):
            both = either(x, y) if is_optional(x) or is_optional(y) else joined(x, y)
            return both.with_shape(tuple(VARYING if self.is_inner(n) else n for n in both.shape))
        if x.rank != y.rank:
            raise UnknownValueError(f"the rank of a result, {x.rank} or {y.rank},", self._control)
        shape = []
        for m, n in zip(x.shape, y.shape, strict=True):
            if m != n and m not in self.fresh:
                self.fresh.append(m := run_time.fresh_dim(self._b))
            shape.append(m)
        return TensorType(common_dtype(x, y), tuple(shape))


def suits_device(body: OnnxBuilder, results: Sequence[Value]) -> bool:
    body.drop_unused_sequences(results)
    return not (needs_host(body.graph) or any(is_sequence(x.type) for x in body.arguments))


def own_guards(b: OnnxBuilder, graph: ComputeGraph) -> set[Expr]:
    """Those of a subgraph that the graphs around it lack.

    The device checks every guard before it starts, even of a subgraph that it then does not enter.
    """
    inner = (own_guards(b, x) for node in graph.nodes() for x in node.subgraphs)
    guards = set(graph.guards).union(*inner)
    outer: OnnxBuilder | None = b
    while outer:
        guards.difference_update(outer.graph.guards)
        outer = outer.outer
    return guards


def call_on_host(
    b: OnnxBuilder,
    op: HostOp,
    inputs: Sequence[Value],
    graphs: Sequence[ComputeGraph],
    types: Sequence[TensorType],
) -> list[Value]:
    node = b.graph.add(b.name, op, inputs, types)
    node.subgraphs = tuple(graphs)
    return list(node.outputs)


def guess_condition(
    b: OnnxBuilder, op_type: str, condition: Value, usual: bool, drops: bool
) -> bool:
    """A value for a condition on dims that decides a rank. A guard ensures it.

    The value `drops` gives the lower rank.
    """
    assert condition.known is not None
    if condition.const is not None:
        return bool(condition.const)
    truth = condition.known.item()
    guess, cause = b.guesses.holds(b.name, truth, usual, drops)
    b.checks.require(truth - 1 if guess else -truth, cause)
    b.keep_guards(b.checks, op_type)
    return guess
