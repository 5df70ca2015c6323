"""Standard errors, t statistics and p-values of a least-squares fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.display import Table
from fastml._core.estimator import public
from fastml._core.linalg.factor import EPSILON, TRUSTED, Factor
from fastml._core.linalg.scatter import Scatter, Targets
from fastml.linear_model._inference import coefficient_table, explain, note_dependence


@public
@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The result of `LinearRegression.summary`, which shows as a table in a terminal and in Jupyter.

    Attributes
    ----------
    names : list of str
        The name of each coefficient. This and the four arrays start with the intercept, if there is one.
    coef, standard_errors, t_values, p_values : ndarray of shape (n_coefficients,)
        Each coefficient, its standard error, their ratio, and the two-sided p-value of that ratio.
    r_squared, adjusted_r_squared : float
        R², and R² adjusted for the number of coefficients. They are measured about the mean if there is an
        intercept, or columns that amount to one, and otherwise about zero.
    residual_std : float
        The estimated standard deviation of the errors.
    degrees_of_freedom : int
        The number of samples less the number of independent coefficients.
    n_samples : int
        The number of samples whose weight is not 0.
    dependent : list of list of str
        The groups of features that depend on each other. The data does not determine their coefficients, so their
        standard errors are NaN.
    redundant : list of str
        Features whose removal leaves the fitted values as they are, and no constant or dependent feature.
    notes : list of str
        Why any standard error is NaN, and what to do. They are shown below the table.

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> LinearRegression().fit([[1], [2], [3], [4]], [2, 3, 5, 7]).summary().standard_errors.round(3).tolist()
    [0.474, 0.173]
    >>> LinearRegression().fit([[1, 2], [2, 4], [3, 6], [4, 8]], [2, 3, 5, 7]).summary().dependent
    [['feature_0', 'feature_1']]
    """

    names: list[str]
    coef: Array
    standard_errors: Array
    t_values: Array
    p_values: Array
    r_squared: float
    adjusted_r_squared: float
    residual_std: float
    degrees_of_freedom: int
    n_samples: int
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
        table = coefficient_table(self.names, "t", self.coef, self.standard_errors, self.t_values, self.p_values)
        fit = f"R² {self.r_squared:.6g} (adjusted {self.adjusted_r_squared:.6g}) on {self.n_samples:,} samples"
        spread = f"residual standard deviation {self.residual_std:.6g}, {self.degrees_of_freedom:,} degrees of freedom"
        return table._replace(notes=[fit, spread, *self.notes])


def gather_evidence(scatter: Scatter, targets: Targets, factor: Factor, residual: Array) -> dict[str, Any]:
    """The little that `summarise` needs, so that a model need not keep its data.

    A coefficient's variance is its `leverage` times that of the residuals.
    """
    samples, d = scatter.samples, len(factor.half)
    leverage = np.einsum("ij,ij->i", factor.half, factor.half)
    leverage[leverage == 0] = np.nan
    if factor.null.size:
        leverage[factor.null.any(axis=1)] = np.nan
    units = samples.units[:d]
    if samples.centred:
        mean = scatter.mean if samples.base is None else scatter.mean + samples.base[:d] / units
        reach = mean @ factor.half
        undetermined = factor.null.size and (abs(mean @ factor.null) > 1e-8 * (abs(mean) @ abs(factor.null))).any()
        first = np.nan if undetermined else 1 / samples.total + reach @ reach
        leverage, units = np.concatenate([[first], leverage]), np.concatenate([[1], units])
    total, about_mean = targets.squares, samples.centred
    if not about_mean and (about_mean := _spans_a_constant(scatter, factor)):
        total = np.square(samples._replace(centred=True).deviations(samples.Y)[0]).sum(axis=0)
    return {
        "leverage": leverage,
        "units": units,
        "target_units": samples.units[d:],
        "weight_unit": samples.weight_unit,
        "residual": residual,
        "total": total,
        "about_mean": about_mean,
        "n": len(samples.Y),
        "centred": samples.centred,
        "dependence": note_dependence(factor),
    }


def _spans_a_constant(scatter: Scatter, factor: Factor) -> bool:
    """Whether the features explain all of a column of ones, as such a column or a full one-hot set does."""
    assert scatter.sums is not None
    projected = scatter.sums @ factor.half
    error = 10 * EPSILON * (1000 + min(factor.amplification, TRUSTED) + math.sqrt(factor.amplification))
    return bool(1 - projected @ projected / scatter.samples.total < error)


def summarise(evidence: dict[str, Any], rank: int, target: int, names: list[str], coef: Array, level: float) -> Summary:
    """The summary for one target, whose intercept is `level`."""
    n, centred, unit = evidence["n"], evidence["centred"], evidence["target_units"][target]
    residual, freedom = evidence["residual"][target], n - rank - centred
    reasons = explain(evidence.get("dependence"), names, evidence["leverage"][int(centred) :])
    if freedom <= 0:
        reasons["notes"].append("No standard error can be found with no degrees of freedom. Use more samples.")
    if centred:
        names, coef = ["intercept", *names], np.append(level, coef)
    with np.errstate(all="ignore"):
        variance = residual / freedom if freedom > 0 else np.nan
        errors = np.sqrt(variance * evidence["leverage"]) * (unit / evidence["units"])
        t, total = coef / errors, evidence["total"][target]
        r_squared, adjusted = 1 - residual / total, 1 - variance / total * (n - evidence.get("about_mean", centred))
    p = np.array([two_sided_p(value, freedom) for value in t.tolist()])
    deviation = math.sqrt(variance) * math.sqrt(evidence["weight_unit"]) * float(unit)
    return Summary(names, coef, errors, t, p, float(r_squared), float(adjusted), deviation, freedom, n, **reasons)


def two_sided_p(t: float, freedom: int) -> float:
    """The chance that Student's t lies further from zero: I_x(freedom / 2, 1 / 2) at x = freedom / (freedom + t²)."""
    if math.isnan(t):
        return math.nan
    if (odds := t * t / freedom) in (0, math.inf):
        return float(odds == 0)
    a, b, x, rest = freedom / 2, 0.5, 1 / (1 + odds), odds / (1 + odds)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    front = math.exp(-a * math.log1p(odds) + b * math.log(rest) - log_beta)
    if x < (a + 1) / (a + b + 2):
        return front / a / _beta_fraction(a, b, x)
    return 1 - front / b / _beta_fraction(b, a, rest)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """1 + d1 / (1 + d2 / (1 + ...)), the continued fraction of the incomplete beta function, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for k in range(1, 10_000):
        m = k // 2
        term = x * (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) / ((a + k - 1) * (a + k))
        upper, lower = (1 + term / upper) or 1e-300, 1 / ((1 + term * lower) or 1e-300)
        value *= upper * lower
        if k % 2 and abs(upper * lower - 1) < 1e-15:
            break
    return value
