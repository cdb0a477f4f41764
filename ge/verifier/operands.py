"""The bytes that each task reads and writes at one shape, and the faults that show in one task."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, pairwise, product

from ge.errors import ModelError, quote
from ge.model.descs import OpDesc
from ge.model.tasks import KernelType, MemcpyAsyncDef, TaskDef, TaskType
from ge.verifier.addresses import (
    NO_PORT,
    Addresses,
    Operand,
    OutOfRange,
    Region,
    Tensor,
    address,
    byte_count,
    describe_bytes,
)
from ge.verifier.collectives import check_collective
from ge.verifier.findings import Findings, Kind
from ge.verifier.program import COMPUTATIONS, COPIES, Program, integer
from ge_native import kernels

# These kernels read each element, or each row, before they write it.
_IN_PLACE_KERNELS = frozenset({"elementwise", "softmax", "layer_norm"})
_IN_PLACE_OF_FIRST = "scatter_rows", "input 0"
_INT32_SIZE = 4  # a switch's operands have this size, or twice it if their data type is 1

Placed = list[Operand | None]


class Operands:
    def __init__(self, program: Program, addresses: Addresses, findings: Findings) -> None:
        self._program, self._at, self._findings = program, addresses, findings
        model = program.model
        made_for = model.attrs.get("_engine", "cpu"), model.attrs.get("_kernel_version")
        self._has_our_kernels = made_for in (("cpu", None), ("cpu", kernels.VERSION))
        self.writers: set[int] = set()  # the ops that put bytes of their own into memory
        self.of_task: dict[int, tuple[list[Operand], list[Operand]]] = {}  # reads and writes
        self.compared: dict[int, list[Operand]] = {}  # by the task of a switch
        self.present = [
            Operand(address(Region.VARIABLES, 0), address(Region.EVENTS, 0), "a variable")
        ]
        self.outputs: list[Operand] = []
        self._inputs: list[Operand] = []
        self._find_boundary()
        self._input_ends = list(accumulate((x.stop for x in self._inputs), max))
        for index, (task, op) in enumerate(zip(model.tasks, program.task_ops, strict=True)):
            try:
                if op:
                    self._add_task(index, task, op)
            except ModelError as error:
                self._report(error, program.describe(index), index)

    def _report(self, error: ModelError, where: str, *tasks: int) -> None:
        kind = Kind.OUT_OF_RANGE if isinstance(error, OutOfRange) else Kind.MALFORMED
        self._findings.add(kind, f"{where}: {error.cause}", *tasks, about=where)

    @contextmanager
    def _blaming(self, op: OpDesc) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            self._report(error, self._program.describe_op(op.id))

    def _find_boundary(self) -> None:
        model = self._program.model
        for op in self._program.ops.values():
            if op.type == "Constant":
                with self._blaming(op):
                    role = f"the constant {quote(op.name)}"
                    self.present += _mutable([self._at.output(op, 0, role=role)])
        for op in model.data_ops():
            with self._blaming(op):
                role = f"the model's input {quote(op.name)}"
                self._inputs += _mutable([self._at.output(op, 0, role=role)])
        self._inputs.sort(key=lambda operand: operand.start)
        self.present += self._inputs
        for op in model.output_ops():
            for port, desc in enumerate(op.input_descs):
                with self._blaming(op):
                    role = f"the model's output {quote(desc.name) if desc.name else port}"
                    self.outputs += _mutable([self._at.input(op, port, role=role)])

    def _add_task(self, index: int, task: TaskDef, op: OpDesc) -> None:
        kernel = self._native_kernel(task, op)
        writes: Placed = []
        if task.type == TaskType.HCCL:
            check_collective(op, self._at)
        if task.type in COMPUTATIONS:
            reads, writes = self._computation(op, kernel)
        elif task.type in COPIES:
            assert task.memcpy_async
            reads, writes = self._copy(task.memcpy_async, op)
        else:
            reads = [self._at.input(op, *read) for read in enumerate(_switch_sizes(task, op))]
            self.compared[index] = list(filter(None, reads))
        if writes:
            self.writers.add(op.id)
        for write in filter(None, writes):
            self._check_writable(index, write)
        read, written = self.of_task[index] = _mutable(reads), _mutable(writes)
        self._check_own_overlaps(index, kernel, read, written)

    def _native_kernel(self, task: TaskDef, op: OpDesc) -> str | None:
        """The name of the kernel, if it has one of our tiling functions."""
        is_te = task.kernel and task.kernel.context.kernel_type == KernelType.TE
        name = op.attrs.get("_kernelname")
        is_ours = "_kernel_params" in op.attrs and "_kernel_library" not in op.attrs
        return name if is_te and is_ours and self._has_our_kernels and type(name) is str else None

    def _computation(self, op: OpDesc, kernel: str | None) -> tuple[Placed, Placed]:
        at = self._at
        inputs, outputs = (
            tuple(map(at.tensor, op.input_descs)),
            tuple(map(at.tensor, op.output_descs)),
        )
        if kernel is None:
            extents = tuple(map(at.extent, (*op.input_descs, *op.output_descs)))
        elif isinstance(params := op.attrs["_kernel_params"], list | tuple):
            extents = _extents(kernel, inputs, outputs, tuple(map(at.value, params)))
        else:
            raise ModelError("its kernel's parameters are not a list")
        reads = [at.input(op, port, extents[port]) for port in range(len(inputs))]
        writes = [at.output(op, port, size) for port, size in enumerate(extents[len(inputs) :])]
        return reads, writes + [at.workspace(op, slot) for slot in range(len(op.workspace_bytes))]

    def _copy(self, copy: MemcpyAsyncDef, op: OpDesc) -> tuple[Placed, Placed]:
        """A copy without addresses of its own goes from its op's input to its op's output."""
        at = self._at
        if not (copy.src or copy.dst or copy.count):
            read, write = at.input(op, 0), at.output(op, 0)
            count = byte_count(at.tensor(op.input_descs[0]))
            _check_room(count, byte_count(at.tensor(op.output_descs[0])))
            return [read], [write and write._replace(stop=write.start + count)]
        _check_room(copy.count, copy.dst_max)
        if not copy.count:
            return [], []
        source = at.logical(copy.src, copy.count, "source")
        target = at.logical(copy.dst, copy.count, "destination")
        inputs = (at.input(op, port, 0) for port in range(len(op.input_offsets)))
        outputs = (at.output(op, port, 0) for port in range(len(op.output_offsets)))
        return [_as_one_of(source, inputs)], [_as_one_of(target, outputs)]

    def _check_writable(self, index: int, write: Operand) -> None:
        first = bisect_right(self._input_ends, write.start)
        held = [x.role for x in self._inputs[first : first + 1] if _common(write, x)]
        if held or write.is_weight:
            self._findings.add(
                Kind.READ_ONLY,
                f"{self._program.describe(index)} writes {describe_bytes(write.start, write.stop)} "
                f"as {write.role}, and so changes {held[0] if held else 'a constant'}",
                index,
            )

    def _check_own_overlaps(
        self, index: int, kernel: str | None, reads: list[Operand], writes: list[Operand]
    ) -> None:
        """A kernel that we do not know is trusted where an output starts on an input."""
        pairs = [
            (write, read)
            for write, read in product(writes, reads)
            if write.start != read.start
            or _is_workspace(write)
            or not (kernel is None or (_may_replace(kernel, read) and write.stop == read.stop))
        ]
        if len(writes) > 1:
            ordered = sorted(writes, key=lambda operand: operand.start)
            pairs += pairwise(ordered)
        for write, other in pairs:
            if common := _common(write, other):
                self._findings.add(
                    Kind.OVERLAP,
                    f"{self._program.describe(index)} has both {write.role} and {other.role} in "
                    f"{describe_bytes(*common)}",
                    index,
                )


@lru_cache(maxsize=4096)
def _extents(
    kernel: str, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...], params: tuple[int, ...]
) -> tuple[int, ...]:
    try:
        return kernels.tile(kernel, inputs, outputs, params).extents
    except KeyError:
        raise ModelError(f"there is no kernel {quote(kernel)}") from None
    except (ValueError, OverflowError) as error:
        raise ModelError(f"the kernel {quote(kernel)} refuses its operands: {error}") from None


def _switch_sizes(task: TaskDef, op: OpDesc) -> list[int]:
    """How many bytes of each input decide a branch."""
    if task.type == TaskType.STREAM_LABEL_SWITCH_BY_INDEX:
        return [_INT32_SIZE]
    if task.type == TaskType.STREAM_SWITCH:
        return [_INT32_SIZE << bool(integer(op.attrs, "_switch_data_type", 0))] * 2
    if task.type == TaskType.STREAM_SWITCH_N and (switch := task.stream_switch_n):
        return [switch.size * _INT32_SIZE << bool(switch.data_type)]
    return []


def _check_room(count: int, room: int) -> None:
    if count > room:
        raise OutOfRange(f"it copies {count} bytes into room for {room}")


def _as_one_of(operand: Operand, own: Iterable[Operand | None]) -> Operand:
    """An address is the tensor that its op has there."""
    tensor = next((x.tensor for x in own if x and x.start == operand.start), None)
    return operand._replace(tensor=tensor)


def _may_replace(kernel: str, read: Operand) -> bool:
    return kernel in _IN_PLACE_KERNELS or (kernel, read.role) == _IN_PLACE_OF_FIRST


def _is_workspace(operand: Operand) -> bool:
    return operand.tensor is not None and operand.tensor.port == NO_PORT


def _mutable(operands: Sequence[Operand | None]) -> list[Operand]:
    """The operands whose history matters: weights have none, since nothing may write them."""
    return [x for x in operands if x and x.start < x.stop and not x.is_weight]


def _common(a: Operand, b: Operand) -> tuple[int, int] | None:
    start, stop = max(a.start, b.start), min(a.stop, b.stop)
    return (start, stop) if start < stop else None
