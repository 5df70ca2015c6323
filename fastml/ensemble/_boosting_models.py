"""The two boosting estimators: their parameters, their targets, and what their scores mean."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.targets import as_classes, as_targets, encode_labels
from fastml._core.data.validation import (
    Array,
    as_real,
    first_place,
    require_choice,
    require_finite,
)
from fastml._core.estimator import (
    Classifier,
    Regressor,
    one_output,
    public,
)
from fastml._core.storage import State
from fastml.ensemble import _boosting_objectives as objectives
from fastml.ensemble._boosting import HistGradientBoosting
from fastml.ensemble._boosting_objectives import LOG_LINKED, Objective
from fastml.ensemble._boosting_rounds import Part
from fastml.ensemble._glossary import documented

_SIGNS = np.array([1.0, -1.0])
# NumPy would convert plain numbers to arrays in each call.
_GREATEST_EXPONENT = np.array(709.0)
_ONE = np.array(1.0)


@public
@documented
class HistGradientBoostingRegressor(Regressor, HistGradientBoosting):
    """Gradient boosting: a sum of small trees, each fitted to what the trees before it left unexplained.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "quantile", "poisson", "gamma"}, default="squared_error"
        The first three predict the mean, the median and a quantile. The last two predict a positive mean, of counts and
        of amounts.
    quantile : float, default=None
        The level, between 0 and 1, of the quantile loss.
    {learning_rate, max_iter, max_leaf_nodes}, default=31
    {max_depth, min_samples_leaf.boosting, l2_regularization, max_features.boosting, max_bins}
    {categorical_features}, default="from_dtype"
    {monotonic_cst.boosting, interaction_cst, warm_start.boosting, early_stopping, scoring, validation_fraction}
    {n_iter_no_change, tol}
        If the score is an error in the units of y, this is a share of the error that is left or of that already
        removed, whichever is less.
    {verbose, random_state.boosting, n_jobs}

    Attributes
    ----------
    {trees_, baseline_, n_iter_, n_trees_per_iteration_, feature_importances_, loss_curve_, validation_loss_curve_}
    {do_early_stopping_, train_score_, validation_score_, is_categorical_, categories_}
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.ensemble import HistGradientBoostingRegressor
    >>> X = np.arange(200).reshape(-1, 1) % 10
    >>> model = HistGradientBoostingRegressor().fit(X, X[:, 0] ** 2)
    >>> model.predict([[3], [7]]).round(1)
    array([ 9., 49.])
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: str | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, State]:
        require_choice(self.loss, "loss", objectives.REGRESSION_LOSSES)
        return self._checked(y, n, weights, "y"), weights, {"_log_link": self.loss in LOG_LINKED}

    def _held_out_targets(self, y: Any, n: int, weights: Array | None) -> Array:
        return self._checked(y, n, weights, "y_val")

    def _checked(self, y: Any, n: int, weights: Array | None, name: str) -> Array:
        targets = one_output(as_targets(y, n)).astype(np.float64, copy=False)
        objectives.require_domain(self.loss, targets if weights is None else np.where(weights > 0, targets, 1), name)
        return targets

    def _objective(self, training: Part) -> Objective:
        level = 0.5
        if self.loss == "quantile" and not 0 < (level := as_real(self.quantile, "quantile")) < 1:
            raise ValueError(f"quantile must lie between 0 and 1; got {level}.")
        return objectives.regression(self.loss, level, training.targets, training.weights)

    def _tolerance(self, tol: float, first_score: float, score: float) -> float:
        """An easy effect inflates the error that has been removed, and outliers inflate that which is left."""
        is_error = self.scoring == "loss" or (isinstance(self.scoring, str) and self.scoring.startswith("neg_"))
        return tol * min(abs(score - first_score), abs(score)) if is_error else tol

    def _predicted(self, scores: Array) -> Array:
        return np.exp(scores[:, 0]) if self._log_link else scores[:, 0]

    def predict(self, X: ArrayLike) -> Array:
        """The predicted target of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return self._predicted(self._scores(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Array]:
        """`predict` after each round.

        Parameters
        ----------
        {X}

        Yields
        ------
        y : ndarray of shape (n_samples,)
        """
        return map(self._predicted, self._staged_scores(X))


@public
@documented
class HistGradientBoostingClassifier(Classifier, HistGradientBoosting):
    """Gradient boosting: a sum of small trees that gives the log odds of two classes, or one sum for each of more.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The logistic loss for two classes, and the softmax loss for more.
    {learning_rate, max_iter, max_leaf_nodes}, default=31
    {max_depth, min_samples_leaf.boosting, l2_regularization, max_features.boosting, max_bins}
    {categorical_features}, default="from_dtype"
    {monotonic_cst.boosting}
        It needs two classes, and holds for the probability of the second.
    {interaction_cst, warm_start.boosting, early_stopping, scoring, validation_fraction}
        Each class gives its share of the rows held out.
    {n_iter_no_change, tol, verbose, random_state.boosting, class_weight.by_rows, n_jobs}

    Attributes
    ----------
    {classes_, trees_}
        With more than two classes, ``trees_[t]`` adds to the score of class ``t % n_classes``.
    {baseline_, n_iter_, n_trees_per_iteration_, feature_importances_, loss_curve_, validation_loss_curve_}
    {do_early_stopping_, train_score_, validation_score_, is_categorical_, categories_}
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.ensemble import HistGradientBoostingClassifier
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> y = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    >>> HistGradientBoostingClassifier().fit(X, y).predict([[1, 1], [1, -1]]).tolist()
    ['same', 'opposite']
    """

    classes_: Array

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: str | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, State]:
        require_choice(self.loss, "loss", ("log_loss",))
        labels = one_output(as_classes(y, n))
        if weights is None:
            classes, codes = encode_labels(labels)
        else:
            codes = np.zeros(n, np.intp)
            classes, codes[weights > 0] = encode_labels(labels[weights > 0])
        codes = codes.astype(np.min_scalar_type(-len(classes)))
        if self.class_weight is not None:
            by_class = class_weights(self.class_weight, classes, codes, None if weights is None else weights > 0)
            weights = by_class[codes] * (1 if weights is None else weights)
            require_finite(weights, "sample_weight times class_weight")
            if not weights.any():
                raise ValueError("class_weight leaves every sample with a weight of zero.")
        return codes, weights, {"classes_": classes}

    def _held_out_targets(self, y: Any, n: int, weights: Array | None) -> Array:
        labels = one_output(as_classes(y, n))
        names, places = encode_labels(labels)
        known = {name: code for code, name in enumerate(self.classes_.tolist())}
        codes = np.array([known.get(name, -1) for name in names.tolist()])[places]
        if (unknown := (codes < 0) & (weights is None or weights > 0)).any():
            raise ValueError(f"y_val holds {labels[unknown][0]} at {first_place(unknown)}, which is not a class of y.")
        return codes

    def _objective(self, training: Part) -> Objective:
        return objectives.classification(training.targets, training.weights, len(self.classes_))

    def _as_given(self, targets: Array) -> Array:
        return self.classes_[targets]

    def _labels(self, scores: Array) -> Array:
        return self.classes_.take(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1))

    def _probabilities(self, scores: Array) -> Array:
        """It overwrites the scores."""
        if len(self.classes_) == 1:
            return np.ones_like(scores)
        if len(self.classes_) == 2:
            odds_against = np.exp(np.minimum(scores * _SIGNS, _GREATEST_EXPONENT))
            return np.reciprocal(odds_against + _ONE)
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=1, keepdims=True)
        return scores

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest class of each row; a tie goes to the smallest label.

        Parameters
        ----------
        {X}

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return self._labels(self._scores(X))

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class, for each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        return self._probabilities(self._scores(X))

    def decision_function(self, X: ArrayLike) -> Array:
        """The log-odds of the second of two classes, or a column of scores for each of more.

        Parameters
        ----------
        {X}

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        return _flat_if_single(self._scores(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Array]:
        """`predict` after each round.

        Parameters
        ----------
        {X}

        Yields
        ------
        y : ndarray of shape (n_samples,)
        """
        return map(self._labels, self._staged_scores(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Array]:
        """`predict_proba` after each round.

        Parameters
        ----------
        {X}

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        return map(self._probabilities, self._staged_scores(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Array]:
        """`decision_function` after each round.

        Parameters
        ----------
        {X}

        Yields
        ------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        return map(_flat_if_single, self._staged_scores(X))


def _flat_if_single(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores
