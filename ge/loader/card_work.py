"""What a model's tasks need on a CUDA card: plans for its kernels, and staging for the host's."""

from __future__ import annotations

import itertools
import struct
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from ge.errors import GeError, ModelError, describe_node
from ge.loader.kernels import KernelStore
from ge.loader.memory import ModelMemory, Operands
from ge.loader.task_info.python_kernel import failure_of
from ge.model.descs import OpDesc
from ge.model.shapes import Opcode, Reg, ShapeProgram
from ge.rt import Driver
from ge_native.cuda.copy_kernel import COPY_KERNEL
from ge_native.cuda.courier import CardCourier
from ge_native.cuda.library import CurrentCard
from ge_native.loader.args import Args
from ge_native.loader.binder import Binder
from ge_native.loader.callbacks import token_for

SCRATCH_SIZE = 32 << 20
_WORD = 8
_STAGED_ALIGNMENT = 256
_KEPT_SHAPES = 128

_stamps = itertools.count(1)


class Plan(Protocol):
    def enqueue(
        self, stream: int, addresses: Sequence[int], scratch: int, fault: int, tag: int
    ) -> None: ...

    def explain(self, value: int) -> str: ...


class CardWork:
    """Follows one instance's layout.

    The driver replays a graph whenever its launches' args repeat. So args carry a stamp, which
    stands for the input shapes and for the plans that were made for them. When those plans are let
    go, so is their stamp, and the graph is never replayed again.
    """

    def __init__(
        self, memory: ModelMemory, binder: Binder, kernels: KernelStore, program: ShapeProgram
    ) -> None:
        self._driver = memory.driver
        self._memory = memory
        self._binder = binder
        self._kernels = kernels
        self._symbols = [
            Reg(index)
            for index, instruction in enumerate(program.instructions)
            if instruction.opcode == Opcode.SYMBOL
        ]
        self._planned: list[PlannedKernel] = []
        self._stages: dict[int, list[Stage]] = {}  # these three are by stream
        self._staging: dict[int, tuple[int, int]] = {}
        self._scratch: dict[int, int] = {}
        self._sized: list[tuple[Copies, int]] = []
        self._stamped: list[tuple[Args, int]] = []
        self._known: OrderedDict[tuple[int, ...], tuple[int, list[Plan]]] = OrderedDict()
        binder.listeners.append(self._follow_layout)
        memory.feature_map.listeners.append(self._known.clear)

    def release(self) -> None:
        self._binder.listeners.clear()
        self._known.clear()
        with ExitStack() as undo:
            while self._staging:
                undo.callback(self._driver.free_managed, self._staging.popitem()[1][0])

    def courier(self, model: int, output_count: int) -> CardCourier:
        return CardCourier(model, self._driver.device_id, output_count)

    def stamp(self, args: Args, offset: int) -> None:
        self._stamped.append((args, offset))
        self._known.clear()

    def planned_kernel(self, op: OpDesc, operands: Operands, stream: int) -> PlannedKernel:
        """Its args have room for the operands' addresses, then hold a stamp and its token."""
        if stream not in self._scratch:
            self._scratch[stream] = self._memory.zeroed(SCRATCH_SIZE, "a stream's scratch")
        args = self._binder.pool.allocate(_WORD * (operands.total + 2))
        self.stamp(args, args.size - 2 * _WORD)
        kernel = PlannedKernel(op, self._binder, operands, args, self._scratch[stream])
        args.write_address(args.size - _WORD, token_for(kernel))
        self._planned.append(kernel)
        return kernel

    def copies(self, count: int) -> Copies:
        stub = self._kernels.stub(COPY_KERNEL)
        copies = Copies(self._driver, self._binder, stub, count)
        self.stamp(copies.args, copies.args.size - _WORD)
        return copies

    def sized_copy(self, source: int) -> Copies:
        """A copy of an operand to the next, whatever size the shapes give them."""
        copy = self.copies(1)
        self._binder.add_addresses(copy.args, 0, source, 2)
        self._sized.append((copy, source))
        return copy

    def stage(self, operands: Operands, stream: int) -> Stage:
        inward, outward = self.copies(operands.inputs), self.copies(operands.outputs)
        stage = Stage(self._binder, operands, inward, outward)
        self._stages.setdefault(stream, []).append(stage)
        return stage

    def _follow_layout(self) -> None:
        layout = self._binder.layout
        for stream, stages in self._stages.items():
            base = self._reserve(stream, max(stage.arrange() for stage in stages))
            for stage in stages:
                stage.place(base)
        for copy, source in self._sized:
            if (size := layout.byte_count(source)) > (room := layout.byte_count(source + 1)):
                raise ModelError(f"a task copies {size} bytes into {room}")
            copy.set_size(0, size)
        stamp, plans = self._plans_for(tuple(map(layout.sizes.value, self._symbols)))
        for kernel, plan in zip(self._planned, plans, strict=True):
            kernel.plan = plan
        for args, offset in self._stamped:
            args.write_address(offset, stamp)

    def _plans_for(self, symbols: tuple[int, ...]) -> tuple[int, list[Plan]]:
        if symbols not in self._known:
            with CurrentCard(card := self._driver.device_id):
                plans = [kernel.make_plan(card) for kernel in self._planned]
            self._known[symbols] = next(_stamps), plans
            if len(self._known) > _KEPT_SHAPES:
                self._known.popitem(last=False)
        self._known.move_to_end(symbols)
        return self._known[symbols]

    def _reserve(self, stream: int, size: int) -> int:
        """The tasks of a stream take turns, so they share their pinned memory."""
        if stream in self._staging and size > self._staging[stream][1]:
            self._driver.free_managed(self._staging.pop(stream)[0])
            self._known.clear()
            size += size // 4
        if stream not in self._staging:
            self._staging[stream] = self._driver.malloc_managed(max(size, 1)), size
        return self._staging[stream][0]


