"""The ONNX front end. Importing a module of converters registers them."""

from ge.frontend.onnx import elementwise, movement, networks, reductions
from ge.frontend.onnx.importer import import_model

__all__ = ["elementwise", "import_model", "movement", "networks", "reductions"]
