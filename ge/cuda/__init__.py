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
    fixed = not params and not op.has_dynamic_shapes
    try:
        settled = {name: _settle(value, values) for name, value in attrs if name[:1] != "_"}
        formats = tuple(desc.format for desc in descs)
        layer = _Layer(op.type, settled, formats, tuple(op.absent_inputs))
        return _plan(device, layer, tuple(operands), fixed)
    except (*_DAMAGE, StopIteration, struct.error) as error:
        raise ModelError(f"its attributes or operands do not suit its type: {error!r}") from error


def _settle(attribute: Any, values: Any) -> Any:
    if isinstance(attribute, Reg):
        return next(values)
    if isinstance(attribute, list | tuple):
        return [_settle(item, values) for item in attribute]
    if isinstance(attribute, dict):
        return {name: _settle(attribute[name], values) for name in sorted(attribute)}
    return attribute


class _Layer:
    """An op as a file describes it. It equals any other with the same description."""

    def __init__(
        self, type: str, attrs: dict[str, Any], formats: tuple[str, ...], absent: tuple[int, ...]
    ) -> None:
        self.type, self.attrs, self.formats, self.absent = type, attrs, formats, absent
        self._key = pickle.dumps((type, attrs, formats, absent))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Layer) and self._key == other._key


@lru_cache(maxsize=4096)
def _plan(device: int, layer: _Layer, operands: tuple[Operand, ...], fixed: bool) -> Plan:
    """The operands may come from a file, so they must be what the operator itself infers."""
    op = find_op(layer.type).from_stored(layer.attrs)
    types: list[Any] = [
        TensorType(to_numpy(dtype), original_shape(format, shape))
        for format, (dtype, shape) in zip(layer.formats, operands, strict=True)
    ]
    for port in layer.absent:
        types.insert(port, None)
    *inputs, result = types
    if (inferred := op.infer(Checks(), *inputs)) != result:
        raise ModelError(f"its result is {inferred}, but the model has room for {result}")
    if (planner := find_planner(op, result, inputs)) is None:
        raise GeError(f"CUDA has no kernel for {quote(op.type)} on these operands")
    return Plan(planner, open_card(device), fixed, op, result, inputs)
