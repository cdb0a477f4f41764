"""The verifier's time should grow about linearly with the tasks."""

import pytest

from ge.verifier import verify
from tests.verifier.listing import Listing


def chain(m, tasks):
    x = m.x
    for index in range(tasks):
        x = m.kernel("step", x, at=64 * (index % 2))


def relay(m, tasks):
    """A tensor that is handed round 16 streams."""
    x, event = m.x, m.record()
    for index in range(tasks // 3):
        with m.on(index % 16):
            m.wait(event)
            x = m.kernel("step", x, at=64 * (index % 2))
            event = m.record()


def branches_in_loops(m, tasks):
    for _ in range(tasks // 15):
        with m.loop():
            for _ in m.branches():
                m.kernel("second", m.kernel("first", m.x, at=0), at=64)


@pytest.mark.parametrize("tasks", [10_000, 100_000])
@pytest.mark.parametrize("write", [chain, relay, branches_in_loops])
def test_verify(benchmark, write, tasks):
    listing = Listing()
    write(listing, tasks)
    assert not benchmark.pedantic(verify, [listing.finish()], rounds=1).findings
