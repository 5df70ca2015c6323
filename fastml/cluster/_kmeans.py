"""k-means by Lloyd's iteration."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import as_any_matrix, dense
from fastml._core.data.validation import (
    Array,
    as_integer,
    as_matrix,
    as_real,
    fitted_array,
    require_choice,
    require_finite,
)
from fastml._core.estimator import Clusterer, ConvergenceWarning, Transformer, as_random_state, as_sample_weight, public
from fastml._core.geometry.matrices import allocate, fill_matrix
from fastml._core.geometry.metric import bind
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml.cluster._dataset import Dataset, Solution
from fastml.cluster._glossary import documented
from fastml.cluster._refine import refine

MAX_ITER = 300


def count_clusters(n_clusters: Any, n: int) -> int:
    k = as_integer(n_clusters, "n_clusters", 1)
    if k > n:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}, not counting samples of weight 0.")
    return k


def filled_clusters(labels: Array, k: int) -> Array:
    filled = np.zeros(k, bool)
    filled[labels] = True
    return filled


def warn_of_empty_clusters(filled: Array) -> None:
    """For `fit` to call, with whether each cluster has any points."""
    if not filled.all():
        message = f"Number of distinct clusters ({filled.sum()}) found smaller than n_clusters ({len(filled)})."
        warnings.warn(f"{message} Possibly due to duplicate points in X.", ConvergenceWarning, stacklevel=3)


def warn_of_running_out(max_iter: int) -> None:
    """For `fit` to call if it did not converge. A limit below the default is a budget that the user chose."""
    if max_iter >= MAX_ITER:
        message = f"k-means did not converge in {max_iter} rounds. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


@documented
def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Pick well-spread rows of X to start k-means from.

    Each is the best of a few trials, drawn in proportion to their squared distance from the rows picked before.

    Parameters
    ----------
    {X.sparse}
    n_clusters : int
        The number of rows to pick.
    {sample_weight}
    x_squared_norms : array-like of shape (n_samples,), default=None
        Not used.
    {random_state}
    n_local_trials : int, default=None
        The number of trials for each pick. None is ``2 + ln(n_clusters)``, rounded down.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The rows picked.
    indices : ndarray of shape (n_clusters,)
        Their positions in X.

    Examples
    --------
    >>> from fastml.cluster import kmeans_plusplus
    >>> kmeans_plusplus([[0], [1], [100], [101]], 2, random_state=0)[1]
    array([2, 1])
    """
    points = as_any_matrix(X, "X")
    weights = as_sample_weight(sample_weight, len(points))
    data = Dataset(points, weights, "euclidean").present()
    trials = None if n_local_trials is None else as_integer(n_local_trials, "n_local_trials", 1)
    k = count_clusters(n_clusters, data.n)
    require_memory(k * data.d * data.dtype.itemsize, f"{k:,} centres of {data.d:,} features", "Use fewer of either.")
    indices = data.plus_plus(k, as_random_state(random_state), trials)
    if weights is not None:
        indices = weights.nonzero()[0][indices]
    return dense(points[indices]).astype(data.dtype, copy=False), indices


