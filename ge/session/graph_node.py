"""What a GraphManager keeps for each graph."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ge.frontend.graphs import Graph
from ge.loader import DataBuffer
from ge.model.ge_model import GeModel
from ge.session.options import Options
from ge.session.variable_store import Slot


@dataclass(eq=False)
class GraphNode:
    """An Executor reads the first five fields, and may keep whatever it likes in `handle`."""

    graph_id: int
    graph: Graph | None
    options: Options
    model: GeModel | None = None
    variables: DataBuffer | None = None  # the region that the model is loaded against
    handle: Any = None

    slots: Mapping[str, Slot] = field(default_factory=dict)  # as the model was compiled for
    writes_variables: bool = False
    build_lock: threading.RLock = field(default_factory=threading.RLock)

    # Guarded by `load_lock`.
    executions: int = 0
    load_lock: threading.RLock = field(default_factory=threading.RLock)

    # Guarded by the manager's lock.
    add_count: int = 1
    users: int = 0  # calls in progress, and queued requests
    is_removed: bool = False
