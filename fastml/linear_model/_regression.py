"""Ordinary least squares and ridge regression."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, assert_never

import numpy as np

from fastml._core.data.names import names_of_features
from fastml._core.data.resolution import SINGLE
from fastml._core.data.sparse import Csr, as_any_matrix, dense
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import (
    Array,
    as_array,
    as_flag,
    as_integer,
    as_real,
    as_weights,
    fitted_array,
    require_choice,
)
from fastml._core.estimator import as_sample_weight, public
from fastml._core.linalg.samples import Samples, float_type
from fastml._core.linalg.scatter import measure_regression
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.storage import Upgrades
from fastml.linear_model._base import LinearModel, anchor_of, intercepts_of, read_samples
from fastml.linear_model._direct import Fit, solve_tall, solve_wide
from fastml.linear_model._glossary import documented
from fastml.linear_model._iterative import solve_briefly, solve_iteratively
from fastml.linear_model._nonnegative import solve_nonnegative
from fastml.linear_model._plan import LeastSquaresPlan, plan_least_squares
from fastml.linear_model._summary import Summary, gather_evidence, summarise

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class LeastSquares(LinearModel):
    """A model that minimises the weighted sum of squared errors plus alpha |coef|²."""

    fit_intercept: bool
    positive: bool
    tol: float
    verbose: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _is_centred(self) -> bool:
        """Whether there is an intercept, once the parameters have been checked."""
        as_flag(self.positive, "positive")
        as_real(self.tol, "tol", 0)
        return as_flag(self.fit_intercept, "fit_intercept")

    def _samples(self, X: Any, y: Any, sample_weight: Any) -> tuple[Samples, type, bool]:
        """The samples, the type of the coefficients, and whether y is a vector."""
        centred = self._is_centred()
        points = as_any_matrix(X, "X")
        n, d = points.shape
        targets = as_targets(y, n)
        weights = as_sample_weight(sample_weight, n)
        count = targets.size // n
        require_memory(8.0 * d * (14 + 3 * count), f"A fit to {d:,} features", "Drop the empty columns.")
        return read_samples(X, points, targets, weights, centred), float_type(points), targets.ndim == 1

    def _solve(self, samples: Samples, alpha: float, max_iter: int | None = None) -> tuple[Fit, dict[str, Any] | None]:
        """The fit by the method that suits the shape, and the evidence for a summary if there is any."""
        with progress(self.verbose, type(self).__name__):
            if self.positive:
                fit = solve_nonnegative(samples, alpha, lambda part: self._solve_freely(part, alpha, max_iter)[0])
                return fit, None
            if brief := solve_briefly(samples, alpha):
                return brief, None
            return self._solve_freely(samples, alpha, max_iter)

    def _solve_freely(self, samples: Samples, alpha: float, max_iter: int | None) -> tuple[Fit, dict[str, Any] | None]:
        n, d = samples.X.shape
        plan = plan_least_squares(n, d, isinstance(samples.X, Csr))
        alpha /= samples.weight_unit
        least_unit = math.sqrt(alpha)
        match plan:
            case LeastSquaresPlan.PRIMAL:
                scatter, targets = measure_regression(samples, least_unit)
                fit, factor, residual = solve_tall(scatter, targets, alpha)
                return fit, None if alpha else gather_evidence(scatter, targets, factor, residual)
            case LeastSquaresPlan.DUAL:
                samples = samples._replace(X=dense(samples.X)).in_safe_units(alike=True, least=least_unit)
                return solve_wide(samples, alpha), None
            case LeastSquaresPlan.CONJUGATE_GRADIENTS:
                samples = samples.in_safe_units(alike=True, least=least_unit)
                return solve_iteratively(samples, alpha, 1e-4 * self.tol, max_iter), None
        assert_never(plan)


def in_user_units(fit: Fit) -> tuple[Array, Array]:
    """The coefficients, a row to a target, and the intercepts from the samples' base."""
    coef, intercept, units, d = fit.coef, fit.intercept, fit.samples.units, len(fit.coef)
    if np.all(fit.samples.precision == SINGLE):  # they will be float32, and the intercept makes up for their rounding
        fractions, exponents = np.frexp(coef)
        coef = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
        intercept = intercept + fit.mean @ (fit.coef - coef)
    return coef.T if (units == 1).all() else coef.T * (units[d:, None] / units[:d]), intercept * units[d:]


