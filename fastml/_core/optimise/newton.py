"""Newton's method for a smooth, convex objective.

With gradient g and Hessian H, the step is -H^-1 g, and the decrement g' H^-1 g is about twice the distance of the value
from its minimum, in any units (Boyd and Vandenberghe, 2004, "Convex Optimization", section 9.5). That holds while the
curvature stays as it is along the step. A row far out on a loss's tail can hide any gain behind a curvature that is
about to vanish, so the last step must also move no score far (Bach, 2010, "Self-concordant analysis for logistic
regression").
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.optimise import preconditioners
from fastml._core.optimise.objective import Objective
from fastml._core.optimise.preconditioners import Level, Preconditioner
from fastml._core.optimise.risk import EmpiricalRisk
from fastml._core.runtime.progress import Report
from fastml._kernels.linalg.thin import dot

_FIRST_BUILD = 25  # products' worth of time that the first preconditioner may take
_FAST = 30  # an old Hessian is kept while the decrement falls by this factor at each step
_PATIENCE = 0.25  # and otherwise until the steps with it have cost this share of a new one
_FREE = 0.3  # products' worth of time within which a new Hessian is better than any update
_REBUILD = 2  # a preconditioner is renewed once the products since have cost so many times as much as it did
_ROUGH = 1e-5  # a tolerance from which a solution is a stage on the way, and nothing hidden is searched for
_NEAR = 0.1  # a change of score over which the curvature is taken as constant
_UNSEEN = 1e-16  # a share of the value that is lost in its rounding
_NOISE = 1e-30  # the same for a gradient's squared size, with a margin
_MOST_CG_STEPS = 500
_MOST_TRIALS = 40
_FLATTER = 0.5  # the share of its first slope that a shortened step may end with
_SAMPLE_SHARE = 16  # a start is found on one row in so many
_ROWS_TO_AN_UNKNOWN = 100  # if that leaves as many as this
_LEAST_SAMPLED_COST = 2e5  # nanoseconds of a pass, below which a sample saves less than it costs


class Optimum(NamedTuple):
    theta: Array
    value: float  # before the last step, which lowers it by about half the decrement
    last_step: Array
    n_iter: int
    converged: bool


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


def minimise(
    objective: Objective,
    theta: Array,
    tolerance: float,
    max_iter: int,
    *,
    floor: float = 0.0,
    first: Preconditioner | None = None,
    report: Report | None = None,
) -> Optimum:
    """Descend from theta until the value is within `tolerance` of its minimum, relatively, or is below `floor`.

    `first` is an inverse Hessian from a nearby problem. Values too large to square raise OverflowError.
    """
    value, gradient = objective.evaluate(theta)
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        raise OverflowError
    rough = tolerance >= _ROUGH
    directions, step = _Directions(objective, first, rough), np.zeros(theta.shape)
    for n_iter in range(1, max_iter + 1):
        goal = 2 * tolerance * value
        step, decrement = directions.step(gradient, value, goal)
        if value <= floor:
            return Optimum(theta + step, value, step, n_iter, True)
        settled = abs(decrement) <= goal and directions.solved
        if settled and (rough or decrement <= _UNSEEN * value or objective.risk.reach(step) <= _NEAR):
            return Optimum(theta + step, value, step, n_iter, True)
        length, lower, new_gradient = _line_search(objective, theta, step, value, decrement)
        if length:
            theta = theta + length * step
            directions.moved(length * step, new_gradient - gradient, whole=length == 1)
            value, gradient = lower, new_gradient
        else:
            if objective.evaluate(np.zeros(theta.shape))[0] < value:  # a start so bad that its curvature is no guide
                theta = np.zeros(theta.shape)
            elif directions.fresh:  # rounding hides any further gain
                objective.evaluate(theta)
                return Optimum(theta, value, step, n_iter, directions.solved and abs(decrement) <= 1e-10 * value)
            value, gradient = objective.evaluate(theta)
            directions.preconditioner = None
        if report and decrement > 0:
            report(round(100 * max(0, math.log(decrement / (value or decrement)) / math.log(tolerance))), 100)
    return Optimum(theta, value, step, max_iter, False)


def sampled_start(objective: Objective, theta: Array) -> tuple[Array, Preconditioner | None]:
    """For many rows, the optimum of a sample and its Hessian, which save all but the last few passes; else theta."""
    risk = objective.risk
    if not isinstance(risk, EmpiricalRisk) or risk.costs.product < _LEAST_SAMPLED_COST:
        return theta, None
    n, size = len(risk.targets), len(risk.targets) // _SAMPLE_SHARE
    if size < _ROWS_TO_AN_UNKNOWN * theta.size or Level.HESSIAN not in preconditioners.build_costs(risk):
        return theta, None
    # One row from each run, at a random place, so that no period in the data can bias the sample.
    rows = np.arange(size) * _SAMPLE_SHARE + np.random.default_rng(0).integers(_SAMPLE_SHARE, size=size)
    sample = Objective(risk.take(rows), objective.penalty, objective.free)
    start, first = sampled_start(sample, theta)
    found = minimise(sample, start, 1e-4, 8, first=first)
    if not found.converged:
        return theta, None
    return found.theta, preconditioners.from_hessian(objective, sample.risk.hessian() * (n / size))


def _line_search(
    objective: Objective, theta: Array, step: Array, value: float, decrement: float
) -> tuple[float, float, Array]:
    """A length that lowers the value enough (Armijo's rule), with the value and gradient there; or length 0.

    Where the whole step fails, rows without curvature have met a wall. The length then also flattens the slope
    (Wolfe's rule), which takes them to it, so that the next Hessian shows it.
    """
    length, near, far = 1.0, _Trial(0.0, value, -decrement), None
    for _ in range(_MOST_TRIALS if decrement > 0 else 0):
        found, gradient = objective.evaluate(theta + length * step)
        trial = _Trial(length, found, dot(gradient, step))
        # By convexity a slope that is still negative proves a fall, even one that the value's rounding hides.
        if not (found <= value - 1e-4 * length * decrement or (trial.slope <= 0 and math.isfinite(found))):
            far = trial
        elif far is None or trial.slope >= -_FLATTER * decrement:
            return length, found, gradient
        else:
            near = trial
        width = far.length - near.length
        share = _least_of_cubic(far.value - near.value, width * near.slope, width * far.slope)
        length = near.length + width * min(0.5, max(0.1 if near.length else 0.01, share))
    if near.length:
        return near.length, *objective.evaluate(theta + near.length * step)
    return 0.0, value, np.zeros(theta.shape)


def _least_of_cubic(rise: float, first_slope: float, last_slope: float) -> float:
    """Where the cubic with this rise over [0, 1] and these slopes at its ends is least; or 0 if it overflows."""
    a = 3 * rise - 2 * first_slope - last_slope  # the cubic is first_slope t + a t^2 + b t^3
    b = first_slope + last_slope - 2 * rise
    divisor = a + math.sqrt(max(a * a - 3 * b * first_slope, 0))
    if not math.isfinite(divisor):
        return 0.0
    return -first_slope / divisor if divisor > 0 else 1.0


class _Directions:
    """Newton steps, by a factor of the Hessian where that is cheap and otherwise by conjugate gradients.

    A better preconditioner is built once the products spent without it have cost as much as it would.
    """

    def __init__(self, objective: Objective, first: Preconditioner | None, rough: bool) -> None:
        self.objective, self.rough = objective, rough
        self.costs = preconditioners.build_costs(objective.risk)
        self.level = max(level for level, cost in self.costs.items() if cost <= _FIRST_BUILD)
        self.preconditioner = first
        self.fresh = False  # whether the last step's preconditioner was built at its own point
        self.solved = False  # whether the last step's decrement can be relied on
        self.spent = 0  # products since the preconditioner was built
        self.secants: list[tuple[Array, Array]] = []  # (change of theta, change of gradient) since then
        self.decrement = math.inf

    def step(self, gradient: Array, value: float, goal: float) -> tuple[Array, float]:
        """The step and its decrement. The solution is finished if that is at most `goal`."""
        self.fresh, self.solved = False, True
        if self.preconditioner is not None and self.preconditioner.exact:
            step = self._quasi_newton(gradient)
            decrement = -dot(step, gradient)
            fast = decrement * _FAST <= self.decrement < math.inf or (not self.secants and decrement > goal)
            if fast or (decrement > goal and self.spent < _PATIENCE * self.costs[Level.HESSIAN]):
                self.decrement = decrement
                return step, decrement
            self.preconditioner = None
        if self.preconditioner is None or self.spent >= _REBUILD * self.costs[self.level]:
            self._build()
        step = self._conjugate_gradients(gradient, value, goal)
        self.decrement = -dot(step, gradient)
        if self.decrement <= goal and gradient[step == 0].any():  # a slope without curvature
            self.solved &= not gradient[self._precondition(np.sign(gradient)) == 0].any()
        return step, self.decrement

    def moved(self, change: Array, gradient_change: Array, *, whole: bool) -> None:
        self.spent += 1
        if self.preconditioner is not None and self.preconditioner.exact:
            if whole and self.costs[Level.HESSIAN] > _FREE and dot(change, gradient_change) > 0:
                self.secants.append((change, gradient_change))
            else:
                self.preconditioner = None

    def _build(self) -> None:
        self.preconditioner = preconditioners.build(self.objective, self.level)
        self.fresh, self.spent, self.secants = True, 0, []

    def _precondition(self, vector: Array) -> Array:
        assert self.preconditioner is not None
        return self.objective.feasible(self.preconditioner.solve(vector))

    def _quasi_newton(self, gradient: Array) -> Array:
        """The step by an old Hessian with a BFGS update for each step since: the two loops of Nocedal (1980),
        "Updating quasi-Newton matrices with limited storage"."""
        step, shares = -gradient, []
        for change, gradient_change in reversed(self.secants):
            shares.append(dot(change, step) / dot(change, gradient_change))
            step = step - shares[-1] * gradient_change
        step = self._precondition(step)
        for (change, gradient_change), share in zip(self.secants, reversed(shares), strict=True):
            step += (share - dot(gradient_change, step) / dot(change, gradient_change)) * change
        return step

    def _conjugate_gradients(self, gradient: Array, value: float, goal: float) -> Array:
        """Solve H step = -g, the more finely the nearer the optimum is.

        Each iteration adds a `gain` to the decrement. The residual's size, r' M^-1 r, estimates what is left, but
        overlooks a direction of very low curvature, such as the difference of two timestamps. So the last solution goes
        on until r' r / l2, a bound on what is left, is within the goal, or until the residual is only rounding.
        """
        assert self.preconditioner is not None
        residual = -gradient
        direction = self._precondition(residual)
        if self.preconditioner.exact:
            return direction
        better = min((level for level in self.costs if level > self.level), default=None)
        size = first_size = dot(residual, direction)
        step, decrement = np.zeros(gradient.shape), 0.0
        noise = _NOISE * self.preconditioner.amplification * value
        for n_steps in range(1, _MOST_CG_STEPS + 1):
            product = self.objective.hessian_times(direction, self.preconditioner.float32)
            if not (curvature := dot(direction, product)) > 0:
                return step if decrement else direction
            length = size / curvature
            step += length * direction
            residual -= length * product
            gain = length * size
            decrement += gain
            self.spent += 1
            preconditioned = self._precondition(residual)
            previous, size = size, dot(residual, preconditioned)
            forcing = _forcing(decrement, value, goal)
            levelled_off = n_steps * gain <= decrement / 2
            self.solved = size <= max(noise, first_size * (forcing if levelled_off else 1e-6))
            bounded = dot(residual[:-1], residual[:-1]) <= self.objective.penalty.l2 * goal
            if size <= noise or (self.solved and (decrement > goal or self.rough or bounded)):
                break
            if better is not None and n_steps >= self.costs[better]:
                self.level = better
                self._build()
                self.solved = True
                return self._conjugate_gradients(gradient, value, goal)
            direction = preconditioned + size / previous * direction
        return step


def _forcing(decrement: float, value: float, goal: float) -> float:
    """The share of the residual's size that a step may leave. Shrinking it with the decrement makes convergence
    superlinear (Dembo, Eisenstat and Steihaug, 1982, "Inexact Newton methods"), but there is no gain below the goal."""
    if decrement <= goal:
        return 0.03
    return min(0.1, max(math.sqrt(decrement / value), 0.1 * goal / decrement))
