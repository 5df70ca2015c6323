"""Agglomerative clustering."""

from typing import Any, ClassVar

import numpy as np

from fastml import cluster
from fastml.backend._adapter import OMIT, Adapter, State, Unsupported, one_of

CLASSES = {"sklearn.cluster.AgglomerativeClustering": "fit"}


class AgglomerativeClustering(Adapter):
    ours = cluster.AgglomerativeClustering
    only: ClassVar = {"memory": one_of(None)}
    fit_only = ("memory",)

    def check(self, model: Any, X: Any, y: Any) -> None:
        if model.linkage == "ward" and model.metric not in ("euclidean", "l2"):
            raise Unsupported("ward on precomputed distances")
        if model.distance_threshold is not None and not model.compute_full_tree:
            raise Unsupported("compute_full_tree=False")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        unwanted = {} if model.compute_distances or model.distance_threshold is not None else {"distances_": OMIT}
        return super().to_sklearn(twin, model) | {"linkage_matrix_": OMIT} | unwanted

    def from_sklearn(self, model: Any, twin: Any) -> State:
        """The original keeps the heights only on request, and without them there is no linkage matrix."""
        state = super().from_sklearn(model, twin)
        if "distances_" in state:
            sizes = [1] * model.n_leaves_
            for left, right in model.children_.tolist():
                sizes.append(sizes[left] + sizes[right])
            pairs = np.sort(model.children_, axis=1)
            state["linkage_matrix_"] = np.column_stack([pairs, model.distances_, sizes[model.n_leaves_ :]])
        return state
