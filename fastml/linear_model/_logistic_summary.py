"""What a logistic regression with no penalty says about its data: standard errors, and whether the classes separate.

Separable classes have no optimum (Albert and Anderson, 1984, "On the existence of maximum likelihood estimates in
logistic regression models").
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.display import Table
from fastml._core.estimator import public
from fastml._core.linalg.factor import by_cholesky
from fastml._core.optimise import newton
from fastml._core.optimise.newton import Optimum
from fastml._core.optimise.objective import Objective, Penalty
from fastml._kernels.linalg.thin import dot
from fastml.linear_model._inference import coefficient_table, explain, note_dependence
from fastml.linear_model._logistic_problem import LogisticProblem
from fastml.linear_model._logistic_span import SpanProblem

MOST_UNKNOWNS = 1000  # beyond them, the Hessian could cost more than the fit
_RECEDING = 0.1  # the share of its slope that a Newton step leaves: 1 / e on an exponential, and 0 near an optimum
_ROUNDING = 1e-20  # the decrement, relative to the value, below which a step is noise

SEPARATIONS = {
    "complete": "The classes are completely separable",
    "quasi-complete": "The classes are quasi-completely separable, as when a category holds only one class",
}


@public
@dataclass(frozen=True, repr=False, eq=False)
class LogisticSummary:
    """The result of `LogisticRegression.summary`, which shows as a table in a terminal and in Jupyter.

    Attributes
    ----------
    label, reference : object
        The coefficients are those of the log odds of the class `label` against the class `reference`.
    names : list of str
        The name of each coefficient. This and the four arrays start with the intercept, if there is one.
    coef, standard_errors, z_values, p_values : ndarray of shape (n_coefficients,)
        Each coefficient, its standard error, their ratio, and the two-sided p-value of that ratio.
    log_likelihood : float
        That of the fitted model.
    pseudo_r_squared : float
        McFadden's: one less the ratio of the log-likelihood to that of a model with no features.
    n_samples : float
        The total weight of the samples.
    separation : {"complete", "quasi-complete"} or None
        Whether the features separate the classes, so that some coefficients have no finite estimate.
    dependent : list of list of str
        The groups of features that depend on each other. The data does not determine their coefficients, so their
        standard errors are NaN.
    redundant : list of str
        Features whose removal leaves the fitted values as they are, and no constant or dependent feature.
    notes : list of str
        Why any standard error is NaN, and what to do. They are shown below the table.

    Examples
    --------
    >>> from fastml.linear_model import LogisticRegression
    >>> model = LogisticRegression(alpha=0).fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[30, 10, 10, 30])
    >>> model.summary().standard_errors.round(3).tolist()
    [0.365, 0.516]
    """

    label: Any
    reference: Any
    names: list[str]
    coef: Array
    standard_errors: Array
    z_values: Array
    p_values: Array
    log_likelihood: float
    pseudo_r_squared: float
    n_samples: float  # the total weight
    separation: str | None
    dependent: list[list[str]] = field(default_factory=list)
    redundant: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"dependent": [], "redundant": [], "notes": []} | state)  # which 0.1.0 did not store

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        table = coefficient_table(self.names, "z", self.coef, self.standard_errors, self.z_values, self.p_values)
        notes = [
            f"log-likelihood {self.log_likelihood:.6g}, pseudo R² {self.pseudo_r_squared:.6g} "
            f"on {self.n_samples:,.10g} samples",
            *self.notes,
        ]
        if self.separation:
            notes.append(f"{SEPARATIONS[self.separation]}, so some coefficients have no finite estimate.")
        return table._replace(title=f"log odds of {self.label!r} against {self.reference!r}", notes=notes)


def examine(problem: LogisticProblem, found: Optimum) -> tuple[Array, dict[str, Any]]:
    """The optimum after one more Newton step, and the little that `summarise` needs in place of the data."""
    objective = Objective(problem.risk, Penalty(0.0), problem.free)
    value, gradient = objective.evaluate(found.theta)
    small = problem.free.sum() * (len(problem.totals) - 1) <= MOST_UNKNOWNS
    theta, half, separation = found.theta, None, None
    if value < problem.separating_value:
        separation = "complete"
    elif found.converged:
        if small and (half := _half_covariance(problem)) is not None:
            step = -np.einsum("ikr,r->ik", half, np.einsum("ikr,ik->r", half, gradient))
        else:
            step = newton.minimise(objective, theta, 1e-8, 1).last_step
        decrement = -dot(gradient, step)
        lower, gradient = objective.evaluate(theta + step)
        if decrement > _ROUNDING * value and -dot(gradient, step) > _RECEDING * decrement:
            separation = "quasi-complete"
        elif lower <= value:
            theta, value = objective.feasible(theta + step), lower
    totals = problem.totals[problem.totals > 0] * problem.weight_unit
    return theta, {
        "errors": _standard_errors(problem, half) if small else None,
        "has_intercept": bool(problem.free[-1]),
        "log_likelihood": -value * problem.weight_unit,
        "null_log_likelihood": dot(totals, np.log(totals / totals.sum())),
        "n": float(totals.sum()),
        "separation": separation,
        "dependence": note_dependence(problem.factor) if small and isinstance(problem, SpanProblem) else None,
    }


def _half_covariance(problem: LogisticProblem) -> Array | None:
    """F, of shape (*theta.shape, rank), such that F F' inverts the Hessian with the first of several scores held."""
    size, k = problem.risk.shape
    moving = np.outer(problem.free, np.arange(k) >= (k > 1)).ravel()
    if not moving.any() or (factor := by_cholesky(problem.risk.hessian()[np.ix_(moving, moving)], np.inf)) is None:
        return None
    half = np.zeros((size * k, moving.sum()))
    half[moving] = factor.half
    return half.reshape(size, k, -1)


