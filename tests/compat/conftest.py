import os

import pytest

from ge.compat.toolkit import environment


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    """The whole environment of a shell after `eval "$(ge env)"`."""
    current = {**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    return current | environment(current)
