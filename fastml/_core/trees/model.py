"""What the estimators of exact trees share, alone or in a forest: their parameters, targets and predictions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.sparse import Csr, as_any_matrix
from fastml._core.data.targets import as_classes, as_targets, encode_labels
from fastml._core.data.validation import (
    Array,
    as_array,
    as_integer,
    as_real,
    first_place,
    may_be_rounded,
    require_choice,
    require_finite,
)
from fastml._core.estimator import Classifier, Estimator, Regressor, as_random_state, as_sample_weight
from fastml._core.trees.features import (
    Categories,
    Encoded,
    apply_categories,
    count_categories,
    learn_categories,
    readable,
)
from fastml._core.trees.glossary import documented
from fastml._core.trees.growth import Gains, GrowthRules, TreeTrainingSet
from fastml._core.trees.integers import large_integers, long_integers
from fastml._kernels.tree.criterion import Impurity

ClassWeight = Mapping[Any, float] | list[Mapping[Any, float]] | str | None


def as_fraction(value: Any, name: str) -> float:
    if not 0 < (fraction := as_real(value, name)) <= 1:
        raise ValueError(f"{name} must be an integer, or a fraction in (0, 1]; got {value!r}.")
    return fraction


def _as_rows(value: Any, name: str, least: int, n: int) -> int:
    if isinstance(value, Integral):
        return min(as_integer(value, name, least), n + 1)
    return max(least, math.ceil(as_fraction(value, name) * n))


def _as_limit(value: Any, name: str, least: int, most: int) -> int:
    return most if value is None else min(as_integer(value, name, least), most)


def _as_feature_count(value: Any, d: int) -> int:
    if value is None or isinstance(value, Integral):
        return _as_limit(value, "max_features", 1, d)
    if isinstance(value, str):
        require_choice(value, "max_features", ("sqrt", "log2"))
        return max(1, int(math.sqrt(d) if value == "sqrt" else math.log2(d)))
    return max(1, int(as_fraction(value, "max_features") * d))


def _as_directions(constraints: Any, data: TreeTrainingSet) -> Array | None:
    """`monotonic_cst` as 1, 0 or -1 for each feature, or None if nothing is constrained."""
    if constraints is None:
        return None
    signs, d = as_array(constraints, "monotonic_cst"), data.X.shape[1]
    if signs.shape != (d,) or not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst must hold -1, 0 or 1 for each of the {d} features; got {constraints!r:.80}.")
    if not signs.any() or data.n_classes == [1]:
        return None
    if data.y.shape[1] > 1 or max(data.n_classes, default=0) > 2:
        raise ValueError("monotonic_cst needs one output, and in classification two classes.")
    if (unordered := (signs != 0) & (data.n_categories >= 0)).any():
        raise ValueError(f"monotonic_cst constrains feature {unordered.argmax()}, whose categories have no order.")
    return signs.astype(np.int8)


def importances(gains: Sequence[Gains], n_features: int) -> Array:
    """Each feature's share of the fall in impurity, averaged over the trees that have any."""
    total = np.zeros(n_features)
    for features, amounts in gains:
        total[features] += amounts / amounts.sum()
    return total / (total.sum() or 1.0)


class TreeModel(Estimator):
    _criteria: ClassVar[Mapping[str, Impurity]]  # by the name that `criterion` takes
    categories_: Categories | None
    n_outputs_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, list[Array]]:
        """y with a column for each output, the final weights, and each output's classes."""
        raise NotImplementedError

    def _class_attributes(self, classes: list[Array]) -> dict[str, Any]:
        """The fitted attributes that describe the classes."""
        return {}

    def _values(self, X: Any) -> Array:
        """What is predicted for each row, output and class."""
        raise NotImplementedError

    def _training_set(self, X: Any, y: Any, sample_weight: Any) -> tuple[TreeTrainingSet, dict[str, Any]]:
        """The checked data, and the fitted attributes that describe them."""
        encoded, categories = learn_categories(X, self.categorical_features)
        matrix = as_any_matrix(encoded, "X")
        pairs = {}
        if not isinstance(matrix, Csr):
            matrix = readable(matrix)
            pairs = large_integers(X, matrix) or long_integers(matrix)
        elif X.dtype.kind in "iu" and may_be_rounded(matrix.data):
            raise ValueError("Sparse X holds integers beyond 2**53, which would be rounded. Pass it as a dense array.")
        n, d = matrix.shape
        targets, weights, classes = self._targets(y, n, as_sample_weight(sample_weight, n))
        n_classes = [len(names) for names in classes]
        data = TreeTrainingSet(matrix, pairs, count_categories(categories, d), targets, weights, n_classes)
        return data, {"categories_": categories, "n_outputs_": targets.shape[1]} | self._class_attributes(classes)

    def _rules(self, data: TreeTrainingSet, splitter: str) -> GrowthRules:
        n = data.n_present
        require_choice(self.criterion, "criterion", self._criteria)
        require_choice(splitter, "splitter", ("best", "random"))
        if (fraction := as_real(self.min_weight_fraction_leaf, "min_weight_fraction_leaf", 0)) > 0.5:
            raise ValueError(f"min_weight_fraction_leaf must be at most 0.5; got {fraction}.")
        return GrowthRules(
            impurity=self._criteria[self.criterion],
            random=splitter == "random",
            monotonic=_as_directions(self.monotonic_cst, data),
            max_depth=_as_limit(self.max_depth, "max_depth", 1, n),
            min_samples_split=_as_rows(self.min_samples_split, "min_samples_split", 2, n),
            min_samples_leaf=_as_rows(self.min_samples_leaf, "min_samples_leaf", 1, n),
            min_weight_fraction=fraction,
            max_features=_as_feature_count(self.max_features, data.X.shape[1]),
            max_leaves=_as_limit(self.max_leaf_nodes, "max_leaf_nodes", 2, len(data.y)),
            min_decrease=as_real(self.min_impurity_decrease, "min_impurity_decrease", 0),
            ccp_alpha=as_real(self.ccp_alpha, "ccp_alpha", 0),
        )

    def _seed(self) -> int:
        if type(self.random_state) is int and 0 <= self.random_state < 2**32:  # seeding NumPy outlasts a small fit
            return self.random_state
        return int(as_random_state(self.random_state).randint(2**31))

    def _matrix(self, X: Any) -> Any:
        """X as the trees read it."""
        self._require_fitted()
        if self.categories_ is not None:
            self._require_names(X)  # before a column that is out of place is read as categories
            return Encoded(self._like_fitted(apply_categories(X, self.categories_)), X)
        matrix = self._like_fitted(X, sparse=True)
        return matrix if isinstance(matrix, Csr) else Encoded(matrix, X)


