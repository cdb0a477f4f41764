"""Graph: the nodes that some outputs need."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ge.errors import ArgumentError, ModelError, Status, quote
from ge.frontend.graphs.attributes import brief
from ge.frontend.graphs.nodes import (
    INPUT_TYPES,
    PARAMETER,
    Node,
    Tensor,
    reachable,
    with_subgraphs,
)

Outputs = Mapping[str, Tensor] | Sequence[Tensor] | Tensor


class Graph:
    """Everything that `outputs` and `targets` depend on, in the order in which it was made.

    `targets` run for their effect alone. `inputs` lists the Data tensors in the order that a run
    takes them; without it they follow their `index`, or else the order of making.
    """

    def __init__(
        self,
        outputs: Outputs = (),
        *,
        inputs: Sequence[Tensor] | None = None,
        targets: Sequence[Tensor | Node] = (),
        name: str = "graph",
    ) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"a graph's name must be a string, not {brief(name)}")
        self.name = name
        self.attrs: dict[str, Any] = {}
        results = _tensors(list(outputs.values()) if isinstance(outputs, Mapping) else outputs)
        listed = None if inputs is None else _tensors(inputs)
        self.targets = as_nodes(targets, "targets")
        self.nodes = reachable([*(x.node for x in (*results, *(listed or ()))), *self.targets])
        self.names = _name_nodes(self.nodes)
        self.outputs = _name_outputs(outputs, results, self.names)
        data = [node for node in self.nodes if node.type in INPUT_TYPES]
        self.has_valid_indexes = listed is not None or _has_valid_indexes(data)
        if listed is not None:
            data = self._listed_inputs(listed, data)
        elif self.has_valid_indexes:
            data.sort(key=lambda node: node.attrs["index"] or 0)
        self.inputs = {self.names[node]: node.outputs[0] for node in data}
        self._check(data)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """Read an `.air` file."""
        from ge.frontend.graphs.air import load

        return load(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.air` file. An older file at that path stays whole if this fails."""
        from ge.frontend.graphs.air import save

        save(self, path)

    def variables(self) -> dict[str, Node]:
        """A declaration of each variable: the first that has a value, if any has."""
        found: dict[str, Node] = {}
        for node in (node for node in self.nodes if node.type == "Variable"):
            if node.name not in found or found[node.name].attrs["value"] is None:
                found[node.name] = node
        return found

    def written_variables(self, *, by_broadcasts: bool = True) -> set[str]:
        writers = (node for node in self.names if node.schema.writes or by_broadcasts)
        written = (tensor.storage for node in writers for tensor in node.written)
        return {node.name for node in written if node and node.type == "Variable"}

    def copy(self) -> Self:
        """The same nodes, which never change, as a graph that no session has yet marked."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, attrs={})
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    __copy__ = copy

    def __repr__(self) -> str:
        ends = f"{list(self.inputs)} -> {list(self.outputs)}"
        return f"<ge.Graph {quote(self.name)} {ends}, {len(self.nodes)} nodes>"

    def _listed_inputs(self, listed: list[Tensor], data: list[Node]) -> list[Node]:
        nodes = [tensor.node for tensor in listed]
        for node, count in Counter(nodes).items():
            if node.type not in INPUT_TYPES or count > 1:
                fault = "is listed twice" if node.type in INPUT_TYPES else "is not a Data node"
                raise ArgumentError(f"among the inputs, {node.describe()} {fault}")
        for node in set(data) - set(nodes):
            raise ArgumentError(f"the graph needs {node.describe()}, which inputs does not list")
        return nodes

    def _check(self, data: list[Node]) -> None:
        for name, count in Counter(self.names[node] for node in data).items():
            if count > 1:
                raise ModelError(f"{count} inputs are named {quote(name)}")
        variables: dict[str, Node] = {}
        for node in self.nodes:
            if node.type == PARAMETER:
                raise ModelError(
                    f"a tensor from inside the loop at {node.origin} is used outside it",
                    remedy="return it from the loop's body, and use the loop's output",
                    status=Status.GRAPH_PARAM_INVALID,
                )
            if node.type == "Variable":
                first = variables.setdefault(node.name, node).outputs[0]
                if first.type != node.outputs[0].type:
                    cause = f"it is {node.outputs[0].type}, but {first.type} elsewhere in the graph"
                    raise ModelError(cause, where=node.describe())


def as_nodes(items: Any, what: str) -> tuple[Node, ...]:
    """The nodes behind tensors. An op with several outputs may be given as their tuple."""
    if isinstance(items, Tensor | Node):
        return (items.node if isinstance(items, Tensor) else items,)
    if not isinstance(items, list | tuple):
        raise ArgumentError(f"{what} must be results of ge.op calls, not {brief(items)}")
    return tuple(dict.fromkeys(node for item in items for node in as_nodes(item, what)))


def _tensors(items: Any) -> list[Tensor]:
    tensors = list(items) if isinstance(items, list | tuple) else [items]
    for item in tensors:
        if isinstance(item, Node):
            raise ArgumentError(f"{item.describe()} has no output", remedy="list it in targets")
        if not isinstance(item, Tensor):
            several = isinstance(item, tuple)
            raise ArgumentError(
                f"a graph's inputs and outputs must be tensors, not {brief(item)}",
                remedy="choose one of the op's outputs" if several else "make them with ge.op",
            )
    return tensors


def _has_valid_indexes(data: list[Node]) -> bool:
    indexes = [node.attrs["index"] for node in data]
    unnumbered = all(index is None for index in indexes)
    return unnumbered or sorted(index or 0 for index in indexes) == list(range(len(data)))


def _name_nodes(nodes: list[Node]) -> dict[Node, str]:
    """An unnamed node is called by its type and a count, as in Relu_0."""
    names = {node: node.name for node in with_subgraphs(nodes)}
    taken, counts = set(names.values()), Counter[str]()
    for node, name in names.items():
        while not name or (name in taken and not node.name):
            name = names[node] = f"{node.type}_{counts[node.type]}"
            counts[node.type] += 1
    return names


def _name_outputs(
    outputs: Outputs, results: list[Tensor], names: Mapping[Node, str]
) -> dict[str, Tensor]:
    if isinstance(outputs, Mapping):
        for name in outputs:
            if not isinstance(name, str) or not name:
                raise ArgumentError(f"an output's name must be a string, not {brief(name)}")
        return dict(outputs)
    named: dict[str, Tensor] = {}
    for position, tensor in enumerate(results):
        name = names[tensor.node] + (f":{tensor.port}" if len(tensor.node.outputs) > 1 else "")
        while name in named:
            name += f"#{position}"
        named[name] = tensor
    return named
