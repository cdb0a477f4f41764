"""Builds runner.c for instruction sets that the host lacks."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ge_native import kernels

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SOURCES = ROOT / "ge_native/kernels_src"
FLAGS = ["-std=gnu11", "-fno-math-errno", f"-I{ROOT / 'include'}"]
CROSS_GCC, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def require(*programs):
    if platform.machine() != "x86_64":
        pytest.skip("emulation needs an x86-64 host")
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{' and '.join(missing)} not installed")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def _build(folder, compiler, sources):
    """Test processes share the folder, so they take turns."""
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _build_alone(folder, compiler, sources)


def _build_alone(folder, compiler, sources):
    """The runner, which is kept until a source or the compiler changes."""
    digest = hashlib.sha256(repr((compiler, call(compiler[0], "--version"))).encode())
    for path in sorted([*SOURCES.rglob("*.[ch]"), *HERE.glob("*.[ch]"), Path(__file__)]):
        digest.update(path.read_bytes())
    program = folder / digest.hexdigest()
    if program.exists():
        return program
    for stale in folder.iterdir():
        stale.unlink()

    def compile_one(source, flags):
        target = folder / f"{source.stem}.o"
        call(*compiler, *FLAGS, f"-I{SOURCES}", *flags, "-c", source, "-o", target)
        return target

    jobs = {SOURCES / name: flags for name, flags in sources.items()}
    jobs |= {
        path: ["-O1"] for path in [*SOURCES.glob("*.c"), HERE / "runner.c"] if path not in jobs
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, jobs, jobs.values()))
    call(*compiler, "-static", *objects, "-lm", "-o", folder / "linked")
    return (folder / "linked").rename(program)


def aarch64(folder):
    require(CROSS_GCC, QEMU)
    isas = {f"isa/{name}.c": ["-O3"] for name in ("neon", "neon_dot", "portable")}
    return _build(folder, [CROSS_GCC], isas)


def simde(folder):
    """With clang, which splits vectors that are wider than its target's into halves."""
    require("clang")
    if not Path("/usr/include/simde").is_dir():
        pytest.skip("SIMDe (libsimde-dev) not installed")
    if "avx2" not in kernels.available_isas():
        pytest.skip("AVX-512 is emulated with AVX2")
    stand_ins = [
        f"-D{name}_{table}=avx512_{table}"
        for name in ("avx2", "portable")
        for table in ("isa", "integers")
    ]
    flags = ["-O1", "-mavx2", "-mfma", "-mf16c", "-Wno-psabi"]
    avx512, vnni = (["-include", HERE / name] for name in ("avx512.h", "vnni.h"))
    sources = {
        "isa/avx512.c": [*flags, *avx512],
        "isa/avx512_vnni.c": [*flags, *avx512, *vnni],
        "isa/avx2_vnni.c": [*flags, *vnni],
        "registry.c": ["-include", HERE / "any_cpu.h"],
    }
    return _build(folder, ["clang", *stand_ins], sources)
