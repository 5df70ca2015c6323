"""The proximal Newton method, for a smooth, convex objective plus an L1 term.

Each step goes to the minimum of the risk's second-order model plus the penalties, over a working set of coefficients.
The fall that its first-order part predicts is the decrement. As in Newton's method, that is about twice the distance
of the value from its minimum, in any units (Lee, Sun and Saunders, 2014, "Proximal Newton-type methods for minimizing
composite functions").
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.linalg.samples import Samples
from fastml._core.optimise.elastic_net import GramQuadratic, Solver, gram_design
from fastml._core.optimise.newton import Optimum
from fastml._core.optimise.objective import Objective
from fastml._core.optimise.preconditioners import Level, build_costs
from fastml._core.optimise.risk import EmpiricalRisk
from fastml._core.runtime.progress import Report
from fastml._kernels.linalg.thin import dot
from fastml._kernels.linear.columns import Columns
from fastml._kernels.linear.risk_quadratic import RiskQuadratic

_LEAST_NEWCOMERS = 300  # to a working set, which otherwise holds up to three times the coefficients in use
_SWEEPS = 100  # what a step by columns may cost, in passes over them
_ROUGH = 0.01  # the share of a model's possible gain that a step by columns may leave
_EXACT = 1e-20  # the same, where a finished step is cheap or needed
_MOST_ROUNDS = 20  # of the solver of one model
_CYCLES = 10  # over the classes, when they are solved one at a time
_PATIENCE = 15  # steps, after which each model is solved more finely than the last
_MOST_ELIMINATED = 64  # intercepts, each of which costs a pass over the working set
_FLAT = 1e-9  # of a column's squared mean: a smaller variance leaves a Hessian about 0 too few digits
_LEAST_DAMPING = 1e-14
_FIRST_DAMPING = 1e-4  # after a step that went too far
_MOST_DAMPING = 0.5
_LEAST_LENGTH = 1e-9
_NOISE = 1e-7  # the most of the value that rounding may hide, when large terms of the scores cancel
_BLOCK_ENTRIES = 1 << 16  # that are transposed at once, in cache


class _Point(NamedTuple):
    theta: Array
    value: float  # with the penalties
    gradient: Array  # of the risk alone


class _Penalties(NamedTuple):
    """The sum of l1 |theta| + l2 theta² / 2. Both are shaped like theta."""

    l1: Array
    l2: Array

    def rise(self, start: Array, end: Array) -> float:
        """Summed by entry, so that a small change keeps its digits."""
        return dot(self.l1, np.abs(end) - np.abs(start)) + dot(self.l2 * (end + start), end - start) / 2

    def decrement(self, point: _Point, target: Array) -> float:
        return -dot(point.gradient, target - point.theta) - self.rise(point.theta, target)

    def balance(self, theta: Array) -> None:
        """A softmax ignores a number added to a row of theta. In place, add the one that leaves the least penalty.

        It is a median (Li and Osher, 2009, "A new median formula with applications to PDE based denoising").
        """
        rows = theta.any(axis=1) & (self.l1[:, 0] > 0)
        part, l1, l2, k = theta[rows], self.l1[rows, :1], self.l2[rows, :1], theta.shape[1]
        pulls = l1 * np.arange(-k, k + 1, 2) / k
        stationary = np.where(pulls == 0, 0, np.copysign(np.inf, pulls))
        np.divide(l2 * part.mean(axis=1, keepdims=True) + pulls, l2, out=stationary, where=l2 > 0)
        theta[rows] -= np.sort(np.hstack([part, stationary]), axis=1)[:, k, None]


def minimise_l1(
    objective: Objective,
    l1: float,
    theta: Array,
    tolerance: float,
    max_iter: int,
    *,
    intercept_l1: float = 0.0,
    report: Report | None = None,
) -> Optimum:
    """Descend from theta until the value is within `tolerance` of its minimum, relatively.

    The value is the objective, whose risk is an `EmpiricalRisk`, plus `l1` times the absolute coefficients, plus
    `intercept_l1` times the absolute intercepts. A penalised intercept can be exactly 0 only if the origin is 0.
    A softmax's unpenalised intercepts sum to 0. Values too large to square raise OverflowError.
    """
    risk, penalty = objective.risk, objective.penalty
    assert isinstance(risk, EmpiricalRisk)
    penalties = _Penalties(np.full(risk.shape, float(l1)), np.full(risk.shape, float(penalty.l2)))
    penalties.l1[-1], penalties.l2[-1] = intercept_l1, penalty.intercept
    penalised = bool(intercept_l1 or penalty.intercept)
    if shifted := penalised and risk.origin.any():  # a penalty must fall on a coordinate of its own
        theta = np.vstack([theta[:-1], objective.intercepts(theta)])
        risk = EmpiricalRisk(risk.X, risk.targets, risk.weights, risk.loss, risk.shape[1], np.zeros(len(risk.origin)))
    found = _descend(risk, penalties, objective.free, theta, tolerance, max_iter, report)
    if shifted:
        for array in (found.theta, found.last_step):
            array[-1] += np.einsum("i,ij->j", objective.risk.origin, array[:-1])
    elif risk.shape[1] > 1 and objective.free[-1] and not penalised:
        found.theta[-1] -= objective.intercepts(found.theta).mean()
    return found


def _descend(
    risk: EmpiricalRisk,
    penalties: _Penalties,
    free: Array,
    theta: Array,
    tolerance: float,
    max_iter: int,
    report: Report | None,
) -> Optimum:
    def evaluate(theta: Array) -> _Point:
        value, gradient = risk.evaluate(theta)
        return _Point(theta, value + penalties.rise(np.zeros(theta.shape), theta), gradient)

    point, step = evaluate(theta.copy()), np.zeros(theta.shape)
    if not (math.isfinite(point.value) and np.isfinite(point.gradient).all()):
        raise OverflowError
    models = _Models(risk, penalties, free)
    for n_iter in range(1, max_iter + 1):
        target, complete = models.minimum(point)
        step = target - point.theta
        decrement = penalties.decrement(point, target)
        length, trial = 1.0, evaluate(target)
        noise = _NOISE * point.value
        hidden = decrement <= noise and trial.value >= point.value  # by the value's rounding
        if (decrement <= 2 * tolerance * point.value or hidden) and trial.value <= point.value + noise:
            if complete and not models.owes_classes:
                return Optimum(target, trial.value, step, n_iter, True)
            models.by_class |= complete
        else:
            while length and not trial.value <= point.value - 0.01 * length * max(decrement, 0):  # Armijo's rule
                length = length / 2 if length > _LEAST_LENGTH else 0.0
                trial = evaluate(point.theta + length * step if length else point.theta)
        if not length and models.damping == _MOST_DAMPING:
            return Optimum(point.theta, point.value, step, n_iter, False)
        point = trial
        models.learn(length)
        if report and 0 < decrement < point.value and 0 < tolerance < 1:
            report(min(100, round(100 * math.log(decrement / point.value) / math.log(tolerance))), 100)
    return Optimum(point.theta, point.value, step, max_iter, False)


class _Models:
    """Minimises second-order models: by the whole Hessian where that is cheap, and else by a working set's columns."""

    def __init__(self, risk: EmpiricalRisk, penalties: _Penalties, free: Array) -> None:
        self.risk, self.penalties = risk, penalties
        self.free = free[:, None].repeat(risk.shape[1], axis=1)
        self.centred = bool(free[-1] and not (penalties.l1[-1, 0] or penalties.l2[-1, 0]))
        if self.centred and risk.shape[1] > 1:  # one of a softmax's intercepts is spare
            self.free[-1, -1] = False
        self.hessian_cost = build_costs(risk).get(Level.HESSIAN, math.inf)
        self.columns: _LazyColumns | None = None
        self.damping = _LEAST_DAMPING
        self.share = _ROUGH
        self.n_steps = 0
        self.by_class = False  # whether to go over each class alone: a joint factor loses nearly equal columns

    def minimum(self, point: _Point) -> tuple[Array, bool]:
        """The minimum of the model at the point last evaluated, and whether its decrement may end the descent."""
        working, complete = self._working_set(point)
        if not working.any():
            return point.theta, True
        if self.hessian_cost <= _SWEEPS * float(working.mean()):
            target, complete = self._by_hessian(point), True
        else:
            target = self._by_columns(point, working)
        if self.risk.shape[1] > 1:
            self.penalties.balance(target)
        return target, complete and self.damping < _FIRST_DAMPING

    @property
    def owes_classes(self) -> bool:
        """Whether a softmax was solved by columns, and only jointly, which can stall and so proves no minimum."""
        return self.risk.shape[1] > 1 and self.columns is not None and not self.by_class

    def learn(self, length: float) -> None:
        """Adapt the next model to the share of the last step that could be taken."""
        self.n_steps += 1
        if self.n_steps > _PATIENCE and length == 1:
            self.share = max(self.share / 10, _EXACT)
        if not length or (self.n_steps > _PATIENCE and length < 1):
            self.by_class = self.risk.shape[1] > 1
        if length == 1:
            self.damping = max(self.damping / 10, _LEAST_DAMPING)
        elif length < 0.5:
            self.damping = min(max(self.damping / (length or 0.01), _FIRST_DAMPING), _MOST_DAMPING)

    @functools.cached_property
    def _hessian_hides_differences(self) -> bool:
        """Whether columns differ by less than it can show, as two times a moment apart do."""
        risk = self.risk
        weights = np.ones(len(risk.targets)) if risk.weights is None else risk.weights
        design = gram_design(Samples.of(risk.X, risk.targets, weights, centred=bool(self.free[-1, 0])))
        assert design.gram is not None
        variances = design.gram.diagonal() / design.samples.total
        nearly_constant = (variances > 0) & (variances < _FLAT * design.x_mean**2)  # so like the intercept's column
        return design.hides_differences() or (not self.centred and bool(nearly_constant.any()))

    def _working_set(self, point: _Point) -> tuple[Array, bool]:
        """The coefficients in use and the zeros that most want to move, and whether no other zero does."""
        working = self.free & ((point.theta != 0) | (self.penalties.l1 == 0))
        excess = np.where(self.free & ~working, np.abs(point.gradient) - self.penalties.l1, 0).ravel()
        newcomers = np.flatnonzero(excess > 0)
        room = max(_LEAST_NEWCOMERS, 2 * int(np.count_nonzero(working)))
        complete = len(newcomers) <= room
        if not complete:
            newcomers = newcomers[np.argpartition(-excess[newcomers], room)[:room]]
        working.flat[newcomers] = True
        return working, complete

    def _add_damping(self, curvatures: Array) -> None:
        """Give every row some curvature, since one beyond a hinge's margin has none until a step brings it back."""
        risk, k = self.risk, self.risk.shape[1]
        if k == 1:
            curvatures += self.damping * (1 if risk.weights is None else risk.weights)
        else:
            curvatures *= 1 - self.damping
            curvatures += self.damping / k

    def _by_hessian(self, point: _Point) -> Array:
        free = self.free
        self._add_damping(self.risk.curvatures)
        hessian = self.risk.hessian()[np.ix_(free.ravel(), free.ravel())]
        if not np.isfinite(hessian).all():
            raise OverflowError
        linear = np.einsum("ij,j->i", hessian, point.theta[free]) - point.gradient[free]
        solver = Solver(GramQuadratic(hessian, linear, point.value), point.theta[free])
        target = point.theta.copy()
        target[free] = solver.improve(self.penalties.l1[free], self.penalties.l2[free], _EXACT, _MOST_ROUNDS).coef
        # An L2 term leaves no dependence, unless the Hessian's rounding has swallowed it.
        if solver.met_dependence and (self.penalties.l2.any() or self._hessian_hides_differences):
            self.hessian_cost = math.inf
            self.share = _EXACT
            self.by_class = self.risk.shape[1] > 1
            return self._by_columns(point, free)
        return target

    def _by_columns(self, point: _Point, working: Array) -> Array:
        risk, (l1, l2), k = self.risk, self.penalties, self.risk.shape[1]
        self.columns = columns = self.columns or _LazyColumns(risk)
        kept = risk.curvatures
        if not kept.size:
            kept = np.hstack([part.curvatures for part, _ in risk.evaluated_parts()])
        self._add_damping(kept)
        weighted = kept if k == 1 else risk._weighted(kept)

        def solve(*, eliminate: bool, jointly: bool = True) -> Array:
            classes, features = map(np.ascontiguousarray, (working[:-1] if eliminate else working).T.nonzero())
            chosen, target = (features, classes), point.theta.copy()
            start, gradient = point.theta[chosen], point.gradient[chosen]
            held = columns.including(features)
            quadratic = RiskQuadratic(held, features, classes, start, point.value, gradient, weighted, kept)
            if eliminate:
                inverse = _inverse_for_intercepts(weighted, kept)
                slopes = point.gradient[-1] + l1[-1] * np.sign(point.theta[-1])
                if quadratic.eliminate_intercepts(inverse, slopes) and not self.centred:
                    return solve(eliminate=False)  # a constant column may be the cheaper intercept
                target[-1] -= np.einsum("ab,b->a", inverse, slopes)
            if jointly:
                Solver(quadratic).improve(l1[chosen], l2[chosen], self.share, _MOST_ROUNDS)
            for score in [*range(k)] * _CYCLES if self.by_class else []:
                quadratic.confine_to(score)
                Solver(quadratic).improve(l1[chosen], l2[chosen], self.share, _MOST_ROUNDS)
            target[chosen] = quadratic.coef
            target[-1] += quadratic.intercept_changes()
            return target

        if k == 1 and l1[-1, 0] and not l2[-1, 0] and point.theta[-1, 0] and working[:-1].any():
            target = solve(eliminate=True)  # the intercept's penalty is linear for as long as its sign holds
            if np.sign(target[-1, 0]) == np.sign(point.theta[-1, 0]):
                return target
        eliminate = self.centred and k <= _MOST_ELIMINATED and bool(working[:-1].any())
        target = solve(eliminate=eliminate)
        if self.by_class and not self.penalties.decrement(point, target) >= 0:
            return solve(eliminate=eliminate, jointly=False)
        return target


