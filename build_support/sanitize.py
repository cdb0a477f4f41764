"""`python -m build_support.sanitize [address|thread]...`: test the native code under sanitizers.

Each build is a copy of the tree under build/sanitize, so the ordinary one stays as it is. It needs
gcc, whose sanitizer libraries can be preloaded into a Python that was built without them.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
COPIED = (
    *("LICENSE", "README.md", "pyproject.toml", "setup.py"),
    *("build_support", "docs", "examples", "ge", "ge_native", "include", "tests"),
)
# These start programs in environments of their own, where the sanitizer's library is missing.
WITHOUT_PRELOAD = (
    "loader/test_failures.py::test_failing_each_host_allocation",
    "rt/test_abi.py::test_a_device_that_cannot_open",
    "rt/test_abi.py::test_c_example_runs",
    "rt/test_abi.py::test_the_library_finds_the_virtual_environment",
    "rt/test_ascend.py::test_a_c_program_reaches",
)


class Sanitizer(NamedTuple):
    flags: str
    library: str
    tests: tuple[str, ...]


SANITIZERS = {
    "address": Sanitizer(
        "-fsanitize=address,undefined -fno-sanitize-recover=all",
        "libasan.so",
        (
            *("tests/compiler/test_memory.py", "tests/compiler/test_streams.py", "tests/fuzz"),
            *("tests/kernels", "tests/loader", "tests/model", "tests/released", "tests/rt"),
            "tests/vendor",
            *(f"--deselect=tests/{test}" for test in WITHOUT_PRELOAD),
            "--ignore=tests/kernels/test_portability.py",  # it builds and emulates its own
        ),
    ),
    "thread": Sanitizer(
        "-fsanitize=thread",
        "libtsan.so",
        (
            *("tests/rt/test_scheduler.py", "tests/rt/test_simulator.py"),
            *("tests/loader/test_run.py", "tests/onnx/test_recurrent_crews.py"),
            # It counts threads, and TSan starts one of its own.
            "--deselect=tests/rt/test_scheduler.py::test_workers_start_late",
        ),
    ),
}
OPTIONS = {
    # Python frees little at exit, and tests ask for more memory than there is.
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:die_after_fork=0:allocator_may_return_null=1",
    "PYTHONMALLOC": "malloc",  # or else small blocks would hide in Python's own pools
}
# Flags that come last win over setup.py's. The sanitizers refuse to work with RTLD_DEEPBIND.
COMPILER = """#!/bin/sh
case "$*" in *ge_native/vendor.c*) set -- "$@" -include "{folder}/shallow.h";; esac
exec gcc "$@" -w -O1 -g1 -fno-omit-frame-pointer -fno-wrapv {flags}
"""
SHALLOW_BINDING = """#define _GNU_SOURCE 1
#include <dlfcn.h>
#undef RTLD_DEEPBIND
#define RTLD_DEEPBIND 0
"""

# glibc frees an ended thread's variables from another thread, under a lock that TSan cannot see.
SUPPRESSIONS = "race:_dl_deallocate_tls\n"


def build(folder: Path, sanitizer: Sanitizer) -> None:
    """Copies keep their times, so only what has changed is compiled again."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in COPIED:
        if (ROOT / name).is_dir():
            products = shutil.ignore_patterns("*.so", "*.so.*", "__pycache__")
            shutil.copytree(ROOT / name, folder / name, ignore=products, dirs_exist_ok=True)
        else:
            shutil.copy2(ROOT / name, folder)
    if (generated := ROOT / "build/cython").is_dir() and not (folder / "build/cython").exists():
        shutil.copytree(generated, folder / "build/cython")
    (folder / "shallow.h").write_text(SHALLOW_BINDING)
    (compiler := folder / "gcc").write_text(COMPILER.format(folder=folder, flags=sanitizer.flags))
    compiler.chmod(0o755)
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | {"CC": str(compiler)}, check=True)


def test(folder: Path, sanitizer: Sanitizer) -> int:
    library = subprocess.check_output(["gcc", f"-print-file-name={sanitizer.library}"], text=True)
    env = os.environ | OPTIONS | {"LD_PRELOAD": library.strip(), "PYTHONPATH": str(folder)}
    (folder / "suppressions").write_text(SUPPRESSIONS)
    env["TSAN_OPTIONS"] += f":suppressions='{folder}/suppressions'"
    # A report ends the process, and would be lost in a captured file descriptor.
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", *sanitizer.tests]
    return subprocess.run(command, cwd=folder, env=env, check=False).returncode


def main(names: list[str]) -> int:
    if unknown := set(names) - SANITIZERS.keys():
        sys.exit(f"there is no sanitizer {min(unknown)}: choose among {', '.join(SANITIZERS)}")
    failed = False
    for name in names or SANITIZERS:
        build(folder := ROOT / "build/sanitize" / name, SANITIZERS[name])
        failed |= test(folder, SANITIZERS[name]) != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
