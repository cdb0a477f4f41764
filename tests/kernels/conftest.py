import os

import numpy as np
import pytest

from ge_native import kernels
from tests.kernels import harness
from tests.kernels.emulation import builds
from tests.kernels.emulation.remote import Runner

EMULATED = ["simde-avx512", "qemu-neon", "qemu-portable"]


@pytest.fixture(scope="session")
def make_folder(pytestconfig, tmp_path_factory):
    cache = getattr(pytestconfig, "cache", None)
    return cache.mkdir if cache else tmp_path_factory.mktemp


@pytest.fixture(scope="session")
def simde(make_folder):
    return builds.simde(make_folder("simde"))


@pytest.fixture(scope="session")
def qemu(make_folder):
    return builds.aarch64(make_folder("aarch64"))


@pytest.fixture(params=[*kernels.available_isas(), *EMULATED])
def isa(request, monkeypatch):
    """Makes kernels.Launch use each instruction set in turn."""
    name = request.param
    with np.errstate(all="ignore"):
        if name in EMULATED:
            if "GE_TEST_EMULATE_ALL" not in os.environ:
                if request.node.get_closest_marker("large"):
                    pytest.skip("slow to emulate; set GE_TEST_EMULATE_ALL=1")
                monkeypatch.setattr(harness, "SPLITS", harness.SPLITS[:1])
            emulator, table = name.split("-")
            with Runner([*request.getfixturevalue(emulator), table]) as runner:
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
