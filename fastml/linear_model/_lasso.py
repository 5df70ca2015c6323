"""Least squares with an L1 penalty, which sets coefficients to zero, or with a mix of L1 and L2."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastml._core.data.sparse import as_any_matrix
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_array, as_flag, as_real, fitted_array, require_finite
from fastml._core.estimator import as_sample_weight, public
from fastml._core.linalg.samples import float_type
from fastml.linear_model._base import LinearModel, anchor_of, intercepts_of, read_samples
from fastml.linear_model._glossary import documented
from fastml.linear_model._path import enet_path, lasso_path
from fastml.linear_model._penalised import Options, Path, PenalisedProblem, read_l1_ratio, read_options, warn_unless


class PenalisedModel(LinearModel):
    """What the lasso and the elastic net share with the estimators that choose their alpha."""

    fit_intercept: bool
    positive: bool
    tol: float
    max_iter: int
    selection: str
    precompute: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _options(self) -> Options:
        as_flag(self.fit_intercept, "fit_intercept")
        return read_options(self.positive, self.tol, self.max_iter, self.selection, self.precompute)

    @staticmethod
    def _state(problem: PenalisedProblem, fits: list[Path], dtype: type, vector: bool) -> dict[str, Any]:
        """The fitted attributes, from a path of one alpha for each target."""
        samples, (x_mean, y_mean) = problem.design.samples, problem.means()
        coef = np.concatenate([fit.coefs for fit in fits])
        level = y_mean - np.einsum("ij,j->i", coef, x_mean)
        intercept: Array = intercepts_of(samples.base, coef, level).astype(dtype)
        gaps: Array = np.concatenate([fit.gaps for fit in fits]).astype(dtype)
        n_iters = [fit.n_iters[0] for fit in fits]
        only = 0 if len(fits) == 1 else slice(None)
        return {
            "coef_": coef[only].astype(dtype),
            "intercept_": (intercept[0] if vector else intercept) if samples.centred else 0.0,
            "dual_gap_": gaps[only],
            "n_iter_": n_iters[only],
            "_anchor_": anchor_of(samples, coef, level, intercept),
        }


@public
@documented
class ElasticNet(PenalisedModel):
    """Least squares with L1 and L2 penalties, for dense or sparse X.

    It minimises half the mean squared error plus ``alpha * (l1_ratio * sum(abs(w)) + (1 - l1_ratio) * sum(w**2) / 2)``.

    Parameters
    ----------
    {alpha.lasso, l1_ratio, fit_intercept, precompute}, default=False
    {max_iter.lasso, copy_X, tol.lasso, warm_start, positive, random_state.unused, selection}

    Attributes
    ----------
    {coef_, sparse_coef_, intercept_, dual_gap_, n_iter_.lasso, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import ElasticNet
    >>> model = ElasticNet(alpha=1.0).fit([[-1, 1], [1, 1], [-1, 0], [1, 0]], [0, 7, 0, 7])
    >>> model.coef_.round(3).tolist(), float(model.intercept_)
    ([2.0, 0.0], 3.5)
    """

    alpha: float
    l1_ratio: float
    warm_start: bool
    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Find the coefficients. Each column of a matrix y is fitted on its own.

        Parameters
        ----------
        {X.sparse, y.targets, sample_weight, check_input}

        Returns
        -------
        {self}
        """
        options, l1_ratio = self._options(), read_l1_ratio(self.l1_ratio)
        alphas = np.array([as_real(self.alpha, "alpha", 0)])
        require_finite(alphas, "alpha")
        points = as_any_matrix(X, "X")
        n, d = points.shape
        targets = as_targets(y, n)
        count = targets.size // n
        starts = self._starts(count, d)
        samples = read_samples(X, points, targets, as_sample_weight(sample_weight, n), self.fit_intercept)
        problem = PenalisedProblem(samples, options, count)
        fits = [problem.path(alphas, l1_ratio, target, start) for target, start in enumerate(starts)]
        warn_unless(all(fit.converged for fit in fits), options)
        return self._commit(X, d, **self._state(problem, fits, float_type(points), targets.ndim == 1))

    def _starts(self, count: int, d: int) -> list[Array | None]:
        if not as_flag(self.warm_start, "warm_start") or "coef_" not in vars(self):
            return [None] * count
        coef = fitted_array(np.atleast_2d(as_array(self.coef_, "coef_")), "With warm_start, coef_", count, d)
        require_finite(coef, "coef_")
        return list(coef)

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a SciPy sparse matrix."""
        from scipy.sparse import csr_matrix

        return csr_matrix(np.atleast_2d(self.coef_))


@public
@documented
class Lasso(ElasticNet):
    """Least squares with an L1 penalty, which sets the coefficients of weak features to zero. X can be sparse.

    It minimises half the mean squared error plus ``alpha * sum(abs(w))``.

    Parameters
    ----------
    {alpha.lasso, fit_intercept, precompute}, default=False
    {copy_X, max_iter.lasso, tol.lasso, warm_start, positive, random_state.unused, selection}

    Attributes
    ----------
    {coef_, sparse_coef_, intercept_, dual_gap_, n_iter_.lasso, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import Lasso
    >>> model = Lasso(alpha=0.5).fit([[-1, 1], [1, 1], [-1, 0], [1, 0]], [0, 7, 0, 7])
    >>> model.coef_.round(3).tolist(), float(model.intercept_)
    ([3.0, 0.0], 3.5)
    """

    l1_ratio = 1.0
    path = staticmethod(lasso_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep_parameters(locals())
