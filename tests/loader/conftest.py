import pytest

from ge.rt import open_driver
from tests.cuda.card import find_card
from tests.loader.support import Bench, private_driver


def _bench(driver):
    before = driver.live_counts()
    with Bench(driver) as bench:
        yield bench
    assert driver.live_counts() == before


@pytest.fixture
def bench():
    """The simulator. A test that leaves anything on it fails."""
    yield from _bench(open_driver())


@pytest.fixture(params=["zero copy", "copying", "cuda"])
def any_bench(request):
    """Also devices that cannot use host memory in place."""
    if request.param == "cuda":
        with find_card().guarded():
            yield from _bench(open_driver("cuda"))
    else:
        yield from _bench(open_driver() if request.param == "zero copy" else private_driver(False))
