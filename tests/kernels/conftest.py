import os

import numpy as np
import pytest

from ge_native import kernels
from tests.kernels import harness
from tests.kernels.emulation import builds
from tests.kernels.emulation.remote import Runner


@pytest.fixture(scope="session")
def make_folder(pytestconfig, tmp_path_factory):
    cache = getattr(pytestconfig, "cache", None)
    return cache.mkdir if cache else tmp_path_factory.mktemp


@pytest.fixture(scope="session")
def simde(make_folder):
    program = builds.simde(make_folder("simde"))
    return lambda name: [program, name]


@pytest.fixture(scope="session")
def qemu(make_folder):
    program, cpus = builds.aarch64(make_folder("aarch64")), {"neon_dot": "neoverse-n1"}
    return lambda name: [builds.QEMU, "-cpu", cpus.get(name, "cortex-a53"), program, name]


@pytest.fixture(params=harness.BASE_SETS)
def isa(request, monkeypatch):
    """Makes kernels.Launch use each instruction set in turn."""
    name = request.param
    with np.errstate(all="ignore"):
        if name in harness.EMULATED:
            if "GE_TEST_EMULATE_ALL" not in os.environ:
                if request.node.get_closest_marker("large"):
                    pytest.skip("slow to emulate; set GE_TEST_EMULATE_ALL=1")
                monkeypatch.setattr(harness, "SPLITS", harness.SPLITS[:1])
            emulator, table = name.split("-")
            with Runner(request.getfixturevalue(emulator)(table)) as runner:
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
