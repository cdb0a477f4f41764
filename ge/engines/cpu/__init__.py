"""The engine of the CPU simulator."""

from ge.engines import lowering, norms
from ge.engines.base import Engine
from ge.engines.cpu import (
    convolutions,
    costs,
    elementwise,
    expansions,
    functions,
    half_networks,
    half_weights,
    sampling,
    tied_weights,
    weighted,
    widening,
)
from ge.passes import LAYOUT_RULES, Pass, cleanup, variables
from ge_native import kernels

_OWN_LOWERING = (
    convolutions.rules
    + lowering.computed_weight_rules(weighted.takes_computed_weights)
    + functions.rules
    + widening.rules
)

ENGINE = Engine(
    name="cpu",
    kernel_version=kernels.VERSION,
    passes=[
        Pass("lower_to_kernels", cleanup.moves + lowering.rules + _OWN_LOWERING),
        Pass("fuse_sampling", cleanup.moves + sampling.rules),
        Pass("fuse_elementwise", elementwise.rules),
        Pass("fuse_expansions", expansions.rules),
        Pass("share_tied_weights", tied_weights.rules),
        Pass("read_variables_in_place", variables.read_variables_in_place),
    ],
    select=half_weights.select_lossless,
    cost=costs.cost,
    wide_cost=costs.WIDE,
    lanes=costs.LANES,
    early_passes=[Pass("widen_half_networks", half_networks.widen_half_networks)],
    variants=[Pass("choose_layouts", LAYOUT_RULES + norms.rules)],
)
HALF_WEIGHTS_ENGINE = ENGINE._replace(select=half_weights.select)