def model_state(samples: Samples, coef: Array, level: Array, dtype: type, vector: bool) -> dict[str, Any]:
    """The state that `predict` reads."""
    intercept: Array = intercepts_of(samples.base, coef, level).astype(dtype)
    return {
        "coef_": (coef[0] if vector else coef).astype(dtype, order="C"),
        "intercept_": (intercept[0] if vector else intercept) if samples.centred else 0.0,
        "_anchor_": anchor_of(samples, coef, level, intercept),
    }


def _singular_values(root: Array) -> Array:
    return root if root.ndim == 1 else np.linalg.svd(root, compute_uv=False)


def _without_rows(state: dict[str, Any]) -> dict[str, Any]:
    """The root of wide data describes its rows, so a stored model keeps only its singular values."""
    if state.get("_root_") is None or state["_evidence_"] is not None:
        return state
    return state | {"_root_": _singular_values(state["_root_"])}


@public
@documented
class LinearRegression(LeastSquares):
    """Ordinary least squares, for dense or sparse X. Of several equally good fits, the one with the shortest `coef_`.

    Parameters
    ----------
    {fit_intercept, copy_X}
    tol : float, default=1e-6
        It matters only for sparse X of over 1,000 columns, which is iterated until the relative gradient is ``tol /
        10_000``. It never cuts small singular values.
    {n_jobs, positive}
        Of equally good fits, any one may then be given.
    {verbose}

    Attributes
    ----------
    {coef_, intercept_}
    rank_ : int or None
        The number of independent features, or None after an iterated fit.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        The singular values of the centred X. It is absent after an iterated or `positive` fit.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> model = LinearRegression().fit([[0, 1], [1, 0], [2, 2], [3, 1]], [8, 7, 15, 14])
    >>> model.coef_.round(6).tolist(), round(float(model.intercept_), 6)
    ([2.0, 3.0], 5.0)
    >>> model.predict([[10, 10]]).round(6).tolist()
    [55.0]
    """

    rank_: int | None
    _root_: Array | None
    _evidence_: dict[str, Any] | None

    _upgrades: ClassVar[Upgrades] = {1: _without_rows}

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        verbose: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the coefficients, for a vector y or for each column of a matrix.

        Parameters
        ----------
        {X.sparse, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        with jobs(self.n_jobs):
            samples, dtype, vector = self._samples(X, y, sample_weight)
            return self._commit(X, samples.X.shape[1], **self._state(samples, dtype, vector))

    def _state(self, samples: Samples, dtype: type, vector: bool) -> dict[str, Any]:
        fit, evidence = self._solve(samples, 0.0)
        return model_state(samples, *in_user_units(fit), dtype, vector) | {
            "rank_": fit.rank,
            "_root_": None if fit.root is None else fit.root * math.sqrt(samples.weight_unit),
            "_evidence_": evidence,
            "_n_singular_": min(samples.X.shape),
        }

    def __getstate__(self) -> dict[str, Any]:
        return _without_rows(super().__getstate__())

    @property
    def singular_(self) -> Array:
        """The singular values of the centred X, found on demand. Absent after an iterated or `positive` fit."""
        if (root := vars(self).get("_root_")) is None:
            raise AttributeError("singular_ needs positive=False, and dense X or sparse X of up to 1,000 columns.")
        count = vars(self)["_n_singular_"]
        return np.append(_singular_values(root), np.zeros(count))[:count].astype(self.coef_.dtype)

    def summary(self, target: int = 0, *, feature_names: Any = None) -> Summary:
        """Standard errors, t statistics, p-values and R².

        The errors are taken to be independent and normal, with variances inversely proportional to the weights. It
        needs at least as many samples as features, and a fit that was neither iterated nor `positive`.

        Parameters
        ----------
        target : int, default=0
            The column of y to describe.
        {feature_names}

        Returns
        -------
        summary : Summary
            It prints as a table.
        """
        self._require_fitted()
        if "_evidence_" not in vars(self):
            raise ValueError("A summary needs the data behind the coefficients. Call `fit` first.")
        if self._evidence_ is None and self.positive:
            raise ValueError(
                "There is no summary with positive=True: coefficients that are held at 0 or above are not normally "
                "distributed, so standard errors and p-values would mislead."
            )
        if self._evidence_ is None or self.rank_ is None:
            raise ValueError(
                "A summary needs at least as many samples as features, and sparse X can have up to 1,000 features."
            )
        count, d = len(self._evidence_["residual"]), self.n_features_in_
        if as_integer(target, "target", 0) >= count:
            raise ValueError(f"target must be below {count}, the number of columns of y; got {target}.")
        coef = fitted_array(np.atleast_2d(self.coef_), "coef_", count, d)[target]
        names = names_of_features(self.n_features_in_, feature_names, model=self)
        return summarise(self._evidence_, self.rank_, target, names, coef, np.full(count, self.intercept_)[target])


@public
@documented
class Ridge(LeastSquares):
    """Least squares plus `alpha` times the squared length of `coef_`, for dense or sparse X.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The strength of the penalty on the sum of the squared errors, or one for each target.
    {fit_intercept, copy_X}
    max_iter : int, default=None
        The most steps in a descent, for sparse X of over 1,000 columns, which is iterated. None sets a limit from its
        size. A badly scaled X can take three descents.
    tol : float, default=1e-4
        That iteration goes on until the relative gradient is ``tol / 10_000``. Other fits ignore both.
    solver : str, default="auto"
        Any of scikit-learn's names, as a hint. The method is picked from the data.
    {positive, random_state.unused, verbose}

    Attributes
    ----------
    {coef_, intercept_}
    n_iter_ : ndarray of shape (n_targets,)
        The number of steps for each target, which is 1 for a direct fit.
    solver_ : {"cholesky", "sparse_cg"}
        Whether the fit was direct or iterated.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import Ridge
    >>> X, y = [[-1], [0], [1]], [2, 5, 8]
    >>> [Ridge(alpha).fit(X, y).coef_.round(6).tolist() for alpha in (0, 1, 4)]
    [[3.0], [2.0], [1.0]]
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the coefficients, for a vector y or for each column of a matrix.

        Parameters
        ----------
        {X.sparse, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        require_choice(self.solver, "solver", _SOLVERS)
        max_iter = None if self.max_iter is None else as_integer(self.max_iter, "max_iter", 1)
        samples, dtype, vector = self._samples(X, y, sample_weight)
        return self._commit(X, samples.X.shape[1], **self._state(samples, dtype, vector, max_iter))

    def _state(
        self,
        samples: Samples,
        dtype: type,
        vector: bool,
        max_iter: int | None = None,
        refit: Callable[[float], Fit | None] | None = None,
    ) -> dict[str, Any]:
        """`refit` may know a cheaper way to fit all the targets under one penalty."""
        d, count = samples.X.shape[1], samples.Y.shape[1]
        given = as_array(self.alpha, "alpha").ravel()
        alphas = as_weights(given.repeat(count) if len(given) == 1 else given, "alpha", count)
        coef, level, steps = np.empty((count, d)), np.empty(count), np.ones(count, np.int32)
        order = alphas.argsort(kind="stable")
        for chosen in np.split(order, np.diff(alphas[order]).nonzero()[0] + 1):  # the targets that share a penalty
            part = samples if len(chosen) == count else samples.with_targets(chosen)
            alpha = float(alphas[chosen[0]])
            fit = (refit(alpha) if refit and part is samples else None) or self._solve(part, alpha, max_iter)[0]
            coef[chosen], level[chosen] = in_user_units(fit)
            steps[chosen] = 1 if fit.steps is None else fit.steps
        state = model_state(samples, coef, level, dtype, vector)
        if count == 1:
            state["coef_"] = state["coef_"].ravel()
        return state | {"n_iter_": steps, "solver_": "cholesky" if fit.steps is None else "sparse_cg"}
