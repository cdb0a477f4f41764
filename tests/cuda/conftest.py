import pytest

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
    before = cuda.driver.live_counts()
    with cuda.guarded(), Bench(cuda.driver) as bench:
        yield bench
    assert cuda.driver.live_counts() == before


@pytest.fixture
def plans(cuda, monkeypatch):
    monkeypatch.setattr("ge.cuda.plan", stand_in := Plans(cuda))
    return stand_in


@pytest.fixture
def mock(cuda):
    if not cuda.is_mock:
        pytest.skip("it looks inside the mock")
    return cuda.library
