"""The cffi module that the build derives from ascendcl/bridge.h."""

from typing import Any

ffi: Any
lib: Any
