"""Support vector regression."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.scaling import difference
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array
from fastml._core.estimator import Regressor, as_sample_weight, one_output, public
from fastml.svm._glossary import documented
from fastml.svm._kernel import as_finite
from fastml.svm._machine import SupportVectorMachine
from fastml.svm._problems import DualProblems


@public
@documented
class SVR(Regressor, SupportVectorMachine):
    """Support vector regression: errors up to `epsilon` are free, and each unit beyond costs `C`.

    The kernels weigh the features by their units, so standardise a table of mixed units first.

    Parameters
    ----------
    {kernel, degree, gamma, coef0, tol}
        It is in the units of y.
    {C}
    epsilon : float, default=0.1
        The error that costs nothing, in the units of y.
    {shrinking, cache_size, verbose, max_iter}

    Attributes
    ----------
    {support_, support_vectors_}
    n_support_ : ndarray of shape (1,)
        Their number.
    dual_coef_ : ndarray or sparse matrix of shape (1, n_vectors)
        The coefficient of each one's kernel value in a prediction.
    coef_ : ndarray or sparse matrix of shape (1, n_features)
        For the linear kernel only, the features' weights.
    intercept_ : ndarray of shape (1,)
        The constant in a prediction.
    n_iter_ : int
        The number of steps, not counting those of Newton's method.
    {fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.svm import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2], [3], [4]], [1, 3, 50, 7, 9])
    >>> model.predict([[5]]).round(1).tolist()
    [11.0]
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the machine.

        Parameters
        ----------
        {X.kernel, y.target, sample_weight}

        Returns
        -------
        {self}
        """
        points = self._as_points(X)
        targets = one_output(as_targets(y, len(points)))
        weights = as_sample_weight(sample_weight, len(points))
        bounds = self._bounds(np.ones(len(points)) if weights is None else weights)
        kept = bounds.nonzero()[0]
        if not len(kept):
            raise ValueError("C times the weight of a sample is 0 for every sample.")
        targets = targets[kept]
        middle = np.partition(targets, len(kept) // 2)[len(kept) // 2, None]  # the intercept absorbs any shift
        epsilon = as_finite(self.epsilon, "epsilon", 0)
        problems = DualProblems(kept, np.array([len(kept)]), bounds[kept], difference(targets, middle), epsilon)
        fitted = self._train(points, problems)
        fitted["intercept_"] += middle
        fitted["n_iter_"] = int(fitted["n_iter_"][0])
        return self._commit(X, points.shape[1], **fitted)

    def predict(self, X: ArrayLike) -> Array:
        """The estimate for each sample.

        Parameters
        ----------
        {X.kernel}

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return np.concatenate(list(self._decisions(X, 1)))[:, 0]
