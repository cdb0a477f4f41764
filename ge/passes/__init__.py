"""Graph passes. Each keeps the results of a graph, up to rounding, and reports any change."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ge.ir.graph import ComputeGraph
from ge.passes import attention, cleanup, epilogues, formulas, layout


class Pass(NamedTuple):
    name: str
    run: Callable[[ComputeGraph], bool]


# Patterns are recognised before layouts and epilogues change the forms that they are written in.
PIPELINE = (
    Pass("remove dead nodes", cleanup.remove_dead_nodes),
    Pass("simplify", cleanup.rules),
    Pass("merge duplicates", cleanup.merge_duplicates),
    Pass("recognise formulas", cleanup.rules + formulas.rules + attention.rules),
    Pass("fuse products", cleanup.rules + layout.rules + epilogues.rules),
    Pass("settle layouts", cleanup.rules + layout.late_rules),
    Pass("merge duplicates again", cleanup.merge_duplicates),
)
