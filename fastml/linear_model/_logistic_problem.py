"""The data's side of a logistic regression, and its optimum under a given penalty."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml._core.data.resolution import is_constant
from fastml._core.data.scaling import SAFE, difference, integer_origin, safe_unit
from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array, require_finite
from fastml._core.linalg.samples import FEW_ROWS, dense_columns
from fastml._core.linear_classifier import Labelled
from fastml._core.optimise import newton
from fastml._core.optimise.newton import Optimum
from fastml._core.optimise.objective import Objective, Penalty
from fastml._core.optimise.proximal import minimise_l1
from fastml._core.optimise.risk import EmpiricalRisk, Risk, choose_origin
from fastml._core.optimise.row_space import RowSpace, row_space_of
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import Report
from fastml._kernels.linalg.moments import moments
from fastml._kernels.loss.losses import loss_named

_SURE = 1e-3  # the share of the separating value at which a fit that has no optimum stops
_TELLING = 1e-8  # the coarsest tolerance at which such a fit can be told from one that has an optimum


class Settings(NamedTuple):
    """The checked parameters of one fit."""

    alpha: float
    l1_ratio: float
    fit_intercept: bool
    intercept_scaling: float | None  # if the intercept is penalised, as the coefficient of a column of this value
    tolerance: float  # of the objective, relatively
    max_iter: int

    @property
    def centred(self) -> bool:
        """Whether a shift of the columns changes only the intercept."""
        return self.fit_intercept and (self.intercept_scaling is None or not self.alpha)


@dataclass
class LogisticProblem:
    """All that `solve` asks of the data, wherever the rows are held."""

    risk: Risk
    totals: Array  # the weight of each class
    least_weight: float  # of a row that has any
    free: Array  # the rows of theta that may move
    base: Array | None = None  # what was subtracted from the rows before the risk saw them
    weight_unit: float = 1.0  # what the weights, here and in the risk, were divided by

    @property
    def separating_value(self) -> float:
        """A misclassified row alone would lose this much, so a smaller risk proves that there is none."""
        return self.least_weight * math.log(2)

    @cached_property
    def row_space(self) -> RowSpace | None:
        return row_space_of(self.risk, self.free)

    def prior(self) -> Array:
        """The theta that predicts each class's share."""
        theta = np.zeros(self.risk.shape)
        if self.free[-1]:
            logs = np.log(np.maximum(self.totals, self.least_weight / 2))
            theta[-1] = logs[1] - logs[0] if len(logs) == 2 else logs - logs.mean()
        return theta

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        """A row of coefficients for each score, and the scores at the base."""
        return theta[:-1].T, theta[-1] - np.einsum("i,ij->j", self.risk.origin, theta[:-1])

    def theta_of(self, coef: Array, intercept: Array) -> Array:
        """The point of a fitted model."""
        return np.vstack([coef.T, intercept + np.einsum("ij,j->i", coef, self.risk.origin + self.base_or_zero())])

    def determined(self) -> Array:
        """Whether the data alone settles each coefficient, and then the intercept."""
        return self.free

    def base_or_zero(self) -> Array | float:
        return 0.0 if self.base is None else self.base

    def start_from(self, coef: Array, intercept: Array) -> Array | None:
        """The point of a fitted model, unless it predicts these rows worse than an even guess does."""
        with np.errstate(all="ignore"):
            theta = np.ascontiguousarray(self.theta_of(coef, intercept) * self.free[:, None])
            return theta if self.risk.evaluate(theta)[0] < self.totals.sum() * math.log(len(self.totals)) else None


