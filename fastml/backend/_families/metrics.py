"""scikit-learn's pairwise distances and kernels, and its scores of a clustering."""

from typing import Any

import numpy as np

from fastml import metrics
from fastml._core.data.sparse import is_sparse
from fastml.backend._dispatch import Unsupported
from fastml.backend._functions import Function, named_arguments, stand_in
from fastml.backend._guards import require_same_precision, require_shared_meaning
from fastml.metrics import pairwise

FUNCTIONS = {
    "sklearn.metrics": "silhouette_score silhouette_samples calinski_harabasz_score davies_bouldin_score",
    "sklearn.metrics.pairwise": (
        "pairwise_distances pairwise_distances_argmin pairwise_distances_argmin_min euclidean_distances "
        "manhattan_distances cosine_distances cosine_similarity haversine_distances rbf_kernel laplacian_kernel"
    ),
}

_KEEP_FLOAT32 = ("euclidean", "l2", "cosine", "precomputed")  # the metrics that the original does not widen


def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    name, given = original.__name__, named_arguments(original, args, kwargs)
    require_shared_meaning(given)
    require_same_precision(given.get("X"), given.get("Y"))
    if name.startswith("silhouette") and given.get("metric") == "precomputed":
        args, kwargs = (), given | {"X": _whole_distances(given.get("X"))}
    result = stand_in(getattr(pairwise, name, None) or getattr(metrics, name), original, args, kwargs)
    widened = name in ("manhattan_distances", "haversine_distances", "laplacian_kernel") or (
        name == "pairwise_distances" and given.get("metric", "l2") not in _KEEP_FLOAT32
    )
    return result.astype(np.float64, copy=False) if widened else result


def _whole_distances(X: Any) -> Any:
    """To the original, a distance that is not stored is 0. It allows less rounding on the diagonal than fastml does."""
    if is_sparse(X):
        if 2 * X.nnz < X.shape[0] * X.shape[1]:
            raise Unsupported("precomputed distances that are mostly not stored")
        X = X.toarray()
    matrix = np.asarray(X)
    if matrix.ndim != 2 or matrix.dtype.kind != "f":
        return X
    if (np.abs(matrix.diagonal()) > 100 * np.finfo(matrix.dtype).eps).any():
        raise Unsupported("a diagonal that is not zero")
    return X
