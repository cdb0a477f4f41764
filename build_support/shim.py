"""Builds libruntime.so and other plain libraries, and ships them with the headers in ge_native."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

from build_support import headers
from build_support.bindings import GENERATED, write_if_changed

SOURCES = Path("ge_native/shim")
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


class Library(Extension):
    """A plain shared library in ge_native/lib. Its `libraries` may name earlier ones."""


def library(
    name: str, sources: Iterable[Path], private: Iterable[Path], flags: list[str], links: list[str]
) -> Library:
    """`private` are its headers outside include/."""
    return Library(
        f"ge_native.lib.lib{name}",
        sorted(map(str, sources)),
        depends=sorted(map(str, [*private, *headers.INCLUDE.rglob("*.h")])),
        include_dirs=[str(headers.INCLUDE), str(SOURCES)],
        extra_compile_args=[*flags, "-O2", "-fvisibility=hidden"],
        extra_link_args=[
            f"-Wl,-soname,lib{name}.so",
            "-Wl,-z,nodelete",  # Python may call it and run threads while the process lives
            "-Wl,-rpath,$ORIGIN,--disable-new-dtags",  # before a vendor's in LD_LIBRARY_PATH
            "-pthread",
        ],
        libraries=links,
    )


def extension(flags: list[str]) -> Library:
    sources = [*SOURCES.glob("*.c"), GENERATED / EXPORTS]
    return library("runtime", sources, SOURCES.glob("*.h"), flags, ["dl"])


class BuildExt(build_ext):
    """Gives each Library its plain name, and builds them in order."""

    def get_ext_filename(self, fullname: str) -> str:
        if isinstance(self.ext_map.get(fullname), Library):
            return f"{fullname.replace('.', os.sep)}.so"
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        everything = self.extensions
        self.extensions = [module for module in everything if not isinstance(module, Library)]
        super().build_extensions()
        self.extensions = everything
        for shared in everything:
            if isinstance(shared, Library):
                folder = os.path.dirname(self.get_ext_fullpath(shared.name))
                shared.library_dirs.insert(0, folder)
                self.build_extension(shared)

    def run(self) -> None:
        write_if_changed(EXPORTS, _exports(sys.executable if self.inplace else ""))
        if self.inplace:
            Path("ge_native/lib").mkdir(exist_ok=True)
        else:
            target = Path(self.build_lib, "ge_native/include")
            shutil.copytree(headers.INCLUDE, target, dirs_exist_ok=True)
        super().run()
