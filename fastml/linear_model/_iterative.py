"""Least squares on a large sparse matrix, by conjugate gradients on the normal equations (CGLS)."""

import warnings

import numpy as np

from fastml._core.data.scaling import SAFE
from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.estimator import ConvergenceWarning
from fastml._core.linalg.factor import factorise
from fastml._core.linalg.samples import Samples, SparseDeviations, dense_columns
from fastml._core.linalg.scatter import measure_scatter
from fastml._kernels.linalg.cgls import Cgls
from fastml._kernels.linalg.thin import dot
from fastml.linear_model._direct import Fit
from fastml.linear_model._plan import MOST_SPARSE_COLUMNS, LeastSquaresPlan, plan_least_squares, trial_steps

_ACCURACY = 1e-8  # of a fit that stands in for a factorised one: the most that its error can be, over its length
_MOST_AMPLIFICATION = 1e10  # the columns' squares over the penalty, past which rounding hides the proof of that
_LEAST_TOLERANCE = 1e-14
_MOST_DRIFT = 1e5  # times the tolerance: the share of the coefficients that may lie outside the span of the rows
_NOT_SHORTEST = "had found a best fit, but not the one with the shortest coefficients"


def solve_briefly(samples: Samples, alpha: float) -> Fit | None:
    """The fit of a sparse ridge that is small enough to factorise, if iterating proves it to be the optimum sooner."""
    X, alpha = samples.X, alpha / samples.weight_unit
    if not (alpha and isinstance(X, Csr)) or plan_least_squares(*X.shape, True) is LeastSquaresPlan.CONJUGATE_GRADIENTS:
        return None
    limit = trial_steps(*X.shape, len(X.data), samples.Y.shape[1])
    if not limit or samples.in_safe_units() is not samples:
        return None
    Z = SparseDeviations(samples)
    mean, squares = Z.origin + Z.offset, Z.squares()
    live, noise = samples.resolve(mean, squares)
    # Under a penalty that is less than the columns' rounding, the factor leaves out the directions that are only that.
    if not max(squares.sum() / _MOST_AMPLIFICATION, dot(noise[live], noise[live])) < alpha < SAFE:
        return None
    solver, scaling = Cgls(Z, alpha, np.arange(0), np.empty((0, 0))), live / (np.abs(squares) + alpha)
    Y, y_mean = samples.deviations(samples.Y)
    coef, steps = np.zeros((Y.shape[1], len(live))), np.zeros(Y.shape[1], np.int32)
    for j, y in enumerate(Y.T):
        before = solver.n_steps
        if not solver.descend(np.ascontiguousarray(y), coef[j], scaling, np.zeros(len(live)), limit, _ACCURACY):
            return None
        steps[j] = solver.n_steps - before
    return Fit(samples, coef.T, y_mean - coef @ mean, mean, steps=np.maximum(steps, 1))


def solve_iteratively(samples: Samples, alpha: float, tolerance: float, max_iter: int | None) -> Fit:
    """The features share one unit. It stops when no unit column meets the residual by over `tolerance` |y|."""
    solver = _Iteration(samples, alpha / samples.units[0] / samples.units[0], tolerance, max_iter)
    Y, y_mean = samples.deviations(samples.Y)
    coef, steps = np.zeros((samples.X.shape[1], Y.shape[1])), np.zeros(Y.shape[1], np.int32)
    for j, y in enumerate(Y.T):
        before = solver.kernel.n_steps
        coef[:, j], shortfall = solver.solve(np.ascontiguousarray(y))
        steps[j] = solver.kernel.n_steps - before
        if shortfall:
            message = f"After {steps[j]:,} steps, conjugate gradients {shortfall}. A larger ridge penalty helps."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
    mean = solver.Z.origin + solver.Z.offset
    return Fit(samples, coef, y_mean - mean @ coef, mean, steps=steps)


