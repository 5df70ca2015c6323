"""Predicting from the neighbours' labels or values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.targets import as_classes, as_targets, encode_labels
from fastml._core.data.validation import Array, as_array, require_choice
from fastml._core.estimator import Classifier, Regressor, as_sample_weight, flat_if_column, public
from fastml._core.geometry.metric import is_inner_product
from fastml._core.geometry.search import as_points
from fastml._core.linalg.samples import float_type
from fastml._core.runtime.limits import require_memory
from fastml.neighbors._glossary import documented
from fastml.neighbors._queries import NeighborsBase

_MOST_CLASSES_PER_VOTE = 4  # up to this, a total for every class is cheaper than sorting each row's votes


def require_vote_weights(weights: Any, metric: Any = None) -> None:
    if weights is not None and not callable(weights):
        require_choice(weights, "weights", ("uniform", "distance"))
    if weights == "distance" and is_inner_product(metric):
        raise ValueError(
            f"weights='distance' divides by distances, and with metric={metric!r} they are negated products, of either "
            "sign. Use 'uniform', or a function of them."
        )


def votes_for(distances: Array, weights: Any) -> Array | None:
    """Each neighbour's weight by its distance, or None if all are equal."""
    if callable(weights):
        votes = as_array(weights(distances), "The result of weights").astype(np.float64)
        if votes.shape != distances.shape or not (np.isfinite(votes).all() and votes.any(axis=1).all()):
            raise ValueError("weights must return a finite number for each distance, and not all zeros for a query.")
        return votes
    if weights != "distance":
        return None
    # 1 / distance, relative to the nearest. If that is at 0, only the neighbours at 0 have a vote.
    nearest = distances[:, :1].clip(0)
    return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > nearest)


class NeighborsPredictor(NeighborsBase):
    """What the classifier and the regressor share: the weight of each neighbour's vote."""

    _sample_weight: Array | None
    _y: Array

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _weigh(self, sample_weight: Any, n: int) -> tuple[Array | None, Array | None]:
        """The sample weights, and the rows that have some if not all do."""
        require_vote_weights(self.weights, self.metric)
        weights = as_sample_weight(sample_weight, n)
        if weights is None:
            return None, None
        kept = None if weights.all() else weights.nonzero()[0]
        return weights.copy(), kept

    def _votes(self, X: Any) -> tuple[Array, Array | None]:
        """Each query's neighbours, and the weights of their votes unless all are equal."""
        distances, indices = self.kneighbors(X)
        count = self._y.shape[1] if isinstance(self, Classifier) else len(self._y)  # labels have a row for each output
        if count != self.n_samples_fit_:
            raise ValueError(f"The model is damaged: it has {self.n_samples_fit_} points and {count} targets.")
        require_vote_weights(self.weights, self.effective_metric_)
        votes = votes_for(distances, self.weights)
        if self._sample_weight is not None:
            votes = self._sample_weight[indices] * (1 if votes is None else votes)
        return indices, votes


