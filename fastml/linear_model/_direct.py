"""Least squares by factorising: the columns' scatter matrix for tall data, and the rows' for wide."""

from typing import NamedTuple

import numpy as np

from fastml._core.factor import EPSILON, NEGLIGIBLE, Factor, by_cholesky, factorise
from fastml._core.samples import Samples
from fastml._core.scatter import Scatter, row_products
from fastml._core.validation import Array
from fastml._kernels.residuals import residual_sums

_HARMLESS = 1e5  # an amplification of rounding error that leaves 11 digits
_MOST_STEPS = 10


class Fit(NamedTuple):
    """A solution in the units of `samples`. The last three are left out where the method does not find them."""

    samples: Samples
    coef: Array  # d x targets
    intercept: Array
    rank: int | None = None
    root: Array | None = None  # has the singular values of the centred features
    steps: Array | None = None


def solve_tall(scatter: Scatter, alpha: float) -> tuple[Fit, Factor, Array]:
    """The fit to every target, with the factor used and the residual sums of squares."""
    samples, mean, d = scatter.samples, scatter.mean, scatter.samples.X.shape[1]
    penalty = alpha / samples.units[:d] / samples.units[:d] if alpha else None
    factor = factorise(scatter, penalty)
    projected = factor.half.T @ scatter.matrix[:d, d:]
    coef = factor.half @ projected
    intercept = mean[d:] - mean[:d] @ coef
    total, explained = scatter.matrix.diagonal()[d:], (projected * projected).sum(axis=0)
    residual = total - explained
    # Digits go to ill conditioning, to a residual that dwarfs the fit, or to one so small that it cancelled above.
    doubtful = (factor.amplification**2 * total > _HARMLESS**2 * explained) | (residual * _HARMLESS < total)
    for j in doubtful.nonzero()[0]:
        coef[:, j], intercept[j], residual[j] = _refine(scatter, factor, penalty, j, coef[:, j].copy(), intercept[j])
    if factor.null.size:
        excess = _null_part(factor.null, coef, samples.units[:d, None])
        coef, intercept = coef - excess, intercept + mean[:d] @ excess
    return Fit(samples, coef, intercept, len(factor.root), factor.root), factor, residual


def _refine(
    scatter: Scatter, factor: Factor, penalty: Array | None, target: int, coef: Array, intercept: float
) -> tuple[Array, float, float]:
    """Björck's (1967) refinement of the augmented system r + A x = y, A'r = 0, against the data as given.

    The residual r is formed afresh in double-double and never rounded, so the first equation holds, and the
    correction for the second needs only the factor of A'A.
    """
    samples, mean = scatter.samples, scatter.mean[: len(coef)]
    lost = (scatter.origin[: len(coef)] - mean) + scatter.offset[: len(coef)]  # in rounding the mean
    y, total = np.ascontiguousarray(samples.Y[:, target]), samples.total
    contraction, last_gain = min(1, 1000 * EPSILON * factor.amplification), np.inf
    for _ in range(_MOST_STEPS):
        gradient, plain, squares = residual_sums(samples.X, y, samples.weights, coef, intercept, mean)
        gradient = gradient - lost * plain
        projected = factor.half.T @ (gradient if penalty is None else gradient - penalty * coef)
        step, gain, lift = factor.half @ projected, projected @ projected, plain / total * samples.centred
        coef, intercept, squares = coef + step, intercept + (lift - mean @ step), squares - lift * plain - gain
        settled = (contraction * np.abs(step) <= EPSILON * np.abs(coef)).all() and gain <= squares
        if settled or gain >= last_gain / 4:
            break
        last_gain = gain
    return coef, intercept, max(squares, 0)


def _null_part(null: Array, coef: Array, units: Array) -> Array:
    """The part of each solution that changes no prediction, so that the rest is the shortest in the user's units."""
    involved = null.any(axis=1)
    shares = units[involved].min() / units[involved]
    basis, part = _echelon(null[involved] * shares), np.zeros_like(coef)
    part[involved] = basis @ np.linalg.solve(basis.T @ basis, basis.T @ (coef[involved] * shares)) / shares
    return part


def _echelon(basis: Array) -> Array:
    """A well-conditioned basis of the same space, however much the rows differ in size: Gauss-Jordan elimination."""
    sizes = np.abs(basis).max(axis=1, keepdims=True)
    if sizes.max() < 1e3 * sizes.min():
        return basis / sizes.max()
    basis = basis.copy()
    for j in range(basis.shape[1]):
        row, column = divmod(int(np.abs(basis[:, j:]).argmax()), basis.shape[1] - j)
        basis[:, [j, j + column]] = basis[:, [j + column, j]]
        pivot = basis[:, j] / basis[row, j]
        removed = np.outer(pivot, basis[row])
        basis -= removed
        basis[np.abs(basis) < 1e-10 * np.abs(removed)] = 0  # all that cancellation left
        basis[:, j] = pivot
    return basis


def solve_wide(samples: Samples, alpha: float) -> Fit:
    """coef = Z'(Z Z' + alpha I)⁻¹ Y for dense deviations Z, whose features share one unit."""
    assert isinstance(samples.X, np.ndarray)
    (Z, mean), (Y, y_mean) = samples.deviations(samples.X), samples.deviations(samples.Y)
    alpha, n = alpha / samples.units[0] / samples.units[0], len(Z)
    products = row_products(Z)
    if samples.centred:  # the rows sum to zero; Y has no part in that direction, so any eigenvalue will do there
        roots = samples.weigh(np.ones((n, 1)))
        products += products.trace() / n / samples.total * (roots * roots.T)
    if factor := by_cholesky(products + alpha * np.eye(n)):
        dual = factor.half @ (factor.half.T @ Y)
        coef, rank = Z.T @ dual, n - samples.centred
        if factor.amplification > _HARMLESS:
            coef += Z.T @ (factor.half @ (factor.half.T @ (Y - Z @ coef - alpha * dual)))
    else:
        coef, rank = _wide_by_svd(Z, Y, alpha)
    return Fit(samples, coef, y_mean - mean @ coef, rank, Z)


def _wide_by_svd(Z: Array, Y: Array, alpha: float) -> tuple[Array, int]:
    """The rank is judged on unit columns. QR of rows sorted by size is accurate row by row (Cox and Higham, 1998)."""
    lengths = np.linalg.norm(Z, axis=0)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    U, singular, Vt = np.linalg.svd(Z[:, order] / lengths[order], full_matrices=False)
    rank = int(np.count_nonzero(singular > NEGLIGIBLE))
    Q, R = np.linalg.qr(Vt[:rank].T * lengths[order, None])  # so Z = U S R' Q'
    square, right = singular[:rank, None] * R.T, U[:, :rank].T @ Y
    if alpha:
        inner, square = np.linalg.qr(np.vstack([square, np.sqrt(alpha) * np.eye(rank)]))
        right = inner[:rank].T @ right
    coef = np.zeros((Z.shape[1], Y.shape[1]))
    coef[order] = Q @ np.linalg.solve(square, right)
    return coef, rank
