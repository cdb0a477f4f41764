"""The headers, libruntime.so and the examples that use them."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import import_module
from pathlib import Path

import _cffi_backend
import pytest

from ge import rt
from ge.rt import config, ffi, tables
from ge_native import sim as simulator
from tests.rt.support import CC, ROOT, build_caller, build_program, needs_libpython, run, run_python

FUNCTIONS = tables.function_names("geDriverTable") + tables.function_names("geDriverExtensions")
EXAMPLE_OUTPUT = f"the squares below 1000 add up to {sum(n * n for n in range(1000))}\n"


@pytest.mark.parametrize("language", ["c", "c++"])
def test_each_header_compiles_alone(language):
    compiler = CC if language == "c" else [os.environ.get("CXX", "c++")]
    if not shutil.which(compiler[0]):
        pytest.skip(f"there is no {language} compiler")
    standard = "-std=c99" if language == "c" else "-std=c++11"
    flags = [standard, "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-x", language]
    headers = sorted(config.include_dir().rglob("*.h"))
    declaring = [h for h in headers if h.name != "rt_error_codes.h"]  # C forbids an empty unit
    assert subprocess.run([*compiler, *flags, *declaring]).returncode == 0


@pytest.mark.parametrize(
    ("record", "size", "field", "offset"),
    [
        ("rtSmData_t", 24, "L2_load_to_ddr", 17),
        ("rtSmDesc_t", 272, "l2_in_main", 264),
        ("rtDevBinary_t", 24, "length", 16),
        ("rtKernelLaunchNames_t", 24, "opName", 16),
        ("rtExceptionInfo", 20, "retcode", 16),
        ("rtLabelDevInfo", 20, "u", 8),
        ("rtPointerAttributes_t", 16, "pageSize", 12),
        ("rtMallocHostSharedMemoryIn", 24, "flag", 16),
        ("rtMallocHostSharedMemoryOut", 24, "devPtr", 16),
        ("rtFreeHostSharedMemoryIn", 40, "devPtr", 32),
        ("AicpuParamHead", 20, "extInfoAddr", 12),
        ("ExtInfo", 8, "infoMsg", 8),
        ("ShapeAndType", 68, "dims", 4),
        ("SessionInfo", 17, "sessFlag", 16),
        ("AsyncWait", 17, "reserved", 9),
        ("ResultSummary", 32, "raw_data_size", 24),
        ("STR_FWK_OP_KERNEL", 112, "fwkKernelBase", 4),
        ("StrFWKKernel", 108, "extInfoAddr", 100),
        ("opTensor_t", 48, "dim", 16),
    ],
)
def test_layouts(record, size, field, offset):
    assert (ffi.sizeof(record), ffi.offsetof(record, field)) == (size, offset)


def test_the_library_exports_every_function():
    library = ctypes.CDLL(str(config.library_path()))
    assert [name for name in FUNCTIONS if not hasattr(library, name)] == []
    assert len(tables.function_names("geDriverTable")) == 135


def test_implementations_take_what_the_headers_declare():
    """The tables are filled by name, so no compiler has compared the two."""

    def width(parameter):
        if "*" in parameter or re.search("Callback|Fn", parameter):
            return 8
        return ffi.sizeof(parameter.strip())

    simulator.functions()
    modules = [m for name, m in sys.modules.items() if name.startswith("ge_native.sim.")]
    table, compared = rt.open_driver().table, set()
    for module in [*modules, import_module("ge_native.vendor")]:
        for name, capsule in module.__pyx_capi__.items():
            if name in FUNCTIONS:
                parameters = re.search(r'\((.*)\)"', repr(capsule))[1].split(",")
                declared = ffi.typeof(getattr(table if name[0] == "r" else table.ext, name)).args
                assert [width(p) for p in parameters if p != "void"] == [
                    ffi.sizeof(ctype) for ctype in declared
                ], name
                compared.add(name)
    assert compared == set(FUNCTIONS)


def test_ctypes_shares_the_interpreters_device(sim):
    library, address = ctypes.CDLL(str(config.library_path())), sim.cells(0)
    size = ctypes.c_uint64(8)
    assert library.rtMemset(ctypes.c_void_p(address), size, 0xFF, size) == 0
    assert sim.read(address) == [-1]


def test_ctypes_example():
    assert run_python(str(ROOT / "examples/two_streams.py")) == EXAMPLE_OUTPUT


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    target = tmp_path_factory.mktemp("example") / "two_streams"
    return build_program(ROOT / "examples/two_streams.c", target, "-std=c99", "-Wall", "-Werror")


@needs_libpython
def test_c_example_runs_in_an_empty_environment(example):
    assert run(example, env={}) == EXAMPLE_OUTPUT


@needs_libpython
def test_a_device_that_cannot_open_is_an_error_with_a_cause(example):
    done = subprocess.run([example], env={"GE_DEVICE": "abacus"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search('error 507033: .*no device "abacus"', done.stderr)


@needs_libpython
def test_the_library_finds_the_virtual_environment_around_it(tmp_path):
    venv.create(tmp_path / "env", symlinks=False)
    packages = Path(sysconfig.get_path("platlib", "venv", {"platbase": tmp_path / "env"}))
    for package in ("ge", "ge_native"):
        shutil.copytree(ROOT / package, packages / package)
    shutil.copy(_cffi_backend.__file__, packages)
    (packages / "witness.pth").write_text("import os, sys; os.write(1, sys.prefix.encode())")
    # Built as for a wheel: with no memory of the interpreter that built it.
    library = packages / "ge_native/lib/libruntime.so"
    library.write_bytes(re.sub(rb"/[^\0]*/bin/python[\d.]*\0", blank, library.read_bytes()))
    flags = [*config.compiler_flags(), str(library), f"-Wl,-rpath,{library.parent}"]
    subprocess.run([*CC, ROOT / "examples/two_streams.c", *flags, "-o", tmp_path / "a"], check=True)
    output = run(tmp_path / "a", env={})
    assert output.startswith(str((tmp_path / "env").resolve()))
    assert output.endswith(EXAMPLE_OUTPUT)


def blank(match):
    return bytes(len(match[0]))


def test_calls_never_take_the_gil(tmp_path):
    script = f"""
import ctypes
library = ctypes.PyDLL({str(build_caller(tmp_path))!r})  # PyDLL keeps the GIL during a call
print(library.rtGetDeviceCount(ctypes.byref(ctypes.c_int())), library.call_from_another_thread(100))
"""
    assert run_python("-c", script).split() == ["0", "0"]
