"""Logistic regression for two or more classes."""

from __future__ import annotations

import math
import warnings
from typing import Any, Self

import numpy as np

from fastml._core.data.names import names_of_features
from fastml._core.data.resolution import column_precisions
from fastml._core.data.validation import Array, as_flag, as_integer, as_real, fitted_array, require_choice
from fastml._core.estimator import ConvergenceWarning, public
from fastml._core.linalg.samples import float_type
from fastml._core.linear_classifier import Labelled, LinearClassifier, linear_state
from fastml._core.runtime.progress import Report, progress
from fastml._core.runtime.threads import jobs
from fastml.linear_model._glossary import documented
from fastml.linear_model._logistic_problem import LogisticProblem, Settings, pose, solve
from fastml.linear_model._logistic_span import over_span
from fastml.linear_model._logistic_summary import (
    MOST_UNKNOWNS,
    SEPARATIONS,
    LogisticSummary,
    examine,
    summarise,
)

_SOLVERS = (
    "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga",
)  # fmt: skip
UNFINISHED = "The logistic regression failed to converge in max_iter={} steps. Raise max_iter."
_FINEST = 1e-15  # the relative change of an objective that float64 can still show


@documented
class LogisticModel(LinearClassifier):
    """A linear classifier whose scores are the logarithms of the classes' odds."""

    penalty: str | None
    dual: bool
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    class_weight: Any
    solver: str
    max_iter: int
    verbose: int
    n_jobs: int | None

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, in the order of `classes_`.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        scores = self._scores(X)
        with np.errstate(over="ignore", under="ignore"):
            if scores.shape[1] == 1:
                odds = _both_signs(scores)
                np.exp(odds, out=odds)
                odds += 1
                return np.reciprocal(odds, out=odds)
            np.exp(_below_highest(scores), out=scores)
            scores /= np.einsum("ij->i", scores)[:, None]
            return scores

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, which stay finite where a probability rounds to 0.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
        """
        scores = self._scores(X)
        with np.errstate(under="ignore"):
            if scores.shape[1] == 1:
                return -np.log1p(np.exp(-np.abs(scores))) - np.maximum(_both_signs(scores), 0)
            return _below_highest(scores) - np.log(np.einsum("ij->i", np.exp(scores)))[:, None]

    def _settings(self, alpha: float, l1_ratio: Any) -> Settings:
        """The checked parameters, in which a named `penalty` overrules the numbers."""
        if self.penalty is not None:
            require_choice(self.penalty, "penalty", ("auto", "l1", "l2", "elasticnet"))
        require_choice(self.solver, "solver", _SOLVERS)
        as_flag(self.dual, "dual")
        if l1_ratio is None and self.penalty == "elasticnet":
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = 0.0 if l1_ratio is None else as_real(l1_ratio, "l1_ratio", 0)
        if ratio > 1:
            raise ValueError(f"l1_ratio must be between 0 and 1; got {l1_ratio}.")
        fit_intercept = as_flag(self.fit_intercept, "fit_intercept")
        scaling = None
        if self.solver == "liblinear" and fit_intercept:
            scaling = as_positive(self.intercept_scaling, "intercept_scaling")
        return Settings(
            alpha=0.0 if self.penalty is None else alpha,
            l1_ratio={"l1": 1.0, "l2": 0.0, None: 0.0}.get(self.penalty, ratio),
            fit_intercept=fit_intercept,
            intercept_scaling=scaling,
            tolerance=max(min(as_real(self.tol, "tol", 0), 0.1) ** 2, _FINEST),
            max_iter=as_integer(self.max_iter, "max_iter", 0),
        )

    def _require_classes(self, classes: Array) -> None:
        if self.solver == "liblinear" and len(classes) > 2:
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification (n_classes >= 3). "
                "Leave `solver` out to fit a multinomial model, or wrap this one in a OneVsRestClassifier."
            )

    def _fit_rows(
        self, X: Any, rows: Labelled, settings: Settings, previous: tuple[Array, Array] | None, report: Report | None
    ) -> dict[str, Any]:
        """The fitted state for rows in memory, which were read from X."""
        precision = column_precisions(X, rows.X.dtype)
        problem = pose(rows, settings, precision)
        if not settings.alpha:
            problem = over_span(problem, precision)
        return self._fit_problem(problem, settings, previous, float_type(rows.X), report) | {"classes_": rows.classes}

    def _fit_problem(
        self,
        problem: LogisticProblem,
        settings: Settings,
        previous: tuple[Array, Array] | None,
        dtype: type,
        report: Report | None,
    ) -> dict[str, Any]:
        """The fitted state but for `classes_`, from `previous` coefficients and intercepts if there are any."""
        found = solve(problem, settings, problem.start_from(*previous) if previous else None, report)
        theta, evidence = (found.theta, None) if settings.alpha else examine(problem, found)
        if not found.converged:
            self._warn(UNFINISHED.format(self.max_iter), 4)
        elif evidence and (separation := evidence["separation"]):
            self._warn(f"{SEPARATIONS[separation]}, so some coefficients have no finite optimum. Add a penalty.", 4)
        state = linear_state(*problem.coefficients(theta), problem.base, dtype)
        return state | {"n_iter_": np.array([found.n_iter], np.int32), "solver_": self.solver, "_evidence_": evidence}

    def _warn(self, message: str, stacklevel: int) -> None:
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def as_positive(value: Any, name: str) -> float:
    if not as_real(value, name) > 0:
        raise ValueError(f"{name} must be positive; got {value}.")
    return float(value)


def _both_signs(scores: Array) -> Array:
    pair = np.empty((len(scores), 2), scores.dtype)
    pair[:, :1] = scores
    np.negative(scores, out=pair[:, 1:])
    return pair


def _below_highest(scores: Array) -> Array:
    """In place, less each row's highest."""
    scores -= np.take_along_axis(scores, scores.argmax(axis=1)[:, None], axis=1)
    return scores