def _inverse_for_intercepts(weighted: Array, probabilities: Array) -> Array:
    """Of their Hessian. A softmax's is a Laplacian over the classes, and its last intercept stays where it is."""
    if len(weighted) == 1:
        return np.array([[1 / weighted.sum()]])
    links = np.einsum("ai,bi->ab", weighted, probabilities)
    np.fill_diagonal(links, 0)
    laplacian = np.diag(links.sum(axis=1) * (1 + 1e-14)) - links  # which rounding then cannot make singular
    return np.pad(np.linalg.inv(laplacian[:-1, :-1]), (0, 1))


class _LazyColumns:
    """The columns of Z = [X - origin, 1], each copied when it first joins a working set."""

    def __init__(self, risk: EmpiricalRisk) -> None:
        self.X = risk._shifted if isinstance(risk.X, Csr) else risk.X
        self.origin = risk.origin
        n, d = self.X.shape
        self.columns = Columns(n, d + 1, np.result_type(self.X.dtype, np.float32))
        self.columns.add_dense(np.array([d], np.intp), np.ones((1, n), self.columns.dtype))
        self.held = np.arange(d + 1) == d
        if isinstance(self.X, Csr):
            self.lengths = np.zeros(d, np.int64)
            for start in range(0, len(self.X.indices), size := max(d, _BLOCK_ENTRIES)):  # bincount widens its input
                self.lengths += np.bincount(self.X.indices[start : start + size], minlength=d)

    def including(self, features: Array) -> Columns:
        new = np.unique(features[~self.held[features]])
        if len(new) and isinstance(self.X, Csr):
            self.columns.add_sparse(new, self.lengths[new], self.X)
        elif len(new):
            transposed = np.empty((len(new), len(self.X)), self.columns.dtype)
            for top in range(0, len(self.X), height := _BLOCK_ENTRIES // len(new) + 8):
                transposed[:, top : top + height] = (self.X[top : top + height][:, new] - self.origin[new]).T
            self.columns.add_dense(new, transposed)
        self.held[new] = True
        return self.columns
