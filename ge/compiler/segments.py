"""Splits a graph at its host operators, into segments and the host program that calls them.

Host operators run at even times and segments at odd ones. A node takes the earliest time
that its inputs and its symbols allow, which gives the fewest segments.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from ge.compiler import collectives
from ge.compiler.sizes import Sizes
from ge.compiler.weights import Weights, share_weights
from ge.dtypes import from_numpy
from ge.engines.base import Operand
from ge.ir import dims
from ge.ir.dims import Expr
from ge.ir.graph import ComputeGraph, Node, Value
from ge.ir.types import TensorType
from ge.model.descs import (
    CONTAINER,
    NO_STREAM,
    UNKNOWN_DIM,
    UNKNOWN_RANK,
    Edge,
    GraphDesc,
    OpDesc,
    TensorDesc,
)
from ge.model.ge_model import HOST_PROGRAM, IN_SUBGRAPHS, GeModel
from ge.ops.base import Op
from ge.ops.builder import Builder
from ge.ops.control import net_output, parameters
from ge.ops.host import DimOf, HostIf, HostOp, carrier_type
from ge.ops.movement import TransposeD
from ge.ops.sequences import element_dtype, has_rank, is_sequence, kind_of
from ge.ops.structure import Const, Data, DimValues, NetOutput
from ge.passes.dataflow import structure_control_flow
from ge.passes.surgery import copy_nodes, is_literal, outer_values

Compile = Callable[[ComputeGraph], GeModel]


def compile_in_segments(graph: ComputeGraph, compile_segment: Compile) -> GeModel:
    communicates = collectives.give_turns(graph)
    structure_control_flow(graph)  # first, so that no cut runs through a branch or a frame
    if communicates:
        collectives.keep_turns(graph)
    program = _Program(graph, compile_segment)
    _Splitter(program, graph, graph.name).run()
    host = GeModel(graph.name, program.graphs, [], program.weights.pack(), program.sizes.program)
    host.attrs[HOST_PROGRAM] = True
    return join(host, program.segments)


def join(host: GeModel, segments: list[GeModel]) -> GeModel:
    """One model of a host program and its segments, which then share their weights."""
    host.segments = segments
    share_weights([host, *segments])
    return host


class _Symbols:
    """The symbols that a node needs from outside itself."""

    def __init__(self) -> None:
        self._found: dict[Node | Expr, frozenset[str]] = {}

    def of(self, item: Any) -> frozenset[str]:
        """For a node, a subgraph, a dim, or any attribute or collection that may hold those."""
        match item:
            case Node() | Expr():
                if item not in self._found:
                    self._found[item] = self._search(item)
                return self._found[item]
            case ComputeGraph():
                nodes = item.nodes()
                given = (name for node in nodes for name in _defined_by(node))
                return self.of([*nodes, *item.guards]).difference(given)
            case Op():
                return self.of([*item.attrs.values()])
            case tuple() | list():
                return frozenset().union(*map(self.of, item))
        return frozenset()

    def _search(self, item: Node | Expr) -> frozenset[str]:
        if isinstance(item, Node):
            shapes = [value.shape for value in (*item.operands, *item.outputs)]
            return self.of([item.op, *shapes, *item.subgraphs]).difference(_defined_by(item))
        return frozenset(dims.symbols_in(item))


def _defined_by(node: Node) -> list[str]:
    if isinstance(node.op, Data):
        return [] if is_sequence(node.output.type) else _plain(node.output.shape)
    return _plain(node.op.fresh) if isinstance(node.op, HostOp) else []


def _plain(shape: Iterable[dims.Dim]) -> list[str]:
    """The names of the dims that are a symbol and nothing more."""
    atoms = (dim.atom for dim in shape if isinstance(dim, Expr))
    return [atom.name for atom in atoms if atom and atom.kind is dims.Kind.SYMBOL]


class _Program:
    """What the graphs of one host program share."""

    def __init__(self, root: ComputeGraph, compile_segment: Compile) -> None:
        self.name, self.compile_segment = root.name, compile_segment
        self.graphs: list[GraphDesc] = []
        self.segments: list[GeModel] = []
        self.weights, self.sizes, self.symbols = Weights(), Sizes([]), _Symbols()
        self.ids = count()
        self._input_dims = {dim for value in parameters(root).values() for dim in value.shape}

    def describe(self, type: TensorType, name: str = "") -> TensorDesc:
        """The host reads sizes from its arrays, so it keeps only the inputs' own symbols."""
        shape = (
            self.sizes.of(dim) if isinstance(dim, int) or dim in self._input_dims else UNKNOWN_DIM
            for dim in type.shape
        )
        attrs = {CONTAINER: kind_of(type).value} if is_sequence(type) else {}
        known = tuple(shape) if has_rank(type) else UNKNOWN_RANK
        return TensorDesc(from_numpy(element_dtype(type)), known, name=name, attrs=attrs)


