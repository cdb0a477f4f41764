"""ge.register_op."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from ge.errors import ArgumentError, quote
from ge.files import file_name, map_file
from ge.loader import libraries
from ge.ops import custom
from ge.rt import ffi


def register_op(
    op_type: str,
    compute: Callable[..., Any] | None = None,
    *,
    infer: Callable[..., Any] | None = None,
    attributes: Mapping[str, Any] | None = None,
    library: str | os.PathLike[str] | None = None,
    kernel: str | None = None,
) -> None:
    """Define an operator, for ONNX nodes of this type and as `ge.op.<op_type>`.

    It runs as `compute(*arrays, **attributes)`, or as the geKernelDef that `library` exports
    under the name `kernel`. `infer(*types, **attributes)` gives a (dtype, shape) pair, or a list
    of them; without it, the one output is like the first input. `attributes` maps each name to
    its default, or to its type if it is required.
    """
    if not isinstance(op_type, str) or not op_type.isprintable() or not op_type:
        raise ArgumentError(f"the op type must be a name, not {op_type!r}")
    if (compute is None) == (library is None) or (library is None) != (kernel is None):
        raise ArgumentError("give either `compute`, or `library` and `kernel`")
    if not all(function is None or callable(function) for function in (compute, infer)):
        raise ArgumentError("`compute` and `infer` must be functions")
    if not isinstance(attributes, Mapping | None):
        raise ArgumentError("`attributes` must map names to defaults or types")
    native = None if library is None else _open_kernel(file_name(library), str(kernel))
    custom.define(op_type, attributes or {}, infer, compute, native)


def _open_kernel(path: str, symbol: str) -> custom.LibraryKernel:
    image = bytes(map_file(path))
    address = libraries.find_kernel(path, image, symbol, allow_code=True)
    if not ffi.cast("geKernelDef *", address).tile:
        raise ArgumentError(f"the kernel {quote(symbol)} has no tiling function")
    libraries.trust_library(image)
    return custom.LibraryKernel(image, symbol)
