"""Builds the AscendCL libraries, and the cffi module through which they call Python."""

import re
from pathlib import Path

import cffi
from setuptools import Extension

from build_support import bindings, shim

SOURCES = Path("ge_native/ascendcl")
STRICT_HOOKS = Path("ge_native/strict_src/hooks.h")
BRIDGE = "ge_native.acl_bridge"
# The members of geAclBridge that Python implements: the functions after this comment.
_SERVICE = re.compile(r"^    int \(\*(\w+)\)\((.*?)\);", re.M | re.S)
_PYTHON_PART = "/* Filled by Python. */"


def _bridge_source() -> str:
    header = (SOURCES / "bridge.h").read_text()
    services = _SERVICE.findall(header.partition(_PYTHON_PART)[2])
    builder = cffi.FFI()
    builder.cdef(re.sub(r"^#(?!define \w+ \d).*", "", header, flags=re.M))
    builder.cdef("extern geAclBridge bridge;")
    builder.cdef("".join(f'extern "Python" int serve_{n}({given});' for n, given in services))
    builder.set_source(BRIDGE, '#include "python_side.h"')
    return bindings.emit(builder, "acl_bridge.c")


def extensions(flags: list[str]) -> list[Extension]:
    headers = [*SOURCES.glob("*.h"), *shim.SOURCES.glob("*.h"), STRICT_HOOKS]
    bridge = Extension(
        BRIDGE,
        [_bridge_source()],
        depends=sorted(map(str, headers)),
        include_dirs=[str(SOURCES)],
        define_macros=[("_CFFI_NO_LIMITED_API", None)],
        extra_compile_args=flags,
    )
    return [
        bridge,
        shim.library("ascendcl", SOURCES.glob("*.c"), headers, flags, ["runtime", "m"]),
        shim.library(
            "acl_op_compiler", SOURCES.glob("op_compiler/*.c"), headers, flags, ["ascendcl"]
        ),
    ]
