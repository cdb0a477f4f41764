"""Plans, and what the planners of all kernels build them from."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ge.cuda import nvrtc
from ge.cuda.card import Card, Grid
from ge.errors import ModelError, UnsupportedError
from ge.ir.dims import concrete
from ge.ir.types import DType, TensorType
from ge.ops.base import Ints, Op

WARP, THREADS = 32, 256
VECTOR_BYTES = 16
SCRATCH_SIZE = 32 << 20  # that the driver gives each stream
MAX_BLOCKS = 2**31 - 1
_CROWD = 8  # blocks on a multiprocessor

HALF, FLOAT, DOUBLE = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
FLOATS = (HALF, FLOAT, DOUBLE)
C_TYPES: dict[DType, str] = {
    HALF: "half",
    FLOAT: "float",
    DOUBLE: "double",
    np.dtype(np.bool_): "bool",
    np.dtype(np.int8): "signed char",
    np.dtype(np.int16): "short",
    np.dtype(np.int32): "int",
    np.dtype(np.int64): "i64",
    np.dtype(np.uint8): "unsigned char",
    np.dtype(np.uint16): "unsigned short",
    np.dtype(np.uint32): "unsigned",
    np.dtype(np.uint64): "u64",
}


class Tensor(NamedTuple):
    """A TensorType whose dims are known."""

    dtype: DType
    shape: Ints

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> Ints:
        return tuple(prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))


class Call(NamedTuple):
    stream: int
    addresses: Sequence[int]  # of the inputs, with 0 for an absent one, and then of the result
    scratch: int
    fault: int = 0
    tag: int = 0


Launcher = Callable[[Call], None]
Build = Callable[..., Launcher]  # of a Site, the op, and a Tensor for its result and each input
SomeBuild = TypeVar("SomeBuild", bound=Build)
Size = int | float


@dataclass(frozen=True)
class Site:
    """Where a plan runs."""

    card: Card
    aligned: bool  # every address is a multiple of VECTOR_BYTES
    fixed: bool  # the shapes never change, so it pays to time the ways of computing the op

    def vector(self, dtype: DType, *lengths: int) -> int:
        """How many elements can move as one, in runs that start and end at such multiples."""
        width = VECTOR_BYTES // dtype.itemsize if self.aligned else 1
        while any(length % width for length in lengths):
            width //= 2
        return width

    def unit(self, dtype: DType, *lengths: int) -> tuple[int, str]:
        """The same number, and a type that holds that many elements as bits."""
        width = self.vector(dtype, *lengths)
        return width, f"Pack<{C_TYPES[unsigned(dtype.itemsize)]}, {width}>"

    def kernel(
        self, name: str, grid: Grid, sizes: Iterable[Size], /, **definitions: object
    ) -> Launcher:
        """Launches `kernels/<name>.cu` on a call's addresses and these sizes.

        A definition in capitals becomes a macro, except that a dtype becomes the name of a type.
        """
        if grid.blocks > MAX_BLOCKS or grid.shared > self.card.shared_limit:
            raise UnsupportedError(f"its tensors are too large for the {self.card.name}")
        card, source = self.card, nvrtc.source_of(name, _define(definitions))
        function = card.function(source, nvrtc.entry_of(name))
        if grid.cluster > 1:
            card.require_room(function, grid)
        tail = b"".join(struct.pack("<d" if isinstance(x, float) else "<q", x) for x in sizes)

        def launch(call: Call) -> None:
            head = struct.pack(f"<{len(call.addresses)}Q", *call.addresses)
            card.launch(function, grid, call.stream, head + tail)

        return launch

    def spread(self, grid: Grid) -> Grid:
        """Blocks that start early crowd onto the multiprocessors that happen to be free, and then
        take turns there. Asking for more shared memory leaves each room for only its share."""
        each = ceil_div(grid.blocks * grid.rows * grid.cluster, self.card.multiprocessors)
        if not self.card.starts_early or each > _CROWD:
            return grid
        return grid._replace(shared=max(grid.shared, self.card.shared_limit // (each + 1) + 16))

    def per_element(
        self, name: str, elements: int, sizes: Iterable[Size], /, **definitions: Any
    ) -> Launcher:
        """A kernel with one thread for each V elements. Its Index can count them."""
        grid = Grid(ceil_div(elements, THREADS * definitions.get("V", 1)), THREADS)
        return self.kernel(name, grid, sizes, **{"Index": index_type(elements)} | definitions)


def _define(definitions: Mapping[str, object]) -> str:
    return "\n".join(
        f"using {name} = {C_TYPES[value]};"
        if isinstance(value, np.dtype)
        else f"#define {name} {int(value) if isinstance(value, bool) else value}"
        for name, value in definitions.items()
    )


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def index_type(elements: int) -> DType:
    """Division is several times faster in 32 bits."""
    return np.dtype(np.uint32 if elements < 2**31 else np.uint64)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def divisors(*values: int) -> Iterator[int]:
    """The Divisor of `kernels/common.cuh` for each value, as two sizes."""
    for value in values:
        shift = max(value - 1, 0).bit_length()
        yield from (value, ceil_div(1 << 31 + shift, max(value, 1)) | shift << 32)


def unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def require_inside(x: Tensor, offset: int, shape: Ints, strides: Ints) -> None:
    """Refuse a strided view that reaches beyond its tensor."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low, high = (offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    if prod(shape) and not 0 <= low <= high < x.size:
        raise ModelError(f"it reads elements {low} to {high} of an input that has {x.size}")


