"""Small builders of ANF nodes."""

import pytest

from ge.anf import (
    AbstractTensor,
    AnfAlgo,
    AnfError,
    KernelBuildInfo,
    KernelGraph,
    Primitive,
    ValueNode,
)

IMAGE = AbstractTensor("float32", (2, 32, 224, 224))


def apply(name, *operands, abstract=None, **attrs):
    return KernelGraph().new_cnode([Primitive(name, **attrs), *operands], abstract=abstract)


def parameter(abstract=None, **options):
    return KernelGraph().new_parameter(abstract=abstract, **options)


def item(node, index):
    return apply("TupleGetItem", node, ValueNode(index))


def select(node, **fields):
    AnfAlgo.set_select_kernel_build_info(KernelBuildInfo(**fields), node)
    return node


def refuses(query, *argument_lists):
    for arguments in argument_lists:
        with pytest.raises(AnfError):
            query(*arguments)
