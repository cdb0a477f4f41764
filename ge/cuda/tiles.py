"""The ways of running `kernels/tiled_product.cu`, best guess first."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ge.cuda.card import WITH_CLUSTERS, Card, Grid
from ge.cuda.plans import FLOAT, HALF, VECTOR_BYTES, Launcher, Site, ceil_div
from ge.cuda.problems import Problem, Way
from ge.cuda.windows import Slide

_STEP_BYTES, _PITCH = 128, 144  # of a row of a tile, in memory and in shared memory
_RECIPROCAL_SCALE = 2**32
_MAX_ROWS = 65535  # of a grid


class Tile(NamedTuple):
    m: int
    n: int
    warps_m: int
    warps_n: int
    stages: int


TILES = (
    Tile(32, 32, 2, 2, 8),
    Tile(64, 32, 4, 2, 6),
    Tile(64, 64, 2, 4, 5),
    Tile(128, 64, 4, 2, 3),
    Tile(128, 128, 2, 4, 3),
)


def ways(site: Site, problem: Problem, most: int | None = None) -> list[Way]:
    """At least one needs no cluster, since a card may refuse them all."""
    if not _fits(site, problem):
        return []
    splits = (1, 2, 4, 8) if site.card.architecture >= WITH_CLUSTERS else (1,)
    grids = {(tile, split): _grid(problem, tile, split) for tile in TILES for split in splits}
    usable = [
        (tile, grid)
        for (tile, split), grid in grids.items()
        if split <= _steps(problem) and grid.shared <= site.card.shared_limit
    ]
    usable.sort(key=lambda pair: _cycles(site.card, problem, *pair))
    chosen = usable[:most]
    if all(grid.cluster > 1 for _, grid in chosen):
        chosen[-1:] = [(tile, grid) for tile, grid in usable if grid.cluster == 1][:1]
    return [
        Way(f"tiled {tile.m}x{tile.n}/{grid.cluster}", partial(_build, site, problem, tile, grid))
        for tile, grid in chosen
    ]


def _fits(site: Site, p: Problem) -> bool:
    if (
        p.dtype not in (HALF, FLOAT)
        or p.groups > _MAX_ROWS
        or not p.k
        or max(p.m, p.n, p.k, p.channels) > 2**30
    ):
        return False
    divides_exactly = not p.slide or (p.k + _STEP_BYTES) * p.k < _RECIPROCAL_SCALE
    width = site.vector(p.dtype, p.channels // p.groups)
    return divides_exactly and width * p.dtype.itemsize == VECTOR_BYTES


def _steps(problem: Problem) -> int:
    return ceil_div(problem.k * problem.dtype.itemsize, _STEP_BYTES)


def _grid(problem: Problem, tile: Tile, split: int) -> Grid:
    stages = min(tile.stages, ceil_div(_steps(problem), split))
    shared = max(stages * (tile.m + tile.n) * _PITCH, 4 * tile.m * (tile.n + 8))
    blocks = ceil_div(problem.m, tile.m) * ceil_div(problem.n // problem.groups, tile.n)
    return Grid(blocks, 32 * tile.warps_m * tile.warps_n, shared, problem.groups, split)


def _cycles(card: Card, problem: Problem, tile: Tile, grid: Grid) -> float:
    """A rough time: the busiest multiprocessor's, bound by loading or by multiplying."""
    area = tile.m * tile.n
    step = max((tile.m + tile.n) * _STEP_BYTES / 40, area / (16 if problem.dtype == HALF else 3))
    block = 300 + area / 8 + step * ceil_div(_steps(problem), grid.cluster)
    rounds = ceil_div(grid.blocks * grid.rows * grid.cluster, card.multiprocessors)
    return rounds * block + (grid.cluster > 1) * (700 + 50 * grid.cluster)


def _build(site: Site, p: Problem, tile: Tile, grid: Grid) -> Launcher:
    slide, channels = p.slide or Slide(), p.channels // p.groups
    reciprocals = (_RECIPROCAL_SCALE // divisor + 1 for divisor in (channels, slide.size[1]))
    return site.kernel(
        "tiled_product",
        site.spread(grid),
        (p.m, p.n // p.groups, p.k, channels, *reciprocals, *slide.sizes),
        T=p.dtype,
        TILE_M=tile.m,
        TILE_N=tile.n,
        WARPS_M=tile.warps_m,
        WARPS_N=tile.warps_n,
        STAGES=tile.stages,
        CONVOLUTION=bool(p.slide),
        ACTIVATION=p.formula,
    )
