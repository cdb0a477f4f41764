import gc

import pytest

import ge
from ge.rt import open_driver


@pytest.fixture
def driver():
    return open_driver("cpu")


@pytest.fixture
def session(driver):
    """A session that must leave nothing on the device."""
    gc.collect()
    before = driver.live_counts()
    with ge.Session() as opened:
        yield opened
    assert driver.live_counts() == before
