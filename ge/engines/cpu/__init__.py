"""The engine of the CPU simulator."""

from ge.engines.base import Engine
from ge.engines.cpu import costs, elementwise
from ge.engines.cpu.selection import select
from ge.passes import Pass
from ge_native import kernels

ENGINE = Engine(
    name="cpu",
    kernel_version=kernels.VERSION,
    passes=[Pass("fuse_elementwise", elementwise.rules)],
    select=select,
    cost=costs.cost,
    wide_cost=costs.WIDE,
)
