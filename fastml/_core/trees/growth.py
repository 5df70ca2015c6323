"""Exact growth: from checked arrays to stored trees, one or a whole forest."""

from collections.abc import Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from fastml._core.data.scaling import common_unit, safe_unit
from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._core.runtime.limits import TooLargeError, require_memory
from fastml._core.trees.integers import LargeIntegers, StandIn
from fastml._core.trees.structure import LEAF, Tree
from fastml._kernels.arrays.extent import extent
from fastml._kernels.base.pool import side_by_side, side_by_side_pays, thread_count
from fastml._kernels.tree.bootstrap import Bootstrap
from fastml._kernels.tree.build import TreeBuilder
from fastml._kernels.tree.criterion import Impurity
from fastml._kernels.tree.dense_features import DenseFeatures
from fastml._kernels.tree.feature_matrix import FeatureMatrix
from fastml._kernels.tree.sparse_features import SparseFeatures

_ROUNDING = 1e-10  # a gain or weight this near a limit, relatively, meets it
_SERIAL_SHARE = 0.2  # of one tree's time, when the threads share its features
_NANOSECONDS_PER_VALUE = 30  # that the root reads, for the whole tree
_NODE_BYTES = 44  # without its values

Gains = tuple[Array, Array]  # the features on which a tree gains anything, and how much in all, in any unit


@dataclass
class TreeTrainingSet:
    """`y` has a column for each output: class numbers, or targets if there are no `n_classes`."""

    X: Matrix
    large_integers: LargeIntegers
    n_categories: Array  # by feature; -1 if it is numeric
    y: Array
    weights: Array | None
    n_classes: list[int]

    @property
    def n_present(self) -> int:
        """The number of rows that have weight."""
        return len(self.X) if self.weights is None else int(np.count_nonzero(self.weights))


@dataclass
class GrowthRules:
    """The estimators' parameters, checked, and with counts in place of fractions."""

    impurity: Impurity
    random: bool
    monotonic: Array | None
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction: float
    max_features: int
    max_leaves: int
    min_decrease: float
    ccp_alpha: float


