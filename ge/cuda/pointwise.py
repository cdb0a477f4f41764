"""Chains of elementwise operators, and the copies that are such a chain of none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge.cuda import formulas
from ge.cuda.card import Grid
from ge.cuda.plans import (
    C_TYPES,
    THREADS,
    VECTOR_BYTES,
    Launcher,
    Site,
    Tensor,
    ceil_div,
    divisors,
    index_type,
    on_addresses,
    planner,
    require_inside,
    unsigned,
)
from ge.errors import ModelError
from ge.ir.dims import concrete
from ge.ir.types import TensorType
from ge.ops.base import Ints, Op
from ge.ops.checks import Checks
from ge.ops.elementwise import Elementwise, FusedElementwise, as_chain
from ge.ops.movement import BroadcastToD, StridedSliceD, TransposeD
from ge.ops.strided import StridedElementwise, View, leading_moves
from ge.ops.structure import Identity
from ge.ops.variables import Update

MAX_INPUTS, MAX_STEPS, MAX_RANK = 16, 64, 16  # which keeps the args under a launch's limit
_TILE = 32
FEWEST_IN_TILES = _TILE // 2  # rows or columns of a transpose
_SCATTERED = 4  # elements that a thread fetches one by one
_FEW = 256  # elements for each multiprocessor, up to which more threads beat wider ones
_MANY = 8192  # and from which larger tiles beat more of them


class Source(NamedTuple):
    port: int
    x: Tensor
    offset: int
    strides: Ints  # for each axis of the result

    @classmethod
    def of(cls, port: int, x: Tensor, view: View, y: Tensor) -> Source:
        (offset,) = concrete((view.offset,))
        strides = _broadcast(concrete(view.shape), concrete(view.strides), len(y.shape))
        require_inside(x, offset, y.shape, strides)
        return cls(port, x, offset, strides)


def _broadcast(shape: Ints, strides: Ints, rank: int) -> Ints:
    own = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + tuple(own)


def broadcast_strides(x: Tensor, rank: int) -> Ints:
    return _broadcast(x.shape, x.strides, rank)


def merge_axes(shape: Ints, strides: Sequence[Ints]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes, and at least one, that walk all the operands in the same order."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if sizes and all(kept[-1] == own[axis] * size for kept, own in pairs):
            size *= sizes.pop()
            for kept in merged:
                kept.pop()
        sizes.append(size)
        for kept, own in pairs:
            kept.append(own[axis])
    return (sizes, merged) if sizes else ([1], [[0] for _ in strides])


def _walk(width: int, offset: int, sizes: Sequence[int], strides: Sequence[int]) -> str:
    """How the elements lie that a thread of this width reads. See `kernels/pointwise.cu`."""
    sizes, ([*outer, step],) = merge_axes(tuple(sizes), [tuple(strides)])
    if step == 0 and (sizes[-1] % width == 0 or not outer):
        return "SAME"
    in_step = step == 1 and not any(n % width for n in (sizes[-1], offset, *outer))
    return "NEIGHBOURS" if in_step else "SCATTERED"


def _width(site: Site, y: Tensor, sources: Sequence[Source]) -> int:
    """A whole vector of the narrowest large operand, unless one has to be gathered."""
    large = (source.x for source in sources if source.x.size >= y.size)
    sizes = [x.dtype.itemsize for x in (y, *large)]
    width = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes)) if site.aligned else 1
    gathered = _SCATTERED if y.size > _FEW * site.card.multiprocessors else 1
    while width > gathered and any(
        _walk(width, x.offset, y.shape, x.strides) == "SCATTERED" for x in sources
    ):
        width //= 2
    return width


def _launcher(site: Site, y: Tensor, sources: Sequence[Source], formula: str) -> Launcher:
    sizes, strides = merge_axes(y.shape, [source.strides for source in sources])
    width, fetches = _width(site, y, sources), []
    views: list[int] = []
    for i, (source, own) in enumerate(zip(sources, strides, strict=True)):
        kind = f"{C_TYPES[source.x.dtype]}, {_walk(width, source.offset, sizes, own)}"
        fetches.append(f"const auto x{i} = fetch<{kind}>(a, {i}, first);")
        views += source.offset, *own
    kernel = site.per_element(
        "pointwise",
        y.size,
        (y.size, *divisors(*sizes), *views),
        Index=index_type(max(y.size, *(source.x.size for source in sources))),
        T=y.dtype,
        V=width,
        RAGGED=y.size % width != 0,
        RANK=len(sizes),
        INPUTS=len(sources),
        FETCH_INPUTS=" ".join(fetches),
        FORMULA=formula,
    )
    ports = *(source.port for source in sources), -1
    return on_addresses(kernel, lambda call: [call.addresses[port] for port in ports])


def _chain_of(op: Op, inputs: Sequence[TensorType | Tensor]) -> FusedElementwise:
    if isinstance(op, StridedElementwise):
        return op.chain
    return op.as_chain(inputs[0].dtype) if isinstance(op, Update) else as_chain(op, len(inputs))


def fits(op: Op, y: TensorType, *inputs: TensorType) -> bool:
    chain = _chain_of(op, inputs)
    moves, read = leading_moves(chain, len(inputs))
    if moves == len(chain.steps):
        return is_movable(op, y)
    if not inputs or len(read) > MAX_INPUTS or len(chain.steps) - moves > MAX_STEPS:
        return False
    dtypes = [x.dtype for x in chain.step_types(Checks(), *inputs)]
    steps = list(zip(chain.steps, dtypes[len(inputs) :], strict=True))[moves:]
    return (
        y.rank <= MAX_RANK
        and all(dtype in C_TYPES for dtype in dtypes)
        and all(formulas.has_formula(op, to, [dtypes[i] for i in args]) for (op, args), to in steps)
    )


@planner(Elementwise, FusedElementwise, StridedElementwise, Update, when=fits)
def plan_chain(site: Site, op: Op, y: Tensor, *inputs: Tensor) -> Launcher:
    chain = _chain_of(op, inputs)
    moves, read = leading_moves(chain, len(inputs))
    views = [(port, x, View.whole(x.shape)) for port, x in enumerate(inputs)]
    for move, (arg,) in chain.steps[:moves]:
        port, x, view = views[arg]
        if (moved := view.moved(move)) is None:
            raise ModelError(f"it cannot read through a {move.type} at these shapes")
        views.append((port, x, moved))
    if moves == len(chain.steps):
        return _copier(site, y, Source.of(*views[-1], y))

    read = read or [0]  # the kernel needs an input, even if no step reads one
    dtypes = [x.dtype for x in chain.step_types(Checks(), *(TensorType(*x) for x in inputs))]
    values = {arg: f"x{i}.at[lane]" for i, arg in enumerate(read)}
    for i, (step, args) in enumerate(chain.steps[moves:], len(views)):
        values[i] = formulas.step(step, dtypes[i], [(f"v{arg}", dtypes[arg]) for arg in args])
    lines = (f"const {formulas.wide(dtypes[i])} v{i} = {value};" for i, value in values.items())
    formula = f"{' '.join(lines)} y.at[lane] = (T)v{len(dtypes) - 1};"
    return _launcher(site, y, [Source.of(*views[arg], y) for arg in read], formula)


def is_movable(op: Op, y: TensorType, *inputs: TensorType) -> bool:
    return y.dtype.itemsize in (1, 2, 4, 8) and not y.dtype.hasobject and y.rank <= MAX_RANK


@planner(Identity, TransposeD, StridedSliceD, BroadcastToD, when=is_movable)
def plan_copy(site: Site, op: Op, y: Tensor, x: Tensor) -> Launcher:
    whole = View.whole(x.shape)
    return _copier(site, y, Source.of(0, x, whole.moved(op) or whole, y))


def _copier(site: Site, y: Tensor, source: Source) -> Launcher:
    bits = unsigned(y.dtype.itemsize)
    y, source = Tensor(bits, y.shape), source._replace(x=Tensor(bits, source.x.shape))
    if in_tiles := _transposer(site, y, source.strides, source.offset):
        return on_addresses(
            in_tiles, lambda call: (call.addresses[source.port], call.addresses[-1])
        )
    return _launcher(site, y, [source], "y.at[lane] = x0.at[lane];")


def _transposer(site: Site, y: Tensor, strides: Ints, offset: int) -> Launcher | None:
    """For a copy whose neighbouring results lie far apart in its input, if they fill its tiles."""
    sizes, (x_steps, y_steps) = merge_axes(y.shape, (strides, y.strides))
    *batch, (columns, x_column, _) = zip(sizes, x_steps, y_steps, strict=True)
    if x_column in (0, 1) or 1 not in x_steps:
        return None
    rows, _, y_row = batch.pop(x_steps.index(1))
    if min(rows, columns) < FEWEST_IN_TILES:
        return None
    batch = batch or [(1, 0, 0)]
    is_large = min(rows, columns) > _TILE and y.size > _MANY * site.card.multiprocessors
    tile = _TILE * (2 if is_large and y.dtype.itemsize <= 4 else 1)
    blocks = y.size // (rows * columns) * ceil_div(rows, tile) * ceil_div(columns, tile)
    return site.kernel(
        "transpose",
        Grid(blocks, THREADS, tile * (tile + 1) * y.dtype.itemsize),
        (offset, rows, columns, y_row, x_column, *(size for axis in batch for size in axis)),
        T=y.dtype,
        TILE=tile,
        RANK=len(batch),
    )
