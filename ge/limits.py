"""What no model may exceed. Each bound is far above real models, and is checked before the work."""

from __future__ import annotations

from typing import NamedTuple

from ge.errors import ModelError, Status


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, amount: int, subject: str) -> None:
        if amount > self.most:
            shown = f"{amount:,}" if amount < 1 << 64 else "more than 2^64"
            cause = f"{subject} has {shown} {self.unit}, and GE's limit is {self.most:,}"
            raise ModelError(cause, status=Status.UNSUPPORTED)


FILE_BYTES = Limit(1 << 40, "bytes")
MESSAGE_BYTES = Limit((1 << 31) - 1, "bytes")  # protobuf's own
TEXT_BYTES = Limit(1 << 30, "bytes")
NODES = Limit(1_000_000, "nodes")
TASKS = Limit(4_000_000, "tasks")
RANK = Limit(64, "dims")  # NumPy's own
LIST_ITEMS = Limit(1_000_000, "items")  # of a tensor that lists sizes or axes
SUBGRAPH_DEPTH = Limit(64, "levels of subgraphs")
TENSOR_BYTES = Limit(1 << 38, "bytes")
COMPUTED_CONSTANT_BYTES = Limit(1 << 32, "bytes")  # of one that is made from next to nothing
