"""Imputing from the nearest rows. The original's `fit` only keeps the table, and stays."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils._set_output import _wrap_data_with_container
from sklearn.utils.validation import FLOAT_DTYPES, check_array

from fastml._core.data.validation import Array
from fastml.backend._adapter import Adapter, State, Unsupported, one_of
from fastml.neighbors._impute import fill_gaps

CLASSES = {"sklearn.impute.KNNImputer": "transform"}

_GREATEST = 1e150  # whose square can still be summed


class _Filler:
    table: Array

    def __init__(self, n_neighbors: int = 5, weights: str = "uniform") -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights


class KNNImputer(Adapter):
    ours = _Filler
    only: ClassVar = {"weights": one_of("distance")}
    hints = ("add_indicator", "keep_empty_features", "missing_values")  # which `answer` sees to
    takes_sparse = False

    def prepare(self, model: Any, X: Any) -> Any:
        return X

    def from_sklearn(self, model: Any, twin: Any) -> State:
        return {"table": np.where(model._mask_fit_X, np.nan, model._fit_X)[:, model._valid_mask]}

    def answer(self, method: str, model: Any, twin: Any, X: Any, **arguments: Any) -> Any:
        marker = model.missing_values
        if not isinstance(marker, (int, float, np.number)):
            raise Unsupported(f"missing_values={marker!r}")
        values = check_array(X, dtype=FLOAT_DTYPES, ensure_all_finite="allow-nan" if np.isnan(marker) else True)
        if values.shape[1] != model.n_features_in_ or not twin.table.size:
            raise Unsupported("other columns than in `fit`, or none with a value")
        gaps = np.isnan(values) if np.isnan(marker) else values == marker
        filled = np.where(gaps, np.nan, values)[:, model._valid_mask]
        if any(np.nanmax(np.abs(side), initial=0).item() > _GREATEST for side in (filled, twin.table)):
            raise Unsupported("values too large to square")
        fill_gaps(filled, twin.table, twin.n_neighbors, twin.weights)
        if model.keep_empty_features:
            whole = np.zeros_like(values)
            whole[:, model._valid_mask] = filled
            filled = whole
        result = model._concatenate_indicator(filled, model._transform_indicator(gaps))
        return _wrap_data_with_container("transform", result, X, model)
