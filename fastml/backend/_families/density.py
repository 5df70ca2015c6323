"""DBSCAN and HDBSCAN. The original's `dbscan` and `fit_predict` call `fit`, and so are served too."""

from typing import Any, ClassVar

import numpy as np
from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype
from sklearn.neighbors import VALID_METRICS

from fastml import cluster
from fastml._core.data.sparse import is_sparse
from fastml._core.data.validation import Array
from fastml.backend._adapter import Adapter, State, Unsupported, one_of

CLASSES = {"sklearn.cluster.DBSCAN": "fit", "sklearn.cluster.HDBSCAN": "fit"}

# The original gives these one meaning, whichever search it picks.
_METRICS = "chebyshev cityblock correlation cosine euclidean hamming haversine l1 l2 manhattan minkowski sqeuclidean"


class _Density(Adapter):
    only: ClassVar = {"metric": one_of("canberra", "precomputed", *_METRICS.split())}
    fit_only: tuple[str, ...] = ("metric",)

    def check(self, model: Any, X: Any, y: Any) -> None:
        by_tree = model.algorithm in ("kd_tree", "ball_tree")
        if by_tree and (is_sparse(X) or model.metric not in VALID_METRICS[model.algorithm]):
            raise Unsupported(f"algorithm={model.algorithm!r} with this metric or input")


class DBSCAN(_Density):
    ours = cluster.DBSCAN

    def check(self, model: Any, X: Any, y: Any) -> None:
        super().check(model, X, y)
        if model.p is not None and "p" in (model.metric_params or {}):
            raise Unsupported("p given twice, of which the original warns")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        without_cores = {} if len(twin.core_sample_indices_) else {"components_": np.empty((0, twin.n_features_in_))}
        return super().to_sklearn(twin, model) | without_cores


class HDBSCAN(_Density):
    ours = cluster.HDBSCAN
    only: ClassVar = _Density.only | {"alpha": one_of(1)}  # the original's searches each apply it in their own way
    hints = ("copy",)
    fit_only = ("metric", "alpha", "copy")
    note = "equal edges are cut together, and clusters are numbered by their first rows"

    def check(self, model: Any, X: Any, y: Any) -> None:
        super().check(model, X, y)
        if model.metric == "precomputed" and is_sparse(X):
            raise Unsupported("a sparse graph, in which the original does not count a point itself")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """The original's tree has every row. Those that are not finite join it last, at infinity."""
        n, m = len(twin.labels_), len(twin._linkage)
        aside = np.flatnonzero(twin.labels_ < -1)
        tree = np.empty(n - 1, HIERARCHY_dtype)
        left, right = _nodes(twin.labels_)[twin._linkage[:, :2].astype(np.intp)].T
        tree["left_node"] = np.concatenate([left, aside])
        tree["right_node"] = np.concatenate([right, n + np.arange(m - 1, n - 2)])
        tree["value"] = np.concatenate([twin._linkage[:, 2], np.full(len(aside), np.inf)])
        tree["cluster_size"] = np.concatenate([twin._linkage[:, 3], np.arange(m + 2, n + 1)])
        return super().to_sklearn(twin, model) | {"_single_linkage_tree_": tree}

    def from_sklearn(self, model: Any, twin: Any) -> State:
        nodes = _nodes(model.labels_)
        tree = model._single_linkage_tree_[: len(nodes) // 2]
        children = nodes.searchsorted([tree["left_node"], tree["right_node"]])
        Z = np.column_stack([*children, tree["value"], tree["cluster_size"]])
        return super().from_sklearn(model, twin) | {"_linkage": Z}


def _nodes(labels: Array) -> Array:
    """The original's number for each node of fastml's tree, which has only the finite rows."""
    finite = np.flatnonzero(labels >= -1)
    return np.concatenate([finite, len(labels) + np.arange(len(finite) - 1)])
