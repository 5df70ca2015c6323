"""Least squares by factorising: the columns' scatter matrix for tall data, and the rows' for wide."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.factor import (
    EPSILON,
    NEGLIGIBLE,
    REFINABLE,
    TRUSTED,
    Factor,
    by_cholesky,
    factorise,
    rounding_along,
    staircase,
)
from fastml._core.linalg.samples import Samples
from fastml._core.linalg.scatter import Scatter, Targets, row_products
from fastml._kernels.linalg.residuals import residual_sums
from fastml._kernels.linalg.thin import dot

HARMLESS = 1e5  # an amplification of rounding error that leaves 11 digits
_MOST_STEPS = 10
_MOST_CHANGE = 1e-3  # the share of a fit by which shortening its coefficients may ever move it


class Fit(NamedTuple):
    """A solution in the units of `samples`. The last three are left out where the method does not find them."""

    samples: Samples
    coef: Array  # d x targets
    intercept: Array
    mean: Array  # of the features, at which the intercept makes the prediction right
    rank: int | None = None
    root: Array | None = None  # has the singular values of the centred features, in the user's units
    steps: Array | None = None


def solve_tall(scatter: Scatter, targets: Targets, alpha: float) -> tuple[Fit, Factor, Array]:
    """The fit to every target, with the factor used and the residual sums of squares."""
    samples, mean = scatter.samples, scatter.mean
    d = samples.X.shape[1]
    penalty = alpha / samples.units[:d] / samples.units[:d] if alpha else None
    factor = factorise(scatter, penalty)
    projected = factor.half.T @ targets.cross
    coef = factor.half @ projected
    intercept = targets.mean - mean @ coef
    total, explained = targets.squares, (projected * projected).sum(axis=0)
    residual = total - explained
    # Digits go to ill conditioning, to a residual that dwarfs the fit, or to one so small that it cancelled above.
    doubtful = (factor.amplification**2 * total > HARMLESS**2 * explained) | (residual * HARMLESS < total)
    for j in doubtful.nonzero()[0]:
        coef[:, j], intercept[j], residual[j] = _refine(scatter, factor, penalty, j, coef[:, j].copy(), intercept[j])
    if factor.null.size:
        shortest = shortened(factor, coef, samples.units[:d])
        coef, intercept = shortest, intercept + mean @ (coef - shortest)
    root = None if alpha else factor.root * samples.units[:d]
    return Fit(samples, coef, intercept, mean, len(factor.root), root), factor, residual


def _refine(
    scatter: Scatter, factor: Factor, penalty: Array | None, target: int, coef: Array, intercept: float
) -> tuple[Array, float, float]:
    """Refinement of the augmented system r + A x = y, A'r = 0, against the data as given.

    The residual r is formed afresh in double-double and never rounded, so the first equation holds, and the
    correction for the second needs only the factor of A'A.
    See Björck (1967), "Iterative refinement of linear least squares solutions I".
    """
    samples, mean = scatter.samples, scatter.mean
    lost = (scatter.origin - mean) + scatter.offset  # in rounding the mean
    y = np.ascontiguousarray(samples.Y[:, target])
    total = samples.total
    contraction = min(1, 1000 * EPSILON * factor.amplification)  # the share of the error that a step may leave
    last_gain = np.inf
    for _ in range(_MOST_STEPS):
        gradient, residual_sum, squares = residual_sums(samples.X, y, samples.weights, coef, intercept, mean)
        gradient = gradient - lost * residual_sum
        projected = factor.half.T @ (gradient if penalty is None else gradient - penalty * coef)
        step = factor.half @ projected
        gain = projected @ projected  # what the step takes off the sum of squares
        mean_residual = residual_sum / total * samples.centred
        coef = coef + step
        intercept = intercept + (mean_residual - mean @ step)
        squares = squares - mean_residual * residual_sum - gain
        settled = (contraction * np.abs(step) <= EPSILON * np.abs(coef)).all() and gain <= squares
        if settled or gain >= last_gain / 4:
            break
        last_gain = gain
    return coef, intercept, max(squares, 0)


def shortened(factor: Factor, coef: Array, units: Array) -> Array:
    """Each solution at its shortest in the user's units, or as it is if that would move the fit by more than rounding.

    The null vectors are null only within rounding, so a long enough step along them spoils any fit.
    """
    involved, basis = factor.null_basis(units)
    shares, step = units[involved].min() / units[involved, None], np.zeros_like(coef)
    step[involved] = basis @ (basis.T @ (coef[involved] * shares)) / shares
    bits = factor.tolerance * factor.lengths[:, None]
    change = _lengths(factor.root @ step) + _lengths(bits * step)  # in the directions kept, and at most in the rest
    allowed = np.minimum(100 * _lengths(bits * coef), _MOST_CHANGE * _lengths(factor.root @ coef))
    return np.where(change <= allowed, coef - step, coef)


def _lengths(columns: Array) -> Array:
    return np.linalg.norm(columns, axis=0)


def solve_wide(samples: Samples, alpha: float) -> Fit:
    """coef = Z'(Z Z' + alpha I)⁻¹ Y for dense deviations Z, whose features share one unit."""
    assert isinstance(samples.X, np.ndarray)
    Z, mean = samples.deviations(samples.X)
    Y, y_mean = samples.deviations(samples.Y)
    n = len(Z)
    alpha = alpha / samples.units[0] / samples.units[0]
    live, noise = samples.resolve(mean, np.einsum("ij,ij->j", Z, Z))
    if not live.all():
        Z[:, ~live], noise[~live] = 0, 0
    products = row_products(Z)
    level = samples.weigh(np.ones((n, 1))) * (samples.centred / np.sqrt(samples.total))
    # Centred rows sum to zero. Y has no part in that direction, so any eigenvalue will do there.
    matrix = products.trace() / n * level * level.T
    matrix += products
    matrix.flat[:: n + 1] += alpha
    factor = by_cholesky(matrix, REFINABLE if alpha else TRUSTED)
    if factor and dot(noise, noise) / n * np.einsum("ij,ij->", factor.half, factor.half) < 1:
        coef = by_dual(Z, Y, factor, lambda dual: alpha * dual)
        rank = n - samples.centred
        root = None if alpha else factor.root - factor.root @ level * level.T
    else:
        coef, root = _wide_by_svd(Z, Y, alpha, noise)
        rank = len(root)
    return Fit(samples, coef, y_mean - mean @ coef, mean, rank, None if root is None else root * samples.units[0])


def by_dual(Z: Array, Y: Array, factor: Factor, damping: Callable[[Array], Array]) -> Array:
    """Z'A, for the A with Z Z'A + damping(A) = Y. `factor` is of that system's matrix."""
    dual = factor.half @ (factor.half.T @ Y)
    if factor.amplification <= TRUSTED:
        coef = (dual.T @ Z).T
    else:  # the multipliers of repeated rows are huge, and cancel
        zeros = np.zeros(Z.shape[1])
        coef = np.column_stack([residual_sums(Z, column.copy(), None, zeros, 0.0, zeros)[0] for column in dual.T])
    if factor.amplification > HARMLESS:  # each step leaves the share EPSILON * amplification of the error
        for _ in range(int(math.log(EPSILON) / math.log(EPSILON * factor.amplification))):
            change = factor.half @ (factor.half.T @ (Y - Z @ coef - damping(dual)))
            dual, coef = dual + change, coef + (change.T @ Z).T
    return coef


