"""Linear regression by gradient descent."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_flag, as_integer, as_matrix, as_real, require_choice
from fastml._core.estimator import (
    ConvergenceWarning,
    as_random_state,
    as_sample_weight,
    one_output,
    public,
)
from fastml._core.linalg.samples import Samples
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._kernels.linear.gradient_descent import GradientDescent
from fastml.linear_model._base import LinearModel, anchor_of, intercepts_of, read_samples
from fastml.linear_model._cost import Cost
from fastml.linear_model._glossary import documented


@public
@documented
class GradientDescentRegressor(LinearModel):
    """Linear regression by gradient descent on half the mean squared error, which keeps the whole path to look at.

    `LinearRegression` reaches the same fit directly.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A step is this times the gradient. "auto" takes a rate that is safe for the cost's steepest curvature, and
        halves it after an epoch of mini-batches that raises the cost. A rate that diverges raises a ValueError.
    batch_size : int, default=None
        The number of rows behind each step. None takes them all.
    max_iter : int, default=10000
        The most epochs. Running out of them gives a warning, unless `tol` is 0.
    tol : float, default=1e-6
        Descent ends when the gradient along every standardised feature is at most `tol` standard deviations of y.
    scale : bool, default=True
        Whether to descend on standardised features, from the flat fit through the mean of y. If false, it is on the
        features as given, from zero. Either way, the results are in the units of X and y.
    {fit_intercept}
    shuffle : bool, default=True
        Whether mini-batches are drawn in a new order in each epoch.
    {random_state, verbose}

    Attributes
    ----------
    {coef_.one, intercept_.one}
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The cost at the start and after each epoch.
    coef_path_ : ndarray of shape (n_iter_ + 1, n_features)
        The coefficients at the same times.
    intercept_path_ : ndarray of shape (n_iter_ + 1,)
        The intercept at the same times.
    learning_rate_ : float
        The rate that descent began with.
    n_iter_ : int
        The number of epochs.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import GradientDescentRegressor
    >>> model = GradientDescentRegressor(0.5).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.coef_path_[:4, 0].round(3).tolist(), model.coef_.round(3).tolist()
    ([0.0, 1.0, 1.5, 1.75], [2.0])
    """

    loss_curve_: Array
    coef_path_: Array
    intercept_path_: Array

    def __init__(
        self,
        learning_rate: float | str = "auto",
        *,
        batch_size: int | None = None,
        max_iter: int = 10_000,
        tol: float = 1e-6,
        scale: bool = True,
        fit_intercept: bool = True,
        shuffle: bool = True,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Descend from the start, whatever was fitted before.

        Parameters
        ----------
        {X, y.target, sample_weight}

        Returns
        -------
        {self}
        """
        max_iter, tol = as_integer(self.max_iter, "max_iter", 1), as_real(self.tol, "tol", 0)
        batch_size = 0 if self.batch_size is None else as_integer(self.batch_size, "batch_size", 1)
        points = as_matrix(X, "X")
        weights = as_sample_weight(sample_weight, len(points))
        targets, centred = one_output(as_targets(y, len(points))), as_flag(self.fit_intercept, "fit_intercept")
        samples = read_samples(X, points, targets, weights, centred)
        if not (scale := as_flag(self.scale, "scale")) and samples.base is not None:  # descent is on X as given
            samples = Samples.of(points, targets, weights)
        cost = Cost(samples, scale)
        if 0 < batch_size < len(samples.Y):
            rows = cost.rows()
            seed = int(as_random_state(self.random_state).randint(2**31)) if as_flag(self.shuffle, "shuffle") else None
            descent = GradientDescent(cost.table, rows, batch_size, seed)
            # A batch's curvature exceeds the whole's by about its longest row's share.
            noise = float(np.einsum("ij,ij->i", rows[:, :-1], rows[:, :-1]).max()) / batch_size
        else:
            descent, noise = GradientDescent(cost.table), 0.0
        safe_rate = 1 / (cost.curvature + noise or 1)
        rate = self._rate(safe_rate)

        size = cost.table.shape[1] - 1
        require_memory(24.0 * max_iter * (size + 1), f"A path of {max_iter:,} epochs", "Lower max_iter.")
        path, losses = np.empty((max_iter + 1, size)), np.empty(max_iter + 1)
        with progress(self.verbose, type(self).__name__):
            adapt = bool(noise) and self.learning_rate == "auto"
            epochs, converged = descent.descend(rate, adapt, tol * cost.gradient_units, path, losses)
        path, losses = path[: epochs + 1], losses[: epochs + 1]
        if not converged and (not losses[-1] <= 1e3 * losses[0] or (not noise and rate * cost.curvature > 2)):
            raise ValueError(
                f'Gradient descent diverges at learning_rate={rate:g}. Use a rate below {2 * safe_rate:.3g}, or "auto".'
            )
        if tol and not converged:
            advice = "Raise max_iter" + ("." if self.scale else ", or set scale=True.")
            warnings.warn(
                f"Gradient descent had not converged after {epochs:,} epochs. {advice}", ConvergenceWarning, 2
            )
        elif tol and not cost.is_near_least(losses[-1], max(tol, 1e-12)):
            message = "Gradient descent stopped short of the least cost, in a valley too flat for tol."
            warnings.warn(f"{message} Some features are nearly dependent: use LinearRegression.", ConvergenceWarning, 2)
        coefs, levels, losses = cost.in_user_units(path, losses)
        intercepts = intercepts_of(samples.base, coefs, levels)
        return self._commit(
            X,
            points.shape[1],
            coef_=coefs[-1].copy(),
            intercept_=intercepts[-1],
            coef_path_=coefs,
            intercept_path_=intercepts,
            loss_curve_=losses,
            learning_rate_=rate,
            n_iter_=epochs,
            _anchor_=anchor_of(samples, coefs[-1:], levels[-1:], intercepts[-1:]),
        )

    def _rate(self, automatic: float) -> float:
        if isinstance(self.learning_rate, str):
            require_choice(self.learning_rate, "learning_rate, if not a number,", ("auto",))
            return automatic
        if not 0 < (rate := as_real(self.learning_rate, "learning_rate")) < np.inf:
            raise ValueError(f"learning_rate must be positive and finite; got {rate}.")
        return rate
