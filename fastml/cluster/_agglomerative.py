"""Hierarchical clustering as an estimator."""

from __future__ import annotations

import heapq
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import lent
from fastml._core.data.validation import Array, as_integer, as_matrix, as_real, require_choice, require_finite
from fastml._core.docstrings import documented
from fastml._core.estimator import Clusterer, public
from fastml._core.geometry.linkage_methods import METHODS
from fastml._core.geometry.matrices import looks_like_distances
from fastml._core.runtime.progress import progress
from fastml._kernels.hierarchy.dendrogram import Dendrogram
from fastml.cluster._connectivity import ALONG_A_GRAPH, linkage_along
from fastml.hierarchy import ClusterWarning, linkage


def stops_early(model: Any, n: int) -> bool:
    """Whether scikit-learn would leave out the merges above the cut, which changes how it numbers the clusters."""
    if model.connectivity is None or model.n_clusters is None:
        return False
    if model.compute_full_tree == "auto":
        return bool(model.n_clusters >= max(100, 0.02 * n))
    return not model.compute_full_tree


def agglomerative_labels(Z: Array, n_clusters: int, by_node: bool = False) -> Array:
    """Undo the last `n_clusters - 1` rows of `Z`, and number the clusters as scikit-learn does.

    Its numbers are the clusters' places in a binary heap that has the latest merge on top, or `by_node` their order.
    """
    tree = Dendrogram(Z)
    n = tree.n
    heap = [-(2 * n - 2)]  # the root; nodes are negated, as heapq keeps the least on top
    for left, right in (-Z[n - n_clusters :, :2][::-1]).astype(np.int64).tolist():
        heapq.heappush(heap, left)
        heapq.heappushpop(heap, right)  # what leaves the heap is their parent
    # The clusters are runs of the leaf order.
    tops = -np.array(heap, np.int64)
    if by_node:
        tops.sort()
    starts = tree.starts()
    from_left = np.argsort(starts[tops])
    return np.repeat(from_left, tree.sizes(tops[from_left]))[starts[:n]]


@public
@documented
class AgglomerativeClustering(Clusterer):
    """Hierarchical clustering: merge the two nearest clusters until one is left, and then cut that tree.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters to leave. It must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        The name of a metric in `fastml.distance`, "precomputed", or a function. The function takes X and returns the
        matrix of its distances, or with a `connectivity` takes two rows. Ward, centroid and median linkage need
        Euclidean distances.
    memory : object, default=None
        Not used: no tree is cached.
    connectivity : array-like, sparse matrix or callable, default=None
        A graph, so that only clusters which an edge joins can merge: a matrix of shape (n_samples, n_samples) whose
        nonzero entries are the edges, or a function that makes one from X.
    compute_full_tree : bool or "auto", default="auto"
        It changes no cluster, as the whole tree is always built. It only numbers them as scikit-learn would.
    linkage : str, default="ward"
        The distance between clusters: any method of `fastml.hierarchy.linkage`. With a `connectivity` it must be
        "ward", "complete", "average" or "single".
    distance_threshold : float, default=None
        Merging stops at the first pair of clusters that are at least this far apart.
    compute_distances : bool, default=False
        It changes nothing, as `distances_` is always set.
    {verbose}

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each sample's cluster.
    n_clusters_ : int
        The number of clusters.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The tree, in the form that `fastml.hierarchy.dendrogram` draws.
    children_ : ndarray of shape (n_samples - 1, 2)
        The two nodes that each merge joins. Nodes below n_samples are samples, and merge i makes node n_samples + i.
    distances_ : ndarray of shape (n_samples - 1,)
        The distance between those two nodes.
    n_leaves_ : int
        The number of samples.
    n_connected_components_ : int
        The number of pieces that the `connectivity` falls into.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.cluster import AgglomerativeClustering
    >>> series = [[0], [1], [8], [9], [1], [0]]
    >>> AgglomerativeClustering(2).fit_predict(series).tolist()
    [0, 0, 1, 1, 0, 0]
    >>> AgglomerativeClustering(3, connectivity=np.eye(6, k=1)).fit_predict(series).tolist()
    [2, 2, 1, 1, 0, 0]
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Build the tree and cut it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, n_samples)
            The samples, or with ``metric="precomputed"`` the distances among them.
        {y.ignored}

        Returns
        -------
        {self}
        """
        points = as_matrix(X, "X")
        n = len(points)
        if self.connectivity is None:
            require_choice(self.linkage, "linkage", METHODS)
        else:
            require_choice(self.linkage, "With a connectivity, linkage", ALONG_A_GRAPH)
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("Exactly one of n_clusters and distance_threshold must be set, and the other be None.")
        if self.n_clusters is None:
            threshold = as_real(self.distance_threshold, "distance_threshold", 0)
        elif (n_clusters := as_integer(self.n_clusters, "n_clusters", 1)) > n:
            raise ValueError(f"Cannot extract more clusters than samples: n_clusters={n_clusters}, n_samples={n}.")
        if self.metric != "precomputed" and looks_like_distances(points):
            message = "X looks like a matrix of distances, but is read as points. Did you mean metric='precomputed'?"
            warnings.warn(message, ClusterWarning, stacklevel=2)
        require_finite(points, "X")
        n_components = 1
        if self.connectivity is not None:
            graph = self.connectivity(lent(points)) if callable(self.connectivity) else self.connectivity
            with progress(self.verbose, f"{self.linkage} linkage"):
                Z, n_components = linkage_along(points, graph, self.linkage, self.metric)
        elif callable(self.metric):
            Z = linkage(self.metric(points), self.linkage, "precomputed", verbose=self.verbose)
        else:
            Z = linkage(points, self.linkage, self.metric, verbose=self.verbose)
        if self.n_clusters is None:  # merging stops at the first that is too high, even if later ones dip below it
            n_clusters = 1 + int(np.count_nonzero(np.maximum.accumulate(Z[:, 2]) >= threshold))
        return self._commit(
            X,
            points.shape[1],
            labels_=agglomerative_labels(Z, n_clusters, stops_early(self, n)),
            n_clusters_=n_clusters,
            n_leaves_=n,
            n_connected_components_=n_components,
            linkage_matrix_=Z,
            children_=Z[:, :2].astype(np.intp),
            distances_=Z[:, 2].copy(),
        )
