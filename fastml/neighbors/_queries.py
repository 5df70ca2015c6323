"""Finding the neighbours of points among those that were fitted."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import Csr, Matrix, checked
from fastml._core.data.validation import Array, as_array, as_integer, as_matrix, require_choice
from fastml._core.estimator import Estimator, public
from fastml._core.geometry.matrices import as_nonnegative
from fastml._core.geometry.metric import canonical_name
from fastml._core.geometry.search import Search, as_points, runs_without_own, snapshot, without_own
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml.neighbors._glossary import documented

_SPARSE_METRICS = ("minkowski", "euclidean", "manhattan", "cityblock", "cosine", "l1", "l2", "inner_product")
_MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def as_radii(radius: Any, n: int, signed: bool) -> Array:
    """A radius for each of n queries, from one for all or one for each. Only `signed` radii may be negative."""
    radii = as_array(radius, "radius").astype(np.float64)
    if radii.size not in (1, n) or not (radii >= (-np.inf if signed else 0)).all():
        kind = "number" if signed else "non-negative number"
        raise ValueError(f"radius must be a {kind}, or one for each of the {n} queries; got {radius!r}.")
    return np.full(n, radii.ravel())


def split_runs(values: Array, starts: Array) -> Array:
    """An object array of each query's values."""
    return np.fromiter((values[a:b] for a, b in pairwise(starts.tolist())), object, len(starts) - 1)