@public
@documented
class KNeighborsClassifier(Classifier, NeighborsPredictor):
    """Predict the commonest label among the nearest fitted points. A tied vote goes to the smallest label.

    Parameters
    ----------
    {n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, verbose}

    Attributes
    ----------
    {classes_}
        For several outputs, it is a list with those of each.
    outputs_2d_ : bool
        Whether there are several outputs.
    {effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5]]).tolist(), model.predict_proba([[0.5]]).round(2).tolist()
    (['a'], [[0.67, 0.33]])
    """

    classes_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Remember the points and their labels.

        Parameters
        ----------
        {X.points, y.multilabel, sample_weight}

        Returns
        -------
        {self}
        """
        points = as_points(X, self.metric)
        labels = flat_if_column(as_classes(y, len(points)))
        weights, kept = self._weigh(sample_weight, len(points))
        columns = labels.reshape(len(points), -1).T
        codes = np.zeros(columns.shape, np.intp)
        classes = []
        present = slice(None) if kept is None else kept
        for output, column in enumerate(columns):
            names, codes[output, present] = encode_labels(column[present])
            classes.append(names)
        several = len(classes) > 1
        return self._fit(
            X,
            points,
            kept,
            classes_=classes if several else classes[0],
            outputs_2d_=several,
            _y=codes,
            _sample_weight=weights,
        )

    def _outputs(self) -> list[tuple[Array, Array]]:
        classes = list(self.classes_) if self.outputs_2d_ else [self.classes_]
        if not all(map(len, classes)):
            raise ValueError("classes_ is empty.")
        return list(zip(classes, self._y, strict=True))

    def predict(self, X: ArrayLike | None) -> Array:
        """The label that wins the vote of each query's neighbours.

        Parameters
        ----------
        {X.queries}

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        indices, votes = self._votes(X)
        winners = [classes[vote_winners(codes[indices], votes, len(classes))] for classes, codes in self._outputs()]
        return np.column_stack(winners) if self.outputs_2d_ else winners[0]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Each class's share of the vote, in the order of `classes_`.

        Parameters
        ----------
        {X.queries}

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes), or a list with one for each output
        """
        indices, votes = self._votes(X)
        shares = [vote_shares(codes[indices], votes, len(classes)) for classes, codes in self._outputs()]
        return shares if self.outputs_2d_ else shares[0]


def _tally(choices: Array, votes: Array | None, n_classes: int) -> Array:
    """The (n, n_classes) totals of (n, k) votes for the classes in `choices`."""
    cells = choices + np.arange(0, len(choices) * n_classes, n_classes)[:, None]
    totals = np.bincount(cells.ravel(), None if votes is None else votes.ravel(), len(choices) * n_classes)
    return totals.reshape(-1, n_classes)


def vote_shares(choices: Array, votes: Array | None, n_classes: int) -> Array:
    """Each class's share of each row's votes."""
    require_memory(16 * len(choices) * n_classes, "The probabilities", "Use predict, or go by batches of rows.")
    totals = _tally(choices, votes, n_classes)
    return totals / totals.sum(axis=1, keepdims=True)


def vote_winners(choices: Array, votes: Array | None, n_classes: int) -> Array:
    """The class with the most votes in each row, and the smallest of equals, in work that follows the votes."""
    if n_classes <= _MOST_CLASSES_PER_VOTE * choices.shape[1]:
        return _tally(choices, votes, n_classes).argmax(axis=1)
    # Among many classes, each is counted at its first place in the sorted row.
    order = choices.argsort(axis=1, kind="stable")
    ranked = np.take_along_axis(choices, order, axis=1)
    first = np.diff(ranked, prepend=-1) > 0
    places = np.maximum.accumulate(first * np.arange(first.shape[1]), axis=1)
    totals = _tally(places, None if votes is None else np.take_along_axis(votes, order, axis=1), first.shape[1])
    winning_places = np.where(first, totals, -np.inf).argmax(axis=1)
    return ranked[np.arange(len(ranked)), winning_places]


@public
@documented
class KNeighborsRegressor(Regressor, NeighborsPredictor):
    """Predict the mean target of the nearest fitted points.

    Parameters
    ----------
    {n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, verbose}

    Attributes
    ----------
    {effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.neighbors import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [5], [12]], [10, 20, 40, 90]).predict([[4]]).tolist()
    [30.0]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Remember the points and their targets.

        Parameters
        ----------
        {X.points, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        points = as_points(X, self.metric)
        targets = as_targets(y, len(points))
        weights, kept = self._weigh(sample_weight, len(points))
        floats: Array = targets.astype(float_type(targets))
        return self._fit(X, points, kept, _y=floats, _sample_weight=weights)

    def predict(self, X: ArrayLike | None) -> Array:
        """The weighted mean target of each query's neighbours.

        Parameters
        ----------
        {X.queries}

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_targets)
        """
        indices, votes = self._votes(X)
        targets = self._y[indices]
        if votes is None:
            return (targets.sum(axis=1, dtype=np.float64) / indices.shape[1]).astype(targets.dtype, copy=False)
        return np.einsum("ij,ij...->i...", votes / votes.sum(axis=1, keepdims=True), targets)
