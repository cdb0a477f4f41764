"""Converters of If and Loop.

What the compiler can decide is decided here: a known branch is inlined, and a short loop of known
length is unrolled, so both may change shapes. Of the others, those with fixed shapes run on the
device, and the rest are driven by the host.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ge.errors import ModelError, ShapeError, UnsupportedError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.converter import OnnxBuilder, UnknownValueError, converts, require_tensors
from ge.frontend.onnx.guesses import REMEDY
from ge.frontend.onnx.invariants import hoist_products, is_unchanged
from ge.frontend.onnx.optionals import as_optional, either
from ge.frontend.onnx.scope import Body, convert_branches
from ge.ir import dims
from ge.ir.dims import Dim, Expr
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import BOOL, INT64, TensorType
from ge.ops.checks import common_dtype
from ge.ops.compose.indexing import scatter_rows
from ge.ops.compose.terms import Term, number, stack
from ge.ops.control import If, While, parameters
from ge.ops.host import HostIf, HostLoop, HostOp, Require, needs_host
from ge.ops.sequences import VARYING, is_optional, is_sequence, joined

MAX_UNROLLED_NODES = 1024
MAX_NESTED_RETRIES = 8
MAX_SIMPLIFIED_DEPTH = 3  # each level at which a loop sheds state doubles the time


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


class _Widening:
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


def _suits_device(body: OnnxBuilder, results: Sequence[Value]) -> bool:
    body.drop_unused_sequences(results)
    return not (needs_host(body.graph) or any(is_sequence(x.type) for x in body.arguments))


def _own_guards(b: OnnxBuilder, graph: ComputeGraph) -> set[Expr]:
    """Those of a subgraph that the graphs around it lack.

    The device checks every guard before it starts, even of a subgraph that it then does not enter.
    """
    inner = (_own_guards(b, x) for node in graph.nodes() for x in node.subgraphs)
    guards = set(graph.guards).union(*inner)
    outer: OnnxBuilder | None = b
    while outer:
        guards.difference_update(outer.graph.guards)
        outer = outer.outer
    return guards


def _call_on_host(
    b: OnnxBuilder,
    op: HostOp,
    inputs: Sequence[Value],
    graphs: Sequence[ComputeGraph],
    types: Sequence[TensorType],
) -> list[Value]:
    node = b.graph.add(b.name, op, inputs, types)
    node.subgraphs = tuple(graphs)
    return list(node.outputs)


@converts("If")
def branch(
    b: OnnxBuilder, condition: Value, *, then_branch: Body, else_branch: Body
) -> Sequence[Value]:
    condition = b.reshape(condition, ())
    if condition.const is not None:
        return (then_branch if condition.const else else_branch)(b)
    arguments: list[Value] = []
    widen = _Widening(b, condition)
    one, other = convert_branches([then_branch, else_branch], lambda: subgraph(b, arguments))
    taken = Term(b, condition).cast(BOOL)
    if isinstance(one, ShapeError):
        if isinstance(other, ShapeError):
            raise one
        return _only_branch(b, else_branch, ~taken, one)
    if isinstance(other, ShapeError):
        return _only_branch(b, then_branch, taken, other)
    builders = one.builder, other.builder
    pairs = [
        (as_optional(builders[0], x, y.type), as_optional(builders[1], y, x.type))
        for x, y in zip(one.results, other.results, strict=True)
    ]
    first, second = [x for x, _ in pairs], [y for _, y in pairs]
    gaps = [x.rank - y.rank for x, y in pairs if x.rank != y.rank and not is_sequence(x.type)]
    if gaps and (guess := _guess_branch(b, taken, for_lower_rank=gaps[0] < 0)) is not None:
        with retrying(b):
            return (then_branch if guess else else_branch)(b)
    types = [widen(x.type, y.type) for x, y in pairs]
    suited = [*map(_suits_device, builders, (first, second))]
    graphs = [*map(OnnxBuilder.finish_subgraph, builders, (first, second))]
    one_sided = _own_guards(b, graphs[0]) != _own_guards(b, graphs[1])
    if widen.fresh or one_sided or not all(suited):
        op = HostIf(fresh=tuple(widen.fresh))
        return _call_on_host(b, op, [condition, *arguments], graphs, types)
    return b.call(If(), [condition, *arguments], graphs).outputs


def _guess_branch(b: OnnxBuilder, condition: Term, for_lower_rank: bool) -> bool | None:
    """A value for a condition on dims that decides a rank. A guard ensures it."""
    if condition.value.known is None:
        return None
    truth = condition.value.known.item()
    if (guess := b.guesses.holds(truth, for_lower_rank)) is not None:
        cause = f"its condition decides a rank, and was {str(guess).lower()} in the compile"
        b.checks.require(truth - 1 if guess else -truth, f"{cause}; {REMEDY}")
        b.keep_guards(b.checks, "If")
    return guess


def _only_branch(b: OnnxBuilder, body: Body, taken: Term, other: ShapeError) -> list[Value]:
    """The shapes rule out the other branch, so a run fails if it would take that."""
    cause = f"it takes a branch that cannot run: {other.where}: {other.cause}"
    b.node(Require(cause=cause), [taken.value])
    with retrying(b):
        return body(b)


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
        types = [x.type for x in state]
        widen, again = _Widening(b, limit or going), False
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
            pairs = enumerate(zip(turn.state, before, strict=True))
            fixed = {i: state[i] for i, pair in pairs if is_unchanged(*pair)}
            if fixed and not again and b.depth < MAX_SIMPLIFIED_DEPTH:
                with suppress(ShapeError):  # which constants reveal, but no turn may meet
                    return self._without(fixed, b, limit, done, going, state)
            after = [_in_same_terms(body, *pair) for pair in zip(turn.state, types, strict=True)]
            turn = turn._replace(state=after)
            wider = [widen(x, y.type) for x, y in zip(types, turn.state, strict=True)]
            if wider == types:
                break
            types, again = wider, True
        after = [as_optional(body, *pair) for pair in zip(turn.state, types, strict=True)]
        turn = turn._replace(state=after)
        hoist_products(b, body, [turn.going, *turn.state, *turn.rows], widen.is_inner)
        if _suits_device(body, turn.state) and not again:
            length = self._length(b, limit, going, turn) if self.stacked else 0
            if length is not None:
                starts = going.const and (limit is None or _exceeds(limit, done))
                guarded = not starts and _own_guards(b, body.graph)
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

    def _length(self, b: OnnxBuilder, limit: Value | None, going: Value, turn: Turn) -> Dim | None:
        """The number of turns, if it is known before the first."""
        if going.const is not None and not going.const:
            return 0
        if limit is None or not turn.going.const:
            return None
        turns = Term(b, limit) if going.const else Term(b, limit).where(Term(b, going), 0)
        return run_time.length(b, turns, "the length of its outputs")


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
    return _call_on_host(b, HostIf(), inputs, graphs, [y.type for y in results])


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
        shape = (0 if varies(dim) else dim for dim in row.shape)
        body.arguments[index] = number(b, 0, row.dtype).broadcast(0, *shape).value
    graph = body.finish_subgraph([turn.going, *turn.state, *turn.rows])
    op = HostLoop(state_count=len(state), fresh=tuple(fresh))
    return _call_on_host(b, op, body.arguments, [graph], types)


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
