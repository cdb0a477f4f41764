"""What one collective asks of the ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ge.errors import ModelError, ShapeError, UnsupportedError, quote

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

ALL_REDUCE, ALL_GATHER = "HcomAllReduce", "HcomAllGather"
BROADCAST, REDUCE_SCATTER = "HcomBroadcast", "HcomReduceScatter"
REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_ATTRIBUTES: dict[str, dict[str, type]] = {
    ALL_REDUCE: {"group": str, "reduction": str},
    ALL_GATHER: {"group": str, "rank_size": int},
    BROADCAST: {"group": str, "root_rank": int},
    REDUCE_SCATTER: {"group": str, "reduction": str, "rank_size": int},
}
TYPES = frozenset(_ATTRIBUTES)
KEPT_FORMAT = "_kept_format"  # a node attribute, where a pass has dropped a conversion of the input


class Call(NamedTuple):
    """An op type with its attributes. Those that the type lacks are None."""

    type: str
    group: str
    reduction: str | None = None
    rank_size: int | None = None
    root_rank: int | None = None
    kept_format: str = ""

    @classmethod
    def of(cls, op_type: str, attrs: Mapping[str, Any]) -> Self:
        """Checks attributes that may come from a file."""
        if op_type not in TYPES:
            raise UnsupportedError(f"GE has no collective {quote(op_type)}")
        for name, kind in _ATTRIBUTES[op_type].items():
            if not isinstance(attrs.get(name), kind):
                raise ModelError(f"its attribute {name} is missing, or is no {kind.__name__}")
        call = cls(op_type, **{name: attrs[name] for name in _ATTRIBUTES[op_type]})
        if call.reduction is not None and call.reduction not in REDUCTIONS:
            raise ModelError(f"there is no reduction {quote(call.reduction)}")
        if call.rank_size is not None and call.rank_size < 1:
            raise ModelError(f"its group cannot have {call.rank_size} ranks")
        if call.root_rank is not None and call.root_rank < 0:
            raise ModelError(f"its root cannot be rank {call.root_rank}")
        return call._replace(kept_format=str(attrs.get(KEPT_FORMAT, "")))

    def check_world(self, size: int) -> None:
        needed = self.rank_size or max(size, (self.root_rank or 0) + 1)
        if needed != size:
            raise UnsupportedError(
                f"it needs {needed} rank{'s' * (needed > 1)}, but the job has {size}",
                remedy=f"start it with mpiexec -n {needed}, or build it for ge.collectives.size()",
            )

    def result_count(self, count: int) -> int:
        """The elements of the result, for an input of this many."""
        ranks = self.rank_size or 1
        if self.type != REDUCE_SCATTER:
            return count * ranks
        if count % ranks:
            raise ShapeError(f"{count} elements cannot be shared among {ranks} ranks")
        return count // ranks

    def describe(self, inputs: Sequence[Array]) -> str:
        """All that the ranks must agree on, in words."""
        how = f" ({self.reduction})" if self.reduction else ""
        root = "" if self.root_rank is None else f" from rank {self.root_rank}"
        tensors = ", ".join(f"{x.size} {x.dtype}" for x in inputs)
        kept = f" left unconverted as {self.kept_format}" if self.kept_format else ""
        return f"{self.type}{how}{root} of {tensors}{kept} in {quote(self.group)}"
