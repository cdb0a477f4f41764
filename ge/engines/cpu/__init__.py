"""The engine of the CPU simulator."""

from ge.engines.base import Engine
from ge.engines.cpu import elementwise
from ge.engines.cpu.selection import select
from ge.passes import Pass
from ge_native import kernels

ENGINE = Engine("cpu", kernels.VERSION, [Pass("fuse_elementwise", elementwise.rules)], select)
