"""Queries about what a node is, and which kernels really produce its values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

from ge.anf.abstracts import Abstract, AbstractMonad, AbstractNone, AbstractTuple
from ge.anf.errors import AnfError, as_integer, entry, expect
from ge.anf.nodes import (
    AnfNode,
    CNode,
    KernelWithIndex,
    Parameter,
    Primitive,
    ValueNode,
    primitive_name,
)

SUMMARIES = ("ImageSummary", "ScalarSummary", "TensorSummary", "HistogramSummary")
_VIRTUAL = frozenset(
    (
        *("MakeTuple", "TupleGetItem", "Depend", "Load", "UpdateState", "Return", "Partial"),
        *("StateSetItem", "DynamicLossScale", *SUMMARIES),
    )
)
_FORWARDED_OPERAND = {"Depend": 0, "Load": 0, "UpdateState": 1}

Tree: TypeAlias = "KernelWithIndex | list[Tree]"


def operand(node: AnfNode, index: int) -> AnfNode:
    return entry(expect(node, CNode).operands, index, "operand", node)


def item_index(node: AnfNode) -> int:
    """The constant position that a TupleGetItem takes."""
    return as_integer(expect(operand(node, 1), ValueNode).value, f"the index of {node}")


def _resolve(node: AnfNode, path: list[int]) -> AnfNode:
    """Look through virtual nodes. `path` holds the items still to take, the next one last."""
    while True:
        name = primitive_name(node)
        if name in _FORWARDED_OPERAND:
            node = operand(node, _FORWARDED_OPERAND[name])
        elif name == "TupleGetItem":
            path.append(item_index(node))
            node = operand(node, 0)
        elif name == "MakeTuple" and path:
            node = operand(node, path.pop())
        else:
            return node


def visit_kernel(node: AnfNode, index: int = 0) -> KernelWithIndex:
    """The real producer of output `index` of a node."""
    name = primitive_name(expect(node, AnfNode))
    index = as_integer(index, "an index")
    path = [] if name in (*_FORWARDED_OPERAND, "TupleGetItem") else [index]
    while primitive_name(node := _resolve(node, path)) == "MakeTuple":
        path.append(0)
    return KernelWithIndex(node, path[-1] if path and isinstance(node, CNode) else 0)


def get_prev_node_output(node: AnfNode, index: int) -> KernelWithIndex:
    """The producer of an operand. An operand that is a whole MakeTuple stays one."""
    path: list[int] = []
    producer = _resolve(operand(node, index), path)
    return KernelWithIndex(producer, path[-1] if path else 0)


def get_all_output_with_index(node: AnfNode) -> list[KernelWithIndex]:
    """The leaves of a node's value, left to right."""
    leaves: list[KernelWithIndex] = []
    repeats: dict[AnfNode, Iterator[int]] = {}
    pending = [expect(node, AnfNode)]
    while pending:
        path: list[int] = []
        node = _resolve(pending.pop(), path)
        if primitive_name(node) == "MakeTuple":
            pending += reversed(expect(node, CNode).operands)
            continue
        try:
            if isinstance(node, ValueNode) and not path:
                numbers = repeats.setdefault(node, itertools.count())
                leaves += _flat(_value_tree(node, node.value, numbers))
            else:
                leaves += _flat(_item(node, path))
        except RecursionError:
            raise AnfError("an output's tuples nest too deeply") from None
    return leaves


def _item(node: AnfNode, path: list[int]) -> Tree:
    if isinstance(node, ValueNode):
        tree = _value_tree(node, node.value, itertools.count())
    elif isinstance(node.abstract, AbstractTuple):
        tree = _abstract_tree(node, node.abstract, itertools.count())
    else:  # nothing says how many outputs it has, so an item is taken on trust
        return KernelWithIndex(node, path[-1] if path else 0)
    for index in reversed(path):
        tree = entry(tree if isinstance(tree, list) else [], index, "item", node)
    return tree


def _value_tree(node: AnfNode, value: Any, numbers: Iterator[int]) -> Tree:
    if isinstance(value, tuple | list):
        return [_value_tree(node, item, numbers) for item in value]
    return [] if value is None else KernelWithIndex(node, next(numbers))


def _abstract_tree(node: AnfNode, abstract: Abstract, numbers: Iterator[int]) -> Tree:
    if isinstance(abstract, AbstractTuple):
        return [_abstract_tree(node, element, numbers) for element in abstract.elements]
    return KernelWithIndex(node, next(numbers))


def _flat(tree: Tree) -> list[KernelWithIndex]:
    return [leaf for item in tree for leaf in _flat(item)] if isinstance(tree, list) else [tree]


def get_input_tensor_num(node: AnfNode) -> int:
    operands = list(expect(node, CNode).operands)
    while operands and is_real_kernel(node) and _is_monad(operands[-1]):
        operands.pop()
    return len(operands)


def _is_monad(node: AnfNode) -> bool:
    return isinstance(node.abstract, AbstractMonad) or primitive_name(node) == "UpdateState"


def get_output_tensor_num(node: AnfNode) -> int:
    """A tuple counts as one output until a build info lists the types of its elements."""
    abstract = expect(node, AnfNode).abstract
    if abstract is None or isinstance(abstract, AbstractNone):
        return 0
    info = node.kernel_info.select_kernel_build_info if node.kernel_info else None
    return len(info.outputs_device_type) if info and isinstance(abstract, AbstractTuple) else 1


def is_real_kernel(node: AnfNode) -> bool:
    return primitive_name(expect(node, AnfNode)) not in _VIRTUAL


def is_real_cnode_kernel(node: AnfNode) -> bool:
    real = is_real_kernel(node) or primitive_name(node) == "Return"
    return real and isinstance(node, CNode)


def is_parameter_weight(node: AnfNode) -> bool:
    return expect(node, Parameter).default is not None


def get_cnode_primitive(node: AnfNode) -> Primitive | None:
    callee = expect(node, CNode).callee
    return callee if isinstance(callee, Primitive) else None


def get_cnode_name(node: AnfNode) -> str:
    callee = expect(node, CNode).callee
    return callee.name if callee else ""


def get_node_debug_string(node: AnfNode) -> str:
    return expect(node, AnfNode).debug_string()
