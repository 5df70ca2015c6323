"""The lasso and the elastic net, with the penalty chosen by cross-validation."""

from __future__ import annotations

from numbers import Integral
from typing import Any, Self

import numpy as np

from fastml._core.data.scaling import difference
from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array
from fastml._core.estimator import as_sample_weight, one_output, public
from fastml._core.folds import Fold, make_folds
from fastml._core.linalg.samples import affine, float_type
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.base.pool import side_by_side
from fastml.linear_model._base import read_samples
from fastml.linear_model._glossary import documented
from fastml.linear_model._lasso import PenalisedModel
from fastml.linear_model._path import enet_path, lasso_path
from fastml.linear_model._penalised import PenalisedProblem, read_l1_ratio, warn_unless

_TIE = 1e-13  # errors that differ by a smaller share differ by rounding
_BLOCK_ENTRIES = 1 << 17  # predictions that are held at once
_NANOSECONDS_PER_ENTRY = 0.1  # of X, for each fit: too little for small folds, which hold the GIL, to be shared out


@documented
class CrossValidated(PenalisedModel):
    """Fits a path to each fold, and then all the rows at the penalty whose mean squared error was least."""

    l1_ratio: Any
    alphas: Any
    eps: float
    cv: Any
    verbose: int
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty on the folds, and then fit all the rows with it.

        Parameters
        ----------
        {X.sparse, y.target, sample_weight}
        **params
            Arguments for the splitter in `cv`, such as ``groups``.

        Returns
        -------
        {self}
        """
        options = self._options()
        ratios = [read_l1_ratio(ratio) for ratio in np.ravel(self.l1_ratio).tolist()]
        if not ratios:
            raise ValueError("l1_ratio is empty.")
        if params and not hasattr(self.cv, "split"):
            raise ValueError(f"{min(params)} is for a splitter, and cv={self.cv!r:.40} is not one.")
        points = as_any_matrix(X, "X")
        n, d = points.shape
        targets = one_output(as_targets(y, n))
        weights = as_sample_weight(sample_weight, n)
        folds = make_folds(self.cv, X, targets, **params)
        automatic = isinstance(self.alphas, Integral)
        n_fits = len(ratios) * max(self.alphas if automatic else np.size(self.alphas), 1)

        def validate(fold: Fold) -> tuple[list[Array], bool]:
            train, test = (_rows_of(points, targets, weights, rows) for rows in fold)
            problem = PenalisedProblem(read_samples(X, *train, self.fit_intercept), options, n_fits)
            errors, converged = [], True
            for grid, ratio in zip(grids, ratios, strict=True):
                path = problem.path(grid, ratio)
                errors.append(_mean_squared_errors(problem, path.coefs, *test))
                converged &= path.converged
            return errors, converged

        with jobs(self.n_jobs), progress(self.verbose, type(self).__name__):
            whole = PenalisedProblem(read_samples(X, points, targets, weights, self.fit_intercept), options, 1)
            grids = np.array([whole.alphas(self.alphas, self.eps, ratio) for ratio in ratios])
            n_stored = len(points.data) if isinstance(points, Csr) else points.size
            outcomes = side_by_side(validate, folds, _NANOSECONDS_PER_ENTRY * n_stored * n_fits * len(folds))
            errors = np.stack([errors for errors, _ in outcomes], axis=-1)  # (ratios, alphas, folds)
            means = errors.mean(axis=-1)
            best_ratio, best_alpha = divmod(int((means <= (1 + _TIE) * means.min()).argmax()), grids.shape[1])
            fit = whole.path(grids[best_ratio, best_alpha : best_alpha + 1], ratios[best_ratio])
        warn_unless(fit.converged and all(converged for _, converged in outcomes), options)
        state = self._state(whole, [fit], float_type(points), vector=True)
        if isinstance(self, ElasticNetCV):
            state["l1_ratio_"] = np.float64(ratios[best_ratio])
        return self._commit(
            X,
            d,
            **state,
            alpha_=grids[best_ratio, best_alpha],
            alphas_=grids if automatic and len(ratios) > 1 else grids[0],
            mse_path_=np.squeeze(errors).astype(float_type(points)),
        )


def _rows_of(points: Matrix, targets: Array, weights: Array | None, rows: Array) -> tuple[Matrix, Array, Array | None]:
    if weights is None:
        return points[rows], targets[rows], None
    rows = rows[weights[rows] > 0]
    if not len(rows):
        raise ValueError("Every training row or every test row of a fold has a sample_weight of 0.")
    return points[rows], targets[rows], weights[rows]


def _mean_squared_errors(problem: PenalisedProblem, coefs: Array, X: Matrix, y: Array, weights: Array | None) -> Array:
    """For each row of `coefs`."""
    x_mean, y_mean = problem.means()
    if (base := problem.design.samples.base) is not None:
        X = X if isinstance(X, Csr) else difference(X, base[:-1])
        y = difference(y, base[-1:])
    deviations = y - y_mean
    shares = np.ones(len(y)) if weights is None else weights / weights.max()
    matrix, totals = np.ascontiguousarray(coefs.T), np.zeros(len(coefs))
    height = max(_BLOCK_ENTRIES // len(coefs), len(x_mean))
    for start in range(0, len(y), height):
        rows = slice(start, start + height)
        errors = affine(X[rows], x_mean, matrix, np.zeros(len(coefs)), np.float64)
        errors -= deviations[rows, None]
        totals += np.einsum("i,ij->j", shares[rows], np.square(errors, out=errors))
    return totals / shares.sum()


@public
@documented
class ElasticNetCV(CrossValidated):
    """`ElasticNet`, with `alpha` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The share of the penalty that is L1, or the shares to try.
    {eps, alphas, fit_intercept, precompute}, default="auto"
    {max_iter.lasso, tol.lasso, cv, copy_X, verbose, n_jobs, positive, random_state.unused, selection}

    Attributes
    ----------
    {alpha_}
    l1_ratio_ : float
        The share of L1 that goes with it. Of equally good ones, it is the first.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The alphas that were tried, in falling order; in a row for each ratio, if several each have their own.
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds)
        The mean squared errors on the held-out rows, without any axis of length 1.
    {coef_.one, intercept_.one, dual_gap_.one, n_iter_.one, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import ElasticNetCV
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> model = ElasticNetCV(l1_ratio=[0.5, 1.0]).fit(X, 3 * X[:, 0])
    >>> float(model.l1_ratio_), model.coef_.round(1).tolist()
    (1.0, [3.0, 0.0, 0.0, 0.0])
    """

    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep_parameters(locals())


@public
@documented
class LassoCV(CrossValidated):
    """`Lasso`, with `alpha` chosen by cross-validation.

    Parameters
    ----------
    {eps, alphas, fit_intercept, precompute}, default="auto"
    {max_iter.lasso, tol.lasso, copy_X, cv, verbose, n_jobs, positive, random_state.unused, selection}

    Attributes
    ----------
    {alpha_}
    alphas_ : ndarray of shape (n_alphas,)
        The alphas that were tried, in falling order.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
        The mean squared errors on the held-out rows.
    {coef_.one, intercept_.one, dual_gap_.one, n_iter_.one, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import LassoCV
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> model = LassoCV().fit(X, 3 * X[:, 0])
    >>> model.coef_.round(1).tolist(), model.mse_path_.shape
    ([3.0, 0.0, 0.0, 0.0], (100, 5))
    """

    l1_ratio = 1.0
    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep_parameters(locals())
