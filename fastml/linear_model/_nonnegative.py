"""Least squares with no negative coefficient, by an active set around the unconstrained solvers.

See Lawson and Hanson (1974), "Solving least squares problems", chapter 23. Where the scatter matrix is affordable, a
search on it nominates the positive columns, and it serves for every fit that it can resolve. Among more columns
than that, the same search runs on one working set after another.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._core.linalg.factor import EPSILON, by_cholesky, factorise, weighted_trace
from fastml._core.linalg.samples import Samples, SparseDeviations
from fastml._core.linalg.scatter import column_products, measure_regression
from fastml._kernels.linalg.residuals import residual_sums
from fastml._kernels.linalg.thin import dot
from fastml._kernels.linear.nonnegative import nonnegative_fit
from fastml.linear_model._direct import HARMLESS, Fit
from fastml.linear_model._plan import affords_scatter

Solver = Callable[[Samples], Fit]  # the unconstrained fit

_FLAT = 16 * EPSILON  # a slope along a unit column that is only rounding, as a share of the lengths that cancel in it
_NEARLY_FLAT = 1e-10  # likewise, where the fit was found through products, which leave fewer digits
_COLUMNS_TO_A_ROW = 3  # in a working set; with twice as many columns as rows, a perfect fit becomes likely
_MOST_WORKING_SETS = 20


class _Features(NamedTuple):
    """What the searches for all the targets share."""

    mean: Array
    penalty: Array
    lengths: Array  # with the penalty; infinite for a constant column, so that it never enters
    noise: Array  # the length of each column's rounding
    products: Array | None  # the scatter matrix, with the penalty
    deviations: Array | None  # of dense X that is too wide for that, and has no penalty


def solve_nonnegative(samples: Samples, alpha: float, solve: Solver) -> Fit:
    """The best fit to each target whose coefficients are all at least 0, given a solver with the same penalty."""
    (n, d), count = samples.X.shape, samples.Y.shape[1]
    alpha /= samples.weight_unit
    scatter = cross = rank = deviations = None
    if affords_scatter(n, d, isinstance(samples.X, Csr)):
        scatter, targets = measure_regression(samples, math.sqrt(alpha))
        samples, mean, squares = scatter.samples, scatter.mean, scatter.matrix.diagonal()
        y_mean, y_squares, cross = targets.mean, targets.squares, np.ascontiguousarray(targets.cross.T)
        if not alpha and d < n:
            rank = len(factorise(scatter).root)
    else:
        samples = samples.in_safe_units(least=math.sqrt(alpha))
        if isinstance(samples.X, Csr):
            sparse = SparseDeviations(samples)
            mean, squares = sparse.origin + sparse.offset, sparse.squares()
        else:
            deviations, mean = samples.deviations(samples.X)
            squares = np.einsum("ij,ij->j", deviations, deviations)
        Y, y_mean = samples.deviations(samples.Y)
        y_squares = np.einsum("ij,ij->j", Y, Y)
    penalty = alpha / samples.units[:d] / samples.units[:d]
    live, noise = samples.resolve(mean, squares)
    lengths = np.sqrt(np.where(live, squares + penalty, np.inf))
    products = None if scatter is None else scatter.matrix + np.diag(penalty)
    features = _Features(mean, penalty, lengths, noise, products, None if alpha else deviations)
    coef, intercept = np.empty((d, count)), np.empty(count)
    for j in range(count):
        one = samples if count == 1 else samples.with_targets(np.array([j]))
        search = _Search(one, features, solve, y_mean[j], math.sqrt(y_squares[j]), None if cross is None else cross[j])
        coef[:, j], intercept[j], _ = search.minimise()
    return Fit(samples, coef, intercept, mean, rank)


def _columns(X: Matrix, chosen: Array) -> Matrix:
    """Those that a mask picks."""
    if not isinstance(X, Csr):
        return X.compress(chosen, axis=1)
    kept = chosen[X.indices]
    numbers = chosen.cumsum(dtype=np.int32) - np.int32(1)
    indptr = np.append(0, kept.cumsum())[X.indptr]
    return Csr(X.data[kept], numbers[X.indices[kept]], indptr, (len(X), int(chosen.sum())))


class _Point(NamedTuple):
    """The best fit by the columns whose coefficients are not 0."""

    coef: Array
    intercept: float
    descent: Array  # minus half the gradient


@dataclass
class _Search:
    """The search for one target. Each move is to a better `_Point` whose columns are a new set, so it ends."""

    samples: Samples
    features: _Features
    solve: Solver
    y_mean: float
    y_length: float
    cross: Array | None  # the target's products with the features, if theirs are known

    def minimise(self) -> _Point:
        """The optimum.

        Columns enter and leave in batches while that helps. Lawson and Hanson's step, which must, is the last resort.
        """
        n, d = self.samples.X.shape
        lengths = self.features.lengths
        point = self.leap(self.nominate())
        seen = {np.packbits(point.coef > 0).tobytes()}
        allowed, batch = np.ones(d, bool), d
        while True:
            free, slopes = point.coef > 0, point.descent / lengths
            flat = _FLAT * (self.y_length + dot(lengths[free], point.coef[free]))
            wanted = np.flatnonzero(allowed & ~free & (slopes > flat))
            if not len(wanted):
                return point
            room = d if self.features.penalty.any() else max(1, n - self.samples.centred - free.sum())
            entering = wanted[np.argsort(-slopes[wanted], kind="stable")[: min(batch, room)]]
            free[entering] = True
            trial = self.leap(free) if len(entering) > 1 else self.step(free, point.coef)
            key = np.packbits(trial.coef > 0).tobytes()
            # The fall of a quadratic is the move times the mean of the slopes at its ends.
            if key not in seen and dot(trial.coef - point.coef, trial.descent + point.descent) > 0:
                seen.add(key)
                point, allowed, batch = trial, np.ones(d, bool), 2 * len(entering)
            elif len(entering) > 1:
                batch = len(entering) // 2
            else:
                allowed[entering] = False  # its slope was rounding

    def nominate(self) -> Array:
        """The columns that are likely to be positive. A working set has the last fit's, and then the steepest."""
        products, Z, lengths = self.features.products, self.features.deviations, self.features.lengths
        if products is not None and self.cross is not None:
            return nonnegative_fit(products, self.cross, lengths, _FLAT * self.y_length) > 0
        free = np.zeros(len(lengths), bool)
        if Z is None:
            return free
        y = self.samples.deviations(self.samples.Y)[0][:, 0]
        residual, size = y, min(len(free), _COLUMNS_TO_A_ROW * len(y))
        for _ in range(_MOST_WORKING_SETS):
            slopes = np.where(free, -np.inf, np.einsum("i,ij->j", residual, Z) / lengths)
            if not slopes.max() > _NEARLY_FLAT * self.y_length:
                break
            chosen = np.sort(np.argsort(np.where(free, -np.inf, -slopes), kind="stable")[:size])
            part = Z.take(chosen, axis=1)
            cross = np.einsum("i,ij->j", y, part)
            coef = nonnegative_fit(column_products(part).copy(), cross, lengths[chosen], _FLAT * self.y_length)
            last, residual = residual, y - np.einsum("ij,j->i", part, coef)
            if not dot(residual, residual) < dot(last, last):
                break
            free[chosen] = coef > 0
        return free

    def leap(self, free: Array) -> _Point:
        """Drop all the columns whose coefficients are negative, until none is."""
        point = self.fit(free)
        while (point.coef < 0).any():
            point = self.fit(point.coef > 0)
        return point

    def step(self, free: Array, start: Array) -> _Point:
        """Move from `start` towards the fit until a coefficient reaches 0, drop its column, and go on."""
        point = self.fit(free)
        while len(negative := np.flatnonzero(point.coef < 0)):
            shares = start[negative] / (start[negative] - point.coef[negative])
            start = np.maximum(start + shares.min() * (point.coef - start), 0)
            free[negative[shares.argmin()]] = False
            point = self.fit(free)
        return point

    def fit(self, free: Array) -> _Point:
        """The unconstrained fit by these columns."""
        if point := self.fit_by_products(free):
            return point
        samples = self.samples
        coef, intercept = self.fit_by_data(free) if free.any() else (np.zeros(len(free)), self.y_mean)
        y = np.ascontiguousarray(samples.Y[:, 0])
        descent = residual_sums(samples.X, y, samples.weights, coef, intercept, self.features.mean)[0]
        return _Point(coef, intercept, descent - self.features.penalty * coef)

    def fit_by_products(self, free: Array) -> _Point | None:
        """None if they are unknown, or the columns are too nearly dependent."""
        features, coef = self.features, np.zeros(len(free))
        if features.products is None or self.cross is None or not free.any():
            return None
        rows = features.products[free]
        factor = by_cholesky(rows.compress(free, axis=1), HARMLESS)
        if factor is None or weighted_trace(factor.half, features.noise[free] ** 2) >= 1:
            return None
        coef[free] = factor.half @ (self.cross[free] @ factor.half)
        return _Point(coef, self.y_mean - dot(features.mean, coef), self.cross - coef[free] @ rows)

    def fit_by_data(self, free: Array) -> tuple[Array, float]:
        samples, coef = self.samples, np.zeros(len(free))
        kept = np.append(free, True)
        part = samples._replace(
            X=_columns(samples.X, free),
            units=samples.units[kept],
            precision=samples.precision[free] if isinstance(samples.precision, np.ndarray) else samples.precision,
            base=None if samples.base is None else samples.base[kept],
        )
        fit = self.solve(part)
        rescaling = fit.samples.units / part.units
        coef[free] = fit.coef[:, 0] * (rescaling[-1] / rescaling[:-1])
        return coef, float(fit.intercept[0] * rescaling[-1])
