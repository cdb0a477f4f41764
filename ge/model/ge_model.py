"""GeModel: everything that the compiler hands to the loader."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ge.model.descs import Attrs, GraphDesc
from ge.model.shapes import ShapeProgram
from ge.model.tasks import TaskDef


@dataclass(slots=True)
class GeModel:
    """A compiled model. Counts and sizes are in `attrs`, under GraphEngine's names."""

    name: str = ""
    graphs: list[GraphDesc] = field(default_factory=list)  # the root first; op ids are model-wide
    tasks: list[TaskDef] = field(default_factory=list)
    weights: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    shapes: ShapeProgram = field(default_factory=ShapeProgram)
    attrs: Attrs = field(default_factory=dict)
