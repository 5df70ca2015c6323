"""How good a clustering is, judged from the points alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.scaling import near_origin
from fastml._core.data.sparse import Matrix, as_any_matrix
from fastml._core.data.targets import as_labels, encode_labels
from fastml._core.data.validation import Array, as_integer, as_matrix, require_finite
from fastml._core.docstrings import documented
from fastml._core.estimator import as_random_state, as_sample_weight
from fastml._core.geometry.matrices import (
    allocate,
    as_nonnegative,
    call_condensed,
    flaw_in_square,
    most_points_to_store,
    unless_known,
)
from fastml._core.geometry.metric import EUCLIDEAN, SQUARED_EUCLIDEAN, bind_pair
from fastml._core.geometry.tiles import exact_tile
from fastml._core.runtime.limits import require_time
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.cluster.silhouette import mean_distances
from fastml._kernels.cluster.sums import ClusterSums
from fastml._kernels.distance.pairwise import Layout, paired_distances, store_distances
from fastml._kernels.distance.precomputed_tile import PrecomputedTile
from fastml._kernels.distance.tile import PointTile, Tile
from fastml.metrics.pairwise import MetricLike, pairwise_distances_chunked

_LEAST_COST = 0.4  # nanoseconds for a pair of points
_LEAST_COST_TO_STORE = 2  # a cheaper pair is measured twice sooner than it is stored and read back


def _as_clusters(labels: ArrayLike, n: int, proper: bool = True) -> tuple[Array, Array]:
    """The distinct labels and each point's place among them. A `proper` clustering has 2 to n - 1 clusters."""
    given = as_labels(labels, n, "labels")
    if given.size != n:
        raise ValueError(f"labels must be a vector; got shape {given.shape}.")
    names, codes = encode_labels(given.ravel())
    if proper and not 1 < len(names) < n:
        raise ValueError(f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 (inclusive).")
    return names, codes


def _storing_pays(tile: Tile, n: int, d: int) -> bool:
    """Whether to store all the distances, so that each pair is measured once."""
    return type(tile) is PointTile and tile.cost >= _LEAST_COST_TO_STORE and n <= most_points_to_store(d)


def _tile_among(X: Matrix, metric: Any, arguments: dict[str, Any]) -> Tile:
    """The distances among the rows of X, computed or stored."""
    n = len(X)
    if callable(metric):
        metric = unless_known(metric)
    if callable(metric) and isinstance(X, np.ndarray):
        require_finite(X, "X")
        condensed = call_condensed(metric, X.astype(np.float64), arguments, allocate((n * (n - 1) // 2,)))
        return PrecomputedTile(as_nonnegative(condensed, "from the metric"), n, n, True)
    if metric == "precomputed" and isinstance(X, np.ndarray):
        D = as_nonnegative(X, "X")
        # Each row is read as it stands, so the matrix need not be symmetric.
        if flaw := flaw_in_square(D, "X", symmetric=False):
            raise ValueError(flaw)
        return PrecomputedTile(D, n, n, False)
    bound = bind_pair(metric, arguments, X, X, zero_rows=True)
    rows = bound.rankable_rows(X, "X")
    tile = exact_tile(bound.formula, rows, rows, X.dtype == np.float32)
    if not _storing_pays(tile, n, rows.d):
        return tile
    D = allocate((n, n))
    store_distances(tile, D, Layout.MIRRORED)
    return PrecomputedTile(D, n, n, False)


def _require_time(n: int, cost: float) -> None:
    require_time(cost * n * n, f"The silhouettes of {n:,} points", "Give silhouette_score a sample_size.")


@documented
def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    n_jobs: int | None = None,
    verbose: bool = False,
    **kwds: Any,
) -> Array:
    """How well each sample sits in its cluster: its silhouette, ``(b - a) / max(a, b)`` (Rousseeuw, 1987).

    Here a is its mean distance to the rest of its cluster, and b is that to the nearest other cluster. The time grows
    as the square of the samples, but beyond 4,000 of them the memory is linear.

    Parameters
    ----------
    {X.or_distances, labels, metric}, default="euclidean"
        It may also be "precomputed".
    {n_jobs, verbose}
    **kwds
        The metric's own arguments.

    Returns
    -------
    silhouettes : ndarray of shape (n_samples,)
        From -1 up to the best, 1. A sample that is alone in its cluster scores 0.

    Examples
    --------
    >>> from fastml.metrics import silhouette_samples
    >>> silhouette_samples([[0], [2], [10]], ["a", "a", "b"]).round(2).tolist()
    [0.8, 0.75, 0.0]
    """
    points = as_any_matrix(X, "X")
    with jobs(n_jobs), progress(verbose, "silhouette"):
        _require_time(len(points), _LEAST_COST)  # before the labels are sorted
        codes = _as_clusters(labels, len(points))[1]
        tile = _tile_among(points, metric, kwds)
        _require_time(len(points), tile.cost)
        own, other = mean_distances(tile, codes.argsort(kind="stable"), np.bincount(codes).cumsum())
    larger = np.maximum(own, other)
    if np.isinf(larger).any():
        raise ValueError(f"The distances from row {np.isinf(larger).argmax()} of X are not all finite.")
    scores = np.divide(other - own, larger, out=np.zeros(len(own)), where=larger > 0)
    return scores.astype(np.float32) if points.dtype == np.float32 else scores


@documented
def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **kwds: Any,
) -> float:
    """The mean of `silhouette_samples`: how compact the clusters are, and how far apart.

    Parameters
    ----------
    {X.or_distances, labels, metric}, default="euclidean"
        It may also be "precomputed".
    sample_size : int, default=None
        Score a random sample of so many rows, and not all of them.
    {random_state}
    **kwds
        The metric's own arguments, and `n_jobs` or `verbose` for `silhouette_samples`.

    Returns
    -------
    score : float
        From -1 up to the best, 1.

    Examples
    --------
    >>> from fastml.metrics import silhouette_score
    >>> round(silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.798
    """
    if sample_size is not None:
        points: Any = as_any_matrix(X, "X")
        chosen = as_random_state(random_state).permutation(len(points))[: as_integer(sample_size, "sample_size", 1)]
        square = metric == "precomputed" and isinstance(points, np.ndarray) and points.shape[0] == points.shape[1]
        X = points[np.ix_(chosen, chosen)] if square else points[chosen]
        labels = as_labels(labels, len(points), "labels")[chosen]
    return float(silhouette_samples(X, labels, metric=metric, **kwds).mean(dtype=np.float64))


class _Spread(NamedTuple):
    """The clusters in coordinates shifted and scaled to be safe to square."""

    unit: float
    means: Array  # (k, d)
    masses: Array  # (k,)
    squares: Array  # (n,): from each point to its cluster's mean
    within: Array  # (k,): the weighted sums of those
    between: float  # the same from the clusters' means to the mean of all


def _spread(X: Array, codes: Array, k: int, weights: Array | None = None) -> _Spread:
    points, unit = near_origin(EUCLIDEAN.finite_rows(X, "X"))
    means, masses = ClusterSums(points, k, weights).fill(codes.astype(np.int32))
    squares = paired_distances(PointTile(SQUARED_EUCLIDEAN.formula, points, Rows(means)), codes)
    within = np.bincount(codes, squares if weights is None else squares * weights, k)
    grand_mean = np.average(means, axis=0, weights=masses)
    between = masses @ np.square(means - grand_mean).sum(axis=1)
    return _Spread(unit, means, masses, squares, within, float(between))


class ClusterVariance(NamedTuple):
    """The sums of squared distances that `cluster_variance` returns.

    Attributes
    ----------
    labels : ndarray of shape (n_clusters,)
        The distinct labels, sorted.
    within : ndarray of shape (n_clusters,)
        For each label, the sum from its samples to their mean.
    badness : float
        The total of `within`, which is what k-means lowers.
    between : float
        The sum from each sample's cluster mean to the mean of all. With `badness`, it makes up the whole sum of
        squares.

    Examples
    --------
    >>> from fastml.metrics import cluster_variance
    >>> sums = cluster_variance([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> sums.badness, sums.between
    (4.0, 100.0)
    """

    labels: Array
    within: Array
    badness: float
    between: float


@documented
def cluster_variance(X: ArrayLike, labels: ArrayLike, *, sample_weight: ArrayLike | None = None) -> ClusterVariance:
    """Split the points' sum of squares into the part within each cluster and the part between clusters.

    Parameters
    ----------
    {X}
    labels : array-like of shape (n_samples,)
        Each sample's cluster.
    {sample_weight}

    Returns
    -------
    sums : ClusterVariance

    Examples
    --------
    >>> from fastml.metrics import cluster_variance
    >>> cluster_variance([[0], [2], [10], [14]], ["a", "a", "b", "b"]).within.tolist()
    [2.0, 8.0]
    """
    points = as_matrix(X, "X")
    names, codes = _as_clusters(labels, len(points), proper=False)
    spread = _spread(points, codes, len(names), as_sample_weight(sample_weight, len(points)))
    with np.errstate(over="ignore"):
        within = spread.within * spread.unit * spread.unit
    return ClusterVariance(names, within, float(within.sum()), spread.between * spread.unit * spread.unit)


@documented
def calinski_harabasz_score(X: ArrayLike, labels: ArrayLike) -> float:
    """The variance between the clusters over that within them.

    Parameters
    ----------
    {X, labels}

    Returns
    -------
    score : float
        Higher is better. It is 1 if there is no variance within the clusters.

    Examples
    --------
    >>> from fastml.metrics import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    points = as_matrix(X, "X")
    names, codes = _as_clusters(labels, len(points))
    n, k = len(points), len(names)
    spread = _spread(points, codes, k)
    within = float(spread.within.sum())
    return spread.between * (n - k) / (within * (k - 1)) if within else 1.0


@documented
def davies_bouldin_score(X: ArrayLike, labels: ArrayLike) -> float:
    """How much each cluster overlaps its worst neighbour, on average.

    The overlap of two clusters is the sum of their radii over the distance between their means. A radius is the mean
    distance to the cluster's mean. Clusters with the same mean are not compared.

    Parameters
    ----------
    {X, labels}

    Returns
    -------
    score : float
        Lower is better, down to 0.

    Examples
    --------
    >>> from fastml.metrics import davies_bouldin_score
    >>> round(davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.2
    """
    points = as_matrix(X, "X")
    names, codes = _as_clusters(labels, len(points))
    spread = _spread(points, codes, len(names))
    radii = np.bincount(codes, np.sqrt(spread.squares)) / spread.masses

    def worst_ratios(gaps: Array, top: int) -> Array:
        sums_of_radii = radii[top : top + len(gaps), None] + radii
        return (sums_of_radii / np.where(gaps > 0, gaps, np.inf)).max(axis=1)

    blocks = pairwise_distances_chunked(spread.means, reduce_func=worst_ratios, working_memory=16)
    return float(np.concatenate(list(blocks)).mean())
