"""The engine of CUDA devices. It needs neither a card nor NVIDIA's libraries: loading does."""

from ge import cuda
from ge.engines import blocks, chains, integers, lowering, norms, projections, sampling
from ge.engines.base import Engine
from ge.engines.cuda import channels, precision, restatements, selection, views, widening
from ge.passes import LAYOUT_RULES, Pass, cleanup, variables

_DEQUANTIZE = integers.rules + blocks.rules
_OWN_LOWERING = _DEQUANTIZE + sampling.rules + widening.rules + restatements.rules
_RESTATE = _OWN_LOWERING + lowering.rules + lowering.computed_weight_rules()
_LOWER = Pass("lower_to_kernels", cleanup.moves + _RESTATE)
_MERGE = Pass("merge_projections", projections.rules)
_TO_HALF = (
    Pass("store_as_float16", cleanup.rules + cleanup.moves + precision.rules),
    Pass("merge_duplicates", cleanup.merge_duplicates),
)
_CHAINS = chains.fusion_rules(selection.runs_chain, precision.is_widening)
_FINISH = (
    Pass("align_channels", cleanup.rules + cleanup.moves + channels.rules),
    Pass("merge_duplicates", cleanup.merge_duplicates),  # such as shared weights, once padded
    Pass("fuse_elementwise", cleanup.moves + _CHAINS + views.reshape_rules),
    Pass("fuse_moves", cleanup.moves + views.chain_rules),
    Pass("fuse_moves", views.copy_rules),  # second, since no chain could read through its copies
    Pass("read_variables_in_place", variables.read_variables_in_place),
)

ENGINE = Engine(
    name="cuda",
    kernel_version=cuda.VERSION,
    passes=[_LOWER, _MERGE, *_FINISH],
    select=selection.select,
    cost=selection.cost,
    wide_cost=selection.WIDE,
    lanes=selection.LANES,
    lingers=selection.lingers,
    variants=[Pass("choose_layouts", LAYOUT_RULES + norms.rules)],
)
HALF_ENGINE = ENGINE._replace(passes=[_LOWER, _MERGE, *_TO_HALF, *_FINISH])
