"""Building a plan's filters, and keeping what they need of the points for the next search."""

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.geometry.metric import PRODUCT, SQUARED_EUCLIDEAN
from fastml._core.geometry.plans import SearchPlan
from fastml._core.geometry.prefilter import sketch_length
from fastml._core.geometry.sketch import Axes, find_axes
from fastml._core.geometry.tiles import encode
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.pairwise import paired_distances
from fastml._kernels.distance.quantised_tile import QuantisedRows, QuantisedTile
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.filters import CodeFilter, Filter, LiftedFilter, ProductFilter, SketchFilter
from fastml._kernels.neighbors.lifted_rows import LiftedRows


class Filters:
    """For the columns of geometric tiles.

    Each part is built at first need, without a lock, which a fork could leave held. Threads that race build the same.
    """

    def __init__(self, points: Rows, squared: bool) -> None:
        self._points = points
        self._squared = squared
        self._codes: QuantisedRows | None = None
        self._codes_tried = False
        self._sketched: tuple[Axes, QuantisedRows] | None = None
        self._sketch_tried = False

    def search(self, tile: PointTile, plan: SearchPlan, keep_packed: bool = False) -> BruteForceSearch:
        """A search by those of the plan's strategies that the values allow."""
        codes = self._both_codes(tile.X, plan)
        if codes and "integer tile" in plan and codes[0].exact and codes[1].exact and not self._sketches(plan):
            return BruteForceSearch(QuantisedTile(tile.formula, *codes), (), keep_packed)
        return BruteForceSearch(tile, self._filters(tile.X, codes, plan), keep_packed)

    def of(self, queries: Rows, plan: SearchPlan) -> list[Filter]:
        """The filters alone, cheapest first."""
        return self._filters(queries, self._both_codes(queries, plan), plan)

    def _filters(
        self, queries: Rows, codes: tuple[QuantisedRows, QuantisedRows] | None, plan: SearchPlan
    ) -> list[Filter]:
        filters: list[Filter] = []
        formula = SQUARED_EUCLIDEAN.formula  # the codes themselves say which sum to take
        if codes and "prefilter" in plan:
            code_filter = CodeFilter(QuantisedTile(formula, *codes))
            if sketched := self._sketches(plan):
                axes, columns = sketched
                rows = columns if queries is self._points else axes.sketches(codes[0])
                filters.append(SketchFilter(QuantisedTile(formula, rows, columns), code_filter, axes.gain))
            filters.append(code_filter)
        if "product filter" in plan:
            filters.append(ProductFilter(queries, self._points))
        return filters

    def _both_codes(self, queries: Rows, plan: SearchPlan) -> tuple[QuantisedRows, QuantisedRows] | None:
        if "integer tile" not in plan and "prefilter" not in plan:
            return None
        if not self._codes_tried:
            self._codes = encode(self._points, self._squared)
            self._codes_tried = True
        if (codes := self._codes) is None:
            return None
        return codes if queries is self._points else QuantisedRows(queries, codes.grid, self._squared), codes

    def _sketches(self, plan: SearchPlan) -> tuple[Axes, QuantisedRows] | None:
        if "sketch" not in plan or self._codes is None:
            return None
        if not self._sketch_tried:
            axes = find_axes(self._codes, sketch_length(self._codes.d))
            self._sketched = None if axes is None else (axes, axes.sketches(self._codes))
            self._sketch_tried = True
        return self._sketched


def _squared_lengths(rows: Rows) -> Array:
    return paired_distances(PointTile(PRODUCT, rows, rows))


class LiftedFilters:
    """For the least products with some points: the filters of Euclidean distance, after lifting to the unit sphere."""

    def __init__(self, points: Rows) -> None:
        squares = _squared_lengths(points)
        greatest = squares.max() or 1.0  # points that are all zero fit on any sphere
        self._radius = np.sqrt(greatest)
        lifted = LiftedRows(points, np.full(points.n, 1 / self._radius), 1 - squares / greatest)
        self._filters = Filters(lifted, squared=True)

    def search(self, tile: PointTile, plan: SearchPlan) -> BruteForceSearch:
        # A query points the other way, so that its squared distance to a point is 2 + 2 x.y / (|x| radius).
        lengths = np.sqrt(_squared_lengths(tile.X))
        factors = np.divide(-1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        queries = LiftedRows(tile.X, factors, np.zeros_like(lengths))
        scales = lengths * (self._radius / 2)
        return BruteForceSearch(tile, [LiftedFilter(inner, scales) for inner in self._filters.of(queries, plan)])
