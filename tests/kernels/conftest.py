import numpy as np
import pytest

from ge_native import kernels


@pytest.fixture(params=kernels.available_isas())
def isa(request):
    before = kernels.isa()
    kernels.select_isa(request.param)
    with np.errstate(all="ignore"):
        yield request.param
    kernels.select_isa(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
