"""Approximate inverses of the Hessian, from the cheapest to the exact one. None depends on the columns' units."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.factor import by_cholesky
from fastml._core.linalg.samples import product
from fastml._core.optimise.objective import Objective
from fastml._core.optimise.risk import Risk

_ALWAYS_FITS = 1 << 26  # bytes; beyond them, a factor may take as much memory as the data
_EXACT = 1e11  # the amplification of rounding up to which a factor's steps keep about five digits
_SUITS_FLOAT32 = 1e5  # the same in float32, for about two digits
_FLOAT32_RANGE = 1e20  # of a curvature and of its inverse, well within the type's
_LEAST = 1e-290  # a curvature below this has no usable inverse
_CHOLESKY = 0.02  # nanoseconds, times the cube of the size, for a factor and its inverse


class Level(IntEnum):
    DIAGONAL = 0
    SHARED_BLOCK = 1  # one Gram matrix stands for every class's block
    HESSIAN = 2


class Preconditioner(NamedTuple):
    level: Level
    solve: Callable[[Array], Array]
    exact: bool = False  # it inverts the Hessian, or nearly, at the point where it was built
    amplification: float = 10.0  # of the gradient's rounding, in a squared size
    float32: bool = False  # it shows that Hessian products in float32 are accurate enough


def build_costs(risk: Risk) -> dict[Level, float]:
    """What each level that fits in memory costs to build, in Hessian-vector products."""
    (size, k), costs = risk.shape, risk.costs
    found = {Level.DIAGONAL: 2.0}
    levels = {Level.SHARED_BLOCK: (size, 1)} if k > 1 else {}
    levels[Level.HESSIAN] = (size * k, max(1, k * (k - 1) // 2))
    for level, (side, n_grams) in levels.items():
        if 6 * 8 * side**2 <= max(_ALWAYS_FITS, costs.n_bytes):
            found[level] = (n_grams * costs.gram + _CHOLESKY * side**3) / costs.product
    return found


def build(objective: Objective, level: Level) -> Preconditioner:
    if level is Level.DIAGONAL:
        return _diagonal(objective)
    if level is Level.SHARED_BLOCK:
        return _shared_block(objective, objective.risk.costs.float32)
    return from_hessian(objective, objective.risk.hessian(True))


def _shared_block(objective: Objective, float32: bool) -> Preconditioner:
    """On scores that sum to 0, a block counts k / (k - 1) times, as the others' links add to it."""
    k = objective.risk.shape[1]
    block = objective.risk.mean_block(float32) * (k / (k - 1)) + objective.penalty_block()
    curvatures = block.diagonal()[objective.free]
    if not float32 or ((curvatures > 1 / _FLOAT32_RANGE) & (curvatures < _FLOAT32_RANGE)).all():
        inverse = _inverse(block, objective.free)
        if not float32 or inverse.amplification < _SUITS_FLOAT32:
            return inverse._replace(level=Level.SHARED_BLOCK, exact=False, float32=float32)
    return _shared_block(objective, False)


def from_hessian(objective: Objective, hessian: Array) -> Preconditioner:
    """Given the risk's Hessian, or an estimate of it, which is overwritten."""
    size, k = objective.risk.shape
    blocks, penalty = hessian.reshape(size, k, size, k), objective.penalty_block()
    if k > 1:  # a softmax is flat along equal changes to all scores, which no step makes: any curvature there will do
        blocks += (np.einsum("iaja->ij", blocks) / k**2)[:, None, :, None]
    for score in range(k):
        blocks[:, score, :, score] += penalty
    inverse = _inverse(hessian, objective.free.repeat(k))
    return inverse._replace(solve=lambda vector: inverse.solve(vector.reshape(-1, 1)).reshape(size, k))


def _inverse(matrix: Array, free: Array) -> Preconditioner:
    """The inverse over the free rows. It is damped as far as Cholesky's method needs."""
    if not np.isfinite(matrix).all():
        raise OverflowError
    live = free & (matrix.diagonal() > _LEAST)
    part = matrix if live.all() else matrix[np.ix_(live, live)]
    factor, damping = by_cholesky(part, _EXACT), 1e-13
    exact = factor is not None and bool((live == free).all())
    while factor is None:
        factor = by_cholesky(part + np.diag(damping * part.diagonal()), np.inf)
        damping *= 100
    half = np.zeros((len(matrix), len(part)))
    half[live] = factor.half
    transposed = np.ascontiguousarray(half.T)
    return Preconditioner(
        Level.HESSIAN, lambda vectors: product(half, product(transposed, vectors)), exact, factor.amplification
    )


def _diagonal(objective: Objective) -> Preconditioner:
    """Jacobi's, in coordinates where each column is centred on its curvature-weighted mean m.

    There the intercept is coupled to no coefficient. The change is w = w', b = b' - m . w'.
    """
    last, diagonal = (
        of_risk + of_penalty[:, None]
        for of_risk, of_penalty in zip(objective.risk.diagonals(), objective.penalty_diagonals(), strict=True)
    )
    if not np.isfinite(diagonal).all():
        raise OverflowError
    means = np.zeros(last.shape)
    if objective.free[-1]:
        np.divide(last[:-1], last[-1], out=means[:-1], where=last[-1] > _LEAST)
    centred = np.maximum(diagonal - means * last, 1e-12 * diagonal)
    scales = np.divide(1, centred, out=np.zeros(last.shape), where=objective.free[:, None] & (centred > _LEAST))

    def solve(vector: Array) -> Array:
        step = (vector - means * vector[-1]) * scales
        step[-1] -= np.einsum("ij,ij->j", means, step)
        return step

    return Preconditioner(Level.DIAGONAL, solve)
