"""Standardising."""

from typing import Any

import numpy as np

from fastml import preprocessing
from fastml.backend._adapter import Adapter, State, Unsupported

CLASSES = {"sklearn.preprocessing.StandardScaler": "fit"}


class StandardScaler(Adapter):
    ours = preprocessing.StandardScaler

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        super().fit(model, twin, X, y, **arguments)
        if twin.scale_ is None:
            return
        deviation = np.sqrt(twin.var_)
        scaled_here = np.isclose(twin.scale_, deviation, rtol=1e-9, atol=0)
        rounding = (
            np.finfo(np.float64).eps * twin.n_samples_seen_ * abs(twin.mean_)
        )  # the original scales what exceeds it
        if np.where(scaled_here, deviation < 4 * rounding, deviation > rounding / 4).any():
            raise Unsupported("a feature so nearly constant that the original may judge it otherwise")

    def from_sklearn(self, model: Any, twin: Any) -> State:
        zeros = np.zeros(model.n_features_in_)
        mean = zeros if model.mean_ is None else model.mean_
        deviation = zeros if model.var_ is None else np.sqrt(model.var_)
        return super().from_sklearn(model, twin) | {
            "_columns_": np.array([zeros + model.n_samples_seen_, mean, deviation]),
            "_origin_": None,
            "_precision_": 0.0,
            "_count_": 0,
            "_band_": zeros,
        }