def _standard_errors(problem: LogisticProblem, half: Array | None) -> Array:
    """A row for each class but the first: of the coefficients and then the intercept, which are linear in theta."""
    determined = problem.determined()
    errors = np.full((len(problem.totals) - 1, len(determined)), np.nan)
    if half is not None:
        for row, score in zip(errors, range(-len(errors), 0), strict=True):
            coef, level = problem.coefficients(half[:, score])
            intercept = level - (coef * problem.base_or_zero()).sum(axis=1)
            row[determined] = np.hypot.reduce(np.column_stack([coef, intercept]), axis=0, initial=0)[determined]
    return errors / math.sqrt(problem.weight_unit)


def summarise(
    evidence: dict[str, Any], labels: list[Any], chosen: int, names: list[str], coef: Array, intercept: Array
) -> LogisticSummary:
    """The summary for the class at position `chosen`, given all the model's coefficients and intercepts."""
    table = np.column_stack([intercept, coef]).astype(np.float64)
    values = table[0] if len(table) == 1 else table[chosen] - table[0]
    first = 0 if evidence["has_intercept"] else 1
    values, errors = values[first:], np.roll(evidence["errors"][chosen - 1], 1)[first:]
    z = values / errors
    log_likelihood, null = evidence["log_likelihood"], evidence["null_log_likelihood"]
    dependence = evidence.get("dependence")
    reasons = {} if dependence is None and evidence["separation"] else explain(dependence, names, errors[1 - first :])
    return LogisticSummary(
        label=labels[chosen],
        reference=labels[0],
        names=["intercept", *names][first:],
        coef=values,
        standard_errors=errors,
        z_values=z,
        p_values=np.array([math.erfc(abs(value) / math.sqrt(2)) for value in z.tolist()]),
        log_likelihood=log_likelihood,
        pseudo_r_squared=1 - log_likelihood / null if null else math.nan,
        n_samples=evidence["n"],
        separation=evidence["separation"],
        **reasons,
    )
