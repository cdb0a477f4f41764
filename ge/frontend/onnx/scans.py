"""Converters of the loops over items: Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.errors import ModelError, ShapeError
from ge.frontend.onnx import run_time, sequences
from ge.frontend.onnx.control import retrying, subgraph
from ge.frontend.onnx.converter import Ints, OnnxBuilder, converts, listed_items
from ge.frontend.onnx.loops import Repetition, Turn
from ge.frontend.onnx.reader import element_type
from ge.frontend.onnx.scope import Body
from ge.ir.graph import Value
from ge.ir.types import INT64
from ge.ops.compose.terms import Term, number
from ge.ops.host import Require
from ge.ops.sequences import Items, is_sequence, items_of


def _scan(
    b: OnnxBuilder,
    state: Sequence[Value],
    scanned: Sequence[Term],
    body: Callable[[OnnxBuilder, Sequence[Value]], list[Value]],
    stacked: int,
    node_count: int,
) -> list[Value]:
    """Over axis 0, forwards."""
    length = scanned[0].shape[0]
    for x in scanned:
        x.require_equal(x.shape[0], length, "the lengths of the scanned inputs")

    def step(b: OnnxBuilder, count: Value, state: Sequence[Value]) -> Turn:
        rows = (Term(b, b.adopt(x.value)).take(Term(b, count), 0).value for x in scanned)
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
    lengths, inputs = inputs[0] if batched else None, inputs[batched:]
    kept = len(inputs) - num_scan_inputs
    stacked = len(body.graph.output) - kept
    if num_scan_inputs < 1 or min(kept, stacked) < 0:
        raise ModelError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")

    def ways(count: int, axes: Ints, backwards: Ints) -> list[tuple[int, int]]:
        return [*zip(axes or [0] * count, backwards or [0] * count, strict=True)]

    def scan_one(b: OnnxBuilder, inputs: Sequence[Value]) -> list[Value]:
        scanned = []
        reading = ways(num_scan_inputs, scan_input_axes, scan_input_directions or directions)
        for x, (axis, backwards) in zip(inputs[kept:], reading, strict=True):
            sequence = Term(b, x).move_axis(axis, 0)
            scanned.append(sequence.flip(0) if backwards else sequence)
        results = _scan(b, inputs[:kept], scanned, body, stacked, body.node_count)
        writing = ways(stacked, scan_output_axes, scan_output_directions)
        for index, (axis, backwards) in enumerate(writing, kept):
            y = Term(b, results[index])
            results[index] = (y.flip(0) if backwards else y).move_axis(0, axis).value
        return results

    def scan_start(b: OnnxBuilder, inputs: Sequence[Value]) -> list[Value]:
        """As far as the length that comes last. Zeros fill up the stacked outputs."""
        length, whole = run_time.size(b, inputs[-1], "the length"), inputs[kept].shape[0]
        b.checks.at_least(whole, length, "the length of the scanned inputs")
        b.keep_guards(b.checks, "Scan")
        starts = (Term(b, x).slice(0, 0, length).value for x in inputs[kept:-1])
        results = scan_one(b, [*inputs[:kept], *starts])
        padded = (Term(b, y).pad({0: (0, whole - length)}).value for y in results[kept:])
        return [*results[:kept], *padded]

    if not batched:
        return scan_one(b, inputs)
    batches = [Term(b, x) for x in (*inputs, lengths) if x]
    each = scan_start if lengths else scan_one
    return _scan(b, [], batches, each, kept + stacked, body.node_count)


@converts("SequenceMap")
def sequence_map(b: OnnxBuilder, first: Value, *others: Value, body: Body) -> list[Value]:
    inputs, (dtype, kind) = (first, *others), items_of(first.type)
    count = sequences.length(b, first)
    for x in others:
        if is_sequence(x.type):
            same = Term(b, count).equals(Term(b, sequences.length(b, x))).value
            cause = "its sequences differ in length"
            if same.const is None:
                b.node(Require(cause=cause), [same])
            elif not same.const:
                raise ShapeError(cause)

    def mapped(b: OnnxBuilder, index: Value) -> list[Value]:
        values = map(b.adopt, inputs)
        return body(b, [sequences.at(b, x, index) if is_sequence(x.type) else x for x in values])

    def step(b: OnnxBuilder, index: Value, done: Sequence[Value]) -> Turn:
        pairs = zip(done, mapped(b, index), strict=True)
        return Turn(b.const(True), [sequences.insert(b, *pair) for pair in pairs], ())

    if kind is Items.NONE:  # no item shows what the body would give
        declared = (info.type.tensor_type.elem_type for info in body.graph.output)
        return [sequences.listing(b, [], element_type(n) if n else dtype) for n in declared]
    if items := listed_items(first):
        rows = [mapped(b, b.const(index, INT64)) for index in range(len(items))]
        return [sequences.listing(b, column, column[0].dtype) for column in zip(*rows, strict=True)]
    with retrying(b):
        trial = subgraph(b, [])  # only for the dtypes of the results
    results = mapped(trial, trial.data("", 0, count.type))
    empty = [sequences.listing(b, [], y.dtype) for y in results]
    return Repetition(step, 0, body.node_count).run(b, count, b.const(True), empty)
