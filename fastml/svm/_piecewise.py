"""Newton's method for a `MarginProblem` with a loss that is made of lines and parabolas."""

import math

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.samples import affine
from fastml._core.optimise import newton
from fastml._core.optimise.objective import Objective, Penalty
from fastml._core.optimise.preconditioners import Preconditioner
from fastml._core.optimise.risk import EmpiricalRisk, choose_origin
from fastml._kernels.linalg.thin import dot
from fastml._kernels.loss.losses import Loss
from fastml.svm._margin import MarginProblem, MarginSolution

_FEW = 4  # the rows that matter are copied out if they are at most one in so many
_MOST_STALLS = 5
_MOST_TRIALS = 60
_FLAT = 0.02  # the share of its first slope at which a line search ends


class _PiecewiseRisk(EmpiricalRisk):
    """Second derivatives come from the rows on a parabola alone, which are often few."""

    _curved: EmpiricalRisk | None = None

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        self._curved = None
        return super().evaluate(theta)

    def hessian(self, nearly: bool = False) -> Array:
        return EmpiricalRisk.hessian(self._curved_rows(), nearly)

    def hessian_times(self, vector: Array, float32: bool = False) -> Array:
        return EmpiricalRisk.hessian_times(self._curved_rows(), vector, float32)

    def _curved_rows(self) -> EmpiricalRisk:
        if self._curved is None:
            if not 0 < _FEW * np.count_nonzero(self.curvatures) <= len(self.targets):
                return self
            rows = self.curvatures[0].nonzero()[0]
            self._curved = self.take(rows)
            self._curved.curvatures = self.curvatures.take(rows, axis=1)
        return self._curved


class PiecewiseNewton:
    """A point `theta` that descends, with a count of its steps. The risk's loss and targets may be changed."""

    def __init__(self, problem: MarginProblem, loss: Loss, max_iter: int) -> None:
        X, scaling, d = problem.X, problem.scaling, problem.X.shape[1]
        origin = choose_origin(X, problem.weights) if scaling else np.zeros(d)
        self.problem, self.ceiling = problem, problem.ceiling()
        self.risk = _PiecewiseRisk(X, problem.targets, problem.weights, loss, 1, origin)
        penalty = Penalty(1 / problem.C, 1 / problem.C / scaling / scaling if scaling else 0)
        self.objective = Objective(self.risk, penalty, np.append(np.ones(d, bool), scaling > 0))
        self.theta = np.zeros(self.risk.shape)
        self.value = 0.0
        self.n_iter, self.max_iter = 0, max_iter

    def scores(self, theta: Array) -> Array:
        return affine(self.risk.X, self.risk.origin, theta[:-1], theta[-1], np.float64)[:, 0]

    def penalty_form(self, a: Array, b: Array) -> float:
        """The penalty on theta is half of this form of theta with itself."""
        penalty, intercepts = self.objective.penalty, self.objective.intercepts
        return penalty.l2 * dot(a[:-1], b[:-1]) + penalty.intercept * dot(intercepts(a), intercepts(b))

    def solution(self, converged: bool) -> MarginSolution:
        return MarginSolution(
            self.theta[:-1, 0], float(self.objective.intercepts(self.theta)[0]), self.n_iter, converged
        )

    def descend(self, tolerance: float, first: Preconditioner | None = None) -> bool:
        """Step until the decrement is small, and say whether it is."""
        if self.value > self.ceiling:
            tolerance *= self.ceiling / self.value
        found = newton.minimise(self.objective, self.theta, tolerance, self.max_iter - self.n_iter, first=first)
        self.theta, self.value = found.theta, found.value
        self.n_iter += found.n_iter
        return found.converged

    def confirm(self, tolerance: float) -> bool:
        """Go on until a small decrement is known to mean the optimum, and say whether it is.

        A row that is about to leave its parabola lends a curvature that is not there, and so can hide a long descent.
        None does if a fresh Newton step keeps them all. A small duality gap proves the same, and often sooner.
        """
        value, gradient = self.objective.evaluate(self.theta)
        n_stalls = 0
        while not (self._gap(gradient) <= math.sqrt(tolerance) * min(value, self.ceiling) and value <= self.value):
            if self.n_iter >= self.max_iter:
                return False
            curved = self.risk.curvatures > 0
            start, before, n_before = self.theta, value, self.n_iter
            converged = self.descend(tolerance)
            value, gradient = self.objective.evaluate(self.theta)
            kept = self.n_iter == n_before + 1 and self.risk.curvatures[curved].all()
            n_stalls = 0 if before - value > tolerance * min(value, self.ceiling) else n_stalls + 1
            if kept or n_stalls > _MOST_STALLS:  # rows that lie on a corner can change sides by rounding for ever
                if value > before * (1 + tolerance):
                    self.theta = start
                return converged
        return True

    def _gap(self, gradient: Array) -> float:
        """With the loss's slopes for multipliers, the gap is the gradient's squared length, in the penalty's units."""
        of_intercept = gradient[-1, 0]
        of_coefficients = gradient[:-1, 0] + of_intercept * self.risk.origin
        scaled = float(of_intercept) * self.problem.scaling
        return self.problem.C * (dot(of_coefficients, of_coefficients) + scaled * scaled) / 2


