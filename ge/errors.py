"""GE's status numbers, and the exceptions that carry them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, ClassVar, Self


class Status(IntEnum):
    """GraphEngine's status numbers. A runtime error keeps the runtime's own number."""

    SUCCESS = 0
    FAILED = 0xFFFFFFFF
    MEMALLOC_FAILED = 0x50100000
    PARAM_INVALID = 0x50100001
    CCE_FAILED = 0x50100002
    RT_FAILED = 0x50100003
    INTERNAL_ERROR = 0x50100004
    END_OF_SEQUENCE = 0x50100007
    GE_PLGMGR_SO_NOT_EXIST = 0x5010001F
    UNSUPPORTED = 0x50100064
    OUT_OF_MEMORY = 0x50100065
    GE_GRAPH_INIT_FAILED = 0x50104000
    GE_GRAPH_GRAPH_NOT_EXIST = 0x50104002
    GE_GRAPH_GRAPH_ALREADY_EXIST = 0x50104003
    GE_GRAPH_GRAPH_IS_RUNNING = 0x50104004
    GE_GRAPH_GRAPH_NODE_NULL = 0x50104024
    GE_GRAPH_NOT_INIT = 0x50104025
    GE_GRAPH_TOPO_SORT_FAILED = 0x50104027
    GE_GRAPH_OPTIONS_INVALID = 0x50104033
    GRAPH_PARAM_INVALID = 0x03000001
    ACL_ERROR_GE_PARAM_INVALID = 145000
    ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID = 145002
    ACL_ERROR_GE_EXEC_MODEL_ID_INVALID = 145003
    ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID = 145006
    ACL_ERROR_GE_EXEC_MODEL_ADDR_INVALID = 145007
    ACL_ERROR_GE_SHAPE_INVALID = 145021
    ACL_ERROR_GE_DATATYPE_INVALID = 145022
    ACL_ERROR_GE_MEMORY_ALLOCATION = 245000
    ACL_ERROR_GE_LOAD_MODEL = 545001


# What code raises when it meets records from a damaged file, which may hold anything anywhere.
DAMAGE = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError),
    *(StopIteration, TypeError, UnboundLocalError, ValueError),
)
# The remedy for a name in a saved model that this release does not know.
IF_SAVED_LATER = "upgrade GE if a later release saved the model, or else compile it again"


def plain(name: object) -> str:
    """A user's text with its control characters escaped."""
    if (text := str(name)).isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quote(name: object) -> str:
    """A user's name, escaped and quoted for a message."""
    return f'"{plain(name)}"'


def describe_node(name: str, op_type: str) -> str:
    return f"node {quote(name)} ({plain(op_type)})"


class GeError(Exception):
    """A failure with its cause, the place where it happened and, where known, a remedy."""

    default_status: ClassVar[int] = Status.FAILED

    def __init__(
        self,
        cause: str,
        *,
        status: int | None = None,
        where: str = "",
        remedy: str = "",
        status_name: str = "",
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.status = self.default_status if status is None else status
        self.where = where
        self.remedy = remedy
        self._status_name = status_name

    @property
    def status_name(self) -> str:
        try:
            return self._status_name or Status(self.status).name
        except ValueError:
            return str(self.status)

    def at(self, where: str) -> Self:
        """Add an enclosing place on the error's way up: `raise error.at(...) from None`."""
        self.where = f"{self.where} in {where}" if self.where else where
        return self

    def __str__(self) -> str:
        if self.where:
            lines = [f"[{self.status_name}] {self.where}", f"  cause:  {self.cause}"]
        else:
            lines = [f"[{self.status_name}] {self.cause}"]
        if self.remedy:
            lines.append(f"  remedy: {self.remedy}")
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause,), self.__dict__


class ArgumentError(GeError):
    """A call got an argument that it cannot use, such as a missing or mistyped input."""

    default_status = Status.PARAM_INVALID


class ShapeError(GeError):
    """Shapes or element types do not fit together."""

    default_status = Status.PARAM_INVALID


class ModelError(GeError):
    """A model or graph is malformed."""

    default_status = Status.PARAM_INVALID


class FileError(GeError):
    """A file cannot be read or written."""

    default_status = Status.ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID


class UnsupportedError(GeError):
    """The request is valid, but GE cannot carry it out."""

    default_status = Status.UNSUPPORTED


class DeviceError(GeError):
    """An `rt*` call or a task on the device failed."""

    default_status = Status.RT_FAILED
