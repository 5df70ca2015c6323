"""Building the search that a plan asks for, and keeping its tree or filters for the next."""

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.geometry.cells import Cells, make_cells, one_cell
from fastml._core.geometry.filters import Filters, LiftedFilters
from fastml._core.geometry.plans import (
    LEAST_QUERIES_PER_CALL,
    SearchPlan,
    Strategy,
    can_lift,
    cells_pay,
    plan_among,
    plan_search,
    plan_tree,
)
from fastml._core.geometry.tiles import encode, point_tile
from fastml._kernels.arrays.rows import Form, Rows
from fastml._kernels.distance.metric_kernel import Formula
from fastml._kernels.distance.quantised_tile import QuantisedTile
from fastml._kernels.distance.tile import PointTile, Tile
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.filters import CodeFilter, LiftedFilter, ProductFilter, SketchFilter
from fastml._kernels.neighbors.kdtree import KdTree
from fastml._kernels.neighbors.kdtree_query import KdTreeSearch
from fastml._kernels.neighbors.near_pairs import NearPairs, TilePairs, TreePairs
from fastml._kernels.neighbors.search import NeighborSearch

_UNIT = Form.UNIT
_LEAF = 32  # points, as in kdtree.pxd
_TRIAL_POINTS = 16384
_TRIAL_QUERIES = 48
_TRIAL_NEIGHBOURS = 4
_MOST_SHARE_READ = 0.08  # of the points, by a query: beyond this, the tile's blocks are faster than the tree's leaves
_MOST_SHARE_BESIDE_CELLS = 0.05  # the same, if the tile can pass over cells
_FILTERS: dict[type, Strategy] = {SketchFilter: "sketch", CodeFilter: "prefilter", ProductFilter: "product filter"}


def strategy_of(search: NeighborSearch) -> Strategy:
    """Which strategy of a plan was taken."""
    if not isinstance(search, BruteForceSearch):
        return "tree"
    if search.filters:
        first = search.filters[0]
        return _FILTERS[type(first.inner if isinstance(first, LiftedFilter) else first)]
    return "integer tile" if isinstance(search.tile, QuantisedTile) else "float tile"


def tree_pays(tile: PointTile) -> bool:
    """Whether a k-d tree of the tile's columns beats reading them all."""
    return _tree_serves(tile, plan_tree(tile.Y.n, tile.Y.d))


def tree_beats_cells(tile: PointTile) -> bool:
    """`tree_pays` for a job that would otherwise put the columns in cells, if they allow it."""
    most_share = _MOST_SHARE_BESIDE_CELLS if cells_pay(tile) else _MOST_SHARE_READ
    return _tree_serves(tile, plan_tree(tile.Y.n, tile.Y.d), most_share)


def _tree_serves(tile: PointTile, plan: SearchPlan, most_share: float = _MOST_SHARE_READ) -> bool:
    """Whether the plan has a tree, and the tile's columns allow it."""
    if not ("tree" in plan or "tree on trial" in plan) or not tile.monotone or _has_zero_direction(tile.Y):
        return False
    return "tree" in plan or _trial_prunes(tile.formula, tile.Y, most_share)


def _has_zero_direction(rows: Rows) -> bool:
    """A row of zeros has no place on the unit sphere, so no box can bound its cosine distances."""
    return rows.form == _UNIT and not np.any(rows.array, axis=1).all()


def _trial_prunes(formula: Formula, points: Rows, most_share: float) -> bool:
    sample = points.take(np.arange(0, points.n, points.n // _TRIAL_POINTS + 1))
    queries = points.take(np.arange(1, points.n, points.n // _TRIAL_QUERIES))
    search = KdTreeSearch(PointTile(formula, queries, sample), KdTree(sample))
    search.nearest(_TRIAL_NEIGHBOURS)
    return search.leaves_read * _LEAF < most_share * sample.n * queries.n


class Index:
    """Points that will be searched many times, with the tree or filters that serve them, each built when it pays."""

    def __init__(self, formula: Formula, points: Rows, *, lean: bool = False) -> None:
        """A `lean` index takes no more than 1.5 times the points' memory plus 32 bytes each."""
        self.formula = formula
        self.points = points
        self._lean = lean
        self._tile = point_tile(formula, points, points)
        self._n_asked = 0
        # Built without a lock, which a fork could leave held. Threads that race build the same thing.
        self._tree: KdTree | None = None
        self._tree_tried = False
        self._filters: Filters | LiftedFilters | None = None

    def finder(self, queries: Rows, k: int) -> NeighborSearch:
        """A search for each query's k nearest."""
        self._n_asked += max(queries.n, LEAST_QUERIES_PER_CALL)
        tile = point_tile(self.formula, queries, self.points)
        plan = plan_search(tile, k, self._n_asked, self._lean)
        if not plan:
            return BruteForceSearch(tile)
        tree = self._tree_for(plan)
        if tree is not None and not _has_zero_direction(queries):
            return KdTreeSearch(tile, tree)
        if self._filters is None:
            self._filters = LiftedFilters(self.points) if can_lift(tile) else Filters(self.points, tile.squared)
        return self._filters.search(tile, plan)

    def _tree_for(self, plan: SearchPlan) -> KdTree | None:
        if "tree" not in plan and "tree on trial" not in plan:
            return None
        if not self._tree_tried:
            self._tree = KdTree(self.points) if _tree_serves(self._tile, plan) else None
            self._tree_tried = True
        return self._tree


def finder_among(
    formula: Formula, points: Rows, by_tree: bool, *, moving: bool = False
) -> tuple[NeighborSearch, Rows, Array | None]:
    """A search of points among themselves. A tree renumbers them: return them in its order, and their old numbers.

    `moving` points are changed in place, and searched a few at a time.
    """
    if by_tree:
        tree = KdTree(points)
        order = tree.renumber()
        points = points.take(order)
        return KdTreeSearch(PointTile(formula, points, points), tree), points, order
    return _brute_force_among(PointTile(formula, points, points), moving), points, None


def _brute_force_among(tile: PointTile, moving: bool = False) -> BruteForceSearch:
    return Filters(tile.Y, tile.squared).search(tile, plan_among(tile, moving), keep_packed=moving)


def finder_in_cells(tile: PointTile) -> tuple[NeighborSearch, Array | None]:
    """A search of a tile's points among themselves, without a tree. Cells renumber them: return their old numbers."""
    cells = _cells_of(tile)
    if len(cells.gaps) == 1:
        return _brute_force_among(tile), None
    points = tile.Y.take(cells.order)
    search = _brute_force_among(PointTile(tile.formula, points, points))
    search.use_cells(cells.starts, cells.gaps)
    return search, cells.order


def _cells_of(tile: PointTile) -> Cells:
    return make_cells(tile) if cells_pay(tile) and not _has_zero_direction(tile.Y) else one_cell(tile.n_columns)


def pairs_within(tile: Tile, radius: float, by_tree: bool) -> NearPairs:
    """The pairs within a radius, among points that are both the rows and the columns of a tile."""
    if not isinstance(tile, PointTile):
        return TilePairs(tile, None, radius, *one_cell(tile.n_columns))
    if by_tree:
        return TreePairs(tile, KdTree(tile.Y), radius)
    codes = encode(tile.Y, tile.squared) if "prefilter" in plan_among(tile, False) else None
    quantised = None if codes is None else QuantisedTile(tile.formula, codes, codes)
    if codes is not None and quantised is not None and codes.exact:
        return TilePairs(quantised, None, radius, *_cells_of(tile))
    return TilePairs(tile, quantised, radius, *_cells_of(tile))
