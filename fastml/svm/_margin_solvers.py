"""The optimum of a `MarginProblem`: on its dual where that is quick, and else by Newton's method."""

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._core.optimise import newton
from fastml._core.optimise.objective import Objective, Penalty
from fastml._core.optimise.preconditioners import Preconditioner
from fastml._core.optimise.proximal import minimise_l1
from fastml._core.optimise.risk import EmpiricalRisk
from fastml._kernels.linear.dual_descent import DenseDescent, SparseDescent
from fastml._kernels.loss.losses import loss_named
from fastml.svm._margin import MarginProblem, MarginSolution
from fastml.svm._piecewise import CornerNewton, PiecewiseNewton
from fastml.svm._support import by_support, support_cost, working_rows

_FINEST = 3e-8  # the least `tol` whose square rounding does not hide
_LEAST_PASSES = 40  # coordinate descent is tried if it can make so many in the time that Newton's method would take
_PATIENCE = 12  # steps of Newton's method, after which it may be creeping from one row's margin to the next
_TALL = 8  # rows to a column, below which that is likely and each step is dear
_NARROWING = 4  # of the corners, in each round
_ROUNDING = 1e-14  # of a score, which under a hard margin can outweigh the whole objective


def solve(problem: MarginProblem, tol: float, max_iter: int) -> MarginSolution:
    """A squared loss's gap shrinks with the square of the scores' error, and a plain one's with the error itself."""
    tolerance = min(max(tol, _FINEST) ** 2 if problem.squared else max(tol / 100, 1e-12), 0.01)
    if problem.l1:
        return by_proximal_newton(problem, tolerance, max_iter)
    if found := by_coordinates(problem, tolerance, max_iter):
        return found
    if max_iter and _is_one_working_set(problem) and (found := by_support(problem, tolerance)):
        return found
    return (by_newton if problem.squared else by_proximal_points)(problem, tolerance, max_iter)


def pass_cost(X: Matrix) -> float:
    """Rough nanoseconds to visit all the rows in a random order."""
    return 30.0 * len(X) + (2.0 * len(X.data) if isinstance(X, Csr) else 0.7 * X.size)


def _is_one_working_set(problem: MarginProblem) -> bool:
    """Whether the rows are few, and have enough columns that they are likely to be fitted almost exactly."""
    n, d = problem.X.shape
    return n <= min(working_rows(problem), 2 * d if problem.one_sided else d)


class _Watch:
    """Runs a descent, and tries `by_support` once, if the descent is slow and has left few rows with a loss."""

    def __init__(self, problem: MarginProblem, tolerance: float) -> None:
        n, d = problem.X.shape
        self.problem, self.tolerance = problem, tolerance
        self.tried = _is_one_working_set(problem)
        self.period = self.next_look = _PATIENCE if n > _TALL * d else _PATIENCE // 3

    def descend(
        self, descent: PiecewiseNewton, tolerance: float, first: Preconditioner | None = None
    ) -> MarginSolution | None:
        """The problem's solution if `by_support` found it; otherwise `descent` is as far as it can get."""
        max_iter = descent.max_iter
        while not self.tried and self.next_look < max_iter:
            descent.max_iter = self.next_look
            finished = descent.descend(tolerance, first) or descent.n_iter < self.next_look
            descent.max_iter, first = max_iter, None
            if finished:
                return None
            self.next_look += self.period
            if found := self.look(descent.scores(descent.theta)):
                return found._replace(n_iter=descent.n_iter + 1)
        descent.descend(tolerance, first)
        return None

    def look(self, scores: Array) -> MarginSolution | None:
        problem = self.problem
        n_losing = np.count_nonzero((problem.overshoot(scores) > 0) & (problem.costs() > 0))
        self.tried = bool(n_losing <= min(working_rows(problem), len(scores)) / 2)
        return by_support(problem, self.tolerance, scores) if self.tried else None


def _affordable_passes(problem: MarginProblem) -> float:
    """How many passes take as long as the next method would. Each of Newton's steps costs some Python, and a Hessian or
    some products. With a squared loss and more rows than columns, it needs so few that nothing is quicker."""
    n, d = problem.X.shape
    if _is_one_working_set(problem):
        return max(support_cost(problem) / pass_cost(problem.X), _LEAST_PASSES)
    step = 7e4 / pass_cost(problem.X) + min(0.1 + d / 100, 15)
    return 0 if problem.squared and d <= n else 60 * step