class TreeGrowth:
    """Grows trees on one training set, which it ranks once. Targets and weights are held in units safe to square.

    With a `bootstrap`, each tree weighs the rows by how often it draws them, and may then `balance` the classes.
    """

    def __init__(
        self, data: TreeTrainingSet, rules: GrowthRules, bootstrap: Bootstrap | None = None, balance: bool = False
    ) -> None:
        n, d = data.X.shape
        if n >= 2**30 or max(d, len(data.X.data) if isinstance(data.X, Csr) else 0) >= 2**31:
            raise TooLargeError(
                f"A tree takes fewer than 2**30 rows, and 2**31 features or sparse entries; X has shape {n, d}. "
                "Use a sample."
            )
        self.data = data
        self.rules = rules
        self.bootstrap = bootstrap
        self.balance = balance
        self.y, self.unit = _scaled_targets(data)
        self.weights, self.weight_unit = scaled_weights(None if bootstrap else data.weights)
        self.impurity_power = 2 if rules.impurity == Impurity.SQUARED_ERROR else 1  # of the targets' unit
        self.categorical = (data.n_categories >= 0).view(np.uint8)
        self.stand_ins = {feature: StandIn(pairs) for feature, pairs in data.large_integers.items()}
        self.n_classes = np.array(data.n_classes or [1] * self.y.shape[1])
        self.X = self._features()

    def _features(self) -> FeatureMatrix:
        X, ranked = self.data.X, not self.rules.random
        if isinstance(X, Csr):
            data, indices, indptr = map(np.ascontiguousarray, (X.data, X.indices, X.indptr))
            return SparseFeatures(data, indices, indptr, X.shape[1], ranked)
        if self.stand_ins:
            X = X.astype(np.float64)
            for feature, stand_in in self.stand_ins.items():
                X[:, feature] = stand_in.column
        return DenseFeatures(X, self.categorical, ranked)

    def _builder(self) -> TreeBuilder:
        rules = self.rules
        return TreeBuilder(
            self.X,
            self.y,
            self.weights,
            self.bootstrap,
            balance=self.balance,
            impurity=rules.impurity,
            n_classes=max(self.data.n_classes, default=0),
            random=rules.random,
            categorical=self.categorical,
            most_categories=self.data.n_categories.max() + 1,  # the missing values are one more
            monotonic=rules.monotonic,
            max_depth=rules.max_depth,
            min_samples_split=rules.min_samples_split,
            min_samples_leaf=rules.min_samples_leaf,
            min_weight_fraction=rules.min_weight_fraction * (1 - _ROUNDING),
            max_features=rules.max_features,
            max_leaves=rules.max_leaves,
            min_decrease=self._in_units(rules.min_decrease, -1) * (1 - _ROUNDING),
        )

    def _in_units(self, impurity: Any, direction: int) -> Any:
        """From the kernels' unit of impurity to the caller's, or with -1 the other way."""
        with np.errstate(over="ignore", under="ignore"):
            for _ in range(self.impurity_power):
                impurity = impurity * self.unit**direction
        return impurity

    def grow(self, seeds: Sequence[int]) -> list[dict[str, Any]]:
        """For each seed, the fitted attributes of a tree.

        They grow side by side, unless they are too few, when each uses all the threads.
        """
        ccp_alpha = self._in_units(self.rules.ccp_alpha, -1) * (1 + _ROUNDING)
        idle: SimpleQueue[TreeBuilder] = SimpleQueue()

        def build(seed: int) -> Any:
            try:
                builder = idle.get_nowait()
            except Empty:
                builder = self._builder()
            built = builder.build(seed, ccp_alpha)
            idle.put(builder)
            if seed == seeds[0]:
                self._require_room(built[0][2], len(seeds))
            return built

        work = _NANOSECONDS_PER_VALUE * len(self.y) * self.rules.max_features * len(seeds)
        built = side_by_side(build, seeds, work if side_by_side_pays(len(seeds), thread_count(), _SERIAL_SHARE) else 0)
        return [self._fitted(*parts) for parts in built]

    @staticmethod
    def _require_room(value: Array, n_trees: int) -> None:
        """The first tree shows how large the others will be."""
        needed = n_trees * (value.nbytes + _NODE_BYTES * len(value))
        what = f"{n_trees:,} trees of about {len(value):,} nodes"
        require_memory(needed, what, "Use fewer, or set min_samples_leaf or max_leaf_nodes.")

    def pruning_path(self, seed: int) -> tuple[Array, Array]:
        """The alphas at which one tree's branches fall, from 0 upwards, and the leaves' total impurity at each."""
        builder = self._builder()
        tree = Tree(self.data.X.shape[1], self.n_classes, *builder.build(seed, 0)[0])
        alphas, losses = builder.weakest_links()
        falling = np.flatnonzero(~np.isnan(losses))
        falling = falling[np.argsort(alphas[falling], kind="stable")]
        unpruned = (tree.weighted_n_node_samples * tree.impurity)[tree.children_left == LEAF].sum()
        gains = np.r_[0, alphas[falling]], np.r_[unpruned, losses[falling]].cumsum()
        return self._in_units(gains[0] / builder.total_weight, 1), self._in_units(gains[1] / builder.total_weight, 1)

    def _fitted(self, arrays: tuple[Any, ...], gains: Gains, n_fine_splits: int) -> dict[str, Any]:
        """In the units of the user's data."""
        tree = Tree(self.data.X.shape[1], self.n_classes.copy(), *arrays)
        if self.unit != 1:
            tree.value *= self.unit
            tree.impurity = self._in_units(tree.impurity, 1)
        if self.weight_unit != 1:
            with np.errstate(over="ignore", under="ignore"):
                tree.weighted_n_node_samples *= self.weight_unit
        for feature, stand_in in self.stand_ins.items():
            nodes = np.flatnonzero((tree.feature == feature) & np.isfinite(tree.threshold))
            tree.threshold[nodes], tree.threshold_remainder[nodes] = stand_in.exact(tree.threshold[nodes])
            n_fine_splits += len(nodes) * stand_in.is_blurred_by_float32
        return {"tree_": tree, "_gains": gains, "_n_fine_splits": n_fine_splits}


def _scaled_targets(data: TreeTrainingSet) -> tuple[Array, float]:
    if data.n_classes:
        return data.y, 1.0
    y = data.y
    if data.n_present < len(y):  # an absent row's target must not set the unit
        assert data.weights is not None
        y = np.where(data.weights[:, None] > 0, y, 0)
    unit = common_unit(y, extent(y)[1], "y")
    return np.ascontiguousarray(y if unit == 1 else y / unit), unit


def scaled_weights(weights: Array | None) -> tuple[Array | None, float]:
    """Weights that are safe to sum and multiply, and their unit. None that was positive becomes 0."""
    if weights is None:
        return None, 1.0
    unit = safe_unit(weights.max())
    return np.where(weights > 0, np.maximum(weights / unit, 1e-300), 0), unit
