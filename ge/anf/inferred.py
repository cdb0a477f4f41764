"""Queries about the attributes and the inferred types of a node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.anf.abstracts import Abstract, AbstractNone, AbstractScalar, AbstractTensor, AbstractTuple
from ge.anf.errors import AnfError, entry, expect, items_of
from ge.anf.nodes import AnfNode, CNode, primitive_name
from ge.anf.structure import get_prev_node_output
from ge.errors import quote
from ge.ir.types import DType


def _attrs(node: AnfNode) -> dict[str, Any]:
    callee = expect(node, CNode).callee
    if callee is None:
        raise AnfError("its callee is computed, so it has no attributes", where=str(node))
    return callee.attrs


def set_node_attr(key: str, value: Any, node: AnfNode) -> None:
    _attrs(node)[expect(key, str)] = value


def has_node_attr(key: str, node: AnfNode) -> bool:
    return expect(key, str) in _attrs(node)


def get_node_attr(node: AnfNode, key: str) -> Any:
    if not has_node_attr(key, node):
        raise AnfError(f"it has no attribute {quote(key)}", where=str(node))
    return _attrs(node)[key]


def copy_node_attr(key: str, source: AnfNode, target: AnfNode) -> None:
    set_node_attr(key, get_node_attr(source, key), target)


def copy_node_attrs(source: AnfNode, target: AnfNode) -> None:
    _attrs(target).update(_attrs(source))


def erase_node_attr(key: str, node: AnfNode) -> None:
    _attrs(node).pop(expect(key, str), None)


def _abstract(node: AnfNode) -> Abstract:
    abstract = expect(node, AnfNode).abstract
    if abstract is None:
        raise AnfError("it has no abstract", where=str(node))
    return abstract


def get_output_infer_shape(node: AnfNode, index: int) -> tuple[int, ...]:
    abstract = _abstract(node)
    if isinstance(abstract, AbstractTuple):
        abstract = entry(abstract.elements, index, "output", node)
    elif isinstance(abstract, AbstractTensor):
        abstract = entry([abstract], index, "output", node)
    return abstract.shape if isinstance(abstract, AbstractTensor) else ()


def get_output_infer_data_type(node: AnfNode, index: int) -> DType | None:
    """None for an output that has no elements."""
    abstract = _abstract(node)
    if isinstance(abstract, AbstractTuple):
        abstract = entry(abstract.elements, index, "output", node)
    return abstract.dtype if isinstance(abstract, AbstractTensor | AbstractScalar) else None


def get_prev_node_output_infer_shape(node: AnfNode, index: int) -> tuple[int, ...]:
    return get_output_infer_shape(*get_prev_node_output(node, index))


def get_prev_node_output_infer_data_type(node: AnfNode, index: int) -> DType | None:
    return get_output_infer_data_type(*get_prev_node_output(node, index))


def set_output_infer_type_and_shape(
    dtypes: Sequence[Any], shapes: Sequence[Sequence[int]], node: AnfNode
) -> None:
    always_tuple = primitive_name(expect(node, AnfNode)) in ("MakeTuple", "GetNext")
    dtypes, shapes = items_of(dtypes, "the types"), items_of(shapes, "the shapes")
    if len(dtypes) != len(shapes):
        raise AnfError(f"there are {len(dtypes)} types for {len(shapes)} shapes", where=str(node))
    tensors = list(map(AbstractTensor, dtypes, shapes))
    if always_tuple or len(tensors) > 1:
        node.abstract = AbstractTuple(tensors)
    else:
        node.abstract = tensors[0] if tensors else AbstractNone()


def copy_abstract(source: AnfNode, target: AnfNode) -> None:
    expect(target, AnfNode).abstract = expect(source, AnfNode).abstract
