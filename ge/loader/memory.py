"""The memory of one loaded model: its regions, and the rules that place operands in them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ge import rt
from ge.dtypes import DataType
from ge.errors import ArgumentError, DeviceError, ModelError, Status
from ge.loader import attrs
from ge.model.descs import STORED_BYTES, OpDesc, TensorDesc, byte_count
from ge.model.ge_model import GeModel
from ge.model.shapes import Size
from ge.rt import Driver
from ge_native.loader.layout import (
    ABSOLUTE,
    FEATURE_MAP,
    READS,
    VARIABLES,
    WEIGHTS,
    WORKSPACE,
    WRITES,
    Layout,
)
from ge_native.loader.sizes import Sizes

_LARGEST = (1 << 63) - 1
_BUFFER_ALIGNMENT = 64
# A feature map is given back when it is this many times, and this many bytes, larger than needed.
_SHRINK_FACTOR, _SHRINK_BYTES = 4, 32 << 20
_ALWAYS_EMPTY = 1  # of `_memory_size_calc_type`


class DataBuffer(NamedTuple):
    """Device memory of the caller's. An input of a dynamic model also has its shape."""

    address: int
    size: int
    shape: tuple[int, ...] | None = None


class Operands(NamedTuple):
    """Consecutive operands of a layout: an op's inputs, then its outputs, then its workspaces."""

    first: int
    inputs: int
    outputs: int
    workspaces: int

    @property
    def total(self) -> int:
        return self.inputs + self.outputs + self.workspaces


def allocate(driver: Driver, size: int, purpose: str, memory_type: int | None = None) -> int:
    try:
        return driver.malloc(size, rt.RT_MEMORY_HBM if memory_type is None else memory_type)
    except DeviceError as error:
        raise DeviceError(
            f"out of memory: cannot allocate {size} bytes for {purpose} ({error.cause})",
            status=Status.ACL_ERROR_GE_MEMORY_ALLOCATION,
        ) from error


def check_buffer(
    driver: Driver,
    buffer: DataBuffer,
    size: int,
    where: str,
    status: int = Status.PARAM_INVALID,
    alignment: int = _BUFFER_ALIGNMENT,
) -> None:
    """Kernels follow addresses blindly, so the driver must first vouch for the range."""
    if buffer.size < size:
        cause = f"the buffer has {buffer.size} bytes, but the model needs {size}"
        raise ArgumentError(cause, where=where, status=status)
    if not size:
        return
    if not buffer.address or buffer.address % alignment:
        cause = (
            f"the buffer's address, {buffer.address:#x}, is null or not a multiple of {alignment}"
        )
        raise ArgumentError(cause, where=where, status=status)
    try:
        if not driver.is_cuda:  # where a read costs a wait
            driver.read(buffer.address, 1)
        if driver.zero_copy or driver.is_cuda:  # which check the whole range, and whose it is
            driver.call("rtFlushCache", rt.pointer(buffer.address), size)
        else:
            driver.read(buffer.address + size - 1, 1)
    except DeviceError as error:
        cause = f"the buffer is not device memory ({error.cause})"
        raise ArgumentError(cause, where=where, status=status) from error