class PlannedKernel:
    """A kernel of the CUDA engine."""

    plan: Plan  # for the current shapes

    def __init__(
        self, op: OpDesc, binder: Binder, operands: Operands, args: Args, scratch: int
    ) -> None:
        self.args = args
        self._op = op
        self._layout = binder.layout
        self._operands = range(operands.first, operands.first + operands.inputs + operands.outputs)
        self._addresses = struct.Struct(f"<{len(self._operands)}Q")
        self._scratch = scratch
        self._params = list(op.attrs.get("_kernel_params", ()))
        has_registers = any(isinstance(param, Reg) for param in self._params)
        self._is_fixed = not (has_registers or op.has_dynamic_shapes)
        self._latest: tuple[Any, Plan] | None = None
        self._failure: BaseException | None = None
        if not all(isinstance(param, int | Reg) for param in self._params):
            raise ModelError("a parameter of its kernel is neither an integer nor a register")

    def make_plan(self, card: int) -> Plan:
        if self._latest and self._is_fixed:
            return self._latest[1]
        from ge import cuda

        layout = self._layout
        try:
            operands = [(layout.dtype(index), layout.shape(index)) for index in self._operands]
            params = [layout.sizes.value(p) if isinstance(p, Reg) else p for p in self._params]
            if self._latest is None or self._latest[0] != (operands, params):
                self._latest = (operands, params), cuda.plan(card, self._op, operands, params)
        except GeError as error:
            error.at(describe_node(self._op.name, self._op.type))
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            cause = f"its kernel cannot be planned: {error!r}{layout.sizes.describe()}"
            raise ModelError(cause, where=describe_node(self._op.name, self._op.type)) from error
        return self._latest[1]

    def __call__(self, stream: int, fault: int, tag: int, value: int) -> str | None:
        """The cause of the task's failure, if it has one. Without a stream it has had a fault."""
        if not isinstance(self._failure, Exception | None):
            return "it was interrupted"  # under capture, which the driver follows with an eager try
        self._failure = None
        try:
            if not stream:
                return self.plan.explain(value)
            addresses = self._addresses.unpack_from(bytes(self.args))
            self.plan.enqueue(stream, addresses, self._scratch, fault, tag)
        except BaseException as error:
            self._failure = error
            return error.cause if isinstance(error, GeError) else repr(error)
        return None

    def take_failure(self) -> BaseException | None:
        original, self._failure = self._failure, None
        return failure_of(self._op, original)


class Copies:
    """One task of several copies. Its args are their sources, their targets and their sizes."""

    def __init__(self, driver: Driver, binder: Binder, stub: int, count: int) -> None:
        self.args = binder.pool.allocate(_WORD * (3 * count + 1))
        self.count = count
        self._driver = driver
        self._stub = stub

    def set_size(self, index: int, size: int) -> None:
        self.args.write_address(_WORD * (2 * self.count + index), size)

    def launch(self, stream: int) -> None:
        if self.count:
            self._driver.kernel_launch(self._stub, 1, self.args.address, self.args.size, stream)


class Stage:
    """A host kernel's operands in pinned memory, and the copies that go before and after it."""

    def __init__(self, binder: Binder, operands: Operands, inward: Copies, outward: Copies) -> None:
        self._layout = binder.layout
        self._operands = operands
        self.inward, self.outward = inward, outward
        self._cells: list[tuple[Args, int, int]] = []
        self._offsets: list[int] = []
        first, inputs, outputs, _ = operands
        binder.add_addresses(inward.args, 0, first, inputs)
        binder.add_addresses(outward.args, _WORD * outputs, first + inputs, outputs)

    def add_addresses(self, args: Args, offset: int, first: int, count: int) -> None:
        """Like the binder's, but `args` get the addresses of the copies."""
        args.write(offset, bytes(_WORD * count))
        start = first - self._operands.first
        self._cells += [(args, offset + _WORD * i, start + i) for i in range(count)]

    def arrange(self) -> int:
        """Returns the bytes that it needs. Operands that are one on the card are one here too."""
        layout, first, end = self._layout, self._operands.first, 0
        places: dict[tuple[int, int], int] = {}
        self._offsets = []
        for operand in range(first, first + self._operands.total):
            place = layout.address(operand), layout.byte_count(operand)
            if place not in places:
                places[place] = end
                end += -(-place[1] // _STAGED_ALIGNMENT) * _STAGED_ALIGNMENT
            self._offsets.append(places[place])
        return end

    def place(self, base: int) -> None:
        first, inputs, outputs, _ = self._operands
        for args, offset, index in self._cells:
            args.write_address(offset, base + self._offsets[index])
        for i in range(inputs):
            self.inward.args.write_address(_WORD * (inputs + i), base + self._offsets[i])
            self.inward.set_size(i, self._layout.byte_count(first + i))
        for i in range(outputs):
            self.outward.args.write_address(_WORD * i, base + self._offsets[inputs + i])
            self.outward.set_size(i, self._layout.byte_count(first + inputs + i))
