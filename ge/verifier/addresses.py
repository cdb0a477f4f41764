"""Where an operand lies at one shape. These are the loader's rules, written a second time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from ge.dtypes import item_bits
from ge.errors import ModelError
from ge.model.descs import STORED_BYTES, Edge, OpDesc, TensorDesc
from ge.model.shapes import Reg
from ge.verifier.program import Program, integer, integers

NO_PORT = -1  # of a write that is none of its op's outputs

_REGION_BITS = 80
_ALWAYS_EMPTY = 1  # of `_memory_size_calc_type`
_OTHER_MEMORY = frozenset({0x11, 0x40, 0x10000})  # P2P_DDR, TS_4G and L1, which are not followed
_WORKSPACE_ELSEWHERE = {
    "workspace_reuse_flag": frozenset({0}),
    "_workspace_memory_no_reuse_scope": frozenset({1}),
    "_workspace_type": _OTHER_MEMORY,
    "tvm_workspace_type": _OTHER_MEMORY,
}

Tensor = tuple[int, tuple[int, ...]]  # dtype and dims


class Region(IntEnum):
    FEATURE_MAP = 0
    WEIGHTS = 1
    VARIABLES = 2
    EVENTS = 3  # one byte each, so that their uses are ordered like any other access

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


def address(region: Region, offset: int) -> int:
    """All regions lie in one address space, far apart."""
    return (region << _REGION_BITS) + offset


def describe_bytes(start: int, stop: int) -> str:
    base = address(region := Region(start >> _REGION_BITS), 0)
    return f"bytes [{start - base}, {stop - base}) of the {region}"


class Operand(NamedTuple):
    start: int
    stop: int
    role: str
    tensor: Edge | None = None  # the one that is written, or that a reader expects

    @property
    def is_weight(self) -> bool:
        return self.start >> _REGION_BITS == Region.WEIGHTS


class OutOfRange(ModelError):
    """An operand does not lie within its region."""


def byte_count(tensor: Tensor) -> int:
    dtype, dims = tensor
    if min(dims, default=0) < 0:
        raise ModelError(f"an operand has the shape {list(dims)}")
    return (math.prod(dims) * item_bits(dtype) + 7) // 8


class Addresses:
    """An operand is None where it lies in none of the three regions."""

    def __init__(self, program: Program, registers: Mapping[int, int]) -> None:
        self._registers = registers
        model, attrs = program.model, program.model.attrs
        self.memory_size = self.value(attrs.get("memory_size", 0))
        self._sizes = self.memory_size, len(model.weights), integer(attrs, "variable_size", 0)
        self._bases = [
            integer(attrs, f"task_gen_{name}_addr", 0) for name in ("base", "weight", "variable")
        ]
        base = self._bases[Region.VARIABLES]
        self._variables = {
            offset
            for op in (program.ops.values() if self._sizes[Region.VARIABLES] else ())
            if op.type == "Variable" or (op.type == "Constant" and base)
            for offset in op.output_offsets
            if isinstance(offset, int) and offset >= base
        }

    def value(self, size: object) -> int:
        value = self._registers.get(size.index) if isinstance(size, Reg) else size
        if not isinstance(value, int):
            raise ModelError("a size is neither an integer nor a register of the shape program")
        return value

    def tensor(self, desc: TensorDesc) -> Tensor:
        return desc.dtype, tuple([x if type(x) is int else self.value(x) for x in desc.shape])

    def extent(self, desc: TensorDesc) -> int:
        if STORED_BYTES in desc.attrs:
            return integer(desc.attrs, STORED_BYTES)
        return byte_count(self.tensor(desc))

    def input(
        self, op: OpDesc, port: int, size: int | None = None, role: str = ""
    ) -> Operand | None:
        if not port < len(op.input_offsets) == len(op.input_descs):
            raise ModelError(f"input {port} lacks a descriptor or an offset")
        role, desc = role or f"input {port}", op.input_descs[port]
        size = self.extent(desc) if size is None else size
        if port < len(op.is_input_const) and op.is_input_const[port]:
            return self._place(Region.WEIGHTS, desc.data_offset, size, role)
        if _is_marked(op, "_input_memory_type", port, _OTHER_MEMORY):
            return None
        edge = op.inputs[port] if len(op.inputs) == len(op.input_descs) else None
        return self._tensor_at(desc, self.value(op.input_offsets[port]), size, role, edge)

    def output(
        self, op: OpDesc, port: int, size: int | None = None, role: str = ""
    ) -> Operand | None:
        if not port < len(op.output_offsets) == len(op.output_descs):
            raise ModelError(f"output {port} lacks a descriptor or an offset")
        role, desc = role or f"output {port}", op.output_descs[port]
        is_empty = integer(desc.attrs, "_memory_size_calc_type", 0) == _ALWAYS_EMPTY
        if is_empty or _is_marked(op, "_output_memory_type", port, _OTHER_MEMORY):
            return None
        size = self.extent(desc) if size is None else size
        offset = self.value(op.output_offsets[port])
        return self._tensor_at(desc, offset, size, role, Edge(op.id, port))

    def workspace(self, op: OpDesc, slot: int) -> Operand | None:
        if len(op.workspace_offsets) != len(op.workspace_bytes):
            raise ModelError("its workspaces do not have one offset each")
        offset, size = self.value(op.workspace_offsets[slot]), self.value(op.workspace_bytes[slot])
        marks = _WORKSPACE_ELSEWHERE.items()
        if not size or any(_is_marked(op, name, slot, values) for name, values in marks):
            return None
        role = f"workspace {slot}"
        return self._place(Region.FEATURE_MAP, offset, size, role, Edge(op.id, NO_PORT))

    def logical(self, start: int, size: int, role: str) -> Operand:
        for region, base, region_size in zip(Region, self._bases, self._sizes, strict=False):
            if 0 <= start - base < region_size:
                return self._place(region, start - base, size, role)
        raise OutOfRange(f"its {role}, address {start}, lies in no region of the model")

    def _tensor_at(
        self, desc: TensorDesc, offset: int, size: int, role: str, tensor: Edge | None
    ) -> Operand | None:
        if self._variables and offset - integer(desc.attrs, "_inner_offset", 0) in self._variables:
            return self._place(Region.VARIABLES, offset - self._bases[Region.VARIABLES], size, role)
        if desc.attrs and integer(desc.attrs, "_tensor_memory_type", 0) in _OTHER_MEMORY:
            return None
        return self._place(Region.FEATURE_MAP, offset, size, role, tensor)

    def _place(
        self, region: Region, offset: int, size: int, role: str, tensor: Edge | None = None
    ) -> Operand:
        if not 0 <= offset <= offset + size <= self._sizes[region]:
            raise OutOfRange(
                f"{role} is bytes [{offset}, {offset + size}) of the {region}, "
                f"whose size is {self._sizes[region]}"
            )
        start = address(region, offset)
        return Operand(start, start + size, role, tensor)


def _is_marked(op: OpDesc, name: str, slot: int, values: frozenset[int]) -> bool:
    return name in op.attrs and not values.isdisjoint(integers(op.attrs, name)[slot : slot + 1])
