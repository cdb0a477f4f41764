"""Runs passes one at a time, and names the first that breaks a graph or changes a result."""

from ge.engines.cpu import ENGINE
from ge.ir.types import TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks
from ge.ops.control import Owner
from ge.ops.structure import Data
from ge.passes import Pass, PassOptions, run_passes
from ge.passes.dump import format_graph
from ge.passes.rewrite import Rules
from tests.support.graphs import GraphBuilder, assert_same, interpret

ALL_PASSES = ENGINE.pipeline
SIZES = {"n": 2, "s": 5, "one": 1}


class Storage(Op, abstract=True):
    """Stands for a variable: another node could write its output."""

    pure = False
    mutable = True

    def infer(self, check, x):
        return x

    def compute(self, x):
        return x


class MutableInputs(GraphBuilder):
    def input(self, *shape, **options):
        return self(Storage(), super().input(*shape, **options))


def verify(graph):
    """The edges agree, and each node has the types that its operator infers."""
    graph.verify()
    for node in graph.nodes():
        if not isinstance(node.op, Data | Owner):
            types = node.op.infer(Checks(), *(x and x.type for x in node.inputs))
            types = [types] if isinstance(types, TensorType) else types
            assert types == [y.type for y in node.outputs], f"{node} has a stale type"


def optimise(b, *outputs, passes=ALL_PASSES, disabled=(), feeds=None):
    """Finish the graph and run the passes, checking it after each one that changes it."""
    graph, feeds = b.finish(*outputs), feeds or b.feeds(**SIZES)
    wanted, seen = interpret(graph, feeds), set()

    def check(name, graph):
        if (text := format_graph(graph)) in seen:
            return
        seen.add(text)
        try:
            verify(graph)
            assert_same(interpret(graph, feeds), wanted)
        except Exception as error:
            raise AssertionError(f"{name} broke the graph:\n{text}") from error

    run_passes(graph, passes, PassOptions(disabled=frozenset(disabled), observe=check))
    return graph


def without(rule, passes):
    def stripped(run):
        if not isinstance(run, Rules):
            return run
        rest = Rules()
        rest.entries = [entry for entry in run.entries if entry.rule.__name__ != rule]
        return rest

    return [Pass(name, stripped(run)) for name, run in passes]


def precedes(before, after):
    seen, pending = set(), [after]
    while pending:
        fresh = set(pending.pop().predecessors()) - seen
        seen |= fresh
        pending += fresh
    return before in seen


def nodes_of(graph, op_type):
    return [node for node in graph.nodes() if node.op.type == op_type]
