"""ComputeGraph: nodes joined by values and control edges.

Values know their users and nodes their control neighbours, and only the methods here edit
either, so a pass never repairs an edge by hand. Names are labels: they may repeat or be empty.
Nodes may be added in any order; `ComputeGraph.nodes` sorts them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import filterfalse
from typing import Any, ClassVar, NamedTuple, Protocol

from ge.errors import ModelError, Status, describe_node
from ge.ir.dims import Dim, Expr, Shape
from ge.ir.types import Array, DType, TensorType

_MAX_MOVES = 6  # of an alias; the limit keeps the removal of a long chain linear


class Operator(Protocol):
    """What the IR needs to know about the operation of a node."""

    type: ClassVar[str]
    mutable: ClassVar[bool]  # its outputs are storage that other nodes may write
    closes_cycle: ClassVar[bool]  # its outputs are back edges, which do not order nodes
    rearranges: ClassVar[bool]  # it only reshapes or transposes its input

    @property
    def pure(self) -> bool:
        """Whether it may be merged with its twin, or dropped when unused."""


class Use(NamedTuple):
    node: Node
    port: int


_use = partial(tuple.__new__, Use)  # from a pair, in half the time of `Use(node, port)`


class Guard(NamedTuple):
    """Why an expression must not be negative at run time."""

    where: str
    cause: str


class Alias(NamedTuple):
    """A further tensor of the source: the value that holds this, after these operators."""

    name: str
    moves: tuple[Operator, ...] = ()


class Value:
    """One output of a node."""

    __slots__ = ("aliases", "known", "name", "port", "producer", "type", "uses")

    def __init__(self, producer: Node, port: int, type: TensorType) -> None:
        self.producer, self.port, self.type = producer, port, type
        self.name = ""
        self.aliases: list[Alias] | None = None
        self.uses: dict[Use, None] = {}  # an ordered set
        # The elements, where the compiler knows them. An object array holds symbolic dims.
        self.known: Array | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def const(self) -> Array | None:
        """The elements, if they are the same in every run."""
        return None if self.known is None or self.known.dtype.hasobject else self.known

    @property
    def is_mutable(self) -> bool:
        return self.producer.op.mutable

    def add_name(self, name: str) -> None:
        if not self.name:
            self.name = name
        elif name and name != self.name:
            self.add_aliases([Alias(name)])

    def add_aliases(self, aliases: list[Alias]) -> None:
        """The value may keep the list itself."""
        if self.aliases:
            self.aliases += aliases
        else:
            self.aliases = aliases

    def __repr__(self) -> str:
        return f"<{self.producer.name}:{self.port} {self.type}>"


class Node:
    __slots__ = (
        "attrs",
        "control_inputs",
        "control_outputs",
        "inputs",
        "name",
        "op",
        "operands",
        "outputs",
        "sources",
        "subgraphs",
    )

    def __init__(self, name: str, op: Operator, types: Sequence[TensorType]) -> None:
        self.name, self.op = name, op
        self.inputs: Sequence[Value | None] = ()  # None is an unconnected optional port
        self.operands: Sequence[Value] = ()  # the connected inputs
        self.outputs: tuple[Value, ...] = (
            (Value(self, 0, types[0]),)
            if len(types) == 1
            else tuple(Value(self, port, type) for port, type in enumerate(types))
        )
        self.control_inputs: tuple[Node, ...] = ()
        self.control_outputs: tuple[Node, ...] = ()
        self.subgraphs: tuple[ComputeGraph, ...] = ()  # they reach outer values through `inputs`
        self.attrs: dict[str, Any] = {}  # GE attributes that are not the operator's own
        self.sources: tuple[str, ...] = (name,)  # the user's nodes that this one stands for

    @property
    def output(self) -> Value:
        (value,) = self.outputs
        return value

    @property
    def has_control_edges(self) -> bool:
        return bool(self.control_inputs or self.control_outputs)

    @property
    def is_used(self) -> bool:
        for value in self.outputs:  # noqa: SIM110 (`any` takes three times as long)
            if value.uses:
                return True
        return False

    def predecessors(self) -> list[Node]:
        """The nodes that must run before this one."""
        found = [v.producer for v in self.operands if not v.producer.op.closes_cycle]
        found += self.control_inputs
        return found

    def __str__(self) -> str:
        return describe_node(self.name, self.op.type)

    def __repr__(self) -> str:
        return f"<{self}>"


def _connect(node: Node, inputs: list[Any]) -> None:
    """Mostly both lists are one, so that an edit takes constant time on the widest node."""
    node.inputs = inputs
    node.operands = [*filter(None, inputs)] if None in inputs else inputs


def _keep_names(move: Node) -> None:
    """A rearranged tensor outlives its node, since the node's input still has the elements."""
    (value,), source = move.outputs, move.operands[0]
    if source.known is None and (value.name or value.aliases):
        names = [Alias(value.name), *(value.aliases or ())]
        source.add_aliases(
            [Alias(name, (move.op, *ops)) for name, ops in names if name and len(ops) < _MAX_MOVES]
        )


