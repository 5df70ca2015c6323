"""Principal components."""

from typing import Any, ClassVar

import numpy as np

from fastml import decomposition
from fastml._core.estimator import as_random_state
from fastml.backend._adapter import Adapter, State, fitted_attributes

CLASSES = {"sklearn.decomposition.PCA": "fit transform fit_transform"}


class PCA(Adapter):
    ours = decomposition.PCA
    only: ClassVar = {"svd_solver": lambda name: name != "arpack", "n_components": lambda count: count != 0}
    fit_only = ("svd_solver",)
    takes_sparse = False

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        """Where the original would pick its randomized solver, draw what it would, for later draws' sake."""
        super().fit(model, twin, X, y, **arguments)
        if _solver(model, twin) == "randomized":
            shape = min(twin.n_samples_, twin.n_features_in_), twin.n_components_ + model.n_oversamples
            as_random_state(model.random_state, briefly=True).normal(size=shape)

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return super().to_sklearn(twin, model) | {"_fit_svd_solver": _solver(model, twin)}

    def from_sklearn(self, model: Any, twin: Any) -> State:
        """The original whitens by the variances, and the twin by the singular values."""
        state = {"n_features_in_": np.shape(model.components_)[-1]} | super().from_sklearn(model, twin)
        if model.whiten:
            state["singular_values_"] = np.sqrt(model.explained_variance_ * (model.n_samples_ - 1))
        return state

    def sources(self, model: Any) -> list[Any]:
        """The twin from `fit` is kept for the digits of a mean of long integers."""
        return [fitted_attributes(model)]


def _solver(model: Any, twin: Any) -> str:
    """The one that the original picks, by its documented rule."""
    n, d, k = twin.n_samples_, twin.n_features_in_, model.n_components or twin.n_components_
    if model.svd_solver != "auto":
        return model.svd_solver
    if d <= 1000 and n >= 10 * d:
        return "covariance_eigh"
    return "randomized" if max(n, d) > 500 and 1 <= k < 0.8 * min(n, d) else "full"
