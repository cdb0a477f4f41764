"""Times every way of computing some typical products: `python -m benchmarks.cuda.layers`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from ge.cuda import products, tiles, tuning
from ge.cuda.card import open_card
from ge.cuda.plans import FLOAT, HALF, Site
from ge.cuda.problems import Problem
from ge.cuda.windows import Slide
from ge.ir.types import DType
from ge.ops.activations import Gelu, Relu


def problems(dtype: DType, batch: int) -> Iterator[tuple[str, Problem]]:
    for side, width in ((56, 64), (28, 128), (14, 256), (7, 512)):
        m, image, wide = batch * side * side, (side, side), 4 * width
        slide = Slide(image, image, (3, 3), before=(1, 1), after=(1, 1))
        yield f"{side} squeeze", Problem(dtype, m, width, wide, True, False, Relu())
        yield f"{side} 3x3", Problem(dtype, m, width, 9 * width, True, False, Relu(), slide)
        yield f"{side} expand", Problem(dtype, m, wide, width, True, True, Relu())
    m = batch * 128
    yield "projections", Problem(dtype, m, 1152, 384, True)
    yield "attention out", Problem(dtype, m, 384, 384, True, True)
    yield "up", Problem(dtype, m, 1536, 384, True, False, Gelu())
    yield "down", Problem(dtype, m, 384, 1536, True, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shown", type=int, default=3, help="tilings, from the fastest")
    shown = parser.parse_args().shown
    card = open_card(0)
    card.call("cuCtxSetCurrent", card.context)
    site = Site(card, aligned=True, fixed=True)
    for dtype, batch in ((HALF, 1), (HALF, 32), (FLOAT, 1)):
        print(f"{card.name}, {dtype}, batch {batch}: microseconds, with the rank of each guess")
        for name, problem in problems(dtype, batch):
            tilings = tiles.ways(site, problem)
            ways = {way.name: way for way in (*tilings, *products.ways_of(site, problem))}
            times = tuning.timings(card, list(ways.values()), problem.operand_bytes)
            cells = []
            for family, count in (("tiled", shown), ("cublas", 1), ("cudnn", 1)):
                members = [way for way in times if way.startswith(family)]
                for way in sorted(members, key=times.__getitem__)[:count]:
                    cells.append(f"{way} #{members.index(way)} {1000 * times[way]:.1f}")
            print(f"  {name:14}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
