"""Points in cells round pivots, with a bound on the keys between any two cells. They prune where boxes cannot.

Take the pivots a and b of two cells, and let f(x) = key(x, b) - key(x, a). It changes by at most 2 |a - b| for each
unit of Euclidean length if keys are squares, and by at most 2 for each unit of cityblock length. So the least f in the
first cell, less the greatest in the second, bounds the length of every pair between them. This is the hyperplane bound
of Uhlmann (1991), "Satisfying general proximity/similarity queries with metric trees", drawn in to the cells' points.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.geometry.tiles import exact_tile
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.metric_kernel import Formula, Step
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.cell_margins import cell_margins

_SAMPLE_PER_PIVOT = 16
_ROUNDS = 8  # of drawing pivots


class Cells(NamedTuple):
    order: Array  # cell c is the points order[starts[c] : starts[c + 1]]
    starts: Array
    gaps: Array  # no pair between cells a and b has a key below gaps[a, b]


def one_cell(n: int) -> Cells:
    return Cells(np.arange(n), np.array([0, n]), np.zeros((1, 1)))


def _nearest(formula: Formula, points: Rows, pivots: Rows) -> tuple[Array, Array]:
    keys, nearest = BruteForceSearch(exact_tile(formula, points, pivots)).nearest(1)
    return keys.ravel(), nearest.ravel()


def _draw_pivots(formula: Formula, points: Rows, count: int) -> Rows:
    """Each round draws from a sample by the key to the pivots so far, so that few groups of points go without one."""
    random = np.random.default_rng(0)
    sample = points.take(random.integers(points.n, size=_SAMPLE_PER_PIVOT * count))
    drawn = [np.arange(count // _ROUNDS + 1)]
    keys = np.full(sample.n, math.inf)
    for _ in range(_ROUNDS - 1):
        keys = np.minimum(keys, _nearest(formula, sample, sample.take(drawn[-1]))[0])
        drawn.append(np.argsort(-keys / random.exponential(size=sample.n))[: count // _ROUNDS + 1])
    return sample.take(np.unique(drawn))


def _keys_among(formula: Formula, pivots: Rows) -> Array:
    keys = np.empty((pivots.n, pivots.n))
    store_distances(PointTile(formula, pivots, pivots), keys, Layout.MATRIX)
    return keys


def _tour(keys: Array) -> Array:
    """An order that goes from each pivot to the nearest that is left, so that near cells tend to be consecutive."""
    tour = [0]
    for _ in range(len(keys) - 1):
        keys[:, tour[-1]] = math.inf
        tour.append(int(keys[tour[-1]].argmin()))
    return np.array(tour)


def make_cells(tile: PointTile) -> Cells:
    """About sqrt(n) cells of a geometric tile's columns, whose keys must all be in range."""
    points = tile.Y
    formula = Formula(Step.SQUARE if tile.squared else Step.ABSOLUTE)
    pivots = _draw_pivots(formula, points, math.isqrt(points.n))
    pivots = pivots.take(_tour(_keys_among(formula, pivots)))
    nearest = _nearest(formula, points, pivots)[1].astype(np.min_scalar_type(pivots.n))  # which sorts by counting
    sizes = np.bincount(nearest)
    pivots = pivots.take(sizes.nonzero()[0])
    order = nearest.argsort(kind="stable")
    starts = np.concatenate([[0], sizes[sizes > 0].cumsum()])
    margins = cell_margins(PointTile(formula, points, pivots), order, starts)
    gaps = (margins + margins.T).clip(min=0) / 2
    if tile.squared:
        apart = _keys_among(formula, pivots)
        gaps *= np.divide(gaps, apart, out=np.zeros_like(gaps), where=apart > 0)
    return Cells(order, starts, np.ascontiguousarray(gaps * (1 - 1e-9)))
