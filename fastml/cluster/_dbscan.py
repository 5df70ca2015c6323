"""DBSCAN, as an estimator and as a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import Csr, Matrix, as_any_matrix, dense, is_sparse
from fastml._core.data.validation import Array, as_integer, as_real, as_vector, require_finite
from fastml._core.estimator import Clusterer, public
from fastml._core.geometry.index import pairs_within
from fastml._core.geometry.matrices import call_matrix
from fastml._core.geometry.metric import canonical_name
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.density.dbscan import dbscan_labels
from fastml._kernels.density.graph import spread_labels
from fastml.cluster._density import (
    as_arguments,
    as_graph,
    bind_known,
    check_hints,
    needs_calls,
    tile_of_distances,
    tile_of_points,
    wants_tree,
)
from fastml.cluster._glossary import documented

_ROUNDING = 1e-12  # the share by which a sum of weights may fall short: ten of 0.1 make 1


def _as_signed_weights(sample_weight: Any, n: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_vector(np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight, "sample_weight", n)
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights.astype(np.float64, copy=False)


def _on_graph(graph: Csr, eps: float, weights: Array, least: float) -> tuple[Array, Array]:
    is_near = graph.data <= np.float64(eps)
    rows = np.arange(len(graph)).repeat(np.diff(graph.indptr))
    totals = weights + np.bincount(rows, is_near * weights[graph.indices], len(graph))
    is_core = (totals >= least) & (weights != 0)
    return spread_labels(graph.indptr, graph.indices, is_near, is_core), np.flatnonzero(is_core)


def _by_calls(near_to: Callable[[int], Array], weights: Array, least: float) -> tuple[Array, Array]:
    """The classical search, which asks once for each point which others are near it."""
    labels = np.full(len(weights), -1, np.intp)
    asked, is_core = np.zeros((2, len(weights)), bool)
    n_clusters = 0
    for seed in range(len(weights)):
        waiting = [] if asked[seed] else [seed]
        asked[seed] = True
        n_clusters += bool(waiting)
        while waiting:
            point = waiting.pop()
            near = near_to(point)
            near[point] = True
            is_core[point] = weights[point] != 0 and weights[near].sum() >= least
            if is_core[point]:
                labels[near & (labels < 0)] = n_clusters - 1
                waiting += np.flatnonzero(near & ~asked).tolist()
                asked |= near
            elif point == seed:
                n_clusters -= 1
    return labels, np.flatnonzero(is_core)


@public
@documented
class DBSCAN(Clusterer):
    """Clusters of any shape, as dense regions with sparse ones between them, in memory linear in the rows.

    A point is a core if at least `min_samples` points, itself included, are within `eps` of it. Cores within `eps` of
    each other share a cluster. Any other point joins the first cluster that has a core so near it, or is noise.

    Parameters
    ----------
    {eps, min_samples, metric}, default="euclidean"
        With "precomputed", X holds distances. If it is sparse, only the stored pairs can be neighbours.
    {metric_params, algorithm, leaf_size}, default=30
    p : float, default=None
        The power of the "minkowski" metric. None is 2.
    {n_jobs, verbose}

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each sample's cluster, or -1 for noise. Clusters are numbered in the order of their first cores.
    core_sample_indices_ : ndarray of shape (n_cores,)
        The rows of X that are cores.
    components_ : ndarray or sparse matrix of shape (n_cores, n_features)
        A copy of those rows.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.cluster import DBSCAN
    >>> DBSCAN(eps=1.5, min_samples=2).fit_predict([[0], [1], [2], [10], [11], [50]])
    array([ 0,  0,  0,  1,  1, -1])
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        {X.or_distances, y.ignored, sample_weight.signed}

        Returns
        -------
        {self}
        """
        eps = as_real(self.eps, "eps")
        if eps <= 0:
            raise ValueError(f"eps must be greater than 0; got {self.eps}.")
        least = as_integer(self.min_samples, "min_samples", 1) * (1 - _ROUNDING)
        check_hints(self.algorithm, self.leaf_size)
        with jobs(self.n_jobs), progress(self.verbose, "DBSCAN"):
            data = as_graph(X) if self.metric == "precomputed" and is_sparse(X) else as_any_matrix(X, "X")
            labels, cores = self._cluster(data, eps, _as_signed_weights(sample_weight, len(data)), least)
        components = X.tocsr()[cores] if isinstance(data, Csr) else data.take(cores, axis=0)  # type: ignore[union-attr]
        return self._commit(X, data.shape[1], labels_=labels, core_sample_indices_=cores, components_=components)

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:  # type: ignore[override]
        """Fit, and return each sample's cluster, or -1 for noise.

        Parameters
        ----------
        {X.or_distances, y.ignored, sample_weight.signed}

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.fit(X, y, sample_weight).labels_

    def _cluster(self, data: Matrix, eps: float, weights: Array | None, least: float) -> tuple[Array, Array]:
        """The labels, and the numbers of the cores."""
        arguments = as_arguments(self.metric_params)
        if self.metric == "precomputed":
            if isinstance(data, Csr):
                return _on_graph(data, eps, np.ones(len(data)) if weights is None else weights, least)
            return dbscan_labels(pairs_within(tile_of_distances(data), eps, by_tree=False), weights, least)
        if needs_calls(self.metric):
            points = dense(data).astype(np.float64)
            require_finite(points, "X")

            def near_to(point: int) -> Array:
                row = call_matrix(self.metric, points[point, None], points, arguments, np.empty((1, len(points))))[0]
                if np.isnan(row).any():
                    raise ValueError(f"The metric gave NaN for rows {point} and {np.isnan(row).argmax()} of X.")
                return row <= eps

            return _by_calls(near_to, np.ones(len(data)) if weights is None else weights, least)
        if not callable(self.metric) and canonical_name(self.metric) == "minkowski":
            arguments.setdefault("p", self.p)
        counted = data if weights is None or weights.all() else data[weights != 0]  # for a metric that is estimated
        tile = tile_of_points(data, bind_known(self.metric, arguments, counted))
        return dbscan_labels(pairs_within(tile, eps, wants_tree(tile, "DBSCAN")), weights, least)


@documented
def dbscan(
    X: ArrayLike,
    eps: float = 0.5,
    *,
    min_samples: int = 5,
    metric: Any = "minkowski",
    metric_params: Mapping[str, Any] | None = None,
    algorithm: str = "auto",
    leaf_size: int = 30,
    p: float | None = 2,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> tuple[Array, Array]:
    """`DBSCAN` as a function.

    Parameters
    ----------
    {X.or_distances, eps, min_samples, metric}, default="minkowski"
        It may also be "precomputed".
    {metric_params, algorithm, leaf_size}, default=30
    p : float, default=2
        The power of the "minkowski" metric.
    {sample_weight.signed, n_jobs}

    Returns
    -------
    core_samples : ndarray of shape (n_cores,)
        The rows that are cores.
    labels : ndarray of shape (n_samples,)
        Each row's cluster, or -1 for noise.

    Examples
    --------
    >>> from fastml.cluster import dbscan
    >>> dbscan([[0], [1], [2], [50]], eps=1.5, min_samples=3)
    (array([1]), array([ 0,  0,  0, -1]))
    """
    model = DBSCAN(
        eps,
        min_samples=min_samples,
        metric=metric,
        metric_params=metric_params,
        algorithm=algorithm,
        leaf_size=leaf_size,
        p=p,
        n_jobs=n_jobs,
    ).fit(X, sample_weight=sample_weight)
    return model.core_sample_indices_, model.labels_
