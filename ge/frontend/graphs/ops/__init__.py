"""The converters of GE's operators. Importing this package fills the table of schemas."""

from ge.frontend.graphs.ops import (
    arithmetic,
    attention,
    control,
    images,
    indexing,
    movement,
    normalization,
    products,
    reductions,
    structure,
    windows,
)

__all__ = [
    "arithmetic",
    "attention",
    "control",
    "images",
    "indexing",
    "movement",
    "normalization",
    "products",
    "reductions",
    "structure",
    "windows",
]
