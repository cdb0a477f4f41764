"""GE: an open graph compiler and runtime, compatible with Huawei's GraphEngine."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ge._version import __version__
from ge.errors import (
    ArgumentError,
    DeviceError,
    FileError,
    GeError,
    ModelError,
    ShapeError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from ge import anf, collectives, onnx_backend, op, rt
    from ge.compiler.stream_allocator import StreamAllocator
    from ge.frontend.graphs import Graph, Tensor
    from ge.loader import DavinciModel, KernelTaskInfo, TaskInfoFactory
    from ge.model.ge_model import GeModel
    from ge.session.api import compile, load
    from ge.session.custom_ops import register_op
    from ge.session.executor import Executor
    from ge.session.graph_manager import GraphManager
    from ge.session.model import Model
    from ge.session.options import initialize
    from ge.session.pass_options import register_pass, unregister_pass
    from ge.session.session import Session
    from ge.tools.comparing import compare
    from ge.tools.profiling import profile
    from ge.tools.tensors import intermediates
    from ge_native.cuda.arrays import DeviceArray

__all__ = [
    "ArgumentError",
    "DavinciModel",
    "DeviceArray",
    "DeviceError",
    "Executor",
    "FileError",
    "GeError",
    "GeModel",
    "Graph",
    "GraphManager",
    "KernelTaskInfo",
    "Model",
    "ModelError",
    "Session",
    "ShapeError",
    "StreamAllocator",
    "TaskInfoFactory",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "anf",
    "collectives",
    "compare",
    "compile",
    "initialize",
    "intermediates",
    "load",
    "onnx_backend",
    "op",
    "profile",
    "register_op",
    "register_pass",
    "rt",
    "unregister_pass",
]

# Names are imported on first use, so that a program pays only for the parts that it calls.
_HOMES = {
    "DavinciModel": "ge.loader",
    "DeviceArray": "ge_native.cuda.arrays",
    "Executor": "ge.session.executor",
    "GeModel": "ge.model.ge_model",
    "Graph": "ge.frontend.graphs",
    "GraphManager": "ge.session.graph_manager",
    "KernelTaskInfo": "ge.loader",
    "Model": "ge.session.model",
    "Session": "ge.session.session",
    "StreamAllocator": "ge.compiler.stream_allocator",
    "TaskInfoFactory": "ge.loader",
    "Tensor": "ge.frontend.graphs",
    "compare": "ge.tools.comparing",
    "compile": "ge.session.api",
    "initialize": "ge.session.options",
    "intermediates": "ge.tools.tensors",
    "load": "ge.session.api",
    "profile": "ge.tools.profiling",
    "register_op": "ge.session.custom_ops",
    "register_pass": "ge.session.pass_options",
    "unregister_pass": "ge.session.pass_options",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]
    if name in __all__:
        return importlib.import_module(f"ge.{name}")
    raise AttributeError(f"module 'ge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
