"""The cffi module that the build derives from include/."""

from typing import Any

ffi: Any
lib: Any
