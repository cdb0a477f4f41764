"""Builds libruntime.so, and ships it with the headers inside the ge_native package."""

import os
import shutil
import sys
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

from build_support import headers
from build_support.bindings import GENERATED, write_if_changed

SOURCES = Path("ge_native/shim")
NAME = "libruntime"
EXPORTS = "exports.c"


def _forwarder(function: headers.Function) -> str:
    member = f"ext->{function.name}" if function.is_extension else function.name
    fallback = "ge_start_error" if "char" in function.result else "ACL_ERROR_RT_DEV_SETUP_ERROR"
    return (
        f"{function.result}{function.name}({function.parameters}) {{\n"
        f"    const geDriverTable *driver = ge_driver();\n"
        f"    return driver ? driver->{member}({function.arguments}) : {fallback};\n"
        f"}}\n"
    )


def _exports(python: str) -> str:
    literal = "".join(f"\\{byte:03o}" for byte in os.fsencode(python))
    head = f'#include "shim.h"\n\nconst char ge_build_python[] = "{literal}";\n'
    return "\n".join([head, *map(_forwarder, headers.functions())])


def extension(flags: list[str]) -> Extension:
    return Extension(
        f"ge_native.lib.{NAME}",
        [*map(str, sorted(SOURCES.glob("*.c"))), str(GENERATED / EXPORTS)],
        depends=[*map(str, SOURCES.glob("*.h")), *map(str, headers.INCLUDE.rglob("*.h"))],
        include_dirs=[str(headers.INCLUDE), str(SOURCES)],
        extra_compile_args=[*flags, "-O2", "-fvisibility=hidden"],
        # Python may hold the table and run threads for as long as the process lives.
        extra_link_args=[f"-Wl,-soname,{NAME}.so", "-Wl,-z,nodelete", "-pthread"],
        libraries=["dl"],
    )


class BuildExt(build_ext):
    """Treats libruntime.so as the plain shared library that it is."""

    def get_ext_filename(self, fullname: str) -> str:
        if fullname.rpartition(".")[2] == NAME:
            return f"{fullname.replace('.', os.sep)}.so"
        return super().get_ext_filename(fullname)

    def run(self) -> None:
        write_if_changed(EXPORTS, _exports(sys.executable if self.inplace else ""))
        if self.inplace:
            Path("ge_native/lib").mkdir(exist_ok=True)
        else:
            target = Path(self.build_lib, "ge_native/include")
            shutil.copytree(headers.INCLUDE, target, dirs_exist_ok=True)
        super().run()
