"""The ways of running `kernels/few_rows.cu`, best guess first."""

from __future__ import annotations

from functools import partial

from ge.cuda.card import Grid
from ge.cuda.plans import FLOAT, HALF, THREADS, Launcher, Site, ceil_div, power_of_two
from ge.cuda.problems import Problem, Way

_MOST_ROWS = 8  # and the fewest lanes, since each finishes a row
_PACKS = 2, 4  # of a thread


def ways(site: Site, p: Problem) -> list[Way]:
    if p.dtype not in (HALF, FLOAT) or p.slide or p.m > _MOST_ROWS or not 0 < p.k <= 2**30:
        return []
    return [Way(f"few rows {n}", partial(_build, site, p, n)) for n in _PACKS]


def _build(site: Site, p: Problem, packs: int) -> Launcher:
    rows, width = power_of_two(p.m), site.vector(p.dtype, p.k)
    lanes = min(max(power_of_two(ceil_div(p.k, packs * width)), _MOST_ROWS), THREADS)
    return site.kernel(
        "few_rows",
        Grid(ceil_div(p.n, THREADS // lanes), THREADS, THREADS * FLOAT.itemsize),
        (p.m, p.n, p.k),
        T=p.dtype,
        V=width,
        ROWS=rows,
        LANES=lanes,
        PACKS=packs,
        ACTIVATION=p.formula,
    )
