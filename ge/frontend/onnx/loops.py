"""The converter of Loop, and what Scan shares with it.

A short loop of known length is unrolled, so it may change ranks. Of the others, those with fixed
shapes run on the device, and the rest are driven by the host.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ge.errors import ModelError, ShapeError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.control import (
    Widening,
    call_on_host,
    guess_condition,
    own_guards,
    retrying,
    subgraph,
    suits_device,
)
from ge.frontend.onnx.converter import OnnxBuilder, converts, require_tensors
from ge.frontend.onnx.invariants import hoist_products, is_unchanged
from ge.frontend.onnx.optionals import as_optional
from ge.frontend.onnx.scope import Body
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import BOOL, INT64, TensorType
from ge.ops.compose.indexing import scatter_rows
from ge.ops.compose.terms import Term, concat, number, stack
from ge.ops.control import While, parameters
from ge.ops.host import HostIf, HostLoop
from ge.ops.sequences import is_sequence

MAX_UNROLLED_NODES = 1024
MAX_PEELED_TURNS = 2
MAX_SIMPLIFIED_DEPTH = 3  # each level at which a loop sheds state or a turn multiplies the time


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
    peeled: int = 0  # turns that have been converted ahead of the loop

    def run(
        self, b: OnnxBuilder, limit: Value | None, going: Value, state: Sequence[Value]
    ) -> list[Value]:
        """The last state, followed by the stacked outputs."""
        turns = int(limit.const) if limit and limit.const is not None else 0
        rows: list[Sequence[Value]] = []
        start = 0, going, state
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
        if not self.stacked:
            start = len(rows), going, state
        return self._repeat(b, limit, *start)

    def _repeat(
        self, b: OnnxBuilder, limit: Value | None, done: int, going: Value, state: Sequence[Value]
    ) -> list[Value]:
        """Convert the body again with more symbols, until its state fits the types it is given."""
        head = [b.const(done, INT64), limit or b.const(2**63 - 1, INT64), going]
        first, types = state, [x.type for x in state]
        may_simplify = b.depth < MAX_SIMPLIFIED_DEPTH
        may_peel = may_simplify and self.peeled < MAX_PEELED_TURNS
        widen, again = Widening(b, limit or going), False
        while True:
            state = [as_optional(b, *pair) for pair in zip(state, types, strict=True)]
            # The places after the state are for the stacked outputs.
            arguments = [*head, *state, *[going] * self.stacked]
            with retrying(b) if again else nullcontext():
                body = subgraph(b, arguments)
            given = enumerate([*(x.type for x in head), *types])
            count, _, _, *before = (body.data("", index, type) for index, type in given)
            turn = self.step(body, count, before)
            require_tensors(turn.rows)
            if may_peel and not again and _ranks_differ(state, turn.state):
                entered = ((Term(b, head[0]) < Term(b, head[1])) & Term(b, going)).value
                if entered.known is not None and b.guesses.inputs_decide(entered.known.item()):
                    if guess_condition(b, "Loop", entered, usual=True, drops=True):
                        return self._after_one_turn(b, limit, done, state)
                    return [*state, *(_no_rows(b, row, widen.is_inner) for row in turn.rows)]
            after = [_in_same_terms(body, *pair) for pair in zip(turn.state, types, strict=True)]
            turn = turn._replace(state=after)
            wider = [widen(x, y.type) for x, y in zip(types, turn.state, strict=True)]
            if wider == types:
                break
            types, again = wider, True
        # Only now does the body stand for every turn: the first one's shapes may hide a change.
        pairs = enumerate(zip(turn.state, before, strict=True))
        fixed = {i: first[i] for i, pair in pairs if is_unchanged(*pair)}
        if fixed and may_simplify:
            with suppress(ShapeError):  # which constants reveal, but no turn may meet
                return self._without(fixed, b, limit, done, going, first)
        after = [as_optional(body, *pair) for pair in zip(turn.state, types, strict=True)]
        turn = turn._replace(state=after)
        hoist_products(b, body, [turn.going, *turn.state, *turn.rows], widen.is_inner)
        if suits_device(body, turn.state) and not again:
            length = self._length(b, limit, going, turn) if self.stacked else 0
            if length is not None:
                starts = going.const and (limit is None or _exceeds(limit, done))
                guarded = not starts and own_guards(b, body.graph)
                return (_if_it_starts if guarded else _on_device)(b, body, turn, length)
        return _on_host(b, body, turn, types, widen.is_inner)

    def _without(
        self,
        fixed: Mapping[int, Value],
        b: OnnxBuilder,
        limit: Value | None,
        done: int,
        going: Value,
        state: Sequence[Value],
    ) -> list[Value]:
        """The body reads the parts of the state that never change as outer values, or constants."""

        def others(values: Sequence[Value]) -> list[Value]:
            return [x for index, x in enumerate(values) if index not in fixed]

        def whole(b: OnnxBuilder, others: Sequence[Value]) -> list[Value]:
            values = list(others)
            for index, x in fixed.items():
                values.insert(index, b.adopt(x))
            return values

        def step(b: OnnxBuilder, count: Value, state: Sequence[Value]) -> Turn:
            turn = self.step(b, count, whole(b, state))
            return turn._replace(state=others(turn.state))

        return whole(b, replace(self, step=step)._repeat(b, limit, done, going, others(state)))

    def _after_one_turn(
        self, b: OnnxBuilder, limit: Value | None, done: int, state: Sequence[Value]
    ) -> list[Value]:
        """Paddle starts a loop's own variables as scalars, which the first turn replaces."""

        def step(b: OnnxBuilder, count: Value, state: Sequence[Value]) -> Turn:
            return self.step(b, (Term(b, count) + 1).value, state)

        rest = replace(self, step=step, peeled=self.peeled + 1)
        fewer = (Term(b, limit) - 1).value if limit else None
        with retrying(b):
            first = self.step(b, b.const(done, INT64), state)
            results = rest._repeat(b, fewer, done, first.going, first.state)
        pairs = zip(first.rows, results[len(state) :], strict=True)
        return [*results[: len(state)], *(_with_first_row(b, *pair) for pair in pairs)]

    def _length(self, b: OnnxBuilder, limit: Value | None, going: Value, turn: Turn) -> Dim | None:
        """The number of turns, if it is known before the first."""
        if going.const is not None and not going.const:
            return 0
        if limit is None or not turn.going.const:
            return None
        turns = Term(b, limit) if going.const else Term(b, limit).where(Term(b, going), 0)
        return run_time.length(b, turns, "the length of its outputs")


