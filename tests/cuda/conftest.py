import pytest

from ge.rt import open_driver
from tests.cuda.card import find_card
from tests.cuda.plans import Plans
from tests.loader.support import Bench


@pytest.fixture(scope="session")
def cuda():
    """The real card if there is one, and else the mock."""
    return find_card()


@pytest.fixture
def card(cuda):
    """The loader's bench on the card. A test that leaves anything on it fails."""
    on_cpu, driver = open_driver(), cuda.driver  # each keeps a context for good
    before = on_cpu.live_counts()
    with cuda.guarded(), Bench(driver) as bench:
        yield bench
    assert on_cpu.live_counts() == before


@pytest.fixture
def plans(cuda, monkeypatch):
    monkeypatch.setattr("ge.cuda.plan", stand_in := Plans(cuda))
    return stand_in


@pytest.fixture
def mock(cuda):
    if not cuda.is_mock:
        pytest.skip("it looks inside the mock")
    return cuda.library