class _Iteration:
    def __init__(self, samples: Samples, alpha: float, tolerance: float, max_iter: int | None) -> None:
        self.Z = Z = SparseDeviations(samples)
        self.alpha, self.tolerance = alpha, max(tolerance, _LEAST_TOLERANCE)
        self.wide = samples.X.shape[0] < samples.X.shape[1]
        self.limit = max_iter or 1000 + 4 * min(samples.X.shape)  # for each descent
        squares = Z.squares()
        self.live = samples.resolve(Z.origin + Z.offset, squares)[0]
        self.lengths = np.sqrt(np.where(self.live, squares + alpha, 1))
        # A column's rounding alone meets the residual by about this much, so going further would fit the rounding.
        self.floor = np.maximum(samples.precision / np.sqrt(len(samples.Y)), _LEAST_TOLERANCE)
        self.filled, self.null = _dependences_of_filled_columns(samples, alpha)
        self.kernel = Cgls(Z, alpha, self.filled, np.ascontiguousarray(self.null.T))

    def solve(self, y: Array) -> tuple[Array, str | None]:
        """The coefficients, and how they fall short if they do.

        Scaling the columns speeds descent, but lets it leave the span of the rows, and only a penalty pulls it back.
        """
        coef, unit_columns = np.zeros(self.live.shape), self.live / self.lengths**2
        if (self.wide or not self.alpha) and self.descend(y, coef, 1.0 * self.live):
            return coef, None
        if not self.descend(y, coef, unit_columns):
            return coef, "had not converged"
        if self.alpha:
            return coef, None if self.settle(y, coef, unit_columns) else _NOT_SHORTEST
        if not (dependent := self.dependent_columns(unit_columns)).any():
            return coef, None
        shortest = np.zeros_like(coef)  # scaling the dependent columns alike leaves it the shortest
        if self.descend(y, shortest, np.where(dependent, np.median(unit_columns[dependent]), unit_columns)):
            return shortest, None
        return coef, _NOT_SHORTEST

    def settle(self, y: Array, coef: Array, scaling: Array) -> bool:
        """Descend until the penalty is felt. Outside the span of the rows, a slope g means an error of g / alpha."""
        lengths = self.lengths[self.live]
        slope = self.tolerance * np.sqrt(dot(y, y) * dot(lengths, lengths))  # the most that can be left
        allowed = _MOST_DRIFT * self.tolerance * self.alpha * np.sqrt(dot(coef, coef))
        return slope <= allowed or self.descend(y, coef, scaling, allowed / slope)

    def dependent_columns(self, scaling: Array) -> Array:
        """Those whose coefficients, chosen at random, cannot be recovered from the predictions that they make."""
        chosen = self.project(np.random.default_rng(0).normal(size=self.live.shape) * self.live / self.lengths)
        found = np.zeros_like(chosen)
        self.descend(self.Z.times(chosen[:, None])[:, 0], found, scaling)
        return np.abs(found - chosen) * self.lengths > 1e-4

    def project(self, vector: Array) -> Array:
        """Remove, in place, the directions in which the filled columns cancel."""
        if self.null.size:
            vector[self.filled] -= self.null @ (self.null.T @ vector[self.filled])
        return vector

    def descend(self, y: Array, coef: Array, scaling: Array, share: float = 1) -> bool:
        """Improve `coef` in place. Returns whether the gradient became flat, to this share of the tolerance."""
        flat = np.where(self.live, np.maximum(share * self.tolerance, self.floor) * self.lengths, np.inf)
        return self.kernel.descend(y, coef, scaling, flat * (np.sqrt(dot(y, y)) or 1), self.limit)


def _dependences_of_filled_columns(samples: Samples, alpha: float) -> tuple[Array, Array]:
    """Columns that are over half full, and an orthonormal basis of their combinations that are only rounding.

    No other column can lie far from zero, which is what makes rounding large beside a column's spread.
    """
    X = samples.X
    assert isinstance(X, Csr)
    n, d = X.shape
    chosen = 2 * np.bincount(X.indices, minlength=d) > n
    filled = chosen.nonzero()[0]
    if not 1 < len(filled) <= min(n, MOST_SPARSE_COLUMNS):
        return filled, np.empty((0, 0))
    units, precision = samples.units[filled], np.broadcast_to(samples.precision, d)[filled]
    part = samples._replace(X=dense_columns(X, chosen), Y=np.empty((n, 0)), units=units, precision=precision, base=None)
    scatter = measure_scatter(part, least_unit=np.sqrt(alpha))
    rescaling = scatter.samples.units / units
    factor = factorise(scatter, alpha / rescaling / rescaling if alpha else None)
    if not factor.null.size:
        return filled, factor.null
    involved, basis = factor.null_basis(rescaling)
    return filled[involved], basis
