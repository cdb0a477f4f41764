"""The converter of If.

A known branch is inlined, so it may have any shapes. Of the others, those with equal shapes run on
the device, and the rest are driven by the host.
"""

from __future__ import annotations

from collections.abc import Sequence

from ge.errors import GeError, ShapeError
from ge.frontend.onnx.control import (
    Widening,
    call_on_host,
    guess_condition,
    own_guards,
    retrying,
    subgraph,
    suits_device,
)
from ge.frontend.onnx.converter import OnnxBuilder, converts
from ge.frontend.onnx.guesses import Fit, usual_value
from ge.frontend.onnx.optionals import as_optional
from ge.frontend.onnx.scope import Body, Branch, convert_branches
from ge.ir.graph import Value
from ge.ir.types import BOOL
from ge.ops.compose.terms import Term
from ge.ops.control import If
from ge.ops.host import HostIf, Require
from ge.ops.sequences import is_sequence


@converts("If")
def branch(
    b: OnnxBuilder, condition: Value, *, then_branch: Body, else_branch: Body
) -> Sequence[Value]:
    condition = b.reshape(condition, ())
    if condition.const is not None:
        return (then_branch if condition.const else else_branch)(b)
    arguments: list[Value] = []
    widen = Widening(b, condition)
    one, other = convert_branches([then_branch, else_branch], lambda: subgraph(b, arguments))
    taken = Term(b, condition).cast(BOOL)
    if isinstance(one, ShapeError):
        if isinstance(other, ShapeError):
            raise one
        return _only_branch(b, else_branch, other, ~taken, one)
    if isinstance(other, ShapeError):
        return _only_branch(b, then_branch, one, taken, other)
    builders = one.result.builder, other.result.builder
    pairs = [
        (as_optional(builders[0], x, y.type), as_optional(builders[1], y, x.type))
        for x, y in zip(one.result.results, other.result.results, strict=True)
    ]
    first, second = [x for x, _ in pairs], [y for _, y in pairs]
    if gaps := [x.rank - y.rank for x, y in pairs if x.rank != y.rank and not is_sequence(x.type)]:
        # A branch that fits only unusual dims gives way.
        if one.misfit and not other.misfit:
            return _only_branch(b, else_branch, other, ~taken, one.misfit)
        if other.misfit and not one.misfit:
            return _only_branch(b, then_branch, one, taken, other.misfit)
        drops = gaps[0] < 0
        if (usual := _usual_side(b, taken.value, drops, one.result, other.result)) is not None:
            guess = guess_condition(b, "If", taken.value, usual, drops)
            return _inline(b, then_branch, one) if guess else _inline(b, else_branch, other)
    types = [widen(x.type, y.type) for x, y in pairs]
    suited = [*map(suits_device, builders, (first, second))]
    graphs = [*map(OnnxBuilder.finish_subgraph, builders, (first, second))]
    one_sided = own_guards(b, graphs[0]) != own_guards(b, graphs[1])
    if widen.fresh or one_sided or not all(suited):
        op = HostIf(fresh=tuple(widen.fresh))
        return call_on_host(b, op, [condition, *arguments], graphs, types)
    return b.call(If(), [condition, *arguments], graphs).outputs


def _usual_side(b: OnnxBuilder, condition: Value, drops: bool, *branches: Branch) -> bool | None:
    """None if neither may be assumed. The value `drops` gives the lower rank."""
    if condition.known is None:
        return None
    if (usual := usual_value(truth := condition.known.item())) is not None:
        return usual
    if not (by_inputs := b.guesses.inputs_decide(truth)):
        # A branch may start before the data have told, so it must not be one that could run long.
        loops = any(node.subgraphs for x in branches for node in x.builder.graph.nodes())
        if loops or b.inputs_behind(condition)[0]:
            return None
    # PyTorch exports a branch that raises as one that gives scalar constants.
    raises = [all(y.const is not None and not y.rank for y in x.results) for x in branches]
    if raises[0] != raises[1]:
        return raises[1]
    return drops == by_inputs  # a squeezed dim is meant to be 1, but a count seldom is


def _only_branch(
    b: OnnxBuilder, body: Body, fit: Fit[Branch], taken: Term, other: GeError
) -> list[Value]:
    """The shapes rule out the other branch, so a run fails if it would take that."""
    cause = f"it takes a branch that cannot run: {other.where}: {other.cause}"
    b.node(Require(cause=cause), [taken.value])
    return _inline(b, body, fit)


def _inline(b: OnnxBuilder, body: Body, fit: Fit[Branch]) -> list[Value]:
    with retrying(b), b.guesses.using(fit.dropping):
        return body(b)