class FeatureMap:
    """The arena of the activations: the caller's, or our own, resized as the shapes ask."""

    def __init__(self, driver: Driver, layout: Layout) -> None:
        self._driver = driver
        self._layout = layout
        self._owned: DataBuffer | None = None
        self._given: DataBuffer | None = None
        self.owns_memory = True
        self.listeners: list[Callable[[], None]] = []  # told each time that it gets a new address

    def use(self, buffer: DataBuffer) -> None:
        """Take the caller's memory."""
        check_buffer(self._driver, buffer, self._layout.get_region(FEATURE_MAP)[2], "feature map")
        self.owns_memory = False
        self._given = buffer
        self._place(buffer.address)

    def reserve(self, needed: int) -> tuple[int, int]:
        """Provide `needed` bytes, and return the range of sizes that this also serves."""
        if self._given:
            check_buffer(self._driver, self._given, needed, "feature map")
            self._place(self._given.address)
        if not self.owns_memory:
            return needed, needed
        # Room to spare keeps a sequence that grows by steps from reallocating at each.
        roomy = min(needed + needed // 4, _LARGEST) if self._owned else needed
        self.release()
        if roomy > needed:
            with suppress(DeviceError):
                self._allocate(roomy)
        if needed and not self._owned:
            self._allocate(needed)
        address, size, _ = self._owned or DataBuffer(0, 0)
        if size:
            self._driver.memset(address, 0, size)
        self._place(address)
        return min(size // _SHRINK_FACTOR, size - _SHRINK_BYTES), size

    def _allocate(self, size: int) -> None:
        purpose = f"the feature map{self._layout.sizes.describe()}"
        self._owned = DataBuffer(allocate(self._driver, size, purpose), size)

    def _place(self, address: int) -> None:
        self._layout.move_feature_map(address)
        for listener in self.listeners:
            listener()

    def release(self) -> None:
        owned, self._owned = self._owned, None
        if owned:
            self._driver.free(owned.address)


class ModelMemory:
    def __init__(self, driver: Driver, model: GeModel) -> None:
        self.driver = driver
        self._attrs = model.attrs
        self.layout = Layout(
            Sizes(model.shapes),
            model.attrs.get("memory_size", 0),
            model.attrs.get("zero_copy_memory_size", 0),
        )
        logical_base = attrs.get_count(model.attrs, "task_gen_base_addr")
        self.layout.set_region(FEATURE_MAP, logical_base, *self.layout.get_region(FEATURE_MAP)[1:])
        self.feature_map = FeatureMap(driver, self.layout)
        self._variable_offsets: set[Size] = set()
        self._pools: dict[object, int] = {}
        self._undo = ExitStack()

    def release(self) -> None:
        self.feature_map.listeners.clear()
        self._undo.callback(self.feature_map.release)
        self._undo.close()

    def set_weights(self, address: int, size: int) -> None:
        logical_base = attrs.get_count(self._attrs, "task_gen_weight_addr")
        self.layout.set_region(WEIGHTS, logical_base, address, size)

    def set_variables(self, buffer: DataBuffer | None, ops: list[OpDesc]) -> None:
        """Variables outlive the model in the caller's buffer. Without one they last as it does."""
        size = attrs.get_count(self._attrs, "variable_size")
        if not size:
            return
        if buffer:
            check_buffer(self.driver, buffer, size, "variables")
        address = buffer.address if buffer else self.zeroed(size, "the variables")
        logical_base = attrs.get_count(self._attrs, "task_gen_variable_addr")
        self.layout.set_region(VARIABLES, logical_base, address, size)
        for op in ops:
            if op.type == "Variable" or (op.type == "Constant" and logical_base):
                self._variable_offsets.update(
                    offset
                    for offset in op.output_offsets
                    if isinstance(offset, int) and offset >= logical_base
                )

    def zeroed(self, size: int, purpose: str, memory_type: int | None = None) -> int:
        """Memory that lasts as long as the model."""
        address = allocate(self.driver, size, purpose, memory_type)
        self._undo.callback(self.driver.free, address)
        self.driver.memset(address, 0, size)
        return address

    def _pool(self, key: object, size: Size, memory_type: int | None = None) -> int:
        """A region apart from the feature map, made on first use."""
        if key not in self._pools:
            if not isinstance(size, int) or size < 0:
                raise ModelError("an operand outside the feature map has no fixed size")
            address = self.zeroed(size, "a memory pool", memory_type) if size else 0
            self._pools[key] = self.layout.add_region(address, size)
        return self._pools[key]

    def operands(self, op: OpDesc, *, workspaces: bool = True, on_chip: bool = False) -> Operands:
        """Add an op's operands. Only a kernel built for the chip can use `on_chip` addresses."""
        if len(op.input_descs) != len(op.input_offsets):
            raise ModelError(_uneven("input", op.input_descs, op.input_offsets))
        if len(op.output_descs) != len(op.output_offsets):
            raise ModelError(_uneven("output", op.output_descs, op.output_offsets))
        if self._is_ordinary(op):
            return self._ordinary_operands(op)
        added = [self.input(op, i, READS, on_chip) for i in range(len(op.input_descs))]
        for i, desc in enumerate(op.output_descs):
            if desc.attrs.get("_memory_size_calc_type") != _ALWAYS_EMPTY:
                added.append(self.output(op, i, WRITES, on_chip))
        inputs, outputs = len(op.input_descs), len(added) - len(op.input_descs)
        if workspaces and (op.workspace_bytes or op.workspace_offsets):
            if len(op.workspace_bytes) != len(op.workspace_offsets):
                raise ModelError(_uneven("workspace", op.workspace_bytes, op.workspace_offsets))
            added += [self.workspace(op, i, on_chip) for i in range(len(op.workspace_bytes))]
        return Operands(added[0] if added else 0, inputs, outputs, len(added) - inputs - outputs)

    def _is_ordinary(self, op: OpDesc) -> bool:
        """Whether it has only weights and plain tensors of the feature map, as nearly all do."""
        if self._variable_offsets or op.workspace_bytes or op.workspace_offsets:
            return False
        for desc in (*op.input_descs, *op.output_descs):
            if desc.attrs:
                return False
        typed = "_input_memory_type" in op.attrs or "_output_memory_type" in op.attrs
        return not typed and len(op.is_input_const) == len(op.input_descs) and bool(op.output_descs)

    def _ordinary_operands(self, op: OpDesc) -> Operands:
        add = self.layout.add_operand
        for index, desc in enumerate(op.input_descs):
            if op.is_input_const[index]:
                add(op, desc.dtype, desc.shape, WEIGHTS, desc.data_offset, READS)
            else:
                add(op, desc.dtype, desc.shape, FEATURE_MAP, op.input_offsets[index], READS)
        for index, desc in enumerate(op.output_descs):
            last = add(op, desc.dtype, desc.shape, FEATURE_MAP, op.output_offsets[index], WRITES)
        inputs, outputs = len(op.input_descs), len(op.output_descs)
        return Operands(last + 1 - inputs - outputs, inputs, outputs, 0)

    def input(
        self, op: OpDesc, index: int, use: int, on_chip: bool = False, size: int | None = None
    ) -> int:
        """Add one input, or only its first `size` bytes."""
        if index >= min(len(op.input_descs), len(op.input_offsets)):
            raise ModelError(f"its op has no input {index}")
        desc = op.input_descs[index]
        offset: Size
        if index < len(op.is_input_const) and op.is_input_const[index]:
            region, offset = WEIGHTS, desc.data_offset
        else:
            memory_type = _entry(op, "_input_memory_type", index)
            region, offset = self._place(desc, op.input_offsets[index], memory_type, on_chip)
        if size is None and on_chip and STORED_BYTES in desc.attrs:
            size = attrs.get_count(desc.attrs, STORED_BYTES)
        if size is not None:
            return self.layout.add_operand(op, DataType.UINT8, (size,), region, offset, use)
        return self.layout.add_operand(op, desc.dtype, desc.shape, region, offset, use)

    def output(self, op: OpDesc, index: int, use: int, on_chip: bool = False) -> int:
        if index >= min(len(op.output_descs), len(op.output_offsets)):
            raise ModelError(f"its op has no output {index}")
        desc = op.output_descs[index]
        memory_type = _entry(op, "_output_memory_type", index)
        region, offset = self._place(desc, op.output_offsets[index], memory_type, on_chip)
        return self.layout.add_operand(op, desc.dtype, desc.shape, region, offset, use)

    def workspace(self, op: OpDesc, index: int, on_chip: bool = False) -> int:
        region, offset, size = FEATURE_MAP, op.workspace_offsets[index], op.workspace_bytes[index]
        if not _entry(op, "workspace_reuse_flag", index, default=1):
            region, offset = self._pool(("workspace", op.id, index), size), 0
        elif _entry(op, "_workspace_type", index) == rt.RT_MEMORY_P2P_DDR:
            region = self._p2p_pool()
        elif _entry(op, "tvm_workspace_type", index) == rt.RT_MEMORY_L1:
            region = _on_chip_region(on_chip)
        elif _entry(op, "_workspace_memory_no_reuse_scope", index):
            region = self._pool("session", self._attrs.get("session_scope_memory_size", 0))
        use = WRITES | WORKSPACE
        return self.layout.add_operand(op, DataType.UINT8, (size,), region, offset, use)

    def _place(
        self, desc: TensorDesc, offset: Size, memory_type: int, on_chip: bool
    ) -> tuple[int, Size]:
        if self._variable_offsets and isinstance(offset, int):
            variable = offset - attrs.get(desc.attrs, "_inner_offset", 0)
            if variable in self._variable_offsets:
                return VARIABLES, offset - self.layout.get_region(VARIABLES)[0]
        if not memory_type and not desc.attrs:
            return FEATURE_MAP, offset
        if memory_type == rt.RT_MEMORY_L1:
            return _on_chip_region(on_chip), offset
        if memory_type == rt.RT_MEMORY_TS_4G:
            return self._pool(("ts", offset), byte_count(desc), memory_type), 0
        if rt.RT_MEMORY_P2P_DDR in (memory_type, attrs.get(desc.attrs, "_tensor_memory_type", 0)):
            return self._p2p_pool(), offset
        return FEATURE_MAP, offset

    def _p2p_pool(self) -> int:
        return self._pool("p2p", self._attrs.get("p2p_memory_size", 0), rt.RT_MEMORY_P2P_DDR)


def uses_on_chip_memory(op: OpDesc) -> bool:
    keys = "_input_memory_type", "_output_memory_type"
    return any(rt.RT_MEMORY_L1 in attrs.get_ints(op.attrs, key) for key in keys)


def _entry(op: OpDesc, key: str, index: int, default: int = 0) -> int:
    """One operand's entry in a list attribute that most ops lack."""
    if key not in op.attrs:
        return default
    values = attrs.get_ints(op.attrs, key)
    return values[index] if index < len(values) else default


def _on_chip_region(allowed: bool) -> int:
    if not allowed:
        raise ModelError("an operand is in L1 memory, which only device code can address")
    return ABSOLUTE


def _uneven(kind: str, descs: list[TensorDesc] | list[Size], offsets: list[Size]) -> str:
    return f"its op has {len(descs)} {kind}s, but {len(offsets)} {kind} offsets"
