"""Converters of If, Loop and Scan.

What the compiler can decide is decided here: a known branch is inlined, and a short loop of known
length is unrolled, so both may change shapes. The others run on the device, with fixed shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ge.errors import ModelError, UnsupportedError
from ge.frontend.onnx.converter import (
    Ints,
    OnnxBuilder,
    converts,
    known_array,
    known_dim,
)
from ge.frontend.onnx.scope import Body, convert_branches
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import BOOL, INT64
from ge.ops.compose.indexing import scatter_rows
from ge.ops.compose.terms import Term, number, stack
from ge.ops.control import If, While, parameters

MAX_UNROLLED_NODES = 1024


def _subgraph(b: OnnxBuilder, arguments: list[Value]) -> OnnxBuilder:
    """A builder that appends the outer values that it uses to `arguments`."""
    return OnnxBuilder(ComputeGraph(b.name), b, arguments)


def _require_same_shapes(first: Sequence[Value], second: Sequence[Value], cause: str) -> None:
    """Dynamic dims that may be equal are left to the guards of the operator."""
    for x, y in zip(first, second, strict=True):
        differ = x.rank != y.rank or any(
            dims.provably_le(m + 1, n) or dims.provably_le(n + 1, m)
            for m, n in zip(x.shape, y.shape, strict=True)
        )
        if differ:
            raise UnsupportedError(f"{cause}: {list(x.shape)} and {list(y.shape)}")


@converts("If")
def branch(
    b: OnnxBuilder, condition: Value, *, then_branch: Body, else_branch: Body
) -> Sequence[Value]:
    condition = b.reshape(condition, ())
    if condition.const is not None:
        return (then_branch if condition.const else else_branch)(b)
    arguments: list[Value] = []
    builders = [_subgraph(b, arguments) for _ in range(2)]
    results = convert_branches([then_branch, else_branch], builders)
    _require_same_shapes(results[0], results[1], "its branches give different shapes")
    graphs = [*map(OnnxBuilder.finish_subgraph, builders, results)]
    return b.call(If(), [condition, *arguments], graphs).outputs


class Turn(NamedTuple):
    """What one turn of a loop gives."""

    going: Value  # whether another may follow
    state: Sequence[Value]
    rows: Sequence[Value]  # one for each stacked output


@dataclass(frozen=True)
class Repetition:
    step: Callable[[OnnxBuilder, Value, Sequence[Value]], Turn]  # from the turn's number and state
    stacked: int  # how many rows a turn gives
    node_count: int

    def run(
        self, b: OnnxBuilder, limit: Value | None, going: Value, state: Sequence[Value]
    ) -> list[Value]:
        """The last state, followed by the stacked outputs."""
        turns = int(limit.const) if limit and limit.const is not None else 0
        rows: list[Sequence[Value]] = []
        if 0 < turns * self.node_count * b.copies <= MAX_UNROLLED_NODES:
            b.copies *= turns
            try:
                while len(rows) < turns and going.const:
                    going, state, row = self.step(b, b.const(len(rows), INT64), state)
                    rows.append(row)
            finally:
                b.copies //= turns
        if rows and (len(rows) == turns or going.const is not None):
            columns = zip(*rows, strict=True)
            return [*state, *(stack([Term(b, x) for x in column], 0).value for column in columns)]
        return self._on_device(b, len(rows), limit, going, state)

    def _length(self, limit: Value | None, going: Value) -> Dim:
        if not known_array(going, "the condition, which decides the length of its outputs,"):
            return 0
        if limit is None:
            raise UnsupportedError("the length of its outputs depends on the data")
        return dims.maximum(known_dim(limit, "the length of its outputs"), 0)

    def _on_device(
        self, b: OnnxBuilder, done: int, limit: Value | None, going: Value, state: Sequence[Value]
    ) -> list[Value]:
        length = self._length(limit, going) if self.stacked else 0
        arguments = [b.const(done, INT64), limit or b.const(2**63 - 1, INT64), going, *state]
        body = _subgraph(b, arguments)
        count, bound, _, *before = (body.data("", i, x.type) for i, x in enumerate(arguments))
        turn = self.step(body, count, before)
        _require_same_shapes(before, turn.state, "its state changes shape from turn to turn")
        if self.stacked and not turn.going.const:
            raise UnsupportedError("the length of its outputs depends on the data")
        results = [(Term(body, count) + 1).value, bound, turn.going, *turn.state]
        results += list(parameters(body.graph).values())[len(results) :]  # the outer values
        for row in turn.rows:
            arguments.append(number(b, 0, row.dtype).broadcast(length, *row.shape).value)
            rows = Term(body, body.data("", len(arguments) - 1, arguments[-1].type))
            results.append(scatter_rows(rows, Term(body, count), Term(body, row)).value)
        test = _subgraph(b, [])
        count_, bound_, going_ = (Term(test, test.data("", i, arguments[i].type)) for i in range(3))
        graphs = [
            test.finish_subgraph([((count_ < bound_) & going_).value]),
            body.finish_subgraph(results),
        ]
        outputs = b.call(While(), arguments, graphs).outputs
        return [*outputs[3 : 3 + len(state)], *outputs[len(outputs) - self.stacked :]]


@converts("Loop")
def loop(
    b: OnnxBuilder,
    limit: Value | None = None,
    condition: Value | None = None,
    *state: Value,
    body: Body,
) -> list[Value]:
    stacked = len(body.graph.output) - 1 - len(state)
    if stacked < 0:
        raise ModelError(f"its body has too few outputs for {len(state)} values of state")

    def step(b: OnnxBuilder, count: Value, state: Sequence[Value]) -> Turn:
        # Models declare the two as scalars or as vectors, and rely on what they declare.
        count, going = (
            b.reshape(x, [1] * len(info.type.tensor_type.shape.dim))
            for x, info in zip((count, b.const(True)), body.graph.input, strict=False)
        )
        going, *results = body(b, [count, going, *state])
        return Turn(
            b.cast(b.reshape(going, ()), BOOL), results[: len(state)], results[len(state) :]
        )

    going = b.reshape(condition, ()) if condition else b.const(True)
    limit = limit and b.cast(b.reshape(limit, ()), INT64)
    return Repetition(step, stacked, body.node_count).run(b, limit, going, state)


def _scan(
    b: OnnxBuilder,
    state: Sequence[Value],
    sequences: Sequence[Term],
    body: Callable[[OnnxBuilder, Sequence[Value]], list[Value]],
    stacked: int,
    node_count: int,
) -> list[Value]:
    """Over axis 0 of the sequences, forwards."""
    length = sequences[0].shape[0]
    for x in sequences:
        x.require_equal(x.shape[0], length, "the lengths of the scanned inputs")

    def step(b: OnnxBuilder, count: Value, state: Sequence[Value]) -> Turn:
        rows = (Term(b, b.adopt(x.value)).take(Term(b, count), 0).value for x in sequences)
        results = body(b, [*state, *rows])
        return Turn(b.const(True), results[: len(state)], results[len(state) :])

    limit = number(b, length, INT64).value
    return Repetition(step, stacked, node_count).run(b, limit, b.const(True), state)


@converts("Scan")
def scan(
    b: OnnxBuilder,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    directions: Ints = (),
) -> list[Value]:
    batched = b.opset < 9  # where every tensor has a batch axis, and lengths come first
    if batched and inputs[0] is not None:
        raise UnsupportedError("sequence_lens is not supported before opset 9")
    inputs = inputs[batched:]
    kept = len(inputs) - num_scan_inputs
    stacked = len(body.graph.output) - kept
    if num_scan_inputs < 1 or min(kept, stacked) < 0:
        raise ModelError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")

    def ways(count: int, axes: Ints, backwards: Ints) -> list[tuple[int, int]]:
        return [*zip(axes or [0] * count, backwards or [0] * count, strict=True)]

    def scan_one(b: OnnxBuilder, inputs: Sequence[Value]) -> list[Value]:
        sequences = []
        reading = ways(num_scan_inputs, scan_input_axes, scan_input_directions or directions)
        for x, (axis, backwards) in zip(inputs[kept:], reading, strict=True):
            sequence = Term(b, x).move_axis(axis, 0)
            sequences.append(sequence.flip(0) if backwards else sequence)
        results = _scan(b, inputs[:kept], sequences, body, stacked, body.node_count)
        writing = ways(stacked, scan_output_axes, scan_output_directions)
        for index, (axis, backwards) in enumerate(writing, kept):
            y = Term(b, results[index])
            results[index] = (y.flip(0) if backwards else y).move_axis(0, axis).value
        return results

    if not batched:
        return scan_one(b, inputs)
    return _scan(b, [], [Term(b, x) for x in inputs], scan_one, kept + stacked, body.node_count)


# No value is optional here, so one that is connected is present.
@converts("OptionalHasElement")
def has_element(b: OnnxBuilder, x: Value | None = None) -> Value:
    return b.const(x is not None)


@converts("OptionalGetElement")
def get_element(b: OnnxBuilder, x: Value) -> Value:
    return x
