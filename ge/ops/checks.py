"""The conditions that an operator puts on its inputs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest

from ge.errors import ShapeError
from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.types import DType, TensorType, is_float


class Checks:
    """Decides conditions at compile time where it can, and keeps the others as guards."""

    def __init__(self) -> None:
        self.guards: list[tuple[Dim, str]] = []

    def at_least(self, dim: Dim, least: Dim, what: str) -> None:
        if not dims.provably_le(least, dim):
            self.require(dim - least, f"{what} is {dim}, but must be at least {least}")

    def equal(self, a: Dim, b: Dim, what: str) -> Dim:
        """Require a == b, and return the simpler of the two."""
        if a != b:
            self.require(-dims.distance(a, b), f"{what} must be equal, but are {a} and {b}")
        return b if isinstance(b, int) else a

    def one_of(self, dim: Dim, choices: tuple[Dim, Dim], what: str) -> None:
        if dim not in choices:
            miss = dims.minimum(*(dims.distance(dim, choice) for choice in choices))
            self.require(-miss, f"{what} must be {choices[0]} or {choices[1]}, but is {dim}")

    def equal_shapes(self, a: Shape, b: Shape, what: str) -> Shape:
        if len(a) != len(b):
            raise ShapeError(f"{what} must be equal, but are {list(a)} and {list(b)}")
        return tuple(self.equal(x, y, what) for x, y in zip(a, b, strict=True))

    def broadcast(self, *shapes: Shape) -> Shape:
        result = shapes[0]
        for shape in shapes[1:]:
            if shape == result:
                continue
            merged = []
            for a, b in zip_longest(reversed(result), reversed(shape), fillvalue=1):
                if a != b and 1 not in (a, b):
                    miss = dims.minimum(dims.distance(a, 1), dims.distance(b, 1))
                    miss = dims.minimum(miss, dims.distance(a, b))
                    self.require(-miss, f"{list(result)} and {list(shape)} do not broadcast")
                merged.append(dims.broadcast(a, b))
            result = tuple(reversed(merged))
        return result

    def require(self, natural: Dim, cause: str) -> None:
        """Require that a dim is not negative."""
        if dims.provably_le(natural, -1):
            raise ShapeError(cause)
        if not dims.provably_le(0, natural):
            self.guards.append((natural, cause))


def common_dtype(*types: TensorType | None) -> DType:
    """The dtype of all these operands. There is no promotion."""
    first, *rest = (t.dtype for t in types if t is not None)
    for dtype in rest:
        if dtype != first:
            raise ShapeError(f"its inputs must have one dtype, but have {first} and {dtype}")
    return first


def float_dtype(*types: TensorType | None) -> DType:
    dtype = common_dtype(*types)
    if not is_float(dtype):
        raise ShapeError(f"it needs floating-point inputs, not {dtype}")
    return dtype


def require_rank(tensor: TensorType, rank: int, port: str) -> None:
    if tensor.rank != rank:
        raise ShapeError(f"{port} must have rank {rank}, but is {tensor}")


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


@lru_cache(maxsize=256)
def axis_span(axes: tuple[int, ...], rank: int) -> tuple[int, int] | None:
    """[first, end), if the axes are adjacent."""
    found = sorted({axis % rank for axis in axes})
    return (found[0], found[-1] + 1) if found and found[-1] - found[0] < len(found) else None


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))
