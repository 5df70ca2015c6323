"""The two estimators of a single tree."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array
from fastml._core.estimator import public
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.storage import State, Upgrades
from fastml._core.trees.glossary import documented
from fastml._core.trees.growth import Gains, TreeGrowth
from fastml._core.trees.integers import widest_remainders
from fastml._core.trees.model import ClassificationTrees, ClassWeight, RegressionTrees, TreeModel, importances
from fastml._core.trees.structure import Tree


@public
class PruningPath(dict[str, Array]):
    """The result of `cost_complexity_pruning_path`: a dict whose keys are also attributes.

    Attributes
    ----------
    ccp_alphas : ndarray
        The values of `ccp_alpha` at which the tree loses a branch, rising from 0.
    impurities : ndarray
        The leaves' weighted mean impurity at each.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeRegressor
    >>> path = DecisionTreeRegressor().cost_complexity_pruning_path([[0], [1], [5], [6]], [1, 1, 7, 9])
    >>> path.ccp_alphas.round(2).tolist(), path.impurities.round(2).tolist()
    ([0.0, 0.5, 12.25], [0.0, 0.5, 12.75])
    """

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


@documented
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
        """Grow the tree.

        Parameters
        ----------
        {X, y.any, sample_weight, check_input}

        Returns
        -------
        {self}
        """
        with jobs(self.n_jobs):
            data, fitted = self._training_set(X, y, sample_weight)
            rules = self._rules(data, self.splitter)
            with progress(self.verbose, "Growing the tree"):
                [grown] = TreeGrowth(data, rules).grow([self._seed()])
        return self._commit(X, data.X.shape[1], max_features_=rules.max_features, **fitted, **grown)

    def cost_complexity_pruning_path(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> PruningPath:
        """The values of `ccp_alpha` at which a tree on these data loses a branch. The estimator is left as it is.

        Parameters
        ----------
        {X, y.any, sample_weight}

        Returns
        -------
        path : PruningPath
        """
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
        """The number of the leaf that each row reaches.

        Parameters
        ----------
        {X, check_input}

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
        """
        matrix = self._matrix(X)
        with jobs(self.n_jobs):
            return self.tree_.apply(matrix)

    def decision_path(self, X: ArrayLike, check_input: bool = True) -> Any:
        """A SciPy CSR matrix of rows by nodes, with 1 at the nodes that each row passes through.

        Parameters
        ----------
        {X, check_input}

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
        """
        matrix = self._matrix(X)
        with jobs(self.n_jobs):
            return self.tree_.decision_path(matrix)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf.

        Returns
        -------
        depth : int
        """
        self._require_fitted()
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves.

        Returns
        -------
        n_leaves : int
        """
        self._require_fitted()
        return self.tree_.n_leaves


@public
@documented
class DecisionTreeRegressor(RegressionTrees, DecisionTree):
    """An exact CART tree that predicts the mean or median target of a leaf.

    Parameters
    ----------
    {criterion.regression, splitter, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf}
    {max_features}, default=None
    {random_state}
        It also chooses among features that split equally well.
    {max_leaf_nodes}, default=None
    {min_impurity_decrease, ccp_alpha, monotonic_cst, categorical_features}, default=None
    {n_jobs, verbose}

    Attributes
    ----------
    {tree_, feature_importances_, max_features_, categories_, n_outputs_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.tree import DecisionTreeRegressor
    >>> DecisionTreeRegressor(max_depth=1).fit([[0], [1], [5], [6]], [1, 2, 7, 9]).predict([[2], [4]])
    array([1.5, 8. ])
    """


@public
@documented
class DecisionTreeClassifier(ClassificationTrees, DecisionTree):
    """An exact CART tree that predicts the weightiest class of a leaf. A tie goes to the smallest label.

    Parameters
    ----------
    {criterion.classes, splitter, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf}
    {max_features}, default=None
    {random_state}
        It also chooses among features that split equally well.
    {max_leaf_nodes}, default=None
    {min_impurity_decrease, class_weight.trees}
        "balanced" is inverse to the number of rows in each class.
    {ccp_alpha, monotonic_cst, categorical_features}, default=None
    {n_jobs, verbose}

    Attributes
    ----------
    {tree_, classes_.outputs, n_classes_, feature_importances_, max_features_, categories_, n_outputs_}
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[0], [1], [5], [6]], ["low", "low", "high", "high"])
    >>> model.predict([[4]]).tolist(), model.get_depth()
    (['high'], 1)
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
        """The weightiest class of each row's leaf.

        Parameters
        ----------
        {X, check_input}

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        leaves = self.apply(X)
        shares = self.tree_.value
        if len(leaves) > len(shares):  # it is less work to decide every node than every row
            return self._labels(shares.argmax(axis=2).take(leaves, axis=0))
        return self._predictions(shares.take(leaves, axis=0))
