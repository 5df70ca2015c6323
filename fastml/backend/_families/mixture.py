"""Gaussian mixtures."""

from typing import Any

import numpy as np

from fastml import mixture
from fastml.backend._adapter import Adapter, State, Unsupported, fitted_attributes

CLASSES = {"sklearn.mixture.GaussianMixture": "fit fit_predict predict predict_proba score_samples score"}


class GaussianMixture(Adapter):
    ours = mixture.GaussianMixture
    hints = ("verbose_interval",)
    takes_sparse = False
    resumes = True

    def check(self, model: Any, X: Any, y: Any) -> None:
        if model.init_params in ("k-means++", "random_from_data"):
            if model.covariance_type == "tied" and model.precisions_init is None:
                raise Unsupported("a tied start from single rows, which the original measures from the origin")
            if model.max_iter <= 1:
                raise Unsupported("a start from single rows, whose weights the original does not normalise")

    def from_sklearn(self, model: Any, twin: Any) -> State:
        return {"n_features_in_": np.shape(model.means_)[-1]} | super().from_sklearn(model, twin)

    def sources(self, model: Any) -> list[Any] | None:
        """The twin from `fit` is kept for the digits that float32 drops."""
        return [fitted_attributes(model)]
