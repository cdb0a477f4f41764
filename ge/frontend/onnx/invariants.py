"""Finds what is the same in every turn of a loop.

Exporters from TensorFlow and Paddle pass weights as state, and leave products of them in the body.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import cast

from ge.frontend.onnx.converter import OnnxBuilder
from ge.ir.dims import Dim, Expr
from ge.ir.graph import Node, Value
from ge.ir.types import is_half
from ge.ops.base import Op
from ge.ops.checks import Checks
from ge.ops.elementwise import Add, Elementwise
from ge.ops.movement import ConcatD, Reshape, StridedSliceD, TransposeD
from ge.ops.products import BatchMatMulV2
from ge.ops.windows import Conv2D

_COSTLY = BatchMatMulV2, Conv2D
_CANNOT_FAIL = *_COSTLY, ConcatD, Elementwise, Reshape, StridedSliceD, TransposeD


def is_unchanged(after: Value, before: Value) -> bool:
    """Paddle writes an assignment as a sum with 0, at a higher rank."""
    if after.type != before.type:
        return False
    while after is not before:
        op, operands = after.producer.op, after.producer.operands
        assigns = isinstance(op, Add) and after.rank > before.rank and _is_zero(operands[1])
        if not (assigns or isinstance(op, Reshape)):
            return False
        after = operands[0]
    return True


def _is_zero(x: Value) -> bool:
    return x.const is not None and x.const.size == 1 and not x.const.any()


def hoist_products(
    b: OnnxBuilder, body: OnnxBuilder, results: Container[Value], is_inner: Callable[[Dim], bool]
) -> None:
    """Compute those that read only outer values once, before the loop."""
    outer = body.outer_values()
    fixed: dict[Value, Node] = {}  # in the order of the graph
    for node in body.graph.nodes():
        operands = (x in outer or x in fixed or x.const is not None for x in node.operands)
        if all(operands) and _may_move(node, is_inner):
            fixed[node.output] = node
    products = [y for y, node in fixed.items() if isinstance(node.op, _COSTLY) and y not in results]
    needed = set(products)
    for y, node in reversed(fixed.items()):
        if y in needed:
            needed.update(node.operands)

    def outside(x: Value) -> Value:
        return b.adopt(outer[x]) if x in outer else b.const(x.const)

    name = b.name
    for y, node in fixed.items():
        if y in needed:
            assert isinstance(node.op, Op)
            b.name = node.name
            outer[y] = b(node.op, *(x and outside(x) for x in node.inputs))
            outer[y].add_name(y.name)
    b.name = name
    for y in products:
        body.graph.replace_uses(y, body.adopt(outer[y]))


def _may_move(node: Node, is_inner: Callable[[Dim], bool]) -> bool:
    """It must not fail a loop of no turns, nor take 16-bit weights out of their network."""
    if not isinstance(node.op, _CANNOT_FAIL) or any(is_half(x.dtype) for x in node.operands):
        return False
    op, check = cast(Op, node.op), Checks()
    op.infer(check, *(x and x.type for x in node.inputs))
    lists = (values for values in op.attrs.values() if isinstance(values, tuple))
    return not check.guards and not any(
        isinstance(dim, Expr) and is_inner(dim) for values in lists for dim in values
    )
