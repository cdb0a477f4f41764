"""Graph passes. Each keeps the results of a graph, up to rounding, and reports any change.

None is needed for a right result: every operator can run as it stands.
"""

from __future__ import annotations

from ge.passes import (
    attention,
    branches,
    cleanup,
    epilogues,
    formats,
    formulas,
    layout,
    ordering,
    shuffles,
)
from ge.passes.running import Pass, PassOptions, run_passes

__all__ = ["LAYOUT_RULES", "PIPELINE", "Pass", "PassOptions", "run_passes"]

LAYOUT_RULES = cleanup.moves + layout.rules + shuffles.rules
_MERGE_DUPLICATES = Pass("merge_duplicates", cleanup.merge_duplicates)

# Patterns are recognised before layouts and epilogues change the forms that they are written in.
PIPELINE = (
    Pass("label_stages", ordering.label_stages),
    Pass("simplify_control_edges", ordering.simplify_control_edges),
    Pass("remove_dead_nodes", cleanup.remove_dead_nodes),
    Pass("simplify", cleanup.rules + cleanup.moves + formats.cancellations),
    _MERGE_DUPLICATES,
    Pass("trim_branch_inputs", branches.trim_branch_inputs),
    Pass("expand_trans_data", cleanup.moves + formats.expansion),
    Pass("fuse_formulas", formulas.rules),
    Pass("fuse_attention", cleanup.moves + attention.rules),
    Pass("choose_layouts", LAYOUT_RULES),
    Pass("fuse_epilogues", cleanup.moves + epilogues.rules),
    Pass("settle_layouts", cleanup.moves + layout.late_rules + shuffles.late_rules),
    _MERGE_DUPLICATES,
)