class _Splitter:
    """Writes one graph of the host program."""

    def __init__(self, program: _Program, graph: ComputeGraph, name: str) -> None:
        self._program, self._graph, self._needs = program, graph, program.symbols.of
        self._desc = GraphDesc(name)
        self._definers: dict[str, Node] = {}
        for node in sorted(graph.nodes(), key=lambda node: IN_SUBGRAPHS in node.attrs):
            for symbol in _defined_by(node):
                self._definers.setdefault(symbol, node)
        self._times = self._timed(self._live_nodes())
        self._ports: dict[Value | str, tuple[OpDesc, int]] = {}  # of values and symbols' carriers

    def run(self) -> None:
        self._program.graphs.append(self._desc)
        stages: dict[int, list[Node]] = defaultdict(list)
        for node, time in self._times.items():
            if not isinstance(node.op, Const | DimValues | NetOutput) or self._leaves(node):
                stages[time].append(node)
        guards: dict[int, list[Expr]] = defaultdict(list)
        for guard in self._graph.guards:
            ready = max(self._times[self._definers[name]] for name in self._needs(guard)) + 1
            later = (time for time in stages if time % 2 and time >= ready)
            guards[min(later, default=ready)].append(guard)
        for time in sorted({*stages, *guards}):
            if time % 2:
                self._add_segment(stages[time], guards[time])
            else:
                for node in stages[time]:
                    self._add_host_node(node)
        self._add_host_node(net_output(self._graph))

    def _before(self, node: Node) -> list[Node]:
        return [*node.predecessors(), *(self._definers[name] for name in self._needs(node))]

    def _live_nodes(self) -> list[Node]:
        """Inputs first, since a subgraph may get one after a node that needs its symbol."""
        nodes = sorted(self._graph.nodes(), key=lambda node: not isinstance(node.op, Data))
        live = {self._definers[name] for name in self._needs([*self._graph.guards])}
        for node in reversed(nodes):
            if node in live or not node.op.pure:
                live.update([node, *self._before(node)])
        return [node for node in nodes if node in live]

    def _timed(self, nodes: Sequence[Node]) -> dict[Node, int]:
        times: dict[Node, int] = {}
        for node in nodes:
            if isinstance(node.op, Data | Const):
                times[node] = 0
                continue
            ready = max((times[before] for before in self._before(node)), default=0)
            on_host = isinstance(node.op, HostOp | NetOutput)
            times[node] = ready + ready % 2 if on_host else ready | 1
        for node in nodes:  # a transpose that would start a segment may cancel in that of its users
            if isinstance(node.op, TransposeD) and not node.control_outputs:
                users = [times[user] for user, _ in node.output.uses if user in times]
                if users and min(users) % 2 and times[node.operands[0].producer] < times[node]:
                    times[node] = min(users)
        return times

    def _users(self, value: Value) -> list[Node]:
        return [user for user, _ in value.uses if user in self._times]

    def _leaves(self, node: Node) -> bool:
        """Whether the host reads a result of this node."""
        users = (user for value in node.outputs for user in self._users(value))
        return any(isinstance(user.op, HostOp | NetOutput) for user in users)

    def _is_result(self, value: Value) -> bool:
        if is_literal(value):  # every other segment makes its own
            return self._leaves(value.producer)
        time = self._times[value.producer]
        return any(self._times[user] != time for user in self._users(value))

    def _add_segment(self, nodes: list[Node], guards: list[Expr]) -> None:
        inputs = outer_values(nodes, ())
        results = [value for node in nodes for value in node.outputs if self._is_result(value)]
        literals = [x.producer for node in nodes for x in node.operands if is_literal(x)]
        symbols = self._needs([*nodes, *guards, *literals])
        carried = sorted(symbols.difference(*(_plain(value.shape) for value in inputs)))

        name = f"{self._program.name}/segment_{len(self._program.segments)}"
        b = Builder(ComputeGraph(name))
        values = {x: b.data(f"{i}:{x.name}", i, x.type) for i, x in enumerate(inputs)}
        _add_carriers(b, carried, len(inputs))
        copy_nodes(b.graph, dict.fromkeys([*literals, *nodes]), values)
        names = tuple(f"{i}:{value.name}" for i, value in enumerate(results))
        b.name = name
        b.node(NetOutput(names=names), [values[value] for value in results])
        # Conditions that an earlier segment has checked are repeated, so that each stands alone.
        conditions = self._graph.guards.items()
        b.graph.guards = {guard: why for guard, why in conditions if self._needs(guard) <= symbols}

        op = OpDesc(name, "Segment", attrs={"index": len(self._program.segments)})
        self._program.segments.append(self._program.compile_segment(b.graph))
        b.graph.clear()
        self._append(op, [*inputs, *carried], results)

    def _add_host_node(self, node: Node) -> None:
        assert isinstance(node.op, Op)
        op = OpDesc(node.name, node.op.type, attrs=node.op.to_stored())
        if isinstance(node.op, Const):
            op.attrs["value"] = self._program.weights.add(Operand(node.output))
        if IN_SUBGRAPHS in node.attrs:
            op.attrs[IN_SUBGRAPHS] = True
        op.absent_inputs = [port for port, value in enumerate(node.inputs) if value is None]
        carried = sorted(self._needs(node.subgraphs))
        self._append(op, [*node.operands, *carried], node.outputs)
        if isinstance(node.op, NetOutput):
            named = zip(op.input_descs, node.op.names, strict=True)
            op.input_descs = [replace(desc, name=name) for desc, name in named]
        for subgraph in node.subgraphs:
            _add_carriers(
                Builder(subgraph), carried, len(node.inputs) - isinstance(node.op, HostIf)
            )
            op.subgraph_names.append(f"{self._program.name}/host_{len(self._program.graphs)}")
            _Splitter(self._program, subgraph, op.subgraph_names[-1]).run()
            subgraph.clear()

    def _append(self, op: OpDesc, inputs: Sequence[Value | str], outputs: Sequence[Value]) -> None:
        for producer, port in map(self._port, inputs):
            op.inputs.append(Edge(producer.id, port))
            op.input_descs.append(producer.output_descs[port])
        for port, value in enumerate(outputs):
            name = value.producer.name if isinstance(value.producer.op, Data) else value.name
            op.output_descs.append(self._program.describe(value.type, name))
            self._ports[value] = op, port
        op.id, op.stream_id = next(self._program.ids), NO_STREAM
        self._desc.ops.append(op)

    def _port(self, wanted: Value | str) -> tuple[OpDesc, int]:
        """Where a value comes from, or the carrier of a symbol."""
        if isinstance(wanted, str) and wanted not in self._ports:
            dim = dims.symbol(wanted)
            value = next(x for x in self._definers[wanted].outputs if dim in x.shape)
            if value.type == carrier_type(dim):
                return self._ports[value]
            op = OpDesc(wanted, DimOf.type, attrs={"axis": value.shape.index(dim)})
            self._append(op, [value], ())
            op.output_descs.append(self._program.describe(carrier_type(dim)))
            self._ports[wanted] = op, 0
        return self._ports[wanted]


def _add_carriers(b: Builder, symbols: Sequence[str], first: int) -> None:
    for index, name in enumerate(symbols, first):
        b.data(f"{index}:{name}", index, carrier_type(dims.symbol(name)))