def own_arguments(metric: Any, arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """A metric's arguments, safe from later changes to the caller's arrays. A function's may be anything."""
    given = dict(arguments or {})
    return given if callable(metric) else copy.deepcopy(given)


def effective_metric(metric: Any, p: Any, metric_params: Mapping[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """The metric and the arguments that an estimator's parameters stand for."""
    arguments = own_arguments(metric, metric_params)
    if not callable(metric) and metric != "precomputed" and canonical_name(metric) == "minkowski":
        p = arguments.setdefault("p", p)
        if arguments.get("w") is None and p in _MINKOWSKI_NAMES:
            return _MINKOWSKI_NAMES[p], {key: value for key, value in arguments.items() if key not in ("p", "w")}
    return metric, arguments


def as_n_neighbors(n_neighbors: Any, available: int, n_queries: int) -> int:
    if (k := as_integer(n_neighbors, "n_neighbors", 1)) > available:
        raise ValueError(
            f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, n_samples_fit = {available}, "
            f"n_samples = {n_queries}."
        )
    return k


@documented
class NeighborsBase(Estimator):
    """The part of the neighbours estimators that finds the k nearest."""

    _derived = ("_built",)
    _built: Search | None
    _points: Matrix
    _kept: Array | None  # the rows of nonzero weight, if not all

    n_neighbors: int
    algorithm: str
    leaf_size: int
    metric: Any
    p: float | None
    metric_params: Mapping[str, Any] | None
    n_jobs: int | None
    verbose: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric in _SPARSE_METRICS
        return tags

    def _fit(self, X: Any, points: Matrix, kept: Array | None = None, **fitted: Any) -> Self:
        if self.n_neighbors is not None:
            as_integer(self.n_neighbors, "n_neighbors", 1)
        require_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        metric, arguments = effective_metric(self.metric, self.p, self.metric_params)
        if metric == "precomputed" and isinstance(points, np.ndarray):
            if as_nonnegative(points, "X").shape[1] != len(points):
                raise ValueError(f"Precomputed distances X must be square; got shape {points.shape}.")
            points = points.view()  # nothing is built from them, so they need no copy
        else:
            points = snapshot(points, X)
        with jobs(self.n_jobs):
            search = Search(points if kept is None else points[kept], metric, arguments)
        return self._commit(
            X,
            points.shape[1],
            effective_metric_=metric,
            effective_metric_params_=arguments,
            n_samples_fit_=len(points),
            _points=points,
            _kept=kept,
            _built=search,
            **fitted,
        )

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(points := state.get("_points"), Csr):
            state["_points"] = (points.data, points.indices, points.indptr, points.shape)
        return state

    def _restore(self) -> None:
        stored: Any = self._points
        if isinstance(stored, tuple):
            self._points = checked(Csr(*stored), "stored")
        else:
            self._points = as_matrix(stored, "stored", half=self.effective_metric_ != "precomputed")
        self._built = None

    @property
    def _search(self) -> Search:
        """A stored model loads whatever its points are, and builds its search when first asked."""
        if self._built is None:
            points = self._points if self._kept is None else self._points[self._kept]
            self._built = Search(points, self.effective_metric_, self.effective_metric_params_)
        return self._built

    def _queries(self, X: Any) -> Matrix:
        self._require_fitted()
        precomputed = self.effective_metric_ == "precomputed"
        queries = self._points if X is None else self._like_fitted(X, sparse=True, half=not precomputed)
        if self._kept is not None and precomputed and isinstance(queries, np.ndarray):
            return queries.take(self._kept, axis=1)
        return queries

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest fitted points to each query. Among equally near points, the lowest index comes first.

        Parameters
        ----------
        {X.queries}, default=None
        {n_neighbors.query, return_distance}, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            From the nearest outward. They are returned only if `return_distance` is true.
        indices : ndarray of shape (n_queries, n_neighbors)
            The neighbours' rows in the fitted points.
        """
        queries = self._queries(X)
        n_own = 1 if X is None else 0  # a fitted point finds itself, and is then left out
        available = len(self._search.points) - n_own
        k = as_n_neighbors(self.n_neighbors if n_neighbors is None else n_neighbors, available, len(queries))
        with jobs(self.n_jobs), progress(self.verbose, "neighbours"):
            distances, indices = self._search.nearest(queries, k + n_own)
        if self._kept is not None:
            indices = self._kept[indices]
        if X is None:
            distances, indices = without_own(distances, indices, np.arange(len(indices)))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse graph.

        Parameters
        ----------
        {X.queries}, default=None
        {n_neighbors.query, mode}

        Returns
        -------
        {graph}
        """
        require_choice(mode, "mode", ("connectivity", "distance"))
        distances, indices = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), indices.ravel(), np.arange(len(indices) + 1) * indices.shape[1], mode)

    def _graph(self, distances: Array, indices: Array, starts: Array, mode: str) -> Any:
        from scipy.sparse import csr_matrix

        values = distances if mode == "distance" else np.ones(len(indices))
        return csr_matrix((values, indices, starts), shape=(len(starts) - 1, len(self._points)))


@public
@documented
class NearestNeighbors(NeighborsBase):
    """Exact searches for the nearest points, or for those within a radius.

    Parameters
    ----------
    {n_neighbors}
    radius : float, default=1.0
        The greatest distance to a neighbour in `radius_neighbors`.
    {algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose}

    Attributes
    ----------
    {effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.neighbors import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=2).fit([[0], [1], [5], [12]])
    >>> search.kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    >>> search.radius_neighbors([[4]], radius=4, return_distance=False)[0]
    array([0, 1, 2])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Keep a copy of the points. A read-only memory map or a precomputed matrix is used in place.

        Parameters
        ----------
        {X.points, y.ignored}

        Returns
        -------
        {self}
        """
        return self._fit(X, as_points(X, self.metric))

    def _within(self, X: Any, radius: Any, sort_results: bool) -> tuple[Array, Array, Array]:
        queries = self._queries(X)
        radii = as_radii(self.radius if radius is None else radius, len(queries), self._search.by_product)
        with jobs(self.n_jobs), progress(self.verbose, "neighbours"):
            found = self._search.within(queries, radii, sort_results)
        return runs_without_own(*found) if X is None else found

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the fitted points within a distance of each query.

        Parameters
        ----------
        {X.queries}, default=None
        {radius.query, return_distance}, default=True
        {sort_results}

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            For each query, an array of its neighbours' distances. They are returned only if `return_distance` is true.
        indices : ndarray of shape (n_queries,)
            For each query, an array of their rows in the fitted points.
        """
        distances, indices, starts = self._within(X, radius, sort_results)
        found = split_runs(indices, starts)
        return (split_runs(distances, starts), found) if return_distance else found

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a sparse graph.

        Parameters
        ----------
        {X.queries}, default=None
        {radius.query, mode, sort_results}

        Returns
        -------
        {graph}
        """
        require_choice(mode, "mode", ("connectivity", "distance"))
        return self._graph(*self._within(X, radius, sort_results), mode)


def _fitted_for_graph(X: Any, mode: str, include_self: bool | str, **options: Any) -> tuple[Any, Matrix | None]:
    """The model, and its queries: the fitted points, or None to leave each out of its own neighbours."""
    model = X if isinstance(X, NeighborsBase) else NearestNeighbors(**options).fit(X)
    if include_self == "auto":
        include_self = mode == "connectivity"
    return model, model._queries(None) if include_self else None


@documented
def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: Mapping[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The graph that joins each point to its nearest.

    Parameters
    ----------
    {X.or_model}
    n_neighbors : int
        The number of neighbours of each point.
    {mode, metric, p, metric_params, include_self, n_jobs}

    Returns
    -------
    {graph.square}

    Examples
    --------
    >>> from fastml.neighbors import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [5]], 1, mode="distance").toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """
    model, queries = _fitted_for_graph(
        X, mode, include_self, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    return model.kneighbors_graph(queries, n_neighbors, mode)


@documented
def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: Mapping[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The graph that joins the points within a distance of each other.

    Parameters
    ----------
    {X.or_model}
    radius : float
        The greatest distance between neighbours.
    {mode, metric, p, metric_params, include_self, n_jobs}

    Returns
    -------
    {graph.square}

    Examples
    --------
    >>> from fastml.neighbors import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [1], [5]], 4).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    model, queries = _fitted_for_graph(
        X, mode, include_self, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    return model.radius_neighbors_graph(queries, radius, mode)