def by_coordinates(problem: MarginProblem, tolerance: float, max_iter: int) -> MarginSolution | None:
    """None if it would be slow, as it is when the columns differ in size or are far from zero."""
    if (most_passes := _affordable_passes(problem)) < _LEAST_PASSES:
        return None
    X, costs = problem.X, problem.costs()
    descent = (SparseDescent if isinstance(X, Csr) else DenseDescent)(
        X, problem.targets, costs, problem.one_sided, problem.epsilon, problem.squared, problem.scaling
    )
    if (found := descent.solve(tolerance, problem.C * problem.ceiling(), max_iter, most_passes)) is None:
        return None
    theta, n_iter = found
    return MarginSolution(theta[:-1], theta[-1], n_iter, True)


def by_newton(problem: MarginProblem, tolerance: float, max_iter: int) -> MarginSolution:
    loss = loss_named("squared_hinge" if problem.one_sided else "squared_epsilon_insensitive", problem.epsilon)
    descent = PiecewiseNewton(problem, loss, max_iter)
    descent.theta, first = newton.sampled_start(descent.objective, descent.theta)
    found = _Watch(problem, tolerance).descend(descent, tolerance, first)
    return found or descent.solution(descent.confirm(tolerance))


def by_proximal_newton(problem: MarginProblem, tolerance: float, max_iter: int) -> MarginSolution:
    """For the squared hinge with the L1 penalty."""
    d, scaling, l1 = problem.X.shape[1], problem.scaling, 1 / problem.C
    risk = EmpiricalRisk(problem.X, problem.targets, problem.weights, loss_named("squared_hinge"), 1, np.zeros(d))
    objective = Objective(risk, Penalty(0), np.append(np.ones(d, bool), scaling > 0))
    of_intercept = l1 / scaling if scaling else 0
    found = minimise_l1(objective, l1, np.zeros(risk.shape), tolerance, max_iter, intercept_l1=of_intercept)
    return MarginSolution(found.theta[:-1, 0], found.theta[-1, 0], found.n_iter, found.converged)


def by_proximal_points(problem: MarginProblem, tolerance: float, max_iter: int) -> MarginSolution:
    """The augmented Lagrangian method, as in _newton.py, with each row's multiplier u scaled to lie within [-1, 1].

    A round maximises the dual less width (u - centre)^2 / 2 for each row. Its primal is the loss with corners rounded
    over that width, about targets that are moved by width times centre. The loss's slopes there are the new -u.
    """
    name = "huber_hinge" if problem.one_sided else "huber_epsilon_insensitive"
    descent = CornerNewton(problem, loss_named(name), max_iter)
    risk = descent.risk
    multipliers = np.zeros(len(problem.targets))
    width = 2 * problem.spread()
    least_width = 1e-9 * width
    round_tolerance, watch = 1e-3, _Watch(problem, tolerance)
    while descent.n_iter < max_iter:
        risk.loss = loss_named(name, problem.epsilon, width)
        risk.targets = problem.targets + width * multipliers
        if found := watch.descend(descent, round_tolerance):
            return found
        multipliers, gap = _multipliers_and_gap(problem, descent)
        if gap <= tolerance:
            confirmed = descent.confirm(tolerance / 100)
            multipliers, gap = _multipliers_and_gap(problem, descent)
            if confirmed and gap <= tolerance:
                return descent.solution(True)
        round_tolerance = max(min(round_tolerance, gap / 100), tolerance / 100)
        width = max(width / _NARROWING, least_width)
    return descent.solution(False)


def _multipliers_and_gap(problem: MarginProblem, descent: PiecewiseNewton) -> tuple[Array, float]:
    """The relative duality gap, if the round is solved, sums each row's excess less u residual - epsilon |u|."""
    risk, theta = descent.risk, descent.theta
    scores = descent.scores(theta)
    multipliers = -risk.loss(scores, risk.targets)[1]
    residuals = problem.targets - scores
    excess = np.maximum(problem.overshoot(scores), 0)
    gap = problem.total(excess - multipliers * residuals + problem.epsilon * np.abs(multipliers))
    on_corners = (multipliers != 0) & (np.abs(multipliers) < 1)
    gap -= _ROUNDING * problem.total(on_corners * np.abs(scores))
    value = problem.total(excess) + descent.penalty_form(theta, theta) / 2
    return multipliers, gap / min(value, descent.ceiling) if value else 0.0
