"""Lays a graph and its subgraphs out as one list of steps, and decides which values share bytes.

Values cross the border of a subgraph by sharing memory. Copies are added only where sharing
would change a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ge.compiler import sharing
from ge.compiler.options import CompileOptions
from ge.compiler.storage import Buffer, Place, Region
from ge.engines.base import Choice, Engine, View
from ge.errors import UnsupportedError
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ops.base import Op
from ge.ops.control import If, While
from ge.ops.strided import slice_offset
from ge.ops.structure import Const, Data, Identity, NetOutput
from ge.passes.control_flow import invariants


class Marker(Op, abstract=True):
    """A step that steers a stream. It is not a node of any graph."""


class LabelSet(Marker, abstract=True):
    pass


class LabelGotoEx(Marker, abstract=True):
    pass


class LabelSwitchByIndex(Marker, abstract=True):
    pass


class StreamActive(Marker, abstract=True):
    pass


@dataclass(eq=False, slots=True)
class Step:
    node: Node
    block: Block
    position: int
    end: int  # for If, Case and While the position of their last label; else `position`
    choice: Choice | None = None  # None where no kernel runs
    reads: Sequence[Place] = ()
    writes: Sequence[Place] = ()
    blocks: Sequence[Block] = ()
    after: Sequence[int] = ()  # positions of the steps that must finish first
    stream: int = 0
    does_work: bool = False  # it runs a kernel or subgraphs

    @property
    def is_placed(self) -> bool:
        """Whether it needs a stream: it has a task, or waits for something."""
        return self.does_work or bool(self.after) or isinstance(self.node.op, Marker)


@dataclass(eq=False, slots=True)
class Block:
    """The steps of one graph, without those of its subgraphs."""

    graph: ComputeGraph
    steps: list[Step] = field(default_factory=list)  # of nodes; the last is the NetOutput
    markers: list[Step] = field(default_factory=list)  # labels and jumps, on the owner's stream
    start: Step | None = None  # the StreamActive that starts a subgraph's own streams


class Schedule:
    """Constants have no step or place: each is stored in the layout that its users ask for."""

    def __init__(self, graph: ComputeGraph, engine: Engine, options: CompileOptions) -> None:
        self.steps: list[Step] = []
        self.places: dict[Value, Place] = {}
        self._engine, self._options = engine, options
        self._labels = count()
        self._variables: dict[str, Buffer] = {}
        self.root = Block(graph)
        end = self._add_nodes(self.root, None)
        for buffer in self._own_results(self.root, end, range(len(end.inputs))).values():
            buffer.region = Region.BOUNDARY
        self._add(self.root, end)
        self.label_count = next(self._labels)
        if options.reuse_memory:
            sharing.overwrite_dead_inputs(self.steps, self.places)

    def clear(self) -> None:
        """Take it apart, so that it is freed at once and not by the collector."""
        for step in self.steps:
            step.reads = step.writes = ()
            if (block := step.block).steps:
                block.steps, block.markers, block.start = [], [], None

    def _add_nodes(self, block: Block, arguments: Sequence[Value] | None) -> Node:
        """Add the steps of a graph, except for the NetOutput, which is returned."""
        for node in block.graph.nodes():
            op = node.op
            if isinstance(op, Const):
                continue
            if isinstance(op, NetOutput):
                end = node
            elif isinstance(op, Data):
                if arguments is None:
                    self._allocate(block, node.output).region = Region.BOUNDARY
                else:
                    self.places[node.output] = self.places[arguments[op.index]]
                self._add(block, node)
            elif op.type == "Variable":
                self._add_variable(block, node)
            elif isinstance(op, While):
                self._add_loop(block, node)
            elif node.subgraphs:
                self._add_branches(block, node)
            elif op.type == "NoOp":
                self._add(block, node)
            else:
                self._add_computation(block, node)
        return end

    def _add(self, block: Block, node: Node, choice: Choice | None = None) -> Step:
        position = len(self.steps)
        step = Step(node, block, position, position, choice)
        step.does_work = not (choice is None or isinstance(choice, View))
        self.steps.append(step)
        block.steps.append(step)
        return step

    def _allocate(self, block: Block, value: Value) -> Buffer:
        nbytes, now = value.type.nbytes, len(self.steps)
        buffer = Buffer(nbytes, block, now, now)
        self.places[value] = Place(buffer, 0, nbytes)
        return buffer

    def _touch(self, values: Sequence[Value]) -> list[Place]:
        places, now = [], len(self.steps) - 1
        for value in values:
            if value.known is None or value.const is None:
                places.append(place := self.places[value])
                place.resolved().buffer.last = now
        return places

    def _add_variable(self, block: Block, node: Node) -> None:
        if node.name not in self._options.variable_offsets:
            remedy = "add the graph to a ge.Session"
            raise UnsupportedError("a variable needs storage", where=str(node), remedy=remedy)
        nbytes, offset = node.output.type.nbytes, self._options.variable_offsets[node.name]
        buffer = Buffer(nbytes, self.root, 0, 0, Region.VARIABLE, offset)
        self.places[node.output] = Place(self._variables.setdefault(node.name, buffer), 0, nbytes)
        self._add(block, node)

    def _add_computation(self, block: Block, node: Node) -> None:
        assert isinstance(node.op, Op)
        choice = self._engine.select(node)
        offset = 0 if isinstance(choice, View) else slice_offset(node)
        if isinstance(choice, View) and (
            node.operands[0].is_mutable or node.operands[0].const is not None
        ):
            self._copy_input(block, node, 0)
        if offset is not None:
            buffer, start, _ = self.places[node.operands[0]]
            self.places[node.output] = Place(buffer, start + offset, node.output.type.nbytes)
            self._add(block, node, View())
            return
        for value in node.outputs:
            self._allocate(block, value)
        if node.op.writes_input:
            self.places[node.outputs[0]] = self.places[node.operands[0]]
        elif self._options.reuse_memory and sharing.join_parts(node, block, self.places):
            self._add(block, node, View())
            return
        step = self._add(block, node, choice)
        step.reads, step.writes = self._touch(node.operands), self._touch(node.outputs)

    def _copy_input(self, block: Block, node: Node, port: int, into: Place | None = None) -> Buffer:
        """Make a node read a copy of one input."""
        value = node.operands[port]
        copy = block.graph.add(value.name or value.producer.name, Identity(), [value], [value.type])
        block.graph.set_input(node, port, copy.output)
        buffer = self._allocate(block, copy.output)
        if into:
            buffer.merge_into(into)
        step = self._add(block, copy, self._engine.select(copy))
        step.reads, step.writes = self._touch([value]), self._touch([copy.output])
        return buffer

    def _own_results(self, block: Block, end: Node, ports: Sequence[int]) -> dict[int, Buffer]:
        """A buffer for each result that holds nothing else, and can so be moved or handed over."""
        buffers: dict[Buffer, int] = {}
        for port in ports:
            place = self.places.get(end.operands[port])
            buffer = place.owns(block) if place else None
            if buffer is None or buffer in buffers:
                buffer = self._copy_input(block, end, port)
            buffers[buffer] = port
        return {port: buffer for buffer, port in buffers.items()}

    def _mark(self, block: Block, owner: Node, op: Op, *inputs: Value, **attrs: Any) -> Step:
        node = Node(f"{owner.name}/{op.type}", op, ())
        node.inputs, node.operands, node.attrs = inputs, inputs, attrs
        step = self._add(block, node)
        block.markers.append(block.steps.pop())
        step.reads = self._touch(inputs)
        return step

    def _open(self, owner: Node, graph: ComputeGraph, label: int) -> Block:
        block = Block(graph)
        self._mark(block, owner, LabelSet(), _label_switch_index=label)
        # The loader makes a stream wait for activation when an op with a branch label lists it.
        attrs = {"subgraph_first_active": True, "_switch_branch_node_label": str(label)}
        block.start = self._mark(block, owner, StreamActive(), **attrs)
        return block

    def _add_branches(self, block: Block, node: Node) -> None:
        """switch; for each branch: label, start, body, go to end; end."""
        for port, value in enumerate(node.operands):
            if value.is_mutable or value.const is not None:
                self._copy_input(block, node, port)
        for value in node.outputs:
            self._allocate(block, value)
        step = self._add(block, node)
        selector, *arguments = node.operands
        *labels, end_label = (next(self._labels) for _ in range(len(node.subgraphs) + 1))
        targets = labels[::-1] if isinstance(node.op, If) else labels
        switch = self._mark(block, node, LabelSwitchByIndex(), selector, _label_switch_list=targets)
        step.reads, blocks = switch.reads, []
        for graph, label in zip(node.subgraphs, labels, strict=True):
            blocks.append(branch := self._open(node, graph, label))
            end = self._add_nodes(branch, arguments)
            for port, buffer in self._own_results(branch, end, range(len(end.inputs))).items():
                buffer.merge_into(self.places[node.outputs[port]])
            self._add(branch, end)
            if label != labels[-1]:
                self._mark(branch, node, LabelGotoEx(), _label_switch_index=end_label)
        step.blocks, step.does_work = blocks, True
        step.end = self._mark(blocks[-1], node, LabelSet(), _label_switch_index=end_label).position
        blocks[0].markers.append(block.markers.pop())

    def _add_loop(self, block: Block, node: Node) -> None:
        """label, start, condition, switch; label, start, body, go to condition; end."""
        fixed = invariants(node)
        for port, value in enumerate(node.operands):
            if port not in fixed or value.is_mutable or value.const is not None:
                self._copy_input(block, node, port)
            self.places[node.outputs[port]] = self.places[node.operands[port]]
        step = self._add(block, node)
        test_label, body_label, end_label = (next(self._labels) for _ in range(3))

        test = self._open(node, node.subgraphs[0], test_label)
        end = self._add_nodes(test, node.operands)
        if end.operands[0].const is not None:
            self._copy_input(test, end, 0)
        self._add(test, end).reads = self._touch(end.operands)
        targets = [end_label, body_label]
        self._mark(test, node, LabelSwitchByIndex(), *end.operands, _label_switch_list=targets)

        body = self._open(node, node.subgraphs[1], body_label)
        end = self._add_nodes(body, node.operands)
        changing = [port for port in range(len(node.outputs)) if port not in fixed]
        for port, buffer in self._own_results(body, end, changing).items():
            state = self.places[node.outputs[port]]
            if self._may_overwrite(state.buffer, buffer):
                buffer.merge_into(state)
            else:
                self._copy_input(body, end, port, into=state)
        self._add(body, end)
        self._mark(body, node, LabelGotoEx(), _label_switch_index=test_label)
        step.blocks, step.does_work = (test, body), True
        step.end = self._mark(body, node, LabelSet(), _label_switch_index=end_label).position

    def _may_overwrite(self, state: Buffer, result: Buffer) -> bool:
        """Whether the next state can be computed where the old one is."""
        if state.last != result.first:
            return state.last < result.first
        step = self.steps[result.first]
        in_place = sharing.may_overwrite(step, state, self.places)
        return in_place and self.places[step.node.output].nbytes == result.nbytes