class CornerNewton(PiecewiseNewton):
    """For narrow parabolas. A step that merely lowered the value would miss them, and learn nothing of the curvature
    ahead, so each goes to the least value on its line."""

    _accuracy = math.inf  # of a step's equations, which matters only to `confirm`

    def descend(self, tolerance: float, first: Preconditioner | None = None) -> bool:
        scores = self.scores(self.theta)
        while self.n_iter < self.max_iter:
            self.n_iter += 1
            found = newton.minimise(self.objective, self.theta, self._accuracy, 1)  # for its step
            step, shift = found.last_step, self.scores(found.last_step)
            length, decrement = self._search(step, scores, shift)
            self.theta, self.value = self.theta + length * step, found.value
            scores += length * shift
            if decrement <= 2 * tolerance * min(self.value, self.ceiling):
                return True
        return False

    def confirm(self, tolerance: float) -> bool:
        self._accuracy = tolerance
        return super().confirm(tolerance)

    def _search(self, step: Array, scores: Array, shift: Array) -> tuple[float, float]:
        """The length, at most 1, at which the slope along a step is about 0; and the decrement.

        A row's slope only rises along the line, so the search drops the rows in which it is the same at both ends.
        """
        targets, weighted = self.risk.targets, shift if self.risk.weights is None else shift * self.risk.weights
        at_low = at_high = self.risk.loss(scores, targets)[1]
        decrement = -dot(at_low, weighted) - self.penalty_form(self.theta, step)
        if not decrement > 0:
            return 0.0, 0.0
        curvature = self.penalty_form(step, step)
        low, high, length = 0.0, 1.0, 1.0
        low_slope = -decrement
        for _ in range(_MOST_TRIALS):
            here, bends = self.risk.loss(scores + length * shift, targets)[1:]
            slope = low_slope + (length - low) * curvature + dot(here - at_low, weighted)
            if abs(slope) <= _FLAT * decrement or (slope < 0 and length == 1):
                return length, decrement
            if slope < 0:
                low, low_slope, at_low = length, slope, here
            else:
                high, at_high = length, here
            length -= slope / (curvature + dot(bends * shift, weighted))
            if not low < length < high:
                length = math.sqrt(low * high) if low else high / 16
            if not len(moving := (at_low != at_high).nonzero()[0]):
                return min(low - low_slope / curvature, high), decrement
            if _FEW * len(moving) <= len(scores):
                scores, shift, targets, weighted, at_low, at_high = (
                    by_row.take(moving) for by_row in (scores, shift, targets, weighted, at_low, at_high)
                )
        return low, decrement
