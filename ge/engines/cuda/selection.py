"""What runs as a CUDA kernel, and roughly for how long. The rest runs on the host, as AI_CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ge import cuda
from ge.cuda.weights import layout_name
from ge.engines.base import Choice, Lanes, Launch, Operand, Reference, View, select_custom
from ge.engines.layouts import find_layout
from ge.ir.dims import Expr
from ge.ir.graph import Node
from ge.ir.types import BOOL, TensorType
from ge.ops.base import Op
from ge.ops.bits import Bitcast
from ge.ops.checks import Checks
from ge.ops.custom import CustomOp
from ge.ops.elementwise import Elementwise, FusedElementwise
from ge.ops.movement import Reshape
from ge.ops.products import WithEpilogue
from ge.ops.recurrent import RecurrentScan
from ge.ops.strided import StridedElementwise

# In nanoseconds. Branches of a graph can overlap only while their kernels leave the card half idle.
LAUNCH, ELEMENT, STEP = 2500.0, 2e-3, 1500.0
WIDE = 6000.0
LANES = Lanes(most=4, event_cost=1000.0, hand_off=2000.0, cores_share_a_launch=False)
_USUAL_STEPS = 100  # of a recurrent layer


def select(node: Node) -> Choice:
    op, y = node.op, node.outputs[0]
    assert isinstance(op, Op)
    if isinstance(op, CustomOp):
        return select_custom(op)
    if isinstance(op, Reshape) or (isinstance(op, Bitcast) and y.dtype != BOOL):
        return View()
    types = [x.type if x else None for x in node.inputs]
    if len(node.outputs) > 1 or not cuda.supports(op, y.type, types):
        return Reference()
    operands = [Operand(x) if x else None for x in node.inputs]
    if isinstance(op, WithEpilogue):
        if (weights := node.operands[1]).const is None:
            return Reference()
        operands[1] = Operand(weights, find_layout(layout_name(op, weights.const.shape)))
    params = list(_dynamic_dims(op.to_stored()))
    in_place = range(len(operands)) if isinstance(op, Elementwise | FusedElementwise) else ()
    return Launch(op.type, params, operands, in_place)


def _dynamic_dims(attribute: Any) -> Iterator[Expr]:
    """In the order in which `ge.cuda.plan` takes their values."""
    if isinstance(attribute, Expr):
        yield attribute
    elif isinstance(attribute, dict):
        yield from _dynamic_dims([attribute[name] for name in sorted(attribute)])
    elif isinstance(attribute, tuple | list):
        for item in attribute:
            yield from _dynamic_dims(item)


def runs_chain(chain: FusedElementwise | StridedElementwise, *inputs: TensorType) -> bool:
    return cuda.supports(chain, chain.infer(Checks(), *inputs), inputs)


def lingers(node: Node) -> bool:
    return isinstance(node.op, RecurrentScan)


def cost(node: Node) -> float | None:
    if lingers(node):
        steps = node.operands[0].shape[0]
        return LAUNCH + STEP * (steps if isinstance(steps, int) else _USUAL_STEPS)
    elements = sum(value.type.size for value in (*node.operands, *node.outputs))
    return LAUNCH + ELEMENT * elements if isinstance(elements, int) else None
