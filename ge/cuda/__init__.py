"""The kernels of the CUDA device.

A plan is the counterpart of a tiling function: for one op at concrete shapes, it checks the
operands and settles what to launch. It may compile and time kernels. Enqueuing it only launches
them, so the driver can capture that in a graph.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ge.cuda import attention, indexing, lines, movement, products, recurrent, windows  # noqa: F401
from ge.cuda.card import open_card
from ge.cuda.plans import Plan, find_planner
from ge.cuda.weights import original_shape
from ge.dtypes import to_numpy
from ge.errors import GeError, ModelError, quote
from ge.ir.types import TensorType
from ge.model.descs import OpDesc
from ge.model.shapes import Reg
from ge.ops.base import Op, find_op
from ge.ops.checks import Checks

__all__ = ["VERSION", "Plan", "plan", "supports"]

VERSION = 1  # of the tasks that the engine writes. A model with another is lowered again.

Operand = tuple[int, tuple[int, ...]]  # the number of its dtype, and its shape
_DAMAGE = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def supports(op: Op, result: TensorType, inputs: Sequence[TensorType | None]) -> bool:
    return find_planner(op, result, inputs) is not None


def plan(device: int, op: OpDesc, operands: Sequence[Operand], params: Sequence[int]) -> Plan:
    """`params` are the values of the op's dynamic attributes, in the order of their names."""
    values, attrs = iter(params), sorted(op.attrs.items())
    descs = (*op.input_descs, *op.output_descs)
    fixed = not params and not any(isinstance(dim, Reg) for desc in descs for dim in desc.shape)
    try:
        settled = {name: _settle(value, values) for name, value in attrs if name[:1] != "_"}
        operator = find_op(op.type).from_stored(settled)
        types: list[TensorType | None] = [
            TensorType(to_numpy(dtype), original_shape(desc.format, tuple(shape)))
            for desc, (dtype, shape) in zip(descs, operands, strict=True)
        ]
        for port in op.absent_inputs:
            types.insert(port, None)
        return _plan(device, _Keyed(operator), tuple(types), fixed)
    except (*_DAMAGE, StopIteration, struct.error) as error:
        raise ModelError(f"its attributes or operands do not suit its type: {error!r}") from error


def _settle(attribute: Any, values: Any) -> Any:
    if isinstance(attribute, Reg):
        return next(values)
    if isinstance(attribute, list | tuple):
        return [_settle(item, values) for item in attribute]
    return attribute


class _Keyed:
    """An operator that equals any other with the same type and attributes."""

    def __init__(self, op: Op) -> None:
        self.op, self.key = op, pickle.dumps((op.type, op.to_stored()))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self.key == other.key


@lru_cache(maxsize=4096)
def _plan(device: int, keyed: _Keyed, types: tuple[Any, ...], fixed: bool) -> Plan:
    """The operands may come from a file, so they must be what the operator itself infers."""
    op, (*inputs, result) = keyed.op, types
    if (inferred := op.infer(Checks(), *inputs)) != result:
        raise ModelError(f"its result is {inferred}, but the model has room for {result}")
    if (planner := find_planner(op, result, inputs)) is None:
        raise GeError(f"CUDA has no kernel for {quote(op.type)} on these operands")
    return Plan(planner, open_card(device), fixed, op, result, inputs)
