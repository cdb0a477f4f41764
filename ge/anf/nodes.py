"""The nodes of A-normal form, and the graphs that make them. Nodes compare by identity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ge.anf.abstracts import Abstract, AbstractMonad, AbstractNone, AbstractTensor
from ge.anf.errors import as_integer, expect, items_of
from ge.anf.kernels import DEFAULT_FORMAT, KernelBuildInfo, KernelInfo
from ge.errors import describe_node, quote


class Primitive:
    """An operator with its attributes. Nodes that share the object share the attributes."""

    def __init__(self, name: str, /, **attrs: Any) -> None:
        self.name = expect(name, str)
        self.attrs = attrs

    def __repr__(self) -> str:
        return f"Primitive({quote(self.name)})"


class Monad:
    """The value that starts a chain of side effects."""

    def __repr__(self) -> str:
        return "Monad()"


class AnfNode:
    def __init__(self, name: str = "") -> None:
        self.name = expect(name, str)
        self.abstract: Abstract | None = None
        self.kernel_info: KernelInfo | None = None

    def debug_string(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<{self}>"


class KernelWithIndex(NamedTuple):
    node: AnfNode
    output_index: int


class ValueNode(AnfNode):
    """A constant: a scalar, an array, a tuple, None, a Monad, a Primitive or a graph."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = value
        self.abstract = AbstractMonad() if isinstance(value, Monad) else None

    def __str__(self) -> str:
        if isinstance(self.value, np.ndarray):
            return f"value {self.value.dtype}{list(self.value.shape)}"
        return f"value {self.value!r}"


class Parameter(AnfNode):
    """An input of a graph or, with a default value, a weight."""

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        self._default: Any = None

    @property
    def default(self) -> Any:
        return self._default

    @default.setter
    def default(self, value: Any) -> None:
        self._default = value
        if self.kernel_info:
            self.kernel_info.is_feature_map = value is None

    def __str__(self) -> str:
        return f"parameter {quote(self.name)}"


class CNode(AnfNode):
    """An application. Input 0 is the callee, and the rest are its operands."""

    def __init__(self, inputs: Sequence[Any], name: str = "") -> None:
        super().__init__(name)
        callee, *operands = items_of(inputs, "the inputs") or (None,)
        if isinstance(callee, Primitive | FuncGraph):
            callee = ValueNode(callee)
        self._inputs = tuple(expect(node, AnfNode) for node in (callee, *operands))

    @property
    def inputs(self) -> tuple[AnfNode, ...]:
        """Fixed at creation, so no graph has a cycle."""
        return self._inputs

    @property
    def callee(self) -> Primitive | FuncGraph | None:
        """None if another node computes it."""
        first = self._inputs[0]
        value = first.value if isinstance(first, ValueNode) else None
        return value if isinstance(value, Primitive | FuncGraph) else None

    @property
    def operands(self) -> tuple[AnfNode, ...]:
        return self._inputs[1:]

    def debug_string(self) -> str:
        return f"{self} of {', '.join(map(str, self.operands)) or 'nothing'}"

    def __str__(self) -> str:
        return describe_node(self.name, self.callee.name if self.callee else "call")


class FuncGraph:
    def __init__(self, name: str = "graph") -> None:
        self.name = expect(name, str)
        self.attrs: dict[str, Any] = {}
        self.parameters: list[Parameter] = []
        self.output: AnfNode | None = None
        self._cnode_count = 0

    def add_parameter(
        self, name: str = "", *, abstract: Abstract | None = None, default: Any = None
    ) -> Parameter:
        parameter = Parameter(name or f"input_{len(self.parameters)}")
        parameter.default = default
        if abstract is not None:
            parameter.abstract = expect(abstract, Abstract)
        elif isinstance(default, np.ndarray | np.generic):
            parameter.abstract = AbstractTensor(default.dtype, default.shape)
        self.parameters.append(parameter)
        return parameter

    def new_cnode(
        self, inputs: Sequence[Any], name: str = "", *, abstract: Abstract | None = None
    ) -> CNode:
        """A Primitive or a graph may stand for the ValueNode that would hold it."""
        node = CNode(inputs, name)
        node.name = name or f"{node.callee.name if node.callee else 'call'}_{self._cnode_count}"
        node.abstract = None if abstract is None else expect(abstract, Abstract)
        self._cnode_count += 1
        return node

    def __repr__(self) -> str:
        return f"{type(self).__name__}({quote(self.name)})"


class KernelGraph(FuncGraph):
    """A graph whose nodes carry a back end's decisions."""

    def __init__(self, name: str = "kernel_graph", graph_id: int = 0) -> None:
        super().__init__(name)
        self.graph_id = as_integer(graph_id, "a graph id")

    def new_parameter(
        self, name: str = "", *, abstract: Abstract | None = None, default: Any = None
    ) -> Parameter:
        parameter = self.add_parameter(name, abstract=abstract, default=default)
        self._adopt(parameter, default is None, KernelBuildInfo(outputs_format=(DEFAULT_FORMAT,)))
        return parameter

    def new_cnode(
        self, inputs: Sequence[Any], name: str = "", *, abstract: Abstract | None = None
    ) -> CNode:
        node = super().new_cnode(inputs, name, abstract=abstract)
        fed = any(x.kernel_info and x.kernel_info.is_feature_map for x in node.operands)
        self._adopt(node, fed or not node.operands)
        return node

    def _adopt(
        self, node: AnfNode, is_feature_map: bool, build_info: KernelBuildInfo | None = None
    ) -> None:
        node.abstract = node.abstract or AbstractNone()
        node.kernel_info = KernelInfo(
            select_kernel_build_info=build_info,
            graph_id=self.graph_id,
            is_feature_map=is_feature_map,
        )


def primitive_name(node: AnfNode) -> str:
    """Empty for anything but the application of a Primitive."""
    callee = node.callee if isinstance(node, CNode) else None
    return callee.name if isinstance(callee, Primitive) else ""


def in_dependency_order(output: AnfNode) -> list[AnfNode]:
    """The nodes that an output needs, each after its operands. Graphs may be very deep."""
    seen: set[AnfNode] = set()
    order, pending = [], [(output, False)]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            operands = node.operands if isinstance(node, CNode) else ()
            pending += [(node, True), *((x, False) for x in reversed(operands))]
    return order
