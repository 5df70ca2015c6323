"""One linear machine by the proximal point method on the dual, with each round solved in the primal by Newton's method.

This is the augmented Lagrangian method (Rockafellar, 1976, "Augmented Lagrangians and Applications of the Proximal
Point Algorithm in Convex Programming") with semismooth Newton steps. A round maximises the dual of smo.pxd less
sum((b - centre)^2 / (2 sigma)), where the centre is the last round's answer. With r = targets - X w - intercept,

    b = clip(soft_threshold(centre + sigma r, sigma epsilon), lower, upper),

so the round's primal is piecewise quadratic in w and the intercept, with gradient (w - X'b, -sum(b)).

A step costs a few passes over the data however many multipliers change. The weights are unknowns of their own: beside
a column in the millions, the sum of multiplier times point cancels, and no float64 multipliers could stand for them.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._kernels.linalg.thin import dot
from fastml._kernels.svm.newton_system import solve_semidefinite
from fastml.svm._design import DenseDesign, SparseDesign

_MOST_ROUNDS = 60
_MOST_STALLS = 5  # rounds that run out of Newton steps, or lose the multipliers to rounding
_MOST_NEWTON_STEPS = 100
_MOST_SEARCH_STEPS = 30


class _ProximalMap(NamedTuple):
    """From centre + sigma r to feasible multipliers."""

    threshold: Array | None  # sigma epsilon, unless epsilon is 0
    lower: Array
    upper: Array

    def __call__(self, unclipped: Array) -> Array:
        if self.threshold is not None:
            unclipped = unclipped - np.minimum(np.maximum(unclipped, -self.threshold), self.threshold)
        return np.minimum(np.maximum(unclipped, self.lower), self.upper)

    def on(self, rows: Array) -> "_ProximalMap":
        threshold = None if self.threshold is None else self.threshold[rows]
        return _ProximalMap(threshold, self.lower[rows], self.upper[rows])


class ProximalPoint:
    """Dense X (n, d) is overwritten."""

    def __init__(self, X: Matrix, targets: Array, lower: Array, upper: Array, epsilon: float) -> None:
        self.targets = targets
        self.lower, self.upper = lower, upper
        self.epsilon = epsilon
        self.spread = float(np.ptp(targets)) or 1.0
        self.design = SparseDesign(X) if isinstance(X, Csr) else DenseDesign(X)

    def solve(self, tolerance: float) -> tuple[Array, Array, float, float]:
        """The multipliers, weights and intercept, and by how much they violate the conditions of optimality."""
        attainable = max(tolerance, 1e-14 * float(np.median(np.abs(self.targets))))
        # Under a hard margin the multipliers are so far below their bounds that a large first sigma rounds them away.
        for widening in (1, 1e8, 1e16):
            multipliers = _balanced(self._iterate(widening * self.spread, attainable), self.lower, self.upper)
            stationary = self._stationary(multipliers, attainable)
            if stationary:
                break
        greatest_up, least_down = self._extreme_slopes(multipliers)
        violation = greatest_up - least_down if stationary else math.inf
        return multipliers, self.design.of_features(self.weights), (greatest_up + least_down) / 2, violation

    def _iterate(self, width: float, tolerance: float) -> Array:
        """Start afresh. A multiplier is free in a band of residuals, which has that `width` and then narrows.

        After a solved round, (b - centre) / sigma is how far each point is from the conditions of optimality.
        """
        self.weights = np.zeros_like(self.design.column_sizes)
        self.residuals = self.targets.copy()
        multipliers = np.zeros(len(self.targets))
        n_stalls = 0
        for _ in range(_MOST_ROUNDS):
            centre = multipliers
            sigma = (self.upper - self.lower) / width
            multipliers, solved = self._round(centre, sigma, min(width, self.spread))
            if solved and np.abs((multipliers - centre) / sigma).max() >= tolerance / 2:
                width = max(width / 4, 1e-6 * tolerance)
                continue
            n_stalls += 1
            if (solved and self._stationary(multipliers, tolerance)) or n_stalls > _MOST_STALLS:
                break
        return multipliers

    def _stationary(self, multipliers: Array, tolerance: float) -> bool:
        """Whether each weight is its sum of multiplier times point, up to rounding or too nearly to move the fit."""
        error = np.abs(self.design.combine(multipliers) - self.weights)
        sizes = self.design.column_sizes
        rounding = 1e-9 * np.abs(multipliers).sum() * sizes
        return bool(((error <= rounding) | (error * sizes <= 1e-3 * tolerance)).all())

    def _extreme_slopes(self, b: Array) -> tuple[float, float]:
        """The greatest up slope and the least down slope, as smo.pxd defines them, from fresh residuals."""
        gradient = self.targets - self.design.fit(self.weights, 0.0)
        up = gradient - np.where(b >= 0, self.epsilon, -self.epsilon)
        down = gradient - np.where(b > 0, self.epsilon, -self.epsilon)
        return up[b < self.upper].max(initial=-math.inf), down[b > self.lower].min(initial=math.inf)

    def _round(self, centre: Array, sigma: Array, width: float) -> tuple[Array, bool]:
        """The multipliers that minimise the round's primal, and whether Newton's method got there."""
        proximal = _ProximalMap(sigma * self.epsilon if self.epsilon else None, self.lower, self.upper)
        unclipped = centre + sigma * self.residuals
        multipliers = proximal(unclipped)
        for _ in range(_MOST_NEWTON_STEPS):
            # These have an entry for each weight, and a last one for the intercept.
            descent = np.append(self.design.combine(multipliers) - self.weights, multipliers.sum())
            step = descent.copy()
            free = _is_free(multipliers, self.lower, self.upper).nonzero()[0]
            solve_semidefinite(self._hessian(free, sigma), step)
            if not np.isfinite(step).all():
                break
            shift = self.design.fit(step[:-1], step[-1])  # of each point's fit, by a whole step
            fall = sigma * shift  # of `unclipped`
            # A multiplier is monotone along the line, so only those that differ at its ends matter to the search.
            moving = (proximal(unclipped - fall) != multipliers).nonzero()[0]
            before = multipliers[moving]
            length, after = _line_search(
                proximal.on(moving),
                unclipped[moving],
                fall[moving],
                before,
                shift[moving],
                curvature=dot(step[:-1], step[:-1]),
                descent=dot(step, descent),
            )
            self.weights += length * step[:-1]
            self.residuals -= length * shift
            unclipped -= length * fall
            multipliers[moving] = after
            # A whole step is exact if it stays on one quadratic piece: just the free multipliers move, and freely.
            on_piece = length == 1 and len(free) > 0 and np.array_equal(moving, free)
            exact = on_piece and np.abs((after - before + fall[free]) / sigma[free]).max() <= 1e-6 * width
            if exact or np.abs(shift).max() <= 1e-9 * width:
                return multipliers, True
        return multipliers, False

    def _hessian(self, free: Array, sigma: Array) -> Array:
        """The weights' identity, plus sigma (x, 1)'(x, 1) for each free point. With none, the intercept gets a mean."""
        hessian = np.diag(np.append(np.ones(len(self.weights)), 0 if len(free) else sigma.mean()))
        self.design.add_gram(free, sigma, hessian)
        return hessian


def _is_free(multipliers: Array, lower: Array, upper: Array) -> Array:
    return (lower < multipliers) & (multipliers < upper) & (multipliers != 0)


def _balanced(multipliers: Array, lower: Array, upper: Array) -> Array:
    """The multipliers with their sum made 0: by the free ones if they have room, else by shrinking all of its sign."""
    excess = multipliers.sum()
    sizes = np.abs(multipliers)
    to_bound = np.minimum(multipliers - lower, upper - multipliers)
    room = _is_free(multipliers, lower, upper) * np.minimum(sizes, to_bound)
    if room.sum() > abs(excess):
        multipliers -= room * (excess / room.sum())
    elif abs(excess) > 1e-9 * sizes.max() + 1e-14 * sizes.sum():  # mere rounding must not take any off its bound
        same_sign = multipliers * excess > 0
        multipliers[same_sign] *= max(0.0, 1 - excess / multipliers[same_sign].sum())
    return multipliers


def _line_search(
    proximal: _ProximalMap, unclipped: Array, fall: Array, before: Array, shift: Array, curvature: float, descent: float
) -> tuple[float, Array]:
    """A step length, at most 1, near which the primal stops falling, and the multipliers there.

    The primal's slope along the line rises from -descent. Regula falsi closes in on its root, and halves the slope at
    the end that stays, so that neither end sticks.
    """
    low, high = 0.0, 1.0
    low_slope, high_slope = -descent, 0.0
    length = 1.0
    for _ in range(_MOST_SEARCH_STEPS):
        after = proximal(unclipped - length * fall)
        slope = length * curvature - descent + dot(before - after, shift)
        if slope <= 1e-6 * descent and (length == 1 or slope >= -0.2 * descent):
            return length, after
        if slope > 0:
            high, high_slope = length, slope
            if length != 1:
                low_slope /= 2
        else:
            low, low_slope = length, slope
            high_slope /= 2
        length = low + (high - low) * low_slope / (low_slope - high_slope)
    return length, proximal(unclipped - length * fall)
