"""The engine of the CPU simulator."""

from ge.engines.base import Engine
from ge.engines.cpu import costs, elementwise, lowering
from ge.engines.cpu.selection import select
from ge.passes import Pass, cleanup, variables
from ge_native import kernels

ENGINE = Engine(
    name="cpu",
    kernel_version=kernels.VERSION,
    passes=[
        Pass("lower_to_kernels", cleanup.moves + lowering.rules),
        Pass("fuse_elementwise", elementwise.rules),
        Pass("read_variables_in_place", variables.read_variables_in_place),
    ],
    select=select,
    cost=costs.cost,
    wide_cost=costs.WIDE,
)
