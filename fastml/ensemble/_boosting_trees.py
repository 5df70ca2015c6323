"""From the grower's records, which speak of bins, to stored trees, which speak of X."""

import math
from typing import Any

import numpy as np

from fastml._core.data.sparse import Matrix
from fastml._core.data.validation import Array
from fastml._core.trees.integers import LargeIntegers, large_integers, midway, rounding_error
from fastml._core.trees.structure import LEAF, UNDEFINED, Tree
from fastml._kernels.arrays.extent import extent
from fastml._kernels.boosting.grower import RECORD
from fastml._kernels.tree.walk import NODE
from fastml.ensemble._boosting_bins import Layout


def _exact_columns(X: Any, matrix: Matrix) -> LargeIntegers:
    """The columns whose integers a float would round, as in `large_integers`, even if X holds only integers."""
    if not isinstance(matrix, np.ndarray):
        return {}
    if matrix.dtype.kind == "f":
        return large_integers(X, matrix)
    if matrix.itemsize < 8 or extent(matrix)[1] < 2**53:
        return {}
    nearest = matrix.astype(np.float64)
    columns = np.flatnonzero((np.abs(nearest) >= 2**53).any(axis=0)).tolist()
    return {c: nearest[:, c] + 1j * rounding_error(matrix[:, c], nearest[:, c]) for c in columns}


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
    """The trees, with their values and gains in these units; and the sum of each column's gains, as they are.

    A node's impurity is the gain of all the splits from it down, for each of its rows.
    """
    records = np.frombuffer(b"".join(grown), RECORD)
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
    code_starts, codes = _category_lists(records, layout, splits[by_category]) if by_category.any() else (None, None)

    values = (records["value"] * unit).reshape(-1, 1, 1)
    counts = records["count"].copy()
    weights = counts.astype(np.float64)
    with np.errstate(all="ignore"):
        impurities = records["gain_below"] / weights * gain_unit
    ends = np.cumsum([len(tree) for tree in grown])
    starts = np.r_[0, ends[:-1]]
    depths = np.maximum.reduceat(records["depth"], starts)
    one_output = np.ones(1, np.intp)
    trees = []
    for start, end, depth in zip(starts.tolist(), ends.tolist(), depths.tolist(), strict=True):
        own = slice(start, end)
        tree = Tree(n_columns, one_output, depth, nodes[own], values[own], impurities[own], counts[own], weights[own])
        if remainders is not None:
            tree.threshold_remainder = remainders[own]
        if code_starts is not None and codes is not None:
            tree.category_start = code_starts[start : end + 1] - code_starts[start]
            tree.category_codes = codes[code_starts[start] : code_starts[end]]
        trees.append(tree)
    return trees, np.bincount(features["column"], records["gain"][splits], n_columns)