def _wide_by_svd(Z: Array, Y: Array, alpha: float, noise: Array) -> tuple[Array, Array]:
    """The coefficients, and a square with the singular values of Z. The rank is judged on unit columns."""
    lengths = np.linalg.norm(Z, axis=0)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    lengths, noise = lengths[order], noise[order] / lengths[order]
    U, singular, Vt = np.linalg.svd(Z[:, order] / lengths, full_matrices=False)
    # Among so many columns, the rounding of some lines up in any direction of the rows.
    kept = singular > np.maximum(rounding_along(Vt.T, noise), np.abs(Vt) @ np.abs(noise) / np.sqrt(len(Z)))
    columns, right = singular[kept, None] * Vt[kept], U[:, kept].T @ Y
    # A column is in doubt by its rounding, or by what the cut takes from it.
    noise = np.maximum(np.abs(noise), NEGLIGIBLE)
    doubt = (np.maximum(noise, _lengths(singular[~kept, None] * Vt[~kept])) * lengths)[:, None]
    A, slight = columns * lengths, 0.01 * _lengths(Y)
    found, root = _shortest(A, right, alpha)
    if (_lengths(doubt * found) > slight).any():  # a long column's rounding stood in for short ones
        turn, steps = staircase(columns, lengths, noise)
        found = _shortest(steps * lengths, turn @ right, alpha)[0]
        # That is kept if it is nearly as good, on the data, as the fit that has the doubt for a penalty.
        damping = np.hypot(np.sqrt(alpha), doubt)
        safe = _shortest(A / damping.T, right, 1.0)[0] / damping
        costs = [_lengths(Z[:, order] @ fit - Y) ** 2 + _lengths(damping * fit) ** 2 for fit in (found, safe)]
        found = np.where(costs[0] <= costs[1] + slight**2, found, safe)
    coef = np.zeros((Z.shape[1], Y.shape[1]))
    coef[order] = found
    return coef, root


def _shortest(A: Array, right: Array, alpha: float) -> tuple[Array, Array]:
    """The fit of A, with independent rows and its longest columns first, and a square root of A A'.

    QR of rows sorted by size is accurate row by row.
    See Cox and Higham (1998), "Stability of Householder QR factorization for weighted least squares problems".
    """
    Q, R = np.linalg.qr(A.T)
    square = R.T
    if alpha:
        inner, square = np.linalg.qr(np.vstack([square, np.sqrt(alpha) * np.eye(len(A))]))
        right = inner[: len(A)].T @ right
    return Q @ np.linalg.solve(square, right), R
