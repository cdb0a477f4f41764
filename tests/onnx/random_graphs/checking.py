"""Compares GE with ONNX Runtime on the graph of one seed."""

import ge
from ge.engines.cpu import ENGINE
from ge.passes import PIPELINE
from tests.onnx.random_graphs.growing import Grower
from tests.onnx.random_graphs.motifs import MOTIFS
from tests.onnx.support import assert_close

TOLERANCE = 1e-4  # five times what the graph may make of a disturbance of a few rounding errors
PASSES = sorted({name for name, _ in (*PIPELINE, *ENGINE.passes)})


def grow(seed):
    g = Grower(seed)
    for _ in range(g.between(1, 2)):
        width = g.choose(1, 3, 4, 8, 16, 17, 32)
        images = ("n", width, "h", "w"), ("n", width, "h", "w"), ("n", 2, "h", 3, "w")
        g.add_input(*g.choose(*images, ("n", "h", width), ("n", width, "w"), ("h", width)))
    wanted = g.between(2, 10)
    for _ in range(4 * wanted):
        wanted -= g.attempt(g.choose(*MOTIFS))
        if not wanted:
            break
    return g


def check(seed):
    """With all passes, and then with none or with a random half of them."""
    g = grow(seed)
    model, runs = g.finish()
    for disabled in [], PASSES if seed % 2 else g.random.sample(PASSES, len(PASSES) // 2):
        with ge.compile(model, disabled_passes=disabled) as compiled:
            for feeds, wanted in runs:
                assert_close(compiled.run(feeds), wanted, TOLERANCE)
