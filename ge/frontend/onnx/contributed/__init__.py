"""Converters of the operators that ONNX Runtime's tools write, in the domain com.microsoft.

They have no schema in ONNX, so nothing has checked their inputs.
"""

from ge.frontend.onnx.contributed import attention, blocks, layers, quantized

__all__ = ["attention", "blocks", "layers", "quantized"]