def _ranks_differ(before: Sequence[Value], after: Sequence[Value]) -> bool:
    pairs = ((x.type, y.type) for x, y in zip(before, after, strict=True))
    return any(x.rank != y.rank and not (is_sequence(x) or is_sequence(y)) for x, y in pairs)


def _no_rows(b: OnnxBuilder, row: Value, varies: Callable[[Dim], bool]) -> Value:
    return number(b, 0, row.dtype).broadcast(0, *(0 if varies(n) else n for n in row.shape)).value


def _with_first_row(b: OnnxBuilder, row: Value, rows: Value) -> Value:
    """After no turns, the dims of `rows` that could vary are 0."""
    others = Term(b, rows).reshape(rows.shape[0], *row.shape)
    return concat([Term(b, row).unsqueeze(0), others], 0).value


def _in_same_terms(b: OnnxBuilder, y: Value, before: TensorType) -> Value:
    """Broadcasts of the same dims are equal, though they may nest them differently."""
    if is_sequence(before) or is_sequence(y.type) or y.rank != before.rank:
        return y
    pairs = zip(before.shape, y.shape, strict=True)
    parts = dims.broadcast_parts
    return b.reshape(y, [m if m == n or parts(m) == parts(n) else n for m, n in pairs])


def _exceeds(limit: Value, count: int) -> bool:
    return limit.known is not None and dims.provably_le(count + 1, limit.known.item())


def _if_it_starts(b: OnnxBuilder, body: OnnxBuilder, turn: Turn, length: Dim) -> list[Value]:
    """The host skips a loop of no turns, whose body need not suit the shapes."""
    count, limit, going = (Term(b, x) for x in body.arguments[:3])
    arguments: list[Value] = []
    taken, skipped = subgraph(b, arguments), subgraph(b, arguments)
    unchanged = [*map(skipped.adopt, body.arguments[3 : 3 + len(turn.state)])]
    for row in turn.rows:
        unchanged.append(number(skipped, 0, row.dtype).broadcast(length, *row.shape).value)
    body.arguments[:] = map(taken.adopt, body.arguments)
    results = _on_device(taken, body, turn, length)
    graphs = [taken.finish_subgraph(results), skipped.finish_subgraph(unchanged)]
    inputs = [((count < limit) & going).value, *arguments]
    return call_on_host(b, HostIf(), inputs, graphs, [y.type for y in results])


def _on_device(b: OnnxBuilder, body: OnnxBuilder, turn: Turn, length: Dim) -> list[Value]:
    arguments, end = body.arguments, 3 + len(turn.state)
    count, bound, *others = (Term(body, x) for x in parameters(body.graph).values())
    results = [(count + 1).value, bound.value, turn.going, *turn.state]
    for index, row in enumerate(turn.rows, end):
        arguments[index] = number(b, 0, row.dtype).broadcast(length, *row.shape).value
        rows = Term(body, body.data("", index, arguments[index].type))
        results.append(scatter_rows(rows, count, Term(body, row)).value)
    results += (outer.value for outer in others[end - 2 :])
    test = subgraph(b, [])
    count, bound, going = (Term(test, test.data("", i, arguments[i].type)) for i in range(3))
    graphs = [
        test.finish_subgraph([((count < bound) & going).value]),
        body.finish_subgraph(results),
    ]
    return list(b.call(While(), arguments, graphs).outputs[3 : end + len(turn.rows)])


def _on_host(
    b: OnnxBuilder,
    body: OnnxBuilder,
    turn: Turn,
    state: list[TensorType],
    varies: Callable[[Dim], bool],
) -> list[Value]:
    def outside(dim: Dim) -> Dim:
        if varies(dim):
            fresh.append(dim := run_time.fresh_dim(b))
        return dim

    fresh = [run_time.fresh_dim(b)] if turn.rows else []  # first, the number of turns
    types = [x.with_shape(tuple(map(outside, x.shape))) for x in state]
    for index, row in enumerate(turn.rows, 3 + len(state)):
        types.append(row.type.with_shape((fresh[0], *map(outside, row.shape))))
        body.arguments[index] = _no_rows(b, row, varies)
    graph = body.finish_subgraph([turn.going, *turn.state, *turn.rows])
    op = HostLoop(state_count=len(state), fresh=tuple(fresh))
    return call_on_host(b, op, body.arguments, [graph], types)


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
