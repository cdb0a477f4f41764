"""Rewrite rules, and the one driver that applies them.

A rule is a function `(b, op, *inputs)` that returns a value to stand for the node's output, or
None to decline. It only builds: the driver checks the type, moves the uses, removes what has
died and offers the new nodes to the rules in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ge.errors import GeError
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.base import Op
from ge.ops.builder import Builder
from ge.ops.structure import Const, DimValues

Rule = Callable[..., Value | None]
SomeRule = TypeVar("SomeRule", bound=Rule)
SomeOp = TypeVar("SomeOp", bound=Op)


class Rewriter(Builder):
    root: Node  # the node that the running rule may replace


class Rules:
    """An ordered set of rules. Called on a graph, it is a pass."""

    def __init__(self) -> None:
        self._rules: list[tuple[tuple[type[Op], ...], Rule]] = []

    def on(self, *ops: type[Op]) -> Callable[[SomeRule], SomeRule]:
        def register(rule: SomeRule) -> SomeRule:
            self._rules.append((ops, rule))
            return rule

        return register

    def __add__(self, other: Rules) -> Rules:
        both = Rules()
        both._rules = self._rules + other._rules
        return both

    def __call__(self, graph: ComputeGraph) -> bool:
        """One sweep from inputs to outputs, so that a rule sees producers in their final form."""
        b, changed = Rewriter(graph), False
        by_type: dict[type, list[Rule]] = {}
        pending = graph.nodes()[::-1]
        while pending:
            node = pending.pop()
            cls = type(node.op)
            if cls not in by_type:
                by_type[cls] = [rule for ops, rule in self._rules if issubclass(cls, ops)]
            rewritable = by_type[cls] and node in graph and is_free(node) and len(node.outputs) == 1
            if rewritable and any(_try(b, rule, node) for rule in by_type[cls]):
                pending += reversed(b.added)
                changed = True
        return changed


def _try(b: Rewriter, rule: Rule, node: Node) -> bool:
    b.root, b.name = node, node.name
    b.added.clear()
    try:
        new = rule(b, node.op, *node.inputs)
    except GeError as error:
        raise error.at(str(node)) from None
    fired = new is not None and new is not node.output and new.type == node.output.type
    if fired:
        assert new is not None
        b.graph.replace_uses(node.output, new)
        removed = b.graph.prune(node)[::-1]
        sources = (n.sources for n in removed if not isinstance(n.op, Const | DimValues))
        names = tuple(dict.fromkeys(name for names in sources for name in names))
        for added in b.added:
            added.sources = names
    for added in reversed(b.added):
        b.graph.prune(added)
    return fired


def is_free(node: Node) -> bool:
    """Whether the node may move, merge or vanish without anything noticing."""
    if not node.op.pure or node.has_control_edges:
        return False
    return not any(value.is_mutable for value in node.operands)


def made_by(value: Value, cls: type[SomeOp]) -> SomeOp | None:
    """The operator that computes a value, if it has this class and a rule may look through it."""
    op = value.producer.op
    return op if isinstance(op, cls) and is_free(value.producer) else None


def made_only_for(value: Value, cls: type[SomeOp]) -> SomeOp | None:
    """As `made_by`, for a value that has one use, so that absorbing its node saves the work."""
    return made_by(value, cls) if len(value.uses) == 1 else None


def operands(value: Value) -> list[Value]:
    return value.producer.operands


def source(value: Value) -> Value:
    """The first input of the node that computes a value."""
    return value.producer.operands[0]


def either_order(x: Value, y: Value) -> tuple[tuple[Value, Value], ...]:
    return (x, y), (y, x)


def scalar(value: Value) -> float | None:
    """The number in a constant of one element."""
    const = value.const
    if const is None or const.size != 1 or const.dtype.kind == "c":
        return None
    return float(const.item())
