"""k-means, whole and by mini-batches."""

from typing import Any

import numpy as np

from fastml import cluster
from fastml._core.estimator import as_random_state
from fastml._kernels.base.pool import thread_count
from fastml.backend._adapter import Adapter, State, Unsupported
from fastml.backend._functions import Function, named_arguments, stand_in
from fastml.backend._guards import require_same_precision, require_shared_meaning, require_short_indices
from fastml.backend._versions import release
from fastml.cluster._dataset import Dataset

CLASSES = {
    "sklearn.cluster.KMeans": "fit predict transform score fit_transform",
    "sklearn.cluster.MiniBatchKMeans": "fit predict transform score",
}
FUNCTIONS = {"sklearn.cluster": "kmeans_plusplus"}


def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = named_arguments(original, args, kwargs)
    require_shared_meaning(given)
    require_same_precision(given.get("X"))
    require_short_indices(given.get("X"))
    return stand_in(cluster.kmeans_plusplus, original, args, kwargs)


class KMeans(Adapter):
    ours: Any = cluster.KMeans
    fit_only = ("init", "refine")
    random_starts = 10

    def check(self, model: Any, X: Any, y: Any) -> None:
        idle_starts = not isinstance(model.init, str) and model.n_init not in ("auto", 1)
        too_few = (getattr(model, "init_size", None) or model.n_clusters) < model.n_clusters
        if idle_starts or too_few or model.n_clusters == 1:
            raise Unsupported("settings that the original warns about")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return super().to_sklearn(twin, model) | {
            "_n_threads": thread_count(),
            "_n_features_out": len(twin.cluster_centers_),
            "_n_init": twin._count_starts(self.random_starts),
        }

    def from_sklearn(self, model: Any, twin: Any) -> State:
        n_features = np.shape(model.cluster_centers_)[-1]  # for a model whose centres were set by hand
        return {"n_features_in_": n_features} | super().from_sklearn(model, twin) | {"_metric": "euclidean"}


class _UniformBatches(cluster.MiniBatchKMeans):
    """Rows are drawn alike and weighted afterwards, as scikit-learn does before 1.9."""

    def _batch(self, data: Dataset, size: int, random: np.random.RandomState) -> Dataset:
        return data.take(random.randint(0, data.n, size))


class MiniBatchKMeans(KMeans):
    ours = cluster.MiniBatchKMeans
    random_starts = 3

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        if release("sklearn") < (1, 9):
            twin.__class__ = _UniformBatches
        super().fit(model, twin, X, y, **arguments)
        twin._n_rows = np.shape(X)[0]

    def to_sklearn(self, twin: Any, model: Any) -> State:
        _, batch, start = twin._sizes(getattr(twin, "_n_rows", 3 * max(twin.batch_size, twin.n_clusters)))
        return super().to_sklearn(twin, model) | {
            "_counts": twin._masses.astype(twin.cluster_centers_.dtype),
            "_n_since_last_reassign": twin._unchecked,
            "_batch_size": batch,
            "_init_size": start,
        }

    def from_sklearn(self, model: Any, twin: Any) -> State:
        stream = {
            "_masses": np.array(getattr(model, "_counts", np.zeros(len(model.cluster_centers_))), np.float64),
            "_unchecked": getattr(model, "_n_since_last_reassign", 0),
            "_random_state": getattr(model, "_random_state", None) or as_random_state(model.random_state),
        }
        return super().from_sklearn(model, twin) | stream
