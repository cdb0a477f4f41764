"""What an engine tells the compiler about each node."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ge.engines.layouts import PLAIN, Layout
from ge.ir.dims import Dim
from ge.ir.graph import Node, Value
from ge.ops.custom import CustomOp
from ge.passes import PIPELINE, Pass


class Operand(NamedTuple):
    value: Value
    layout: Layout = PLAIN  # only a constant can have another

    @property
    def dtype(self) -> np.dtype[Any]:
        """What the kernel reads."""
        return self.value.dtype if self.layout.dtype is None else self.layout.dtype


@dataclass(slots=True)
class Launch:
    """The node runs as a native kernel."""

    kernel: str
    params: Sequence[Dim | float] = ()
    operands: Sequence[Operand | None] | None = None  # where they differ from the node's inputs
    in_place: Container[int] = ()  # the inputs that an output of their type may overwrite
    library: bytes | None = None  # the shared object that exports a user's kernel
    copies_first: bool = False  # it starts by copying its first input, unless it is in place


@dataclass(frozen=True, slots=True)
class View:
    """The node needs no task: its output is the bytes of its first input."""


@dataclass(frozen=True, slots=True)
class Reference:
    """The node runs as an AI_CPU task, by its NumPy reference."""

    custom: bool = False  # the reference is a user's function


Choice = Launch | View | Reference


def select_custom(op: CustomOp, *values: Value) -> Choice:
    """A user's op brings its own kernel or function, whatever the engine."""
    if (kernel := op.library_kernel) is None:
        return Reference(custom=True)
    return Launch(kernel.symbol, op.kernel_params(), library=kernel.image)


class Lanes(NamedTuple):
    """What parallel streams cost on a device, in nanoseconds."""

    most: int
    event_cost: float  # for each side of an event
    hand_off: float  # until another stream sees a result
    cores_share_a_launch: bool = True  # and its cost is that of one core


class Engine(NamedTuple):
    name: str
    kernel_version: int  # saved tasks fit only the engine and version that made them
    passes: Sequence[Pass]  # run after the common ones
    select: Callable[[Node], Choice]
    cost: Callable[[Node], float | None]  # of a launch on one core, in nanoseconds, if known
    wide_cost: float  # from which a launch uses all cores by itself
    lanes: Lanes
    early_passes: Sequence[Pass] = ()  # run before the common ones
    variants: Sequence[Pass] = ()  # run in place of the common ones of their names
    # A launch that is long but leaves the device mostly idle, so that even wide ones fit beside it.
    lingers: Callable[[Node], bool] = lambda node: False

    @property
    def pipeline(self) -> tuple[Pass, ...]:
        own = {variant.name: variant for variant in self.variants}
        common = (own.get(each.name, each) for each in PIPELINE)
        return (*self.early_passes, *common, *self.passes)