@documented
class Centres(Transformer, Clusterer):
    """A model that is a set of centres."""

    cluster_centers_: Array
    inertia_: float
    init: Any
    n_init: int | str
    _metric: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _count_starts(self, unless_plus_plus: int) -> int:
        """The number of starts. "auto" is 1 for k-means++, and an array of centres is always one start."""
        drawn = isinstance(self.init, str) or callable(self.init)
        if self.n_init == "auto":
            return unless_plus_plus if drawn and self.init != "k-means++" else 1
        n_init = as_integer(self.n_init, "n_init", 1)
        return n_init if drawn else 1

    def _centres(self) -> Array:
        centres = fitted_array(self.cluster_centers_, "cluster_centers_", -1, self.n_features_in_, dtype=None)
        as_matrix(centres, "cluster_centers_")
        require_finite(centres, "cluster_centers_")
        return centres

    def _against_centres(self, X: Any, sample_weight: Any = None) -> tuple[Dataset, Array]:
        """X in the centres' unit, and the centres in its coordinates."""
        points = self._like_fitted(X, sparse=True)
        centres = self._centres()
        data = Dataset(points, as_sample_weight(sample_weight, len(points)), self._metric, centres)
        return data, data.inward(centres)

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:  # type: ignore[override]
        """Fit, and return each sample's cluster.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.fit(X, y, sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:  # type: ignore[override]
        """Fit, and return each sample's distance to each centre.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
        """
        return self.fit(X, y, sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Array:
        """The number of each sample's nearest centre. A tie goes to the lowest.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        data, centres = self._against_centres(X)
        return data.assign(centres).labels

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of X about the centres, so that higher is better.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        score : float
        """
        data, centres = self._against_centres(X, sample_weight)
        return -data.cost(data.total(data.assign(centres).squared_distances()))

    def transform(self, X: ArrayLike) -> Array:
        """Each row's distance to each centre.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
        """
        points = self._like_fitted(X, sparse=True)
        centres = self._centres()
        metric = bind(self._metric, {})
        dtype = np.float32 if points.dtype == centres.dtype == np.float32 else np.float64
        out = allocate((len(points), len(centres)), np.dtype(dtype))
        return fill_matrix(metric, metric.rankable_rows(points, "X"), metric.rows(centres, "cluster_centers_"), out)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of `transform`.

        Parameters
        ----------
        {input_features}

        Returns
        -------
        names : ndarray of str
        """
        self._require_fitted()
        return self._numbered_names(len(self.cluster_centers_), input_features)


@public
@documented
class KMeans(Centres):
    """k-means: find centres with a low inertia, which is the sum of the squared distances to the nearest one.

    Parameters
    ----------
    {n_clusters, init}
    n_init : int or "auto", default="auto"
        The number of starts, of which the best is kept. "auto" is 10 if `init` is "random" or a function, and otherwise
        1.
    max_iter : int, default=300
        The most rounds in a start. Running out of 300 or more gives a warning; a lower limit is taken as a budget.
    tol : float, default=1e-4
        A start ends when no label changes, or when the centres' squared moves sum to at most `tol` times the features'
        mean variance.
    {verbose, random_state}
    copy_x : bool, default=True
        It changes nothing, as X is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Only a hint. The labels are always those of Lloyd's iteration.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: the centres have length 1, and the inertia sums ``1 - cos``.
    refine : bool, default=False
        Whether to go on, after convergence, by moving the least useful centres into the worst clusters for as long as
        the inertia falls. It mends a start that put two centres in one cluster and none in another.

    Attributes
    ----------
    {cluster_centers_}
    labels_ : ndarray of shape (n_samples,)
        Each sample's nearest centre.
    inertia_ : float
        The weighted sum of the squared distances to those centres.
    n_iter_ : int
        The number of rounds that the best start took.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.cluster import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [10, 0], [10, 2]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[10.0, 1.0], [0.0, 1.0]], 4.0)
    >>> model.predict([[1, 1], [8, 3]]).tolist()
    [1, 0]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres. An array or memory map of floats is not copied.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        {self}
        """
        require_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        points = as_any_matrix(X, "X")
        everything = Dataset(points, as_sample_weight(sample_weight, len(points)), self.metric)
        data = everything.present()
        k = count_clusters(self.n_clusters, data.n)
        data.require_room(k)
        best = self._best_start(data, k)
        warn_of_empty_clusters(filled_clusters(best.labels, k))
        if not best.converged:
            warn_of_running_out(self.max_iter)
        return self._commit(
            X,
            data.d,
            cluster_centers_=data.outward(best.centres),
            labels_=best.labels if data is everything else everything.assign(best.centres).labels,
            inertia_=data.cost(best.inertia),
            n_iter_=best.n_iter,
            _metric=self.metric,
        )

    def _best_start(self, data: Dataset, k: int) -> Solution:
        max_iter = as_integer(self.max_iter, "max_iter", 1)
        tol = as_real(self.tol, "tol", 0)
        # A new generator takes longer than a whole small fit. Only a function could keep the borrowed one.
        random = as_random_state(self.random_state, briefly=not callable(self.init))
        with progress(self.verbose, "k-means"):
            best = data.best_of(self._count_starts(10), self.init, k, random, max_iter, tol)
            return refine(data, best, max_iter, tol, random) if self.refine else best
