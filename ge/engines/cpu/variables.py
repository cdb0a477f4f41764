"""Writes to variables, as programs for the elementwise kernel, which may run in place."""

from __future__ import annotations

from ge.engines.base import Choice, Launch
from ge.engines.cpu.elementwise import assemble
from ge.ir.graph import Value
from ge.ops.variables import Update


def select_update(op: Update, y: Value, *inputs: Value) -> Choice | None:
    program = assemble(op.as_chain(y.dtype), [x.type for x in inputs])
    return Launch("elementwise", program.params) if program else None
