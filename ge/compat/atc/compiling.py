"""The one way in which `atc` and AscendCL's single ops reach the compiler."""

from __future__ import annotations

from collections.abc import Callable

from ge.ir.graph import ComputeGraph
from ge.model.ge_model import GeModel
from ge.passes import PIPELINE, PassOptions
from ge.rt import open_driver
from ge.session.building import compile_from, device_options


def compile_model(
    read_graph: Callable[[], ComputeGraph], *, optimise: bool = True, keep_roundings: bool = False
) -> GeModel:
    """For the simulator. Another device lowers the stored graph again when it loads the model."""
    disabled = frozenset(() if optimise else (name for name, _ in PIPELINE))
    if keep_roundings or not optimise:
        disabled |= {"widen_half_networks"}
    options = device_options(open_driver("cpu"), None, passes=PassOptions(disabled=disabled))
    return compile_from(read_graph, options)
