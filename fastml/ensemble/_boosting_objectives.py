"""What boosting minimises: a loss, the best constant to start from, and the units that the targets set."""

import math
from dataclasses import dataclass

import numpy as np

from fastml._core.data.validation import Array, first_place
from fastml._kernels.boosting.grower import quantile
from fastml._kernels.loss.losses import Loss, loss_named

REGRESSION_LOSSES = ("squared_error", "absolute_error", "quantile", "poisson", "gamma")
LOG_LINKED = ("poisson", "gamma")  # their scores are the logarithms of their predictions

_LEAST_SHARE = 10 * np.finfo(np.float64).eps  # of a class, so that its logarithm is finite
_SAFE = 2.0**30  # gradients are float32, with room for this factor either way


@dataclass(frozen=True)
class Objective:
    loss: Loss
    baseline: Array  # (n_scores,)
    is_exponential: bool = False  # its curvature can grow e-fold for each unit of the score
    quantile: float = math.nan  # of the residuals, if leaves take that and not a Newton step
    unit: float = 1.0  # a power of two, that the kernels' targets and scores are divided by
    loss_unit: float = 1.0  # what that divides the loss by
    curvature: float = 1.0  # a row's, at the baseline, if that has the targets' units


def safe_divisor(size: float) -> float:
    """A power of two near `size`, or 1 if the kernels can take that size as it is."""
    return 1.0 if size == 0 or 1 / _SAFE < size < _SAFE else math.ldexp(0.5, math.frexp(size)[1])


def classification(codes: Array, weights: Array | None, n_classes: int) -> Objective:
    totals = np.bincount(codes, weights, max(n_classes, 2))
    logs = np.log(np.maximum(totals / totals.sum(), _LEAST_SHARE))
    if n_classes <= 2:
        return Objective(loss_named("logistic"), np.diff(logs), is_exponential=True)
    return Objective(loss_named("softmax"), logs - logs.mean(), is_exponential=True)


def require_domain(loss: str, y: Array, name: str) -> None:
    if loss == "gamma" and (wrong := y <= 0).any():
        raise ValueError(f"loss='gamma' requires strictly positive y; {name} is not at {first_place(wrong)}.")
    if loss == "poisson" and (wrong := y < 0).any():
        raise ValueError(
            f"loss='poisson' requires non-negative y and sum(y) > 0; {name} is not at {first_place(wrong)}."
        )


def regression(loss: str, level: float, y: Array, weights: Array | None) -> Objective:
    """`level` is that of the quantile loss."""
    low, high = float(y.min()), float(y.max())
    unit = safe_divisor(high if loss in LOG_LINKED else high / 2 - low / 2 or abs(high))
    if loss in ("absolute_error", "quantile"):
        kernel = loss_named("pinball", quantile=level) if loss == "quantile" else loss_named(loss)
        level = level if loss == "quantile" else 0.5
        return Objective(kernel, np.array([quantile(y, weights, level)]), quantile=level, unit=unit, loss_unit=unit)
    mean = min(max(unit * float(np.average(y if unit == 1 else y / unit, weights=weights)), low), high)
    if loss == "squared_error":
        return Objective(loss_named("half_squared_error"), np.array([mean]), unit=unit, loss_unit=unit * unit)
    if not mean:
        raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0; every training target is 0.")
    return Objective(loss_named(loss), np.log([mean]), is_exponential=True, curvature=mean if loss == "poisson" else 1)


def omitted_constant(loss: str, y: Array, weights: Array | None) -> float:
    """What scikit-learn's loss adds to half the deviance, since it leaves out the terms in y alone."""
    if loss not in LOG_LINKED:
        return 0.0
    logs = np.log(np.where(y > 0, y, 1))
    return float(np.average(y * (1 - logs) if loss == "poisson" else 1 + logs, weights=weights))
