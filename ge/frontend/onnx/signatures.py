"""Checks a node that has no schema in ONNX against the signature of its converter."""

from __future__ import annotations

from inspect import FullArgSpec

from onnx import AttributeProto

from ge.errors import ModelError, quote
from ge.frontend.onnx.nodes import SourceNode
from ge.frontend.onnx.reader import text

_KINDS = {
    "int": (AttributeProto.INT, "an integer"),
    "float": (AttributeProto.FLOAT, "a float"),
    "str": (AttributeProto.STRING, "a string"),
    "Ints": (AttributeProto.INTS, "a list of integers"),
    "Sequence[float]": (AttributeProto.FLOATS, "a list of floats"),
    "Sequence[str]": (AttributeProto.STRINGS, "a list of strings"),
}
_OPTIONAL = " | None"


def check_node(node: SourceNode, spec: FullArgSpec) -> None:
    for index, name in enumerate(spec.args[1:]):
        is_given = any(node.inputs[index : index + 1])
        if not (is_given or spec.annotations[name].endswith(_OPTIONAL)):
            raise ModelError(f"its input {index} is missing")
    given = {text(attr.name): attr.type for attr in node.proto.attribute[:]}
    for name in spec.kwonlyargs:
        kind, words = _KINDS[spec.annotations[name].removesuffix(_OPTIONAL)]
        if name not in given and name not in (spec.kwonlydefaults or ()):
            raise ModelError(f"the attribute {quote(name)} is missing")
        if given.get(name, kind) != kind:
            raise ModelError(f"the attribute {quote(name)} must be {words}")
