import pytest

from tests.cuda.card import find_card


@pytest.fixture(scope="session")
def cuda():
    """The real card if there is one, and else the mock."""
    return find_card()
