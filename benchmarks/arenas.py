"""Each model's arena beside the most bytes that are alive at once, which no plan can beat.

python -m benchmarks.arenas MODELS_DIR
"""

from __future__ import annotations

import math
import sys
from itertools import accumulate
from pathlib import Path

from benchmarks import make_models
from ge.compiler.memory import ALIGNMENT
from ge.compiler.options import CompileOptions
from ge.dtypes import to_numpy
from ge.model.ge_model import GeModel
from ge.model.shapes import Reg, Size
from ge.session.building import build
from ge.verifier import shapes


def measure(model: GeModel, input_shapes: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    """The arena's size and its peak live bytes, from the op descriptors alone.

    A tensor lives from its op to its last reader, and bytes that several tensors share count once.
    """
    registers = shapes.evaluate(model.shapes, shapes.dims_for(model, input_shapes))

    def value(size: Size) -> int:
        return registers[size.index] if isinstance(size, Reg) else size

    arena = value(model.attrs["memory_size"]) - value(model.attrs["zero_copy_memory_size"])
    ops = model.graphs[0].ops
    last_read = {edge: op.id for op in ops for edge in op.inputs}
    live: list[tuple[int, int, int]] = []  # start, end, last reader
    peak = 0
    for op in ops:
        for port, (desc, offset) in enumerate(zip(op.output_descs, op.output_offsets, strict=True)):
            nbytes = math.prod(map(value, desc.shape)) * to_numpy(desc.dtype).itemsize
            if op.type != "Const" and (start := value(offset)) < arena:
                end = start + nbytes
                live.append((start, end + -end % ALIGNMENT, last_read.get((op.id, port), op.id)))
        live = sorted(span for span in live if span[2] >= op.id)
        reaches = accumulate((end for _, end, _ in live), max, initial=0)
        spans = zip(live, reaches, strict=False)
        peak = max(peak, sum(max(end - max(start, reach), 0) for (start, end, _), reach in spans))
    return arena, peak


def main(folder: Path) -> None:
    print("| Model | Arena, bytes | Peak live, bytes | Excess |\n|---|--:|--:|--:|")
    for name in make_models.BUILDERS:
        path = folder / f"{name}.onnx"
        input_shapes = {key: array.shape for key, array in make_models.inputs_of(path).items()}
        arena, peak = measure(build(path, {}, CompileOptions(cores=1)), input_shapes)
        print(f"| {name} | {arena:,} | {peak:,} | {arena / peak - 1:.1%} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
