"""Builds the native modules. Project metadata is in pyproject.toml."""

import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

sys.path.insert(0, str(Path(__file__).parent))
from build_support import ascendcl, bindings, shim

NATIVE = Path("ge_native")
# One binary serves every CPU of its architecture and keeps IEEE semantics, so neither
# -march=native nor -ffast-math belongs here. SIMD sources name their own target.
FLAGS = ["-std=gnu11", "-g0", "-fno-math-errno"]


def extension(pyx: Path) -> Extension:
    """One module for each .pyx file, with the C sources of its `<name>_src` folder, if any."""
    folder = pyx.with_name(f"{pyx.stem}_src")
    c_sources = sorted(folder.rglob("*.c"))
    headers = [*Path("include").rglob("*.h"), *pyx.parent.glob("*.h"), *folder.rglob("*.h")]
    return Extension(
        ".".join(pyx.with_suffix("").parts),
        [str(path) for path in (pyx, *c_sources)],
        depends=sorted(map(str, headers)),
        include_dirs=["include", str(pyx.parent), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, "-O3" if c_sources else "-O2"],
        libraries=["m"],
    )


cython_modules = cythonize(
    [extension(pyx) for pyx in sorted(NATIVE.rglob("*.pyx"))],
    build_dir="build/cython",
    compiler_directives={"language_level": 3},
)
abi = Extension(
    "ge_native.abi", [bindings.cffi_source()], include_dirs=["include"], extra_compile_args=FLAGS
)

setup(
    ext_modules=[*cython_modules, abi, shim.extension(FLAGS), *ascendcl.extensions(FLAGS)],
    cmdclass={"build_ext": shim.BuildExt},
    include_package_data=False,  # MANIFEST.in is for the sdist; a wheel needs no sources
    options={"build_ext": {"parallel": os.cpu_count()}},
)
