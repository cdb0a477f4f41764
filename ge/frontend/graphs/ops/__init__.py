"""The converters of GE's operators. Importing this package fills the table of schemas."""

from ge.frontend.graphs.ops import (
    arithmetic,
    attention,
    control,
    formulas,
    images,
    indexing,
    movement,
    normalization,
    products,
    reductions,
    scatters,
    selection,
    structure,
    windows,
)

__all__ = [
    "arithmetic",
    "attention",
    "control",
    "formulas",
    "images",
    "indexing",
    "movement",
    "normalization",
    "products",
    "reductions",
    "scatters",
    "selection",
    "structure",
    "windows",
]
