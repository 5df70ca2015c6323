"""The two estimators: their parameters, targets and predictions."""

import copy
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.targets import as_classes, as_targets, encode_labels
from fastml._core.data.validation import Array, as_integer, as_matrix, as_real, require_choice, require_finite
from fastml._core.estimator import Classifier, Estimator, Regressor, as_random_state, as_sample_weight, public
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.storage import State, Upgrades
from fastml._core.trees.features import (
    Categories,
    Encoded,
    apply_categories,
    count_categories,
    learn_categories,
    readable,
)
from fastml._core.trees.growth import GrownTree, TreeTrainingSet
from fastml._core.trees.integers import large_integers, widest_remainders
from fastml._core.trees.structure import Tree
from fastml._kernels.tree.criterion import Impurity


@public
class PruningPath(dict[str, Array]):
    """`ccp_alphas`, rising, and the leaves' total `impurities` at each; as keys or as attributes."""

    def __getattr__(self, name: str) -> Array:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _as_fraction(value: Any, name: str) -> float:
    if not 0 < (fraction := as_real(value, name)) <= 1:
        raise ValueError(f"{name} must be an integer, or a fraction in (0, 1]; got {value!r}.")
    return fraction


def _as_rows(value: Any, name: str, least: int, n: int) -> int:
    if isinstance(value, Integral):
        return min(as_integer(value, name, least), n + 1)
    return max(least, math.ceil(_as_fraction(value, name) * n))


def _as_limit(value: Any, name: str, least: int, most: int) -> int:
    return most if value is None else min(as_integer(value, name, least), most)


def _as_feature_count(value: Any, d: int) -> int:
    if value is None or isinstance(value, Integral):
        return _as_limit(value, "max_features", 1, d)
    if isinstance(value, str):
        require_choice(value, "max_features", ("sqrt", "log2"))
        return max(1, int(math.sqrt(d) if value == "sqrt" else math.log2(d)))
    return max(1, int(_as_fraction(value, "max_features") * d))


def _with_exact_thresholds(state: State) -> State:
    """Format 1 rounded large integers beside floats. Move each threshold to the last integer that rounded to it."""
    if "tree_" in state and not state["tree_"].threshold_remainder.any():
        tree = state["tree_"] = copy.copy(state["tree_"])
        tree.threshold_remainder = widest_remainders(tree.threshold)
    return state


class DecisionTree(Estimator):
    _upgrades: ClassVar[Upgrades] = {1: _with_exact_thresholds}
    _criteria: ClassVar[Mapping[str, Impurity]]  # by the name that `criterion` takes
    tree_: Tree
    categories_: Categories | None
    feature_importances_: Array
    max_features_: int
    n_outputs_: int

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, list[Array]]:
        """y with a column for each output, the final weights, and each output's classes."""
        raise NotImplementedError

    def _class_attributes(self, classes: list[Array]) -> dict[str, Any]:
        """The fitted attributes that describe the classes."""
        return {}

    def _growth_options(self, n: int, d: int) -> dict[str, Any]:
        require_choice(self.criterion, "criterion", self._criteria)
        require_choice(self.splitter, "splitter", ("best",))
        if self.monotonic_cst is not None and np.any(self.monotonic_cst):
            raise ValueError("monotonic_cst is not supported; it must be None.")
        if (fraction := as_real(self.min_weight_fraction_leaf, "min_weight_fraction_leaf", 0)) > 0.5:
            raise ValueError(f"min_weight_fraction_leaf must be at most 0.5; got {fraction}.")
        return {
            "impurity": self._criteria[self.criterion],
            "max_depth": _as_limit(self.max_depth, "max_depth", 1, n),
            "min_samples_split": _as_rows(self.min_samples_split, "min_samples_split", 2, n),
            "min_samples_leaf": _as_rows(self.min_samples_leaf, "min_samples_leaf", 1, n),
            "min_weight_fraction": fraction,
            "max_features": _as_feature_count(self.max_features, d),
            "max_leaves": _as_limit(self.max_leaf_nodes, "max_leaf_nodes", 2, n),
            "min_decrease": as_real(self.min_impurity_decrease, "min_impurity_decrease", 0),
            "seed": self._seed(),
        }

    def _seed(self) -> int:
        if type(self.random_state) is int and 0 <= self.random_state < 2**32:  # seeding NumPy outlasts a small fit
            return self.random_state
        return int(as_random_state(self.random_state).randint(2**31))

    def _grow(self, X: Any, y: Any, sample_weight: Any) -> tuple[GrownTree, dict[str, Any]]:
        encoded, categories = learn_categories(X, self.categorical_features)
        with jobs(self.n_jobs):
            matrix = readable(as_matrix(encoded, "X"))
            n, d = matrix.shape
            pairs = large_integers(X, matrix)
            targets, weights, classes = self._targets(y, n, as_sample_weight(sample_weight, n))
            if weights is not None and not weights.all():
                kept = weights > 0
                pairs = {feature: values[kept] for feature, values in pairs.items()}
                matrix, targets, weights = matrix[kept], targets[kept], weights[kept]
            n_classes = [len(names) for names in classes]
            data = TreeTrainingSet(matrix, pairs, count_categories(categories, d), targets, weights, n_classes)
            options = self._growth_options(len(matrix), d)
            with progress(self.verbose, "Growing the tree"):
                grown = GrownTree(data, **options)
        fitted = {"categories_": categories, "max_features_": options["max_features"], "n_outputs_": targets.shape[1]}
        return grown, fitted | self._class_attributes(classes)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True) -> Self:
        """Grow the tree. NaN in X is a missing value, and y may have several columns. Input is always checked."""
        alpha = as_real(self.ccp_alpha, "ccp_alpha", 0)
        grown, fitted = self._grow(X, y, sample_weight)
        if alpha:
            grown.prune(alpha)
        tree = grown.tree()
        return self._commit(X, tree.n_features, tree_=tree, feature_importances_=grown.importances(), **fitted)

    def cost_complexity_pruning_path(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> PruningPath:
        """The values of `ccp_alpha` at which a tree on these data loses a branch. The estimator is left as it is."""
        alphas, impurities = self._grow(X, y, sample_weight)[0].pruning_path()
        return PruningPath(ccp_alphas=alphas, impurities=impurities)

    def _matrix(self, X: Any) -> Encoded:
        self._require_fitted()
        return Encoded(self._like_fitted(X if self.categories_ is None else apply_categories(X, self.categories_)), X)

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
class DecisionTreeRegressor(Regressor, DecisionTree):
    """An exact CART tree that predicts the mean target of a leaf.

    Parameters
    ----------
    criterion, splitter, monotonic_cst
        Only `"squared_error"` (or `"friedman_mse"`, which ranks splits alike), `"best"` and None.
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
    categorical_features
        The columns to split by subsets of their values: positions, names or flags; or `"from_dtype"` for a frame's
        categorical and text columns. `categories_` then lists each column's values, or None if it is numeric.
    n_jobs, verbose
        The number of threads, and whether to show a progress bar.
    """

    _criteria: ClassVar = {"squared_error": Impurity.SQUARED_ERROR, "friedman_mse": Impurity.SQUARED_ERROR}

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, list[Array]]:
        return as_targets(y, n).astype(np.float64, copy=False).reshape(n, -1), weights, []

    def predict(self, X: ArrayLike, check_input: bool = True) -> Array:
        """The mean target of each row's leaf."""
        leaves = self.apply(X)
        means = self.tree_.value.take(leaves, axis=0)
        return means[:, 0, 0] if self.n_outputs_ == 1 else means[:, :, 0]


