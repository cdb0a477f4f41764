"""Converters of the operators that ONNX Runtime's tools write, in the domain com.microsoft.

They have no schema in ONNX. A node is checked against its converter's signature, but the types and
shapes of its inputs are not.
"""

from ge.frontend.onnx.contributed import (
    attention,
    blocks,
    experts,
    layers,
    quantized,
    recurrent,
    states,
)

__all__ = ["attention", "blocks", "experts", "layers", "quantized", "recurrent", "states"]
