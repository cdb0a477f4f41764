"""The native code on CPUs other than the host's. conftest.py runs the kernels' own tests there."""

import sys
import sysconfig
from pathlib import Path

import pytest

from ge_native import kernels
from ge_native.crc32c import crc32c
from tests.kernels.emulation.builds import CROSS_GCC, FLAGS, HERE, QEMU, ROOT, call, require

NATIVE = ROOT / "ge_native"
CHOOSE_AND_RUN = """
from ge_native import kernels
x, y = (memoryview(bytearray(4 * 40)).cast("f") for _ in range(2))
kernels.Launch("softmax", [(0, x)], [(0, y)], [0, 1, 0]).run()
print(kernels.isa(), *kernels.available_isas(), round(sum(y), 3))
"""


@pytest.mark.parametrize(
    ("cpu", "isas"),
    [
        ("Nehalem", ["portable"]),
        ("Haswell", ["avx2", "portable"]),
        ("Haswell,-f16c", ["portable"]),
        ("Haswell,-xsave", ["portable"]),  # as under a system that does not save the registers
    ],
)
def test_an_older_cpu_meets_no_instruction_that_it_lacks(cpu, isas):
    require("qemu-x86_64")
    python = [sys.executable, "-S", "-c", CHOOSE_AND_RUN]
    printed = call("qemu-x86_64", "-cpu", cpu, *python, cwd=Path(kernels.__file__).parents[1])
    assert printed.split() == [isas[0], *isas, "1.0"]


def test_the_checksum_on_aarch64(tmp_path, rng):
    require(CROSS_GCC, QEMU)
    program, include = tmp_path / "checksum", f"-I{NATIVE / 'crc32c_src'}"
    call(CROSS_GCC, *FLAGS, "-O3", "-static", include, HERE / "checksum.c", "-o", program)
    cases = [(b"123456789", 0xE3069283)]
    cases += [(data, crc32c(data)) for data in map(rng.bytes, [0, 7, 98304, 300_001])]
    for data, expected in cases:
        assert call(QEMU, program, input=data).split() == [str(expected), str(expected), "1"]


@pytest.mark.parametrize("source", ["shim/locate.c", "shim/start.c", "sim/port.h"])
def test_the_other_c_compiles_for_aarch64(tmp_path, source):
    require(CROSS_GCC)
    # Debian keeps pyconfig.h by architecture. The host's serves, since both are 64-bit Linux.
    (tmp_path / "aarch64-linux-gnu").symlink_to("/usr/include/x86_64-linux-gnu")
    includes = [f"-I{sysconfig.get_path('include')}", "-idirafter", tmp_path]
    flags = ["-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-fkeep-inline-functions", "-xc"]
    call(CROSS_GCC, *FLAGS, *includes, *flags, "-c", NATIVE / source, "-o", tmp_path / "out.o")
    assert (tmp_path / "out.o").read_bytes()[18] == 183  # ELF's number for aarch64
