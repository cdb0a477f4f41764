import ctypes
import re
from contextlib import chdir, nullcontext
from functools import cache
from types import SimpleNamespace

import pytest

from build_support import headers
from ge import rt
from ge.rt import config, tables
from tests.cuda.card import find_card
from tests.rt.support import HERE, ROOT, Rig, build_library

GENERATIONS = ("r1.5", "2025")
DROPPED_IN_2025 = {
    "rtCtxSynchronize",
    "rtStreamSwitch",
    "rtLabelSwitch",
    "rtRegDeviceStateCallback",
}


def build_vendor(folder, generation):
    source = (HERE / "vendor.c").read_text()
    written = set(re.findall(r"^rtError_t (\w+)\(", source, re.M))
    if generation == "2025":
        written |= DROPPED_IN_2025 | set(re.findall(r"^REDEFINE\((\w+)", source, re.M))
    with chdir(ROOT):
        rest = [f for f in headers.functions() if not f.is_extension and f.name not in written]
    (folder / "forwarders.inc").write_text(
        "".join(
            f'rtError_t {f.name}({f.parameters}) {{ note("{f.name}\\n"); '
            f"return FORWARD({f.name}, {f.arguments}); }}\n"
            for f in rest
        )
    )
    flags = ["-O0", f"-I{folder}", "-Wl,-soname,libruntime.so"]
    flags += ["-DNEWER"] if generation == "2025" else []
    return build_library(HERE / "vendor.c", folder / "libruntime.so", *flags)


@pytest.fixture(scope="session")
def kernel_library(tmp_path_factory):
    return build_library(HERE / "kernels.c", tmp_path_factory.mktemp("kernels") / "kernels.so")


@pytest.fixture(scope="session")
def vendors(tmp_path_factory):
    return _vendors(tmp_path_factory.getbasetemp())


@cache  # the driver adapts one library a process, however many folders import the fixture
def _vendors(base):
    """A forwarding driver for each generation of mock, with the simulator behind the mock."""
    ctypes.CDLL(str(config.library_path()))  # first, so that its name never leads to a mock
    result = {}
    for generation in GENERATIONS:
        (folder := base / f"vendor-{generation}").mkdir()
        path = build_vendor(folder, generation)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GE_ASCEND_LIBRARY", str(path))
            table = tables.ascend_table()
        library = ctypes.CDLL(str(path))
        library.take_calls.restype = ctypes.c_char_p
        ctypes.c_void_p.in_dll(library, "backend").value = rt.open_driver().table_address
        result[generation] = SimpleNamespace(
            path=path,
            driver=rt.Driver("ascend", table, 0),
            take_calls=lambda library=library: library.take_calls().decode().splitlines(),
        )
    return result


def checked_rig(driver, library):
    before = rt.open_driver().live_counts()
    with Rig(driver, library) as rig:
        yield rig
    assert rt.open_driver().live_counts() == before


@pytest.fixture
def sim(kernel_library):
    """The simulator. A test that leaves anything alive on it fails."""
    yield from checked_rig(rt.open_driver(), kernel_library)


@pytest.fixture(params=["cpu", "cuda", *GENERATIONS])
def rig(request, kernel_library):
    """Each driver in turn."""
    with find_card().guarded() if request.param == "cuda" else nullcontext():
        if request.param in GENERATIONS:
            driver = request.getfixturevalue("vendors")[request.param].driver
        else:
            driver = rt.open_driver(request.param)
        for rig in checked_rig(driver, kernel_library):
            rig.generation = request.param
            yield rig
