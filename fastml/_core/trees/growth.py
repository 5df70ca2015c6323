"""Growing and pruning: from checked arrays to a `Tree`.

This is all that an ensemble needs of CART: it gives `GrownTree` a training set, and keeps the `Tree`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._core.data.scaling import common_unit, safe_unit
from fastml._core.data.validation import Array
from fastml._core.runtime.limits import TooLargeError, require_memory
from fastml._core.trees.integers import LargeIntegers, midway, ranked, rounding_error
from fastml._core.trees.structure import LEAF, UNDEFINED, Tree
from fastml._kernels.arrays.extent import extent
from fastml._kernels.tree.criterion import Impurity
from fastml._kernels.tree.grow import NODE, grow
from fastml._kernels.tree.node_values import summarise_classes, summarise_targets
from fastml._kernels.tree.prune import preorder, weakest_links
from fastml._kernels.tree.sort import FeatureMatrix

_ROUNDING = 1e-10  # a gain or weight this near a limit, relatively, meets it
_SORTING_COST = 16  # of sorting a feature at every node, relative to keeping it sorted
_ENTRY_BYTES = 8  # a row and its rank, in a sorted feature
_FLOAT_BYTES = np.dtype(np.float64).itemsize


def should_presort(n_features: int, max_features: int) -> bool:
    """Whether to keep every feature sorted, or else to sort at each node the few that it draws."""
    return n_features < _SORTING_COST * max_features


@dataclass
class TreeTrainingSet:
    """The rows of positive weight. `y` has a column for each output: class numbers, or targets if no `n_classes`."""

    X: Array
    large_integers: LargeIntegers
    n_categories: Array  # by feature; -1 if it is numeric
    y: Array
    weights: Array | None
    n_classes: list[int]


class GrownTree:
    """A grown tree, which may yet be pruned. Targets and weights are held in units that are safe to square."""

    def __init__(
        self,
        data: TreeTrainingSet,
        *,
        impurity: Impurity,
        min_weight_fraction: float,
        min_decrease: float,
        **limits: int,
    ) -> None:
        self.data = data
        self.impurity = impurity
        self.n_classes = max(data.n_classes, default=0)
        n, d = data.X.shape
        if max(n, d) >= 2**31:
            raise TooLargeError(f"A tree takes fewer than 2**31 rows and features; X has shape {n, d}. Use a sample.")
        presort = should_presort(d, limits["max_features"])
        row_bytes = _FLOAT_BYTES * data.y.shape[1] + 2 * NODE.itemsize + (_ENTRY_BYTES * d if presort else 0)
        require_memory(n * row_bytes, f"A tree on X of shape {n, d}", "Use a sample.")
        self.unit = 1.0 if self.n_classes else common_unit(data.y, extent(data.y)[1], "y")
        self.y = data.y if self.unit == 1 else data.y / self.unit
        self.weight_unit = 1.0 if data.weights is None else safe_unit(data.weights.max())
        self.weights = None if data.weights is None else np.maximum(data.weights / self.weight_unit, 1e-300)
        self.total_weight = float(n if self.weights is None else self.weights.sum())
        self.records, self.rows = grow(
            FeatureMatrix(ranked(data.X, data.large_integers), (data.n_categories >= 0).view(np.uint8), presort),
            self.y,
            self.weights,
            impurity=impurity,
            n_classes=self.n_classes,
            most_categories=data.n_categories.max(),
            min_weight_leaf=min_weight_fraction * self.total_weight * (1 - _ROUNDING),
            min_gain=self._as_gain(min_decrease) * (1 - _ROUNDING),
            **limits,
        )
        # The tree's node i is records[order[i]].
        self.order, self.left, self.right = preorder(self.records["left"], self.records["right"])

    def _as_gain(self, impurity: float) -> float:
        return impurity / self.unit / self.unit * self.total_weight

    def _as_impurity(self, gain: Array) -> Array:
        return gain / self.total_weight * self.unit * self.unit

    def prune(self, alpha: float) -> None:
        """Keep the smallest subtree that minimises its leaves' impurity plus `alpha` for each."""
        alphas, _ = weakest_links(self.left, self.right, self._field("gain"))
        weak = alphas <= self._as_gain(alpha) * (1 + _ROUNDING)
        kept, self.left, self.right = preorder(np.where(weak, LEAF, self.left), self.right)
        self.order = self.order[kept]

    def pruning_path(self) -> tuple[Array, Array]:
        """The alphas at which branches fall, from 0 upwards, and the leaves' total impurity at each."""
        alphas, losses = weakest_links(self.left, self.right, self._field("gain"))
        falling = np.flatnonzero(~np.isnan(losses))
        falling = falling[np.argsort(alphas[falling], kind="stable")]
        weight, _, impurity = self._summarise()
        unpruned = (weight * impurity)[self.left == LEAF].sum()
        totals = np.r_[unpruned, losses[falling]].cumsum()
        return self._as_impurity(np.r_[0, alphas[falling]]), self._as_impurity(totals)

    def importances(self) -> Array:
        """Each feature's share of the fall in impurity."""
        splits = np.flatnonzero(self.left != LEAF)
        gains = np.bincount(self._field("feature", splits), self._field("gain", splits), self.data.X.shape[1])
        return gains / (gains.sum() or 1.0)

    def tree(self) -> Tree:
        """The arrays that users see, in the units of their data."""
        splits = np.flatnonzero(self.left != LEAF)
        split_features = self._field("feature", splits)
        feature = np.full(len(self.order), UNDEFINED)
        feature[splits] = split_features
        missing_left = np.zeros(len(self.order), np.uint8)
        missing_left[splits] = self._field("missing_left", splits)
        threshold, remainder = self._thresholds(splits, feature)
        by_category = splits[self.data.n_categories[split_features] >= 0]
        threshold[by_category] = math.nan
        category_start, category_codes = self._category_lists(by_category)
        weight, value, impurity = self._summarise()
        with np.errstate(over="ignore", under="ignore"):
            return Tree.from_arrays(
                n_features=self.data.X.shape[1],
                n_classes=np.array(self.data.n_classes or [1] * self.y.shape[1]),
                max_depth=int(self._field("depth").max()),
                children_left=self.left,
                children_right=self.right,
                feature=feature,
                threshold=threshold,
                threshold_remainder=remainder,
                missing_go_to_left=missing_left,
                category_start=category_start,
                category_codes=category_codes,
                n_node_samples=self._field("count"),
                weighted_n_node_samples=weight * self.weight_unit,
                value=value if self.unit == 1 else value * self.unit,
                impurity=impurity * self.unit * self.unit,
            )

    def _field(self, name: str, nodes: Any = slice(None)) -> Array:
        return self.records[name][self.order[nodes]]

    def _thresholds(self, splits: Array, feature: Array) -> tuple[Array, Array]:
        """Each node's threshold, and what rounding took from it."""
        threshold = np.full(len(feature), float(UNDEFINED))
        remainder = np.zeros(len(feature))
        columns = feature[splits]
        low = self.data.X[self._field("low_row", splits), columns]
        high = self.data.X[self._field("high_row", splits), columns]
        threshold[splits], remainder[splits] = _thresholds_between(low, high)
        for column, pairs in self.data.large_integers.items():
            nodes = np.flatnonzero((feature == column) & np.isfinite(threshold))
            low = pairs[self._field("low_row", nodes)]
            high = pairs[self._field("high_row", nodes)]
            threshold[nodes], remainder[nodes] = midway(low, high)
        return threshold, remainder

    def _summarise(self) -> tuple[Array, Array, Array]:
        """Each node's weight, value and impurity."""
        n_nodes = len(self.order)
        needed = _FLOAT_BYTES * n_nodes * self.y.shape[1] * self.n_classes
        require_memory(needed, f"The class shares of {n_nodes:,} nodes", "Set max_leaf_nodes.")
        arguments = self.left, self.right, self._field("count"), self.rows, self.weights, self.y
        if self.n_classes:
            return summarise_classes(*arguments, self.n_classes, self.impurity)
        return summarise_targets(*arguments)

    def _category_lists(self, splits: Array) -> tuple[Array, Array]:
        """For these splits, the categories in the child that missing values do not go to: the starts and codes."""
        if not splits.size:
            return np.zeros(len(self.order) + 1, np.intp), np.zeros(0, np.intp)
        children = np.where(self._field("missing_left", splits), self.right[splits], self.left[splits])
        counts = self._field("count", children)
        # The children's rows, end to end, and the category of each in its parent's feature.
        offsets = self._field("start", children) - (counts.cumsum() - counts)
        rows = self.rows[np.arange(counts.sum()) + np.repeat(offsets, counts)]
        codes = self.data.X[rows, np.repeat(self._field("feature", splits), counts)].astype(np.intp)
        # The distinct pairs of a split and a category, sorted as one number.
        span = codes.max() + 1
        pairs = np.sort(np.repeat(splits, counts) * span + codes)
        nodes, codes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], span)
        return np.searchsorted(nodes, np.arange(len(self.order) + 1)), codes


def _thresholds_between(low: Array, high: Array) -> tuple[Array, Array | float]:
    """Thresholds midway that part these values exactly, and what rounding took from those between 64-bit integers."""
    if low.dtype.kind != "f":
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # the mean rounded down, without overflow
        half = ((low ^ high) & 1) / 2
        threshold = middle + half
        if low.itemsize < _FLOAT_BYTES:
            return threshold, 0.0
        return threshold, rounding_error(middle, threshold) + half
    low, high = low.astype(np.float64), high.astype(np.float64)
    middle = low / 2 + high / 2
    threshold = np.where((low <= middle) & (middle < high), middle, low)  # no float lies between two adjacent ones
    return np.where(np.isnan(high), math.inf, threshold), 0.0  # infinity parts the missing from all others
