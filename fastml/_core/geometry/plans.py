"""Plans for a neighbour search: pure functions of the job's shape. Every plan gives the same answer.

A plan lists the strategies that are worth trying, best first. `index.py` takes the first that the values allow, and
otherwise the float tile, which needs nothing built. A filter that rules out too little gives way to the next.
"""

from typing import Literal

from fastml._core.geometry.metric import PRODUCT
from fastml._core.geometry.prefilter import (
    CODES_LEAST_POINTS,
    SEARCH_LEAST_QUERIES,
    prefilter_pays_for_search,
    product_filter_pays,
    sketch_pays,
)
from fastml._core.geometry.tiles import INTEGER_TILE_LEAST_FEATURES
from fastml._kernels.distance.tile import PointTile

Strategy = Literal[
    "tree",
    "tree on trial",  # a tree, if one on a sample prunes well
    "sketch",  # before the prefilter, if a few axes hold most of the variance
    "integer tile",  # if 8-bit codes hold the values exactly
    "prefilter",  # bounds from 8-bit codes
    "product filter",  # bounds from products of 16-bit numbers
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
    itemsize = 4 if dtype == "float16" else dtype.itemsize  # so few features take little memory in any type
    tree_is_due = n_asked >= TREE_LEAST_QUERIES and n > TREE_POINTS_PER_NEIGHBOUR * k
    if tile.monotone and tree_is_due and (not lean or tree_is_lean(d, itemsize)):
        plan += plan_tree(n, d)
    lifts = can_lift(tile)
    if "tree" in plan or not (tile.geometric or lifts):
        return plan
    integers = dtype.kind != "f" and d >= INTEGER_TILE_LEAST_FEATURES and not lifts
    squared = tile.squared or lifts
    by_products = squared and product_filter_pays(tile.X.n, n, d, k)
    codes_are_due = (integers or n_asked >= SEARCH_LEAST_QUERIES) and (n >= CODES_LEAST_POINTS or not by_products)
    if prefilter_pays_for_search(n, d, k) and codes_are_due:
        if squared and sketch_pays(n, d, k, n_asked):
            plan += ["sketch"]
        plan += ["integer tile", "prefilter"]
    elif integers:
        plan += ["integer tile"]
    if by_products:
        plan += ["product filter"]
    return plan


def can_lift(tile: PointTile) -> bool:
    """Whether the keys are products of dense rows whose squared lengths stay in range, so that filters can serve."""
    if tile.formula is not PRODUCT or type(tile) is not PointTile:
        return False
    return all(1e-100 < rows.least <= rows.greatest < 1e100 for rows in (tile.X, tile.Y))


def plan_among(tile: PointTile, moving: bool) -> SearchPlan:
    """For points among themselves, without a tree. Whole numbers that move do not stay whole."""
    n, d = tile.Y.n, tile.Y.d
    plan: SearchPlan = []
    if tile.geometric and prefilter_pays_for_search(n, d, LINKAGE_NEIGHBOURS):
        plan += ["prefilter"] if moving else ["integer tile", "prefilter"]
    if tile.geometric and tile.squared and not moving:
        if plan and sketch_pays(n, d, LINKAGE_NEIGHBOURS, n):
            plan.insert(0, "sketch")
        if product_filter_pays(n, n, d, LINKAGE_NEIGHBOURS):
            plan += ["product filter"]
    return plan


def cells_pay(tile: PointTile) -> bool:
    """Whether points among themselves, without a tree, are worth sorting into cells. Their keys must stay in range."""
    points = tile.Y
    return tile.geometric and points.n >= CELLS_LEAST_POINTS and 1e-100 < points.least <= points.greatest < 1e100
