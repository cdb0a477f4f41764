"""Building many records at once without the cycle collector's help."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 500_000  # new containers, which the collector takes over 0.1 s to walk


@contextmanager
def collection_paused() -> Iterator[None]:
    """The collector would walk a large model's records again and again, and find no garbage.

    Code in this context takes its large cycles apart itself.
    """
    if not gc.isenabled():  # whoever disabled it, perhaps another thread, will enable it
        yield
        return
    gc.disable()
    try:
        yield
        # Very many survivors go to the oldest generation at once, not after a walk through each.
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
    finally:
        gc.enable()