@public
@documented
class LogisticRegression(LogisticModel):
    """Logistic regression, for dense or sparse X on any scale. Three or more classes get a multinomial model.

    It minimises the weighted sum of the rows' log losses plus
    ``alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) * |coef|_2^2 / 2)``.

    Parameters
    ----------
    {penalty}
    alpha : float, default=1.0
        The strength of the penalty, or 0 for none. Set either this or `C`.
    C : float, default=1.0
        The inverse of `alpha`, so that ``np.inf`` is no penalty.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, which sets coefficients to exactly 0.
    {dual, tol.logistic, fit_intercept.logistic, intercept_scaling, class_weight, random_state.unused, solver.logistic}
    {max_iter.logistic, verbose, warm_start, n_jobs}

    Attributes
    ----------
    {classes_, coef_.logistic, intercept_.logistic}
    n_iter_ : ndarray of shape (1,)
        The number of Newton steps over all the rows.
    {solver_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import LogisticRegression
    >>> hours, passed = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> model = LogisticRegression().fit(hours, passed)
    >>> model.predict([[2], [5]]).tolist()
    ['no', 'yes']
    >>> model.predict_proba([[3.5]]).round(3).tolist()
    [[0.5, 0.5]]
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the coefficients. A sample's weight counts as that many copies of it.

        Parameters
        ----------
        {X.sparse, y.labels, sample_weight}

        Returns
        -------
        {self}
        """
        settings = self._settings(self._alpha(), self.l1_ratio)
        with jobs(self.n_jobs), progress(self.verbose, type(self).__name__, nested=False) as report:
            rows = Labelled.read(X, y, sample_weight).present().weighted(self.class_weight)
            self._require_classes(rows.classes)
            d = rows.X.shape[1]
            state = self._fit_rows(X, rows, settings, self._previous(len(rows.classes), d), report)
        return self._commit(X, d, **state)

    def summary(self, label: Any = None, *, feature_names: Any = None) -> LogisticSummary:
        """Standard errors, z statistics and p-values of a fit with no penalty (``alpha=0``).

        The samples are taken to be independent, and their weights to be counts.

        Parameters
        ----------
        label : object, default=None
            The class whose log odds against the first of `classes_` are described. None is the second class.
        {feature_names}

        Returns
        -------
        summary : LogisticSummary
            It prints as a table.
        """
        self._require_fitted()
        if (evidence := vars(self).get("_evidence_")) is None:
            raise ValueError("A summary needs a fit with no penalty, which biases the coefficients. Fit with alpha=0.")
        if evidence["errors"] is None:
            raise ValueError(f"A summary can have up to {MOST_UNKNOWNS:,} coefficients, over all the classes but one.")
        labels, d = np.asarray(self.classes_).tolist(), self.n_features_in_
        if label is not None and label not in labels[1:]:
            raise ValueError(f"label must be one of {labels[1:]}, as {labels[0]!r} is the reference; got {label!r}.")
        coef = fitted_array(self._dense_coef(), "coef_", len(labels) if len(labels) > 2 else 1, d)
        names = names_of_features(self.n_features_in_, feature_names, model=self)
        chosen = 1 if label is None else labels.index(label)
        return summarise(evidence, labels, chosen, names, coef, np.full(len(coef), self.intercept_))

    def _alpha(self) -> float:
        alpha, C = as_real(self.alpha, "alpha", 0), as_positive(self.C, "C")
        if alpha != 1 and C != 1 and not math.isclose(alpha, 1 / C):
            raise ValueError(f"Set alpha or C, which is 1 / alpha, but not both; got alpha={alpha} and C={C}.")
        if math.isinf(strength := alpha if C == 1 else 1 / C):
            raise ValueError("alpha, which is 1 / C, must be finite.")
        return strength

    def _previous(self, n_classes: int, d: int) -> tuple[Array, Array] | None:
        """The coefficients and intercepts for a warm start, if they suit the data."""
        if not as_flag(self.warm_start, "warm_start") or not self.__sklearn_is_fitted__():
            return None
        coef = np.atleast_2d(self._dense_coef()).astype(np.float64)
        if coef.shape != (n_classes if n_classes > 2 else 1, d):
            return None
        return coef, np.full(len(coef), self.intercept_, np.float64)
