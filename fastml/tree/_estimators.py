"""The two estimators of a single tree."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array
from fastml._core.estimator import public
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.storage import State, Upgrades
from fastml._core.trees.growth import Gains, TreeGrowth
from fastml._core.trees.integers import widest_remainders
from fastml._core.trees.model import ClassificationTrees, ClassWeight, RegressionTrees, TreeModel, importances
from fastml._core.trees.structure import Tree


@public
class PruningPath(dict[str, Array]):
    """`ccp_alphas`, rising, and the leaves' total `impurities` at each; as keys or as attributes."""

    def __getattr__(self, name: str) -> Array:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _with_exact_thresholds(state: State) -> State:
    """Format 1 rounded large integers beside floats. Move each threshold to the last integer that rounded to it."""
    if "tree_" in state and not state["tree_"].threshold_remainder.any():
        tree = state["tree_"] = copy.copy(state["tree_"])
        tree.threshold_remainder = widest_remainders(tree.threshold)
    return state


def _with_gains(state: State) -> State:
    """Format 2 held an importance for every feature."""
    if (shares := state.pop("feature_importances_", None)) is not None:
        state["_gains"] = np.flatnonzero(shares), shares[shares != 0]
    return state


class DecisionTree(TreeModel):
    _upgrades: ClassVar[Upgrades] = {1: _with_exact_thresholds, 2: _with_gains}
    tree_: Tree
    max_features_: int
    _gains: Gains
    _n_fine_splits = 0  # that rounding X to float32 would move a row across

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True) -> Self:
        """Grow the tree. X may be sparse or hold NaN, and y may have several columns. Input is always checked."""
        with jobs(self.n_jobs):
            data, fitted = self._training_set(X, y, sample_weight)
            rules = self._rules(data, self.splitter)
            with progress(self.verbose, "Growing the tree"):
                [grown] = TreeGrowth(data, rules).grow([self._seed()])
        return self._commit(X, data.X.shape[1], max_features_=rules.max_features, **fitted, **grown)

    def cost_complexity_pruning_path(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> PruningPath:
        """The values of `ccp_alpha` at which a tree on these data loses a branch. The estimator is left as it is."""
        with jobs(self.n_jobs):
            data, _ = self._training_set(X, y, sample_weight)
            with progress(self.verbose, "Growing the tree"):
                alphas, impurities = TreeGrowth(data, self._rules(data, self.splitter)).pruning_path(self._seed())
        return PruningPath(ccp_alphas=alphas, impurities=impurities)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the fall in impurity."""
        self._require_fitted()
        return importances([self._gains], self.n_features_in_)

    def _values(self, X: Any) -> Array:
        leaves = self.apply(X)
        return self.tree_.value.take(leaves, axis=0)

    def apply(self, X: ArrayLike, check_input: bool = True) -> Array:
        """The number of the leaf that each row reaches."""
        matrix = self._matrix(X)
        with jobs(self.n_jobs):
            return self.tree_.apply(matrix)

    def decision_path(self, X: ArrayLike, check_input: bool = True) -> Any:
        """A SciPy CSR matrix of rows by nodes, with 1 at the nodes that each row passes through."""
        matrix = self._matrix(X)
        with jobs(self.n_jobs):
            return self.tree_.decision_path(matrix)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        self._require_fitted()
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        self._require_fitted()
        return self.tree_.n_leaves


@public
class DecisionTreeRegressor(RegressionTrees, DecisionTree):
    """An exact CART tree that predicts the mean or median target of a leaf.

    Parameters
    ----------
    criterion
        `"squared_error"` (or `"friedman_mse"`, which ranks splits alike), `"absolute_error"` or `"poisson"`.
    splitter
        `"best"` tries every threshold of a feature, and `"random"` draws one.
    max_depth, max_leaf_nodes
        Limits on size. Under a limit on leaves, the splits that gain most are made first.
    min_samples_split, min_samples_leaf
        The fewest rows in a node that is split, and in a leaf: a count, or a fraction of all rows.
    min_weight_fraction_leaf
        The least share of the total weight in a leaf.
    max_features
        How many features each split draws: a count, a fraction, `"sqrt"`, `"log2"` or None for all.
    random_state
        Seeds those draws, and the choice among features that split equally well.
    min_impurity_decrease, ccp_alpha
        The least fall in the tree's impurity for a split to be made, and for a branch to be kept, per leaf it adds.
    monotonic_cst
        For each feature, 1 if predictions must never fall as it rises, -1 if they must never rise, or else 0.
    categorical_features
        The columns to split by subsets of their values: positions, names or flags; or `"from_dtype"` for a frame's
        categorical and text columns. `categories_` then lists each column's values, or None if it is numeric.
    n_jobs, verbose
        The number of threads, and whether to show a progress bar.

    Examples
    --------
    >>> DecisionTreeRegressor(max_depth=1).fit([[0], [1], [5], [6]], [1, 2, 7, 9]).predict([[2], [4]])
    array([1.5, 8. ])
    """


@public
class DecisionTreeClassifier(ClassificationTrees, DecisionTree):
    """An exact CART tree that predicts the weightiest class of a leaf; a tie goes to the smallest label.

    `criterion` is `"gini"`, or `"entropy"` (also called `"log_loss"`). `class_weight` is `"balanced"`, a dict from
    class to weight, or a list of such dicts, one to an output. The other parameters are those of
    `DecisionTreeRegressor`.

    Examples
    --------
    >>> DecisionTreeClassifier().fit([[0], [1], [5], [6]], ["low", "low", "high", "high"]).predict([[4]]).tolist()
    ['high']
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: ClassWeight = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: ArrayLike, check_input: bool = True) -> Array:
        """The weightiest class of each row's leaf."""
        leaves = self.apply(X)
        shares = self.tree_.value
        if len(leaves) > len(shares):  # it is less work to decide every node than every row
            return self._labels(shares.argmax(axis=2).take(leaves, axis=0))
        return self._predictions(shares.take(leaves, axis=0))
