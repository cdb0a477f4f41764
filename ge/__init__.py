"""GE: an open graph compiler and runtime, compatible with Huawei's GraphEngine."""

from ge._version import __version__
from ge.errors import GeError

__all__ = ["GeError", "__version__"]
