import os

import numpy as np
import pytest

from ge_native import kernels
from tests.kernels import harness
from tests.kernels.emulation import builds
from tests.kernels.emulation.remote import Runner

EMULATED = {
    "simde-avx512": builds.simde,
    "qemu-neon": builds.aarch64,
    "qemu-portable": builds.aarch64,
}


@pytest.fixture(scope="session")
def commands():
    """What starts each emulated instruction set, once it has been built."""
    return {}


@pytest.fixture(params=[*kernels.available_isas(), *EMULATED])
def isa(request, commands, monkeypatch):
    """Makes kernels.Launch use each instruction set in turn."""
    name = request.param
    with np.errstate(all="ignore"):
        if name in EMULATED:
            if "GE_TEST_EMULATE_ALL" not in os.environ:
                if request.node.get_closest_marker("large"):
                    pytest.skip("slow to emulate; set GE_TEST_EMULATE_ALL=1")
                monkeypatch.setattr(harness, "SPLITS", harness.SPLITS[:1])
            if name not in commands:
                commands[name] = EMULATED[name](request.config.cache, name.partition("-")[2])
            with Runner(commands[name]) as runner:
                monkeypatch.setattr(kernels, "Launch", runner.launch)
                yield name
        else:
            before = kernels.isa()
            kernels.select_isa(name)
            yield name
            kernels.select_isa(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