class ComputeGraph:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self.guards: dict[Expr, Guard] = {}
        # Each named tensor of the source, removed or not, with its node. None for a constant.
        self.source_tensors: dict[str, str | None] = {}
        self.given_bytes = self.folded_bytes = 0  # of its constants so far, removed or not
        self._nodes: dict[Node, None] = {}
        self._sorted = True
        self._classes: set[type[Operator]] = set()  # of all the operators that it has ever held

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def nodes(self) -> list[Node]:
        """A topological order that keeps the order of insertion where it can.

        A node that was added late goes just before its first user. The list is a copy, so the
        graph may be edited while it is walked.
        """
        if not self._sorted:
            self._nodes, self._sorted = self._sort(), True
        return list(self._nodes)

    def nodes_of(self, *classes: type[Operator]) -> list[Node]:
        """As `nodes`, for operators of these classes. It costs nothing if there never were any."""
        found = {cls for cls in self._classes if issubclass(cls, classes)}
        return [node for node in self.nodes() if type(node.op) in found] if found else []

    def add(
        self, name: str, op: Operator, inputs: Sequence[Value | None], types: Sequence[TensorType]
    ) -> Node:
        node = Node(name, op, types)
        if inputs:
            _connect(node, list(inputs))
            for port, value in enumerate(inputs):
                if value is not None:
                    value.uses[_use((node, port))] = None
        self._nodes[node] = None
        self._classes.add(type(op))
        return node

    def set_op(self, node: Node, op: Operator) -> None:
        node.op = op
        self._classes.add(type(op))

    def restate(self, node: Node, op: Operator, port_count: int) -> None:
        """Give a node an operator that computes the same, and may have more optional ports.

        It then takes the place in the order that a new node would.
        """
        self.set_op(node, op)
        _connect(node, [*node.inputs, *[None] * (port_count - len(node.inputs))])
        self._nodes[node], self._sorted = self._nodes.pop(node), False

    def add_guard(self, natural: Dim, where: str, cause: str) -> None:
        assert isinstance(natural, Expr), "a constant condition is decided at compile time"
        self.guards.setdefault(natural, Guard(where, cause))

    def set_input(self, node: Node, port: int, value: Value) -> None:
        if (old := node.inputs[port]) is not None:
            del old.uses[_use((node, port))]
        assert isinstance(node.inputs, list)
        node.inputs[port] = value
        if node.operands is not node.inputs:
            _connect(node, node.inputs)
        value.uses[_use((node, port))] = None
        self._sorted = False

    def add_control_edge(self, before: Node, after: Node) -> None:
        if before not in after.control_inputs:
            after.control_inputs += (before,)
            before.control_outputs += (after,)
            self._sorted = False

    def remove_control_edge(self, before: Node, after: Node) -> None:
        after.control_inputs = tuple(n for n in after.control_inputs if n is not before)
        before.control_outputs = tuple(n for n in before.control_outputs if n is not after)

    def replace_uses(self, old: Value, new: Value) -> None:
        for node, port in list(old.uses):
            self.set_input(node, port, new)
        if old.name:
            new.add_name(old.name)
        if old.aliases:
            aliases, old.aliases = old.aliases, None
            new.add_aliases(aliases)

    def isolate(self, node: Node) -> None:
        """Cut the edges that lead into a node, so that a cycle through it can be removed."""
        for port, value in enumerate(node.inputs):
            if value is not None:
                del value.uses[_use((node, port))]
        for before in node.control_inputs:
            before.control_outputs = tuple(n for n in before.control_outputs if n is not node)
        node.inputs = node.operands = node.control_inputs = ()

    def remove(self, node: Node) -> None:
        """Remove a node whose outputs are unused. The order that it imposed stays.

        The node lets go of its outputs, so that both are freed at once, not by the collector.
        """
        assert not node.is_used, f"{node} is still in use"
        if node.op.rearranges and node.operands:
            _keep_names(node)
        for after in node.control_outputs:
            after.control_inputs = tuple(n for n in after.control_inputs if n is not node)
            for before in node.predecessors():
                self.add_control_edge(before, after)
        self.isolate(node)
        node.outputs = ()
        del self._nodes[node]

    def prune(self, node: Node) -> list[Node]:
        """Remove a node if nothing needs it, and then whatever only it needed."""
        removed, pending = [], [node]
        while pending:
            node = pending.pop()
            if not (node.is_used or node.control_outputs) and node in self._nodes and node.op.pure:
                pending += node.predecessors()
                self.remove(node)
                removed.append(node)
        return removed

    def clear(self) -> None:
        """Take the graph apart. Its constants are then freed at once, not by the collector."""
        for node in self._nodes:
            for subgraph in node.subgraphs:
                subgraph.clear()
            for value in node.outputs:
                value.uses.clear()
            node.inputs = node.operands = node.outputs = ()
            node.control_inputs = node.control_outputs = ()
        self._nodes = {}

    def verify(self) -> None:
        """Assert that the two ends of every edge agree, and that only back edges form cycles."""
        for node in self._sort():
            assert type(node.op) in self._classes, f"{node} got its operator without set_op"
            for port, value in enumerate(node.inputs):
                assert value is None or value.producer in self, f"{node} reads a removed node"
                assert value is None or Use(node, port) in value.uses, f"{node} is not a user"
            for value in node.outputs:
                for user, port in value.uses:
                    assert user in self, f"{node} has a removed user"
                    assert user.inputs[port] is value, f"{node} has a stale user"
            assert all(node in before.control_outputs for before in node.control_inputs)
            assert all(node in after.control_inputs for after in node.control_outputs)

    def _sort(self) -> dict[Node, None]:
        done: dict[Node, None] = {}
        for root in self._nodes:
            if root in done:
                continue
            for value in root.operands:
                if value.producer not in done:
                    break
            else:
                if not root.control_inputs:
                    done[root] = None
                    continue
            # An explicit stack, since graphs are deeper than Python's recursion limit.
            stack, path = [root], {root: iter(root.predecessors())}
            while stack:
                before = next(filterfalse(done.__contains__, path[node := stack[-1]]), None)
                if before is None:
                    done[stack.pop()] = None
                    del path[node]
                elif before in path:
                    raise ModelError(
                        "it depends on its own result",
                        where=str(node),
                        status=Status.GE_GRAPH_TOPO_SORT_FAILED,
                    )
                else:
                    stack.append(before)
                    path[before] = iter(before.predecessors())
        return done