@documented
class RegressionTrees(Regressor, TreeModel):
    _criteria: ClassVar = {
        "squared_error": Impurity.SQUARED_ERROR,
        "friedman_mse": Impurity.SQUARED_ERROR,
        "absolute_error": Impurity.ABSOLUTE_ERROR,
        "poisson": Impurity.POISSON,
    }

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, list[Array]]:
        targets = as_targets(y, n).astype(np.float64, copy=False)
        if self.criterion == "poisson":
            counted = targets if weights is None else (targets.T * (weights > 0)).T
            if (counted < 0).any():
                raise ValueError(f"y is negative at {first_place(counted < 0)}, which criterion='poisson' forbids.")
            if not counted.any():
                raise ValueError("The sum of y is not positive, which criterion='poisson' needs.")
        return targets.reshape(n, -1), weights, []

    def _predictions(self, values: Array) -> Array:
        return values[:, 0, 0] if self.n_outputs_ == 1 else values[:, :, 0]

    def predict(self, X: ArrayLike, check_input: bool = True) -> Array:
        """The mean target of each row's leaf, or for the absolute error its median. A forest averages its trees.

        Parameters
        ----------
        {X, check_input}

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._predictions(self._values(X))


@documented
class ClassificationTrees(Classifier, TreeModel):
    _criteria: ClassVar = {"gini": Impurity.GINI, "entropy": Impurity.ENTROPY, "log_loss": Impurity.ENTROPY}
    classes_: Any
    n_classes_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, list[Array]]:
        labels = as_classes(y, n).reshape(n, -1)
        codes = np.zeros(labels.shape, np.int32)
        classes = []
        present = slice(None) if weights is None else weights > 0
        for output, column in enumerate(labels.T):
            names, codes[present, output] = encode_labels(column[present])
            classes.append(names)
        return codes, self._with_class_weights(classes, codes, weights), classes

    def _with_class_weights(self, classes: list[Array], codes: Array, given: Array | None) -> Array | None:
        """For one tree, "balanced" counts rows, whatever they weigh."""
        return weigh_classes(self.class_weight, classes, codes, given, None if given is None else given > 0)

    def _class_attributes(self, classes: list[Array]) -> dict[str, Any]:
        if len(classes) == 1:
            return {"classes_": classes[0], "n_classes_": len(classes[0])}
        return {"classes_": classes, "n_classes_": np.array(list(map(len, classes)))}

    def _labels(self, codes: Array) -> Array:
        if self.n_outputs_ == 1:
            return self.classes_.take(codes[:, 0])
        return np.stack([names.take(column) for names, column in zip(self.classes_, codes.T, strict=True)], axis=1)

    def _predictions(self, values: Array) -> Array:
        return self._labels(values.argmax(axis=2))

    def predict(self, X: ArrayLike, check_input: bool = True) -> Array:
        """The class with the greatest `predict_proba`. A tie goes to the smallest label.

        Parameters
        ----------
        {X, check_input}

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._predictions(self._values(X))

    def predict_proba(self, X: ArrayLike, check_input: bool = True) -> Any:
        """Each class's share of the weight in each sample's leaf. A forest averages its trees.

        Parameters
        ----------
        {X, check_input}

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes), or a list with one for each output
        """
        shares = self._values(X)
        if self.n_outputs_ == 1:
            return shares[:, 0]
        return [shares[:, output, :count] for output, count in enumerate(self.n_classes_)]

    def predict_log_proba(self, X: ArrayLike) -> Any:
        """The logarithm of `predict_proba`.

        Parameters
        ----------
        {X}

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes), or a list with one for each output
        """
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(shares) if self.n_outputs_ == 1 else [np.log(output) for output in shares]


def weigh_classes(
    choices: Any, classes: list[Array], codes: Array, given: Array | None, to_balance: Array | None
) -> Array | None:
    """The given weights times each output's class weights. "balanced" equalises the classes' totals of `to_balance`."""
    if choices is None:
        return given
    if isinstance(choices, str) or (len(classes) == 1 and not isinstance(choices, list)):
        choices = [choices] * len(classes)
    if not isinstance(choices, list) or len(choices) != len(classes):
        raise ValueError(f"class_weight must be 'balanced' or a list of {len(classes)} dicts, one to an output.")
    weights = np.ones(len(codes)) if given is None else given
    for choice, names, column in zip(choices, classes, codes.T, strict=True):
        weights = weights * class_weights(choice, names, column, to_balance)[column]
    require_finite(weights, "sample_weight times class_weight")
    if not weights.any():
        raise ValueError("class_weight leaves every sample with a weight of zero.")
    return weights
