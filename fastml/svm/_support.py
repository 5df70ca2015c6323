"""The optimum of a `MarginProblem` that has few support vectors, by an active set on its dual.

Where the data can be fitted almost exactly, the loss is a wall beside the penalty. Newton's steps then stop at one
row's wall after another, and coordinate descent crawls on unscaled columns. But the dual is a non-negative least
squares problem (Mangasarian and Musicant, 2001, "Lagrangian support vector machines"). With K = X X' + scaling^2, and a
multiplier a >= 0 for each side s of a row that has cost c, it minimises

    (a s)' K (a s) / 2 + sum(a^2 / 4c) - sum(a (s target - epsilon)).

A loss that is not squared has the bound a <= c in place of the second term. It is solved here if no bound is reached.
"""

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._core.linalg.samples import affine, in_doubles, transposed
from fastml._core.linalg.scatter import row_products
from fastml._kernels.linalg import csr_algebra
from fastml._kernels.linalg.thin import dot
from fastml._kernels.linear.nonnegative import nonnegative_fit
from fastml.svm._margin import MarginProblem, MarginSolution

_MOST_MULTIPLIERS = 2048  # in a working set, whose matrix then takes 32 MB
_MOST_ROUNDS = 20


def working_rows(problem: MarginProblem) -> int:
    """The size of a working set. An exact fit needs about as many support vectors as columns, at most."""
    return min(2 * problem.X.shape[1] + 32, _MOST_MULTIPLIERS // (1 if problem.one_sided else 2))


def support_cost(problem: MarginProblem) -> float:
    """Rough nanoseconds, if all the rows are one working set."""
    n, d = problem.X.shape
    return n * n * (0.01 * d + 0.1 * n) + 1e5


def by_support(problem: MarginProblem, tolerance: float, scores: Array | float = 0.0) -> MarginSolution | None:
    """None if there are too many support vectors, or rounding hides the optimum. `scores` choose the first rows.

    A working set has the last one's support vectors, and then the rows that are furthest over the margin or nearest it.
    """
    n, d = problem.X.shape
    costs, size = problem.costs(), working_rows(problem)
    multipliers = np.zeros(n)
    for _ in range(_MOST_ROUNDS):
        rows = np.flatnonzero(costs > 0)
        if len(rows) > size:
            urgency = np.where(multipliers != 0, np.inf, problem.overshoot(scores))
            rows = np.sort(rows[np.argpartition(-urgency[rows], size)[:size]])
        X = in_doubles(problem.X[rows]) if isinstance(problem.X, Csr) else problem.X[rows].astype(np.float64)
        found = _best_multipliers(problem, X, problem.targets[rows], costs[rows])
        if problem.one_sided and not problem.squared:
            found *= 1 + tolerance / 8  # clears the margin, where a score's rounding could outweigh the whole objective
        if not np.isfinite(found).all() or (not problem.squared and (np.abs(found) > costs[rows]).any()):
            return None
        multipliers[rows] = found
        coefficients, intercept = _combination(X, found), problem.scaling * problem.scaling * found.sum()
        scores = affine(problem.X, np.zeros(d), coefficients[:, None], np.array([intercept]), np.float64)[:, 0]
        penalty = (dot(coefficients, coefficients) + intercept * found.sum()) / 2
        loss, gap = _loss_and_gap(problem, costs, scores, multipliers)
        if gap <= tolerance * min(penalty + loss, problem.C * problem.ceiling()):
            return MarginSolution(coefficients, intercept, 1, True)
        outside = np.delete(np.where(costs > 0, problem.overshoot(scores), 0), rows)
        if not (outside > 0).any() or np.count_nonzero(found) > 0.9 * size:
            return None
    return None


def _best_multipliers(problem: MarginProblem, X: Matrix, targets: Array, costs: Array) -> Array:
    """The signed multipliers, a s, of the problem that has these rows alone."""
    products = csr_algebra.sparse_gram(transposed(X), X) if isinstance(X, Csr) else row_products(X)
    products += problem.scaling * problem.scaling
    if problem.squared:
        products.flat[:: len(products) + 1] += 0.5 / costs
    sides = targets[None] if problem.one_sided else np.outer([1.0, -1.0], np.ones(len(targets)))
    signed = np.einsum("ai,ij,bj->aibj", sides, products, sides, order="C").reshape(sides.size, -1)
    cross = (sides * targets - problem.epsilon).ravel()
    flat = np.tile(_rounding(problem, targets), len(sides))
    return (nonnegative_fit(signed, cross, flat, 1.0).reshape(sides.shape) * sides).sum(axis=0)


def _rounding(problem: MarginProblem, targets: Array) -> Array:
    """The error of a score that is near its target."""
    return 1e-12 * problem.spread() + 1e-14 * np.abs(targets)


def _combination(X: Matrix, shares: Array) -> Array:
    """X' shares."""
    if isinstance(X, Csr):
        return np.bincount(X.indices, X.data * shares.repeat(np.diff(X.indptr)), X.shape[1])
    return np.einsum("i,ij->j", shares, X)


def _loss_and_gap(problem: MarginProblem, costs: Array, scores: Array, multipliers: Array) -> tuple[float, float]:
    """The duality gap sums each row's loss, less what its multiplier shows that it must lose."""
    present = costs > 0
    excess = np.maximum(problem.overshoot(scores) - _rounding(problem, problem.targets), 0)[present]
    costs, residuals, multipliers = costs[present], (problem.targets - scores)[present], multipliers[present]
    loss = dot(costs, excess**2 if problem.squared else excess)
    least = multipliers * residuals - problem.epsilon * np.abs(multipliers)
    if problem.squared:
        least -= multipliers**2 / (4 * costs)
    return loss, loss - least.sum()
