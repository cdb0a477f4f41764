"""Writes to variables, as programs for the elementwise kernel, which may run in place."""

from __future__ import annotations

from ge.dtypes import from_numpy
from ge.engines.base import Choice, Launch
from ge.engines.cpu.elementwise import assemble
from ge.ir.graph import Value
from ge.ops.elementwise import Add, Cast, FusedElementwise, Mul, Step, Sub
from ge.ops.variables import Assign, AssignAdd, Update


def select_update(op: Update, y: Value, *inputs: Value) -> Choice | None:
    steps: tuple[Step, ...]
    if isinstance(op, Assign):
        steps = (Step(Cast(dst_type=from_numpy(y.dtype)), (1,)),)
    elif isinstance(op, AssignAdd):
        steps = (Step(Add(), (0, 1)),)
    else:
        steps = Step(Mul(), (1, 2)), Step(Sub(), (0, 3))
    program = assemble(FusedElementwise(steps=steps), [x.type for x in inputs])
    return Launch("elementwise", program.params) if program else None
