"""What the linear models share: prediction from coefficients and an intercept."""

from typing import Any

import numpy as np

from fastml._core.estimator import Regressor
from fastml._core.samples import affine, float_type
from fastml._core.validation import Array, as_array, fitted_array


class LinearModel(Regressor):
    """A model that predicts X coef' + intercept."""

    coef_: Array
    intercept_: Any

    def predict(self, X: Any) -> Array:
        """The fitted value of each row, with a column for each target if there are several."""
        points, d = self._like_fitted(X, sparse=True), self.n_features_in_
        coef = as_array(self.coef_, "coef_")
        matrix = fitted_array(coef[None] if coef.ndim == 1 else coef, "coef_", -1, d).T
        intercept = np.full(matrix.shape[1], self.intercept_, np.float64)
        values = affine(points, np.zeros(d), matrix, intercept, float_type(points) if coef.dtype == "f" else np.float64)
        return values[:, 0] if coef.ndim == 1 else values
