"""Rewrite rules, and the one driver that applies them.

A rule is a function `(b, op, *inputs)` that returns a value to stand for the node's output, an
operator to take over the node with its inputs, or None to decline. It only builds: the driver
checks the type, moves the uses, removes what has died and offers the new nodes to the rules in
turn.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeVar

from ge.errors import GeError
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.base import Op
from ge.ops.builder import Builder
from ge.ops.movement import BroadcastToD, Reshape, TransposeD
from ge.ops.structure import Const, DimValues

Rule = Callable[..., Value | Op | None]
SomeRule = TypeVar("SomeRule", bound=Rule)
SomeOp = TypeVar("SomeOp", bound=Op)


STREAM_LABEL = "_stream_label"  # a node attribute; nodes whose labels differ never fuse

_MAX_REWRITES = 128  # that one node of the graph sets off, which keeps a sweep linear
_MAX_SOURCES = 64
_UNNAMED = (Const, DimValues, TransposeD)


class Rewriter(Builder):
    root: Node  # the node that the running rule may replace


class Entry(NamedTuple):
    ops: tuple[type[Op], ...]
    rule: Rule
    ordered: bool
    once: bool


class Rules:
    """An ordered set of rules. Called on a graph, it is a pass."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def on(
        self, *ops: type[Op], ordered: bool = False, once: bool = False
    ) -> Callable[[SomeRule], SomeRule]:
        """Register a rule for these operators.

        An `ordered` rule only restates its node, so it may run on one with control edges, which
        the new nodes take over. A `once` rule is not offered the nodes that it has just added.
        """

        def register(rule: SomeRule) -> SomeRule:
            self.entries.append(Entry(ops, rule, ordered, once))
            return rule

        return register

    def __add__(self, other: Rules) -> Rules:
        both = Rules()
        both.entries = self.entries + other.entries
        return both

    def __call__(self, graph: ComputeGraph) -> bool:
        """One sweep from inputs to outputs, so that a rule sees producers in their final form."""
        b, changed = Rewriter(graph), False
        by_type = cache(lambda cls: [e for e in self.entries if issubclass(cls, e.ops)])
        for first in graph.nodes_of(*{op for entry in self.entries for op in entry.ops}):
            if not (fired := _offer(b, by_type(type(first.op)), first, None)):
                continue
            pending, rewrites, changed = _offspring(b, fired), 1, True
            while pending and rewrites < _MAX_REWRITES:
                node, maker = pending.pop()
                if fired := _offer(b, by_type(type(node.op)), node, maker):
                    pending += _offspring(b, fired)
                    rewrites += 1
        return changed


def _offspring(b: Rewriter, fired: Entry) -> list[tuple[Node, Entry | None]]:
    """The nodes that a rule has just added, last first, each with the rule that must not see it."""
    return [(node, fired if fired.once else None) for node in reversed(b.added)]


def _offer(b: Rewriter, entries: list[Entry], node: Node, barred: Entry | None) -> Entry | None:
    """The first rule that replaces the node. One that is already removed has no outputs."""
    if not (entries and len(node.outputs) == 1 and _is_plain(node)):
        return None
    for entry in entries:
        allowed = entry.ordered or not (node.control_inputs or node.control_outputs)
        if allowed and entry is not barred and _try(b, entry.rule, node):
            return entry
    return None


def _try(b: Rewriter, rule: Rule, node: Node) -> bool:
    b.root, b.name = node, node.name
    b.added.clear()
    try:
        new = rule(b, node.op, *node.inputs)
        if new is None and not b.added:
            return False
        if isinstance(new, Op):
            assert not b.added, "a rule that returns an operator builds nothing"
            return b.restate(node, new)
    except GeError as error:
        raise error.at(str(node)) from None
    fired, (old,) = False, node.outputs
    if new is not None and new is not old and new.type == old.type:
        fired = not node.has_control_edges or _hand_over_order(b, node)
        if fired:
            _replace(b, node, new)
    for added in reversed(b.added):
        if not added.is_used:
            b.graph.prune(added)
    return fired


def _hand_over_order(b: Rewriter, node: Node) -> bool:
    """Put the node's control edges on the new nodes, sparing transposes so that they can cancel."""
    working = [n for n in b.added if not isinstance(n.op, Const | DimValues | Reshape)]
    heirs = [n for n in working if not isinstance(n.op, TransposeD)] or working
    for heir in heirs:
        for before in node.control_inputs:
            b.graph.add_control_edge(before, heir)
        for after in node.control_outputs:
            b.graph.add_control_edge(heir, after)
    return bool(heirs)


def _replace(b: Rewriter, node: Node, new: Value) -> None:
    b.graph.replace_uses(node.output, new)
    node.output.name = ""  # or a removed move would leave it on its input as well
    if node.has_control_edges:
        read = node.operands
        b.graph.remove(node)
        removed = [node, *(n for value in read for n in b.graph.prune(value.producer))]
    else:
        removed = b.graph.prune(node)
    names = node.sources
    if removed != [node]:
        # A sinking transpose would otherwise hand on the name of every node that it has passed.
        absorbed = (n for n in removed[::-1] if n is node or not isinstance(n.op, _UNNAMED))
        names = tuple(dict.fromkeys(name for n in absorbed for name in n.sources))
    if len(names) > _MAX_SOURCES:
        names = (*names[: _MAX_SOURCES - 1], names[-1])
    for added in b.added:
        added.sources = names
        if STREAM_LABEL in node.attrs:
            added.attrs[STREAM_LABEL] = node.attrs[STREAM_LABEL]


def _is_plain(node: Node) -> bool:
    """Whether the node's result is the same whenever it runs."""
    for value in node.operands:
        if value.producer.op.mutable:
            return False
    return node.op.pure and not node.op.mutable


def is_free(node: Node) -> bool:
    """Whether the node may move, merge or vanish without anything noticing."""
    return not (node.control_inputs or node.control_outputs) and _is_plain(node)


def on_one_stream(a: Node, b: Node) -> bool:
    return a.attrs.get(STREAM_LABEL) == b.attrs.get(STREAM_LABEL)


def made_by(value: Value, cls: type[SomeOp]) -> SomeOp | None:
    """The operator that computes a value, if it has this class and a rule may look through it."""
    op = value.producer.op
    return op if isinstance(op, cls) and is_free(value.producer) else None


def made_only_for(value: Value, cls: type[SomeOp]) -> SomeOp | None:
    """As `made_by`, for a value that has one use, so that absorbing its node saves the work."""
    if len(value.uses) != 1 or not on_one_stream(value.producer, next(iter(value.uses)).node):
        return None
    return made_by(value, cls)


def operands(value: Value) -> list[Value]:
    return list(value.producer.operands)


def source(value: Value) -> Value:
    """The first input of the node that computes a value."""
    return value.producer.operands[0]


def unexpanded(value: Value) -> Value:
    """What a value is broadcast from, for a reader that broadcasts by itself."""
    return source(value) if made_by(value, BroadcastToD) else value


def either_order(x: Value, y: Value) -> tuple[tuple[Value, Value], ...]:
    return (x, y), (y, x)


def scalar(value: Value) -> float | None:
    """The number in a constant of one element."""
    const = value.const
    if const is None or const.size != 1 or const.dtype.kind == "c":
        return None
    return float(const.item())
