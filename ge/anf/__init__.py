"""The KernelGraph front end: MindSpore's A-normal form, which `ge.compile` accepts."""

from ge.anf.abstracts import (
    Abstract,
    AbstractMonad,
    AbstractNone,
    AbstractScalar,
    AbstractTensor,
    AbstractTuple,
)
from ge.anf.algo import AnfAlgo
from ge.anf.errors import AnfError
from ge.anf.kernels import (
    DeviceAddress,
    KernelBuildInfo,
    KernelBuildInfoBuilder,
    KernelInfo,
    KernelMod,
    KernelObjectType,
    KernelType,
    Processor,
)
from ge.anf.lowering import to_graph
from ge.anf.nodes import (
    AnfNode,
    CNode,
    FuncGraph,
    KernelGraph,
    KernelWithIndex,
    Monad,
    Parameter,
    Primitive,
    ValueNode,
)

__all__ = [
    "Abstract",
    "AbstractMonad",
    "AbstractNone",
    "AbstractScalar",
    "AbstractTensor",
    "AbstractTuple",
    "AnfAlgo",
    "AnfError",
    "AnfNode",
    "CNode",
    "DeviceAddress",
    "FuncGraph",
    "KernelBuildInfo",
    "KernelBuildInfoBuilder",
    "KernelGraph",
    "KernelInfo",
    "KernelMod",
    "KernelObjectType",
    "KernelType",
    "KernelWithIndex",
    "Monad",
    "Parameter",
    "Primitive",
    "Processor",
    "ValueNode",
    "to_graph",
]
