"""Where the headers and libruntime.so are, and the flags that C callers build with."""

from __future__ import annotations

from pathlib import Path

import ge_native

_NATIVE = Path(ge_native.__file__).resolve().parent


def include_dir() -> Path:
    installed = _NATIVE / "include"
    return installed if installed.is_dir() else _NATIVE.parent / "include"


def library_path() -> Path:
    return _NATIVE / "lib" / "libruntime.so"


def compiler_flags() -> list[str]:
    return [f"-I{include_dir()}"]


def linker_flags() -> list[str]:
    """The rpath is of the old kind, which wins over a vendor's folder in LD_LIBRARY_PATH."""
    folder = library_path().parent
    libraries = ["-lacl_op_compiler", "-lascendcl", "-lruntime"]
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-Wl,--disable-new-dtags", *libraries]
