"""t-SNE."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils._set_output import _wrap_data_with_container

from fastml import manifold
from fastml._core.data.sparse import is_sparse
from fastml._core.estimator import as_random_state
from fastml.backend._adapter import Adapter, Unsupported, one_of
from fastml.backend._versions import release

CLASSES = {"sklearn.manifold.TSNE": "fit fit_transform"}

# The original reads some others in one way for its search, and in another for method="exact".
_METRICS = ("precomputed", "l1", "l2", "manhattan", "cityblock", "cosine", "chebyshev", "correlation", "minkowski")


class TSNE(Adapter):
    ours = manifold.TSNE
    only: ClassVar = {"metric": one_of(*_METRICS)}
    fit_only = ("metric",)
    note = "a seeded map is another of the same quality"

    def check(self, model: Any, X: Any, y: Any) -> None:
        if is_sparse(X) and isinstance(model.init, str) and model.init == "pca" and release("sklearn") < (1, 8):
            raise Unsupported("a PCA start for sparse input, which the original refuses")
        if model.method == "exact" and model.metric == "precomputed" and is_sparse(X):
            raise Unsupported('a sparse graph with method="exact"')

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        super().fit(model, twin, X, y, **arguments)
        if not isinstance(model.init, str):  # the original keeps the type of a given start
            twin.embedding_ = twin.embedding_.astype(np.result_type(model.init, np.float32))
        elif model.init == "pca":
            _draw_as_pca_would(model, len(twin.embedding_), twin.n_features_in_, is_sparse(X))

    def answer(self, method: str, model: Any, twin: Any, X: Any, **arguments: Any) -> Any:
        return _wrap_data_with_container("transform", twin.embedding_, X, twin)


def _draw_as_pca_would(model: Any, n: int, d: int, sparse: bool) -> None:
    """Use up the numbers that the original's start takes, for later draws' sake."""
    k, most = model.n_components, min(n, d)
    if k > most - sparse:
        raise Unsupported("too few features for a PCA start")
    random = as_random_state(model.random_state, briefly=True)
    if sparse:
        random.uniform(size=most)
    elif release("sklearn") < (1, 8) or (not (d <= 1000 and n >= 10 * d) and max(n, d) > 500 and k < 0.8 * most):
        random.normal(size=(most, k + 10))
