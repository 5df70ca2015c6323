"""Plans for a neighbour search: pure functions of the job's shape. Every plan gives the same answer.

A plan lists the strategies that are worth trying, best first. `index.py` takes the first that the values allow, and
otherwise the float tile, which needs nothing built.
"""

from typing import Literal

from fastml._core.geometry.prefilter import SEARCH_LEAST_QUERIES, prefilter_pays_for_search
from fastml._core.geometry.tiles import INTEGER_TILE_LEAST_FEATURES
from fastml._kernels.distance.tile import PointTile

Strategy = Literal[
    "tree",
    "tree on trial",  # a tree, if one on a sample prunes well
    "integer tile",  # if 8-bit codes hold the values exactly
    "prefilter",
    "float tile",
]
SearchPlan = list[Strategy]

# A tree prunes when it has many points for each of the 2^d corners of a cell. Short of that it may still prune, if
# the points lie near a surface of lower dimension, and only a trial can tell.
TREE_LEAST_POINTS = 128  # four leaves
TREE_SURE_FEATURES = 3
TREE_MOST_FEATURES = 32
TREE_POINTS_PER_CORNER = 48
TREE_TRIAL_LEAST_POINTS = 4096  # to repay the trial
TREE_POINTS_PER_NEIGHBOUR = 8  # a greater k leaves too little to prune

# Nothing is built until the queries so far have cost about as much without it.
TREE_LEAST_QUERIES = 200
INTEGER_TILE_LEAST_QUERIES = 60
LEAST_QUERIES_PER_CALL = 25  # fewer take as long, as the points must still be read

LINKAGE_NEIGHBOURS = 4  # a typical k, for a search of points among themselves
CELLS_LEAST_POINTS = 4096  # to repay the pivots


def plan_tree(n_points: int, d: int) -> SearchPlan:
    """Whether a k-d tree beats reading every point."""
    if n_points < TREE_LEAST_POINTS or not 0 < d <= TREE_MOST_FEATURES:
        return []
    if d <= TREE_SURE_FEATURES or n_points >= TREE_POINTS_PER_CORNER * 2**d:
        return ["tree"]
    return ["tree on trial"] if n_points >= TREE_TRIAL_LEAST_POINTS else []


def tree_is_lean(d: int, itemsize: int) -> bool:
    """Whether a tree takes at most 1.5 times the points' memory plus 32 bytes each, as the manual promises."""
    tree_bytes = 9 * d + 10  # for each point: its float64 copy, its index and its share of the boxes
    return d <= TREE_SURE_FEATURES or tree_bytes <= 1.5 * d * itemsize + 32


def plan_search(tile: PointTile, k: int, n_asked: int, lean: bool) -> SearchPlan:
    """For the k nearest of a tile's columns, which have had `n_asked` queries, counting the tile's rows."""
    plan: SearchPlan = []
    if n_asked < INTEGER_TILE_LEAST_QUERIES:  # the first strategy to pay
        return plan
    n, d, dtype = tile.Y.n, tile.Y.d, tile.Y.array.dtype
    tree_is_due = n_asked >= TREE_LEAST_QUERIES and n > TREE_POINTS_PER_NEIGHBOUR * k
    if tile.monotone and tree_is_due and (not lean or tree_is_lean(d, dtype.itemsize)):
        plan += plan_tree(n, d)
    if tile.geometric and "tree" not in plan:
        integers = dtype.kind != "f" and d >= INTEGER_TILE_LEAST_FEATURES
        if prefilter_pays_for_search(n, d, k) and (integers or n_asked >= SEARCH_LEAST_QUERIES):
            plan += ["integer tile", "prefilter"]
        elif integers:
            plan += ["integer tile"]
    return plan


def plan_among(tile: PointTile, moving: bool) -> SearchPlan:
    """For points among themselves, without a tree. Whole numbers that move do not stay whole."""
    if not (tile.geometric and prefilter_pays_for_search(tile.Y.n, tile.Y.d, LINKAGE_NEIGHBOURS)):
        return []
    return ["prefilter"] if moving else ["integer tile", "prefilter"]


def cells_pay(tile: PointTile) -> bool:
    """Whether points among themselves, without a tree, are worth sorting into cells. Their keys must stay in range."""
    points = tile.Y
    return tile.geometric and points.n >= CELLS_LEAST_POINTS and 1e-100 < points.least <= points.greatest < 1e100
