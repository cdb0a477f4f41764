"""The graph of a compiled model: flat records with memory offsets, as the loader reads them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ge.dtypes import DataType, item_bits
from ge.model.shapes import Reg, Size

# A value is a bool, int, float, str, bytes, Reg, DataType, TensorDesc, NumPy array, a dict of
# these, or a list of one kind (ints and Regs may mix). It reads back equal, a tuple as a list.
Attrs = dict[str, Any]

FORMAT_NUMBERS = {
    "NCHW": 0,
    "NHWC": 1,
    "ND": 2,
    "NC1HWC0": 3,
    "FRACTAL_Z": 4,
    "NC1HWC0_C04": 12,
    "FRACTAL_Z_C04": 13,
    "HWCN": 16,
    "C1HWNCoC0": 25,
    "NDHWC": 27,
    "FRACTAL_NZ": 29,
    "NCDHW": 30,
    "NDC1HWC0": 32,
    "FRACTAL_Z_3D": 33,
}
_RESERVED_FORMAT = 40
# The attribute of a descriptor from a vendor's file whose shape does not give its bytes.
STORED_BYTES = "_stored_bytes"
CONTAINER = "_sequence"  # in a host program, the ValueKind of a descriptor that is no tensor
UNKNOWN_DIM = -1  # in a host program, which reads sizes from its arrays
UNKNOWN_RANK = (-2,)  # a shape
NO_STREAM = -1
SOURCE_NAMES = "_datadump_original_op_names"  # an op attribute: the user's nodes that it computes


@dataclass(slots=True)
class TensorDesc:
    """The type and layout of one input or output."""

    dtype: DataType
    shape: tuple[Size, ...]  # as stored
    format: str = "ND"
    name: str = ""
    origin_shape: tuple[Size, ...] | None = None  # the logical shape, where it differs
    data_offset: int = 0  # of a constant, in the weights
    attrs: Attrs = field(default_factory=dict)

    @property
    def format_number(self) -> int:
        """GraphEngine's number for the format, RESERVED for a layout of our own."""
        return FORMAT_NUMBERS.get(self.format, _RESERVED_FORMAT)


def byte_count(desc: TensorDesc) -> int:
    """The bytes of a tensor, or 0 where its shape is not fixed."""
    bits = item_bits(desc.dtype)
    for dim in desc.shape:
        if isinstance(dim, Reg) or dim < 0:
            return 0
        bits *= dim
    return (bits + 7) // 8 if bits < 1 << 63 else 0


class Edge(NamedTuple):
    producer: int  # op id
    port: int


@dataclass(slots=True)
class OpDesc:
    """An operator. The four input lists are parallel, and hold connected inputs only.

    A Data op from another tool's file also has an input descriptor: the input as it was declared.
    """

    name: str
    type: str
    id: int = 0
    stream_id: int = 0
    inputs: list[Edge] = field(default_factory=list)
    input_descs: list[TensorDesc] = field(default_factory=list)
    input_offsets: list[Size] = field(default_factory=list)
    is_input_const: list[bool] = field(default_factory=list)
    absent_inputs: list[int] = field(default_factory=list)  # ports left unconnected, ascending
    control_inputs: list[int] = field(default_factory=list)  # op ids
    output_descs: list[TensorDesc] = field(default_factory=list)
    output_offsets: list[Size] = field(default_factory=list)
    workspace_offsets: list[Size] = field(default_factory=list)
    workspace_bytes: list[Size] = field(default_factory=list)
    subgraph_names: list[str] = field(default_factory=list)
    attrs: Attrs = field(default_factory=dict)

    @property
    def has_dynamic_shapes(self) -> bool:
        descs = *self.input_descs, *self.output_descs
        return any(isinstance(dim, Reg) for desc in descs for dim in desc.shape)


@dataclass(slots=True)
class GraphDesc:
    """The root graph, or a subgraph that an op names."""

    name: str
    ops: list[OpDesc] = field(default_factory=list)
    attrs: Attrs = field(default_factory=dict)
