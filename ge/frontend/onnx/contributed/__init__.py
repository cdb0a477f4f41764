"""Converters of the operators that ONNX Runtime's tools write, in the domain com.microsoft.

They have no schema in ONNX. A node is checked against its converter's signature, but the types and
shapes of its inputs are not.
"""

from ge.frontend.onnx.contributed import attention, blocks, layers, quantized, recurrent

__all__ = ["attention", "blocks", "layers", "quantized", "recurrent"]
