"""Control flow.

The operators with subgraphs run on the device. A subgraph sees outer values only as its `Data`
nodes, whose `index` counts the owner's inputs after the selector. Switch, Merge and the frame
operators are turned into them before anything else is compiled.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ge.errors import ShapeError
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import INT32, TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks, common_dtype
from ge.ops.structure import Data, NetOutput


def parameters(graph: ComputeGraph) -> dict[int, Value]:
    """The inputs of a graph by index. A subgraph may leave out those that it does not use."""
    found = {node.op.index: node.output for node in graph.nodes() if isinstance(node.op, Data)}
    return dict(sorted(found.items()))


def net_output(graph: ComputeGraph) -> Node:
    return next(node for node in reversed(graph.nodes()) if isinstance(node.op, NetOutput))


def results(graph: ComputeGraph) -> list[Value]:
    return list(net_output(graph).operands)


def has_effects(graph: ComputeGraph) -> bool:
    return any(not n.op.pure and not isinstance(n.op, Data | NetOutput) for n in graph.nodes())


def _same_types(
    check: Checks, a: Sequence[TensorType], b: Sequence[TensorType], what: str
) -> list[TensorType]:
    if len(a) != len(b):
        raise ShapeError(f"{what} must be as many, but are {len(a)} and {len(b)}")
    return [
        TensorType(
            common_dtype(x, y), check.equal_shapes(x.shape, y.shape, f"the shapes of {what}")
        )
        for x, y in zip(a, b, strict=True)
    ]


def _result_types(graph: ComputeGraph) -> list[TensorType]:
    return [value.type for value in results(graph)]


class Owner(Op, abstract=True):
    """An operator with subgraphs. `Builder.call` adds one."""

    inputs = "input*"
    foldable = False
    selectors: ClassVar[int] = 0  # leading inputs that the subgraphs do not get
    stateful: bool = False  # a subgraph has side effects

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return not self.stateful

    def infer(
        self, check: Checks, *inputs: TensorType, subgraphs: Sequence[ComputeGraph]
    ) -> list[TensorType]:
        if not subgraphs:
            raise ShapeError("it has no subgraph")
        arguments = inputs[self.selectors :]
        for graph in subgraphs:
            for index, value in parameters(graph).items():
                if not 0 <= index < len(arguments):
                    raise ShapeError(f"a subgraph reads input {index} of {len(arguments)}")
                _same_types(check, [value.type], [arguments[index]], "input and subgraph input")
        return self.infer_results(check, inputs, subgraphs)

    def infer_results(
        self, check: Checks, inputs: Sequence[TensorType], subgraphs: Sequence[ComputeGraph]
    ) -> list[TensorType]:
        types = _result_types(subgraphs[0])
        for graph in subgraphs[1:]:
            types = _same_types(check, types, _result_types(graph), "the results of its branches")
        return types


class PartitionedCall(Owner):
    """Runs its one subgraph."""


class If(Owner):
    """Subgraphs: then, else. A scalar is true when not zero, any other tensor when not empty."""

    inputs = "cond input*"
    selectors = 1

    def infer_results(
        self, check: Checks, inputs: Sequence[TensorType], subgraphs: Sequence[ComputeGraph]
    ) -> list[TensorType]:
        if len(subgraphs) != 2:
            raise ShapeError(f"it needs two branches, not {len(subgraphs)}")
        return super().infer_results(check, inputs, subgraphs)


class Case(Owner):
    """Runs the subgraph at an index. One that is out of range picks the last."""

    inputs = "branch_index input*"
    selectors = 1

    def infer_results(
        self, check: Checks, inputs: Sequence[TensorType], subgraphs: Sequence[ComputeGraph]
    ) -> list[TensorType]:
        if inputs[0].dtype.kind not in "iu" or inputs[0].size != 1:
            raise ShapeError(f"the branch index must be one integer, not {inputs[0]}")
        return super().infer_results(check, inputs, subgraphs)


class While(Owner):
    """Subgraphs: cond, whose one result is read as by If, and body, which gives the next state."""

    def infer_results(
        self, check: Checks, inputs: Sequence[TensorType], subgraphs: Sequence[ComputeGraph]
    ) -> list[TensorType]:
        if len(subgraphs) != 2 or len(results(subgraphs[0])) != 1:
            raise ShapeError("it needs a condition with one result, and a body")
        _same_types(check, inputs, _result_types(subgraphs[1]), "the loop's inputs and results")
        return list(inputs)


class Dataflow(Op, abstract=True):
    """An operator of graphs that branch by leaving values dead."""

    foldable = False

    def infer(self, check: Checks, *inputs: TensorType) -> TensorType | list[TensorType]:
        return inputs[0]


class Switch(Dataflow):
    """Output 0 is alive when the predicate is false, and output 1 when it is true."""

    inputs = "data pred"

    def infer(self, check: Checks, *inputs: TensorType) -> list[TensorType]:
        data, pred = inputs
        if pred.size != 1:
            raise ShapeError(f"the predicate must have one element, but is {pred}")
        return [data, data]


class Merge(Dataflow):
    """Gives the input that is alive, and its position."""

    inputs = "x*"

    def infer(self, check: Checks, *inputs: TensorType) -> list[TensorType]:
        if not inputs:
            raise ShapeError("it has no inputs")
        types = [inputs[0]]
        for other in inputs[1:]:
            types = _same_types(check, types, [other], "its inputs")
        return [*types, TensorType(INT32, ())]


class Enter(Dataflow):
    frame_name: str
    is_constant: bool = False


class Exit(Dataflow):
    pass


class LoopCond(Dataflow):
    pass


class NextIteration(Dataflow):
    """Feeds a Merge of its frame. `ComputeGraph.set_input` closes that cycle."""

    closes_cycle = True
