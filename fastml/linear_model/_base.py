"""What the linear models share: reading the samples, and prediction from coefficients and an intercept."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastml._core.data.resolution import column_precisions
from fastml._core.data.scaling import difference
from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.validation import Array, as_array, fitted_array
from fastml._core.docstrings import documented
from fastml._core.estimator import Regressor
from fastml._core.linalg.samples import Samples, affine, float_type


def read_samples(X: Any, points: Matrix, targets: Array, weights: Array | None, centred: bool) -> Samples:
    """The samples of X, which `points` holds as a matrix."""
    samples = (
        Samples.about_integers(points, targets, weights) if centred else Samples.of(points, targets, weights, False)
    )
    return samples._replace(precision=column_precisions(X, points.dtype))


def intercepts_of(base: Array | None, coef: Array, level: Array) -> Array:
    """The intercept of each row of `coef`, from the one that was fitted to samples measured from `base`."""
    d = coef.shape[1]
    return level if base is None else level + (base[d:] - coef @ base[:d])


def anchor_of(samples: Samples, coef: Array, level: Array, intercept: Array) -> dict[str, Array] | None:
    """For integers that float64 would round: a point among them and the prediction there, with the model it is of."""
    d, base = coef.shape[1], samples.base
    if base is None or np.any(samples.precision) or np.abs(base[:d]).max() < 2.0**52:
        return None
    return {"point": base[:d], "value": level + base[d:], "coef": coef.copy(), "intercept": intercept.copy()}


@documented
class LinearModel(Regressor):
    """A model that predicts X coef' + intercept. Setting those two is as good as fitting."""

    coef_: Array
    intercept_: Any

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self) and "intercept_" in vars(self)

    def _like_fitted(self, X: Any, *, sparse: bool = True, half: bool = False) -> Any:
        if "n_features_in_" in vars(self):
            return super()._like_fitted(X, sparse=True)
        self._require_fitted()
        return as_any_matrix(X, "X")

    def predict(self, X: Any) -> Array:
        """The fitted value of each row, with a column for each target if there are several.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        points = self._like_fitted(X)
        coef, d = as_array(self.coef_, "coef_"), points.shape[1]
        rows = fitted_array(coef[None] if coef.ndim == 1 else coef, "coef_", -1, d)
        intercept = np.full(len(rows), self.intercept_, np.float64)
        dtype = float_type(points) if coef.dtype == "f" else np.float64
        anchor = None if isinstance(points, Csr) else vars(self).get("_anchor_")
        if anchor and np.array_equal(anchor["coef"], rows) and np.array_equal(anchor["intercept"], intercept):
            points = difference(points, fitted_array(anchor["point"], "the anchor", d))
            intercept = anchor["value"]
        values = affine(points, np.zeros(d), rows.T, intercept, dtype)
        return values[:, 0] if coef.ndim == 1 else values
