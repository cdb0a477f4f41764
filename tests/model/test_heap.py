"""Pausing the collector leaves it in working order."""

import gc
import weakref

from ge.model import heap


class Cycle:
    def __init__(self):
        self.itself = self


def test_a_cycle_among_many_new_records_is_still_collected(monkeypatch):
    monkeypatch.setattr(heap, "_MANY", 100)
    frozen = gc.get_freeze_count()
    with heap.collection_paused():
        records = [Cycle() for _ in range(1000)]
        dropped = weakref.ref(records.pop())
    assert gc.isenabled()
    assert gc.get_freeze_count() == frozen
    gc.collect()
    assert dropped() is None


def test_what_the_application_has_frozen_stays_frozen(monkeypatch):
    monkeypatch.setattr(heap, "_MANY", 100)
    kept = Cycle()
    frozen = weakref.ref(kept)
    gc.freeze()
    try:
        with heap.collection_paused():
            records = [Cycle() for _ in range(1000)]
        del records, kept
        gc.collect()
        assert frozen() is not None
    finally:
        gc.unfreeze()
