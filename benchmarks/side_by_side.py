"""Times GE, ONNX Runtime and OpenVINO in one process, in turns on one thread.

Times are medians of CPU time, and a speed-up is the median of the turns' paired ratios. Errors are
as in benchmarks.real_models.
"""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from statistics import median

import ge
from benchmarks.compare.engines import Call, open_openvino
from benchmarks.make_models import Inputs
from benchmarks.real_models.__main__ import error, peer

COLUMNS = "GE, ms", "Over ONNX Runtime", "Over OpenVINO", "Error", "ORT's own"
SHORTEST_TURN = 0.002  # seconds


def header(subject: str) -> str:
    return f"| {' | '.join([subject, *COLUMNS])} |\n|---|{'--:|' * len(COLUMNS)}"


def _turn(run: Call, inputs: Inputs) -> float:
    run(inputs)  # which brings its weights back into the cache
    start, spent, calls = time.process_time(), 0.0, 0
    while spent < SHORTEST_TURN:
        run(inputs)
        spent, calls = time.process_time() - start, calls + 1
    return spent / calls


def row(path: Path, inputs: Inputs, turns: int, label: str = "") -> str:
    """OpenVINO's cell is empty if it refuses the model."""
    wanted, peers = peer(path, optimised=False)(inputs), [peer(path, optimised=True)]
    with contextlib.suppress(RuntimeError):
        peers.append(open_openvino(str(path), threads=1)[1])
    with ge.compile(path, threads=1) as model:
        errors = [error(run(inputs), wanted) for run in (model.run, peers[0])]
        times = [[_turn(run, inputs) for run in (model.run, *peers)] for _ in range(max(turns, 1))]
    ratios = [f"{median(t[1 + i] / t[0] for t in times):.2f}" for i in range(len(peers))]
    cells = f"{1000 * median(t[0] for t in times):.3g}", *[*ratios, ""][:2]
    return f"| {' | '.join([label or path.stem, *cells, *(f'{value:.0e}' for value in errors)])} |"
