"""Operators that all ranks of a job run together."""

from __future__ import annotations

from ge.collectives import world
from ge.collectives.calls import Call
from ge.errors import ShapeError
from ge.ir.dims import floor_div
from ge.ir.types import Array, TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks, normalize_axis


class Hcom(Op, abstract=True):
    """The other ranks wait for it, so it is never folded, merged, or dropped as unused."""

    pure = foldable = False
    group: str

    def _run(self, *inputs: Array) -> list[Array]:
        return world.current().run(Call.of(self.type, self.attrs), inputs)


class HcomAllReduce(Hcom):
    reduction: str

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        return x

    def compute(self, x: Array) -> Array:
        return self._run(x)[0].reshape(x.shape)


class HcomAllGather(Hcom):
    """Joins along axis 0, in the order of the ranks."""

    rank_size: int

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        rows = x.shape[normalize_axis(0, x.rank)]
        return TensorType(x.dtype, (rows * self.rank_size, *x.shape[1:]))

    def compute(self, x: Array) -> Array:
        return self._run(x)[0].reshape(len(x) * self.rank_size, *x.shape[1:])


class HcomReduceScatter(Hcom):
    """Each rank gets its share of axis 0."""

    reduction: str
    rank_size: int

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        rows = x.shape[normalize_axis(0, x.rank)]
        check.equal(rows % self.rank_size, 0, "axis 0 modulo rank_size, and 0")
        return TensorType(x.dtype, (floor_div(rows, self.rank_size), *x.shape[1:]))

    def compute(self, x: Array) -> Array:
        return self._run(x)[0].reshape(len(x) // self.rank_size, *x.shape[1:])


class HcomBroadcast(Hcom):
    inputs = "x*"
    root_rank: int

    def infer(self, check: Checks, *inputs: TensorType) -> list[TensorType]:
        if not inputs:
            raise ShapeError("it needs at least one input")
        return list(inputs)

    def compute(self, *inputs: Array) -> list[Array]:
        return [y.reshape(x.shape) for x, y in zip(inputs, self._run(*inputs), strict=True)]