@public
class DecisionTreeClassifier(Classifier, DecisionTree):
    """An exact CART tree that predicts the weightiest class of a leaf; a tie goes to the smallest label.

    `criterion` is `"gini"`, or `"entropy"` (also called `"log_loss"`). `class_weight` is `"balanced"`, a dict from
    class to weight, or a list of such dicts, one to an output. The other parameters are those of
    `DecisionTreeRegressor`.
    """

    _criteria: ClassVar = {"gini": Impurity.GINI, "entropy": Impurity.ENTROPY, "log_loss": Impurity.ENTROPY}
    classes_: Any
    n_classes_: Any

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
        class_weight: Mapping[Any, float] | list[Mapping[Any, float]] | str | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, list[Array]]:
        labels = as_classes(y, n).reshape(n, -1)
        codes = np.zeros(labels.shape, np.intp)
        classes = []
        present = slice(None) if weights is None else weights > 0
        for output, column in enumerate(labels.T):
            names, codes[present, output] = encode_labels(column[present])
            classes.append(names)
        if self.class_weight is not None:
            weights = self._with_class_weights(classes, codes, weights)
        return codes, weights, classes

    def _with_class_weights(self, classes: list[Array], codes: Array, given: Array | None) -> Array:
        """The sample weights times each output's class weights. "balanced" counts rows, whatever they weigh."""
        choices: Any = self.class_weight
        if isinstance(choices, str) or (len(classes) == 1 and not isinstance(choices, list)):
            choices = [choices] * len(classes)
        if not isinstance(choices, list) or len(choices) != len(classes):
            raise ValueError(f"class_weight must be 'balanced' or a list of {len(classes)} dicts, one to an output.")
        weights = np.ones(len(codes)) if given is None else given
        present = weights > 0
        for choice, names, column in zip(choices, classes, codes.T, strict=True):
            weights = weights * class_weights(choice, names, column, present)[column]
        require_finite(weights, "sample_weight times class_weight")
        if not weights.any():
            raise ValueError("class_weight leaves every sample with a weight of zero.")
        return weights

    def _class_attributes(self, classes: list[Array]) -> dict[str, Any]:
        if len(classes) == 1:
            return {"classes_": classes[0], "n_classes_": len(classes[0])}
        return {"classes_": classes, "n_classes_": np.array(list(map(len, classes)))}

    def predict(self, X: ArrayLike, check_input: bool = True) -> Array:
        """The weightiest class of each row's leaf."""
        leaves = self.apply(X)
        shares = self.tree_.value
        if len(leaves) > len(shares):  # it is less work to decide every node than every row
            best = shares.argmax(axis=2).take(leaves, axis=0)
        else:
            best = shares.take(leaves, axis=0).argmax(axis=2)
        if self.n_outputs_ == 1:
            return self.classes_.take(best[:, 0])
        return np.stack([names.take(column) for names, column in zip(self.classes_, best.T, strict=True)], axis=1)

    def predict_proba(self, X: ArrayLike, check_input: bool = True) -> Any:
        """Each class's share of the weight in each row's leaf; for several outputs, a list of such matrices."""
        leaves = self.apply(X)
        shares = self.tree_.value.take(leaves, axis=0)
        if self.n_outputs_ == 1:
            return shares[:, 0]
        return [shares[:, output, :count] for output, count in enumerate(self.n_classes_)]

    def predict_log_proba(self, X: ArrayLike) -> Any:
        """The logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(shares) if self.n_outputs_ == 1 else [np.log(output) for output in shares]
