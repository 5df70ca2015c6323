"""HDBSCAN as an estimator."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import Csr, Matrix, as_any_matrix, checked, dense, is_sparse
from fastml._core.data.validation import Array, as_flag, as_integer, as_matrix, as_real, fitted_array, require_choice
from fastml._core.estimator import Clusterer, public
from fastml._core.geometry.matrices import call_matrix, fill_matrix
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.arrays.extent import extent
from fastml._kernels.density.condensed_tree import CondensedTree, labels_at_cut
from fastml.cluster._density import as_arguments, as_graph, bind_known, check_hints, needs_calls
from fastml.cluster._glossary import documented
from fastml.cluster._reachability import reachability_linkage

_INFINITE = -2  # the labels of rows that cannot be measured
_MISSING = -3
_BLOCK = 1 << 20  # distances at a time, for a medoid


def _finite_rows(X: Any) -> tuple[Matrix, Array]:
    """The rows that are finite, and for every row 0 if it is among them, or else its label."""
    if is_sparse(X) and X.ndim == 2:
        matrix = X.tocsr()
        stored = checked(Csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape), "X")
        values, starts = stored.data, stored.indptr
    else:
        matrix = as_matrix(X, "X")
        values, starts = matrix.ravel(), None
    labels = np.zeros(matrix.shape[0], np.intp)
    if values.dtype.kind == "f" and not extent(values)[1] < math.inf:
        for label, is_bad in [(_INFINITE, np.isinf), (_MISSING, np.isnan)]:
            entries = np.flatnonzero(is_bad(values))
            labels[entries // matrix.shape[1] if starts is None else starts.searchsorted(entries, "right") - 1] = label
        if labels.all():
            raise ValueError("Every row of X contains NaN or infinity, so none can be clustered.")
        matrix = matrix[labels == 0]
    return as_any_matrix(matrix, "X"), labels


def _members(labels: Array) -> list[Array]:
    """The rows of each cluster."""
    return np.split(labels.argsort(kind="stable"), np.bincount(labels + 1).cumsum())[1:-1]


def _centroid(points: Matrix, strengths: Array) -> Array:
    shares = strengths / strengths.sum()
    if isinstance(points, Csr):
        return np.bincount(points.indices, points.data * shares.repeat(np.diff(points.indptr)), points.shape[1])
    return points[0] + shares @ np.subtract(points, points[0], dtype=np.float64)


def _medoids(points: Matrix, clusters: list[Array], strengths: Array, metric: Any, arguments: Any) -> list[int]:
    """In each cluster, the row whose distances to the others have the least sum, weighted by their strengths."""
    bound = None if needs_calls(metric) else bind_known(metric, arguments, points)
    medoids = []
    for members in clusters:
        part = points[members]
        columns: Any = dense(part).astype(np.float64) if bound is None else bound.rows(part, "X")
        height = _BLOCK // len(part) + 1
        sums = []
        for top in range(0, len(part), height):
            rows = part[top : top + height]
            block = np.empty((len(rows), len(part)))
            if bound is None:
                call_matrix(metric, columns[top : top + height], columns, arguments, block)
            else:
                fill_matrix(bound, bound.rows(rows, "X"), columns, block)
            sums.append(np.einsum("ij,j->i", block, strengths[members]))
        medoids.append(members[np.concatenate(sums).argmin()])
    return medoids


@public
@documented
class HDBSCAN(Clusterer):
    """Clusters of any shape and of differing densities: those that last longest as DBSCAN's `eps` shrinks.

    The hierarchy is exact, and merges at equal distances are undone together, so the clusters do not depend on the
    order of the rows.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest samples in a cluster.
    min_samples : int, default=None
        A sample's core distance is the least within which it has this many samples, counting itself. A higher number
        leaves more noise. None is `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that part below this distance stay together.
    max_cluster_size : int, default=None
        The most samples in a cluster that "eom" selects.
    {metric}, default="euclidean"
        With "precomputed", X holds distances, which may be sparse or infinite.
    {metric_params}
    alpha : float, default=1.0
        Distances, but not core distances, are divided by this.
    {algorithm, leaf_size}, default=40
    {n_jobs}
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select the most stable clusters (by excess of mass), or the finest.
    allow_single_cluster : bool, default=False
        Whether the whole data may be one cluster.
    store_centers : {"centroid", "medoid", "both"}, default=None
        Which of `centroids_` and `medoids_` to compute. Precomputed distances allow neither.
    copy : bool, default=True
        It changes nothing, as X is never modified.
    {verbose}

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each sample's cluster, numbered in the order of their first rows. Noise is -1, a row with an infinity -2, and
        one with a NaN -3.
    probabilities_ : ndarray of shape (n_samples,)
        How firmly each sample belongs to its cluster, from 0 for noise to 1. It is NaN for a row with a NaN.
    centroids_ : ndarray of shape (n_clusters, n_features)
        Each cluster's mean, weighted by `probabilities_`, if `store_centers` asks for it.
    medoids_ : ndarray of shape (n_clusters, n_features)
        Each cluster's row with the least weighted distance to the others, if `store_centers` asks for it.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.cluster import HDBSCAN
    >>> HDBSCAN(min_cluster_size=3).fit_predict([[0], [1], [2], [20], [23], [26], [90]])
    array([ 0,  0,  0,  1,  1,  1, -1])
    """

    _linkage: Array  # of the finite rows

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric != "precomputed"
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        {X.or_distances, y.ignored}

        Returns
        -------
        {self}
        """
        least_size = as_integer(self.min_cluster_size, "min_cluster_size", 2)
        min_samples = least_size if self.min_samples is None else as_integer(self.min_samples, "min_samples", 1)
        most = math.inf if self.max_cluster_size is None else as_integer(self.max_cluster_size, "max_cluster_size", 1)
        epsilon = as_real(self.cluster_selection_epsilon, "cluster_selection_epsilon", 0)
        if not 0 < (alpha := as_real(self.alpha, "alpha")) < math.inf:
            raise ValueError(f"alpha must be finite and greater than 0; got {self.alpha}.")
        require_choice(self.cluster_selection_method, "cluster_selection_method", ("eom", "leaf"))
        allow_root = as_flag(self.allow_single_cluster, "allow_single_cluster")
        check_hints(self.algorithm, self.leaf_size)
        precomputed = self.metric == "precomputed"
        if self.store_centers is not None:
            require_choice(self.store_centers, "store_centers", ("centroid", "medoid", "both"))
            if precomputed:
                raise ValueError("Cannot store centers when using a precomputed distance matrix.")

        with jobs(self.n_jobs), progress(self.verbose, "HDBSCAN"):
            if precomputed:
                points = as_graph(X) if is_sparse(X) else as_any_matrix(X, "X")
                labels = np.zeros(len(points), np.intp)
            else:
                points, labels = _finite_rows(X)
            n = len(points)
            if n < 2:
                raise ValueError(f"HDBSCAN needs more than one sample with finite values; got n_samples={n}.")
            if min_samples > n:
                raise ValueError(f"min_samples ({min_samples}) must be at most the number of samples in X ({n}).")
            Z = reachability_linkage(points, self.metric, as_arguments(self.metric_params), min_samples, alpha)
            tree = CondensedTree(Z, min(least_size, n + 1))
            found, strengths = tree.select(
                self.cluster_selection_method == "leaf", allow_root, int(min(most, n)), epsilon
            )
            centres = self._centres(points, found, strengths)
        probabilities = np.where(labels == _MISSING, math.nan, 0)
        finite = labels == 0
        labels[finite] = found
        probabilities[finite] = strengths
        return self._commit(X, points.shape[1], labels_=labels, probabilities_=probabilities, _linkage=Z, **centres)

    def _centres(self, points: Matrix, labels: Array, strengths: Array) -> dict[str, Array]:
        centres: dict[str, Array] = {}
        if self.store_centers is None:
            return centres
        clusters = _members(labels)
        if self.store_centers != "medoid":
            centroids = [_centroid(points[members], strengths[members]) for members in clusters]
            centres["centroids_"] = np.reshape(centroids, (len(clusters), points.shape[1]))
        if self.store_centers != "centroid":
            medoids = _medoids(points, clusters, strengths, self.metric, as_arguments(self.metric_params))
            centres["medoids_"] = dense(points[np.array(medoids, np.intp)]).astype(np.float64)
        return centres

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """The clusters of DBSCAN's cores, without its border points, read from the fitted hierarchy.

        Parameters
        ----------
        cut_distance : float
            Points are joined where their mutual reachability is below this.
        min_cluster_size : int, default=5
            The points of smaller clusters are noise.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            As in `labels_`.
        """
        self._require_fitted()
        labels = self.labels_.copy()
        finite = labels >= -1
        Z = fitted_array(self._linkage, "The hierarchy", int(finite.sum()) - 1, 4)
        least_size = min(as_integer(min_cluster_size, "min_cluster_size", 0), len(labels) + 1)
        labels[finite] = labels_at_cut(Z, as_real(cut_distance, "cut_distance"), least_size)
        return labels
