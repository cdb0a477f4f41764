"""What `atc`, or for output limits any compile, tells AscendCL about a model, beyond its graph.

The graph itself is compiled once, with a symbol for each geared or ranged dim, so `ge.load` runs
it at any size. This record says which sizes AscendCL allows and how it describes the inputs. It
is JSON in one attribute of the model, and a model without it reads as the default record.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ge.dtypes import ValueKind
from ge.errors import ModelError, Status, UnsupportedError, quote
from ge.model.ge_model import GeModel

ATTRIBUTE = "_acl_interface"
GEAR_INPUT = "ascend_mbatch_shape_data"  # AscendCL shows it as a last input; the graph has none
UNBOUNDED = -1

Dims = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """An input or output of a single op, or what AIPP gives. A dim of -1 is dynamic."""

    dtype: int  # a DataType, whose numbers are aclDataType's
    shape: Dims
    format: str = "ND"
    ranges: tuple[tuple[int, int], ...] = ()  # one for each axis, or nothing
    constant: str | None = None  # its bytes in hexadecimal, if they were compiled in


@dataclass(frozen=True)
class Input:
    """One input of the graph, which gives its name, type and shape."""

    format: str = "ND"
    ranges: tuple[tuple[int, int], ...] = ()  # lowest and highest size of each axis, or nothing
    # With static AIPP the graph takes bytes, as in (N, H * 3 / 2, W, 1) for NV12, which is what
    # aclmdlGetInputDimsV2 gives. aclmdlGetInputDims gives the picture's NHWC, -1 where geared.
    image_dims: Dims = ()
    image_format: str = ""  # AIPP's name for it, such as YUV420SP_U8
    # Only to tell: the graph applies them. The numbers of its aipp_op block by their names, and the
    # source model's input at each gear or else once.
    aipp_settings: dict[str, Any] = field(default_factory=dict)
    aipp_results: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Gear:
    values: Dims  # as the flag lists them, and as the gear input holds them
    all_dims: Dims  # every dim of every input, as aclmdlSetInputDynamicDims takes them
    shapes: tuple[Dims, ...]  # what the graph's inputs then are, in the graph's order


@dataclass(frozen=True)
class SingleOp:
    """The graph has one input for each entry of `inputs` but None, constants too, in order."""

    type: str
    inputs: tuple[Operand | None, ...]  # None is an optional input that is left out
    outputs: tuple[Operand, ...]
    # Bools, numbers, strings and lists of them. Floats are float32 values, and a type is a number.
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Input, ...] = ()  # one for each input of the graph
    gear_kind: Literal["", "batch", "image_size", "dims"] = ""
    gears: tuple[Gear, ...] = ()
    single_op: SingleOp | None = None
    soc_version: str = ""
    command_line: str = ""
    # The most bytes of each output, or 0, for a graph with sizes that only a run can tell.
    output_sizes: tuple[int, ...] = ()
    # For such a graph, at each gear or else once: the shapes that hold any result of each output.
    output_shapes: tuple[tuple[Dims, ...], ...] = ()
    in_place: bool = False  # the single op's result also replaces its first input


def write_interface(model: GeModel, interface: Interface) -> None:
    model.attrs[ATTRIBUTE] = json.dumps(asdict(interface), separators=(",", ":"))


def read_interface(model: GeModel) -> Interface:
    """The record of a model. Without one, images are NCHW and there are no gears or ranges."""
    ranks = [len(op.output_descs[0].shape) for op in model.data_ops()]
    if ATTRIBUTE not in model.attrs:
        return Interface(tuple(Input("NCHW" if rank == 4 else "ND") for rank in ranks))
    try:
        interface: Interface = _decode(Interface, json.loads(model.attrs[ATTRIBUTE]))
        _check_fit(interface, ranks)
    except (TypeError, ValueError, RecursionError) as error:
        raise ModelError(
            f"the model's description of its inputs is malformed: {error}",
            status=Status.ACL_ERROR_GE_LOAD_MODEL,
            remedy="convert the model again",
        ) from None
    return interface


def _check_fit(interface: Interface, ranks: list[int]) -> None:
    for port, rank in zip(interface.inputs, ranks, strict=True):
        if len(port.ranges) not in (0, rank):
            raise ValueError("the ranges of an input do not match its rank")
    if bool(interface.gear_kind) != bool(interface.gears):
        raise ValueError("it names a kind of gear without gears, or the reverse")
    for gear in interface.gears:
        count = {"batch": 1, "image_size": 2}.get(
            interface.gear_kind, len(interface.gears[0].values)
        )
        if list(map(len, gear.shapes)) != ranks or len(gear.values) != count:
            raise ValueError("a gear does not match the inputs")


def _decode(kind: Any, data: Any) -> Any:
    """JSON as the annotated type. Keys that a later release has added are passed over."""
    origin, args = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if data is None else _decode(next(a for a in args if a is not NoneType), data)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(data, dict):
        hints = get_type_hints(kind)
        names = (f.name for f in fields(kind) if f.name in data)
        return kind(**{name: _decode(hints[name], data[name]) for name in names})
    if origin is tuple and isinstance(data, list):
        kinds = args[:1] * len(data) if args[-1] is ... else args
        return tuple(_decode(*pair) for pair in zip(kinds, data, strict=True))
    if data in args if origin is Literal else type(data) is (origin or kind):
        return data
    raise TypeError(f"{str(data)[:40]} is out of place")


def require_tensor(name: str, kind: ValueKind) -> None:
    """For an input or an output."""
    if kind is not ValueKind.TENSOR:
        raise UnsupportedError(
            f"AscendCL passes only tensors, not {kind} values such as {quote(name)}",
            remedy="export the model with tensors in its place, or run it through ge.Model",
        )
