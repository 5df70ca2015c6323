"""The truncated singular value decomposition."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml import decomposition
from fastml._core.estimator import as_random_state
from fastml.backend._adapter import Adapter, State, Unsupported

CLASSES = {"sklearn.decomposition.TruncatedSVD": "fit transform fit_transform"}


class TruncatedSVD(Adapter):
    ours = decomposition.TruncatedSVD
    note = "the singular vectors are converged, where the original's randomized ones are approximate"

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        """Draw the start that the original would, for later draws' sake."""
        super().fit(model, twin, X, y, **arguments)
        size = min(np.shape(X))
        if twin.n_features_in_ < 2 or (model.algorithm == "arpack" and model.n_components >= size):
            raise Unsupported("a shape that the original refuses")
        random = as_random_state(model.random_state, briefly=True)
        if isinstance(model.random_state, Integral):  # nothing else draws from that generator
            return
        if model.algorithm == "arpack":
            random.uniform(size=size)
        else:
            random.normal(size=(size, model.n_components + model.n_oversamples))

    def from_sklearn(self, model: Any, twin: Any) -> State:
        return {"n_features_in_": np.shape(model.components_)[-1]} | super().from_sklearn(model, twin)
