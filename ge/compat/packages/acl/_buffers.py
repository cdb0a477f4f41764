"""Forgives two misuses of Python's buffers that published programs get away with on a card."""

from __future__ import annotations

import warnings
from collections import deque

_recent: deque[tuple[int, object]] = deque(maxlen=8)


def keep(buffer: object, address: int) -> int:
    """Callers must keep a buffer alive until they have copied it, but many pass a temporary."""
    _recent.append((address, buffer))
    return address


def readable(address: int, count: int) -> int:
    """Programs with gears copy the largest gear's size from a smaller input, which could crash."""
    for start, buffer in list(_recent):
        if start == address and isinstance(buffer, bytes) and len(buffer) < count:
            message = f"memcpy reads {count} bytes from an object of {len(buffer)}, and stops there"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            return len(buffer)
    return count
