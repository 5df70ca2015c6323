"""Agglomerative clustering."""

from typing import Any, ClassVar

import numpy as np

from fastml import cluster
from fastml.backend._adapter import OMIT, Adapter, State, Unsupported, one_of
from fastml.cluster._agglomerative import agglomerative_labels, stops_early

CLASSES = {"sklearn.cluster.AgglomerativeClustering": "fit"}

_ALONG_EDGES = ("euclidean", "l2", "manhattan", "cityblock", "l1", "cosine", "precomputed")  # the original's metrics


class AgglomerativeClustering(Adapter):
    ours = cluster.AgglomerativeClustering
    only: ClassVar = {"memory": one_of(None)}
    fit_only = ("memory",)

    def check(self, model: Any, X: Any, y: Any) -> None:
        if model.linkage == "ward" and model.metric not in ("euclidean", "l2"):
            raise Unsupported("ward on precomputed distances")
        if model.distance_threshold is not None and not model.compute_full_tree:
            raise Unsupported("compute_full_tree=False")
        if model.connectivity is not None and model.metric not in _ALONG_EDGES:
            raise Unsupported(f"metric={model.metric!r} with a connectivity")
        if isinstance(model.connectivity, np.matrix):
            raise Unsupported("a connectivity of type matrix")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """Along a graph the original may leave out the last merges, and counts every height that meets a threshold."""
        state = super().to_sklearn(twin, model) | {"linkage_matrix_": OMIT}
        if stops_early(model, twin.n_leaves_) and model.linkage != "single":
            made = twin.n_leaves_ - twin.n_clusters_
            state |= {"children_": twin.children_[:made], "distances_": twin.distances_[:made]}
        if model.distance_threshold is None:
            return state if model.compute_distances else state | {"distances_": OMIT}
        count = 1 + int(np.count_nonzero(twin.distances_ >= model.distance_threshold))
        if count != twin.n_clusters_:
            state |= {"n_clusters_": count, "labels_": agglomerative_labels(twin.linkage_matrix_, count)}
        return state

    def from_sklearn(self, model: Any, twin: Any) -> State:
        """The original keeps the heights only on request, and without them there is no linkage matrix."""
        state = super().from_sklearn(model, twin)
        if "distances_" in state and len(model.children_) == model.n_leaves_ - 1:
            sizes = [1] * model.n_leaves_
            for left, right in model.children_.tolist():
                sizes.append(sizes[left] + sizes[right])
            pairs = np.sort(model.children_, axis=1)
            state["linkage_matrix_"] = np.column_stack([pairs, model.distances_, sizes[model.n_leaves_ :]])
        return state
