"""Building many records at once without the cycle collector's help."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """The collector would walk a large model's records again and again, and find no garbage."""
    if not gc.isenabled():  # whoever disabled it, perhaps another thread, will enable it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