def pose(rows: Labelled, settings: Settings, precision: float | Array) -> LogisticProblem:
    """The problem of rows in memory, whose columns were given with this relative rounding."""
    unit = 1.0
    if rows.weights is not None and (unit := safe_unit(float(rows.weights.max()))) != 1:
        rows = rows._replace(weights=rows.weights / unit)
    X, weights, (n, d) = rows.X, rows.weights, rows.X.shape
    k = len(rows.classes) if len(rows.classes) > 2 else 1
    require_memory(
        8.0 * k * (2 * n + 16 * d),
        f"A fit of {len(rows.classes):,} classes to {n:,} x {d:,} values",
        "Drop the empty columns, or merge the rare classes.",
    )
    base = None
    if settings.centred and not isinstance(X, Csr) and (base := integer_origin(X, weights)) is not None:
        X = difference(X, base)
    free = np.append(np.ones(d, bool), settings.fit_intercept)
    sparse_intercept = settings.l1_ratio and not settings.centred  # which is exactly 0 only about the true origin
    with np.errstate(all="ignore"):
        origin = choose_origin(X, weights) if settings.fit_intercept and not sparse_intercept else np.zeros(d)
        if settings.centred:
            free[_constant_columns(X, weights, origin, precision)] = False
    loss = loss_named("logistic" if k == 1 else "softmax")
    risk = EmpiricalRisk(X, rows.codes.astype(np.float64), weights, loss, k, origin)
    least_weight = 1.0 if weights is None else float(weights.min() or weights[weights > 0].min())
    return LogisticProblem(risk, rows.totals(), least_weight, free, base, unit)


def _constant_columns(X: Matrix, weights: Array | None, origin: Array, precision: float | Array) -> Array:
    """The columns, other than zeros, that vary only by rounding. A few rows clear nearly all the others."""
    suspects = origin != 0
    for count in (FEW_ROWS, FEW_ROWS**2):  # the second sample clears most rare categories
        if count < len(X) and suspects.any():
            step = len(X) // count + 1
            few = X[np.arange(0, len(X), step) if weights is None else weights.nonzero()[0][::step]]
            suspects &= is_constant(_spreads(few, None, origin), origin, precision)
    if suspects.any():
        suspects &= is_constant(_spreads(X, weights, origin), origin, precision)
    return suspects.nonzero()[0]


def _spreads(X: Matrix, weights: Array | None, origin: Array) -> Array:
    """Each column's root mean square about the origin. Sparse columns whose origin is 0 are not looked at."""
    chosen = origin != 0 if isinstance(X, Csr) else slice(None)
    columns = dense_columns(X, origin != 0) if isinstance(X, Csr) else X
    totals, _, squares, greatest = moments(columns, origin[chosen], weights)
    spreads = np.full(len(origin), np.inf)
    spreads[chosen] = np.where(greatest < 1 / SAFE, greatest, np.sqrt(squares / totals))  # tiny squares underflow
    return spreads


def solve(
    problem: LogisticProblem, settings: Settings, start: Array | None = None, report: Report | None = None
) -> Optimum:
    """The optimum, from `start` if there is one."""
    settings = settings._replace(alpha=settings.alpha / problem.weight_unit)
    l2 = settings.alpha * (1 - settings.l1_ratio)
    on_intercept = l2 / settings.intercept_scaling**2 if settings.intercept_scaling else 0.0
    objective = Objective(problem.risk, Penalty(l2, on_intercept), problem.free)
    try:
        with np.errstate(all="ignore"):
            return _descend(problem, objective, settings, start, report)
    except OverflowError:
        if isinstance(problem.risk, EmpiricalRisk) and not isinstance(problem.risk.X, Csr):
            require_finite(problem.risk.X, "X")
        raise ValueError("X holds values too large to be squared. Rescale it.") from None


def _descend(
    problem: LogisticProblem, objective: Objective, settings: Settings, start: Array | None, report: Report | None
) -> Optimum:
    if l1 := settings.alpha * settings.l1_ratio:
        theta = problem.prior() if start is None else start
        on_intercept = l1 / settings.intercept_scaling if settings.intercept_scaling else 0.0
        return minimise_l1(
            objective, l1, theta, settings.tolerance, settings.max_iter, intercept_l1=on_intercept, report=report
        )
    first = None
    if start is None:
        theta, first = newton.sampled_start(objective, problem.prior())
    else:
        theta = objective.feasible(start.copy())
    tolerance, floor = settings.tolerance, 0.0
    if not settings.alpha:
        tolerance, floor = min(tolerance, _TELLING), _SURE * problem.separating_value
    n_iter = 0
    if settings.alpha and problem.row_space and problem.row_space.suits(objective.penalty):
        near = problem.row_space.minimise(objective.penalty, theta, tolerance, settings.max_iter // 2)
        theta, n_iter = near.theta, near.n_iter
    steps_left = settings.max_iter - n_iter
    found = newton.minimise(objective, theta, tolerance, steps_left, floor=floor, first=first, report=report)
    return found._replace(n_iter=n_iter + found.n_iter)
