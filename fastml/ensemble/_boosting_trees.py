"""From the grower's records, which speak of bins, to stored trees, which speak of X."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data.sparse import Matrix
from fastml._core.data.validation import Array
from fastml._core.trees.integers import LargeIntegers, large_integers, long_integers, midway
from fastml._core.trees.structure import LEAF, UNDEFINED, Tree
from fastml._kernels.boosting.grower import RECORD
from fastml._kernels.tree.walk import NODE
from fastml.ensemble._boosting_bins import Layout


class Flat(NamedTuple):
    """Many trees end to end. The arrays after `sizes` are by node."""

    sizes: Array
    nodes: Array
    values: Array
    counts: Array
    depths: Array
    gains_below: Array  # of all the splits from a node down
    remainders: Array | None
    category_lists: tuple[Array, Array] | None  # the starts, and the codes


def _exact_columns(X: Any, matrix: Matrix) -> LargeIntegers:
    """The columns whose integers a float would round."""
    if not isinstance(matrix, np.ndarray):
        return {}
    return large_integers(X, matrix) | long_integers(matrix)


class Ranks:
    """Columns of large integers are binned by their ranks among the training values, which floats hold exactly."""

    def __init__(self, X: Any, matrix: Matrix, rows: Array | None) -> None:
        self.boundaries = {}  # by column: the points midway between its values, as pairs
        for column, pairs in _exact_columns(X, matrix).items():
            values = np.unique(pairs if rows is None else pairs[rows])
            values = values[~np.isnan(values)]
            nearest, remainder = midway(values[:-1], values[1:])
            self.boundaries[column] = nearest + 1j * remainder

    def apply(self, X: Any, matrix: Matrix) -> Matrix:
        if not self.boundaries or not isinstance(matrix, np.ndarray):
            return matrix
        exact, ranked = _exact_columns(X, matrix), matrix.astype(np.float64)
        for column, boundaries in self.boundaries.items():
            values = exact.get(column, ranked[:, column])
            ranked[:, column] = np.where(np.isnan(values), math.nan, boundaries.searchsorted(values))
        return ranked

    def restore(self, nodes: Array) -> Array:
        """Change thresholds on ranks to thresholds on values, and return what rounding took from each."""
        remainders = np.zeros(len(nodes))
        for column, boundaries in self.boundaries.items():
            chosen = (nodes["feature"] == column) & np.isfinite(nodes["threshold"])
            exact = boundaries[nodes["threshold"][chosen].astype(np.intp)]
            nodes["threshold"][chosen] = exact.real
            remainders[chosen] = exact.imag
        return remainders


def _category_lists(records: Array, layout: Layout, splits: Array) -> tuple[Array, Array]:
    """For these splits, the categories that go the opposite way to missing values: the starts by node, and codes."""
    features = np.array(sorted(layout.categories))
    goes_left = np.unpackbits(records["left_bins"][splits], axis=1, bitorder="little")[:, 1:]
    codes = np.full((len(features), goes_left.shape[1]), -1)
    for row, feature in zip(codes, features, strict=True):
        row[: len(layout.categories[feature])] = layout.categories[feature]
    codes = codes[features.searchsorted(records["feature"][splits])]
    listed = (goes_left != records["missing_left"][splits, None]) & (codes >= 0)
    counts = np.zeros(len(records) + 1, np.intp)
    counts[splits + 1] = listed.sum(axis=1)
    return counts.cumsum(), codes[listed].astype(np.intp)


def stored_trees(
    grown: list[Array], layout: Layout, ranks: Ranks, unit: float, gain_unit: float
) -> tuple[list[Tree], Array]:
    """The trees, with their values and gains in these units; and the sum of each column's gains, as they are."""
    records = np.frombuffer(b"".join([tree.tobytes() for tree in grown]), RECORD)
    n_columns = len(layout.feature_of)
    nodes = np.zeros(len(records), NODE)
    for name in ("left", "right", "missing_left"):
        nodes[name] = records[name]
    nodes["feature"] = nodes["threshold"] = UNDEFINED
    splits = np.flatnonzero(records["left"] != LEAF)
    features = layout.features[records["feature"][splits]]
    by_category = features["is_categorical"]
    numeric = splits[~by_category]
    nodes["feature"][splits] = features["column"]
    nodes["threshold"][numeric] = layout.thresholds[features["first"][~by_category] + records["bin"][numeric] - 1]
    nodes["threshold"][splits[by_category]] = math.nan
    remainders = ranks.restore(nodes) if ranks.boundaries else None
    lists = _category_lists(records, layout, splits[by_category]) if by_category.any() else None
    with np.errstate(all="ignore"):
        gains_below = records["gain_below"] * gain_unit
    sizes = np.array([len(tree) for tree in grown])
    flat = Flat(
        sizes, nodes, records["value"] * unit, records["count"], records["depth"], gains_below, remainders, lists
    )
    return separated(flat, n_columns), np.bincount(features["column"], records["gain"][splits], n_columns)


def separated(flat: Flat, n_columns: int) -> list[Tree]:
    """A node's impurity is the gain of all the splits from it down, for each of its rows."""
    nodes, values = flat.nodes, np.ascontiguousarray(flat.values).reshape(-1, 1, 1)
    counts, weights = flat.counts.astype(np.intp), flat.counts.astype(np.float64)
    impurities = flat.gains_below / np.maximum(weights, 1)
    ends = flat.sizes.cumsum()
    starts = ends - flat.sizes
    depths = np.maximum.reduceat(flat.depths, starts)
    one_output = np.ones(1, np.intp)
    trees = []
    for start, end, depth in zip(starts.tolist(), ends.tolist(), depths.tolist(), strict=True):
        own = slice(start, end)
        tree = Tree(n_columns, one_output, depth, nodes[own], values[own], impurities[own], counts[own], weights[own])
        if flat.remainders is not None:
            tree.threshold_remainder = flat.remainders[own]
        if flat.category_lists is not None:
            code_starts, codes = flat.category_lists
            tree.category_start = code_starts[start : end + 1] - code_starts[start]
            tree.category_codes = codes[code_starts[start] : code_starts[end]]
        trees.append(tree)
    return trees
