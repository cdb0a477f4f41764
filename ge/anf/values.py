"""What an ANF node stands for while its graph is lowered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ge.anf.storage import Stored
from ge.frontend.graphs import Node


class Value(NamedTuple):
    content: Any  # a Stored, a list of Values, a Monad, or a constant that is not an array
    after: tuple[Node, ...] = ()  # what its users must wait for

    def waiting_for(self, nodes: Iterable[Node]) -> Value:
        return Value(self.content, tuple(dict.fromkeys((*self.after, *nodes))))

    def leaves(self) -> Iterator[Value]:
        """Each waits for all that its tuples wait for. An empty tuple is its own leaf."""
        pending = [self]
        while pending:
            value = pending.pop()
            if isinstance(value.content, list) and value.content:
                pending += (item.waiting_for(value.after) for item in reversed(value.content))
            else:
                yield value

    def tensors(self) -> list[Stored]:
        return [leaf.content for leaf in self.leaves() if isinstance(leaf.content, Stored)]

    def waits(self) -> list[Node]:
        return [node for leaf in self.leaves() for node in leaf.after]

    def done(self) -> list[Node]:
        """The nodes that have run once this value exists."""
        return [*(stored.tensor.node for stored in self.tensors()), *self.waits()]

    def argument(self, tensors: Iterator[Any]) -> Any:
        """As an op takes it, with the next of `tensors` in the place of each tensor."""
        if isinstance(self.content, list):
            return [item.argument(tensors) for item in self.content]
        return next(tensors) if isinstance(self.content, Stored) else self.content
