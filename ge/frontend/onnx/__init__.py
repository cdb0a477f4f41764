"""The ONNX front end. Importing a module of converters registers them."""

from ge.frontend.onnx import (
    attention,
    casts,
    control,
    elementwise,
    images,
    indexing,
    movement,
    networks,
    norms,
    quantized,
    random,
    recurrent,
    reductions,
    selection,
    sequences,
    signals,
)
from ge.frontend.onnx.importer import import_model

__all__ = [
    "attention",
    "casts",
    "control",
    "elementwise",
    "images",
    "import_model",
    "indexing",
    "movement",
    "networks",
    "norms",
    "quantized",
    "random",
    "recurrent",
    "reductions",
    "selection",
    "sequences",
    "signals",
]