def in_turn(*launchers: Launcher) -> Launcher:
    def launch(call: Call) -> None:
        for launcher in launchers:
            launcher(call)

    return launch


def on_addresses(launcher: Launcher, pick: Callable[[Call], Sequence[int]]) -> Launcher:
    return lambda call: launcher(Call(call.stream, pick(call), *call[2:]))


def with_scratch(launcher: Launcher) -> Launcher:
    return on_addresses(launcher, lambda call: (*call.addresses, call.scratch))


def with_fault(launcher: Launcher) -> Launcher:
    return on_addresses(launcher, lambda call: (*call.addresses, call.fault, call.tag))


class Planner(NamedTuple):
    ops: tuple[type[Op], ...]
    when: Callable[..., bool]  # of the op, and symbolic types for its result and each input
    build: Build
    fault: str  # the cause of a fault that its kernel reports, with a place for the value


_planners: list[Planner] = []


def planner(
    *ops: type[Op], when: Callable[..., bool], fault: str = "index {} is out of range"
) -> Callable[[SomeBuild], SomeBuild]:
    """Register a function as the planner of some operators."""

    def register(build: SomeBuild) -> SomeBuild:
        _planners.append(Planner(ops, when, build, fault))
        return build

    return register


def find_planner(op: Op, result: TensorType, inputs: Sequence[TensorType | None]) -> Planner | None:
    found = (x for x in _planners if isinstance(op, x.ops) and x.when(op, result, *inputs))
    return next(found, None)


def is_number(dtype: DType) -> bool:
    return dtype in C_TYPES and dtype.kind != "b"


def is_floating(op: Op, result: TensorType, *inputs: TensorType | None) -> bool:
    return result.dtype in FLOATS


class Plan:
    """One op at concrete shapes. It holds no addresses, so any stream of any model can use it."""

    def __init__(
        self,
        planner: Planner,
        card: Card,
        fixed: bool,
        op: Op,
        result: TensorType,
        inputs: Sequence[TensorType | None],
    ) -> None:
        tensors = [x and Tensor(x.dtype, concrete(x.shape)) for x in (result, *inputs)]
        self._item_sizes = [x.dtype.itemsize if x else 1 for x in (*inputs, result)]
        self._absent = [port for port, x in enumerate(inputs) if x is None]
        self._build: Callable[[bool], Launcher] = lambda aligned: (
            planner.build(Site(card, aligned, fixed and aligned), op, *tensors)
            if result.size
            else in_turn()
        )
        self._aligned = self._build(True)
        self._fault = planner.fault

    @cached_property
    def _unaligned(self) -> Launcher:
        """For an operand that lies inside another, such as a slice. Few plans ever need it."""
        return self._build(False)

    def enqueue(
        self, stream: int, addresses: Sequence[int], scratch: int, fault: int, tag: int
    ) -> None:
        ports = list(addresses)
        for port in self._absent:
            ports.insert(port, 0)
        launcher = self._aligned
        if gcd(*ports) % VECTOR_BYTES:
            if any(address % size for address, size in zip(ports, self._item_sizes, strict=True)):
                raise ModelError("an operand does not start at a multiple of its element's size")
            launcher = self._unaligned
        launcher(Call(stream, ports, scratch, fault, tag))

    def explain(self, value: int) -> str:
        """The cause of a fault that a kernel has reported."""
        return self._fault.format(value)
