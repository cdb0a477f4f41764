import os

import pytest

from ge.compat.toolkit import environment
from tests.compat.support import DENSE, Acl, convert


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    """The whole environment of a shell after `eval "$(ge env)"`."""
    current = {**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    return current | environment(current)


@pytest.fixture
def acl():
    with Acl() as acl:
        acl.rtSetDevice(0)
        acl.callback(acl.rtResetDevice, 0)
        yield acl


@pytest.fixture(scope="session")
def fixed_om(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("fixed"), DENSE, "--input_shape=x:2,4")


@pytest.fixture(scope="session")
def geared_om(tmp_path_factory):
    flags = "--input_shape=x:-1,4", "--dynamic_batch_size=1,64,2"
    return convert(tmp_path_factory.mktemp("geared"), DENSE, *flags)
