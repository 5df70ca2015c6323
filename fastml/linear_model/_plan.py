"""Which method solves a least-squares problem."""

from enum import Enum, auto

MOST_SPARSE_COLUMNS = 1000  # up to here their d x d products are factorised; beyond it, iterating is cheaper
_FEW_COLUMNS = 300  # whose products cost less than a search without them, however few the rows
_LEAST_TRIAL_STEPS = 20  # fewer seldom reach the optimum, and would save little if they did


class LeastSquaresPlan(Enum):
    """Each finds the same fit, at its own cost."""

    PRIMAL = auto()  # factorise the products of the columns
    DUAL = auto()  # factorise the products of the rows, which are made dense
    CONJUGATE_GRADIENTS = auto()  # multiply sparse X by vectors


def plan_least_squares(n: int, d: int, sparse: bool) -> LeastSquaresPlan:
    """The cheapest method for n samples of d features."""
    if sparse and d > MOST_SPARSE_COLUMNS:
        return LeastSquaresPlan.CONJUGATE_GRADIENTS
    return LeastSquaresPlan.PRIMAL if d <= n else LeastSquaresPlan.DUAL


def trial_steps(n: int, d: int, stored: int, n_targets: int) -> int:
    """The steps of conjugate gradients to try for each target of a sparse ridge, before factorising it; or 0.

    In all they cost about what factorising does, so the fit costs at most twice that of the better method.
    """
    size = min(n, d)
    products = stored * (15 + 0.4 * stored / n) if d <= n else n * d * (2 + 0.01 * n)  # in nanoseconds on one core
    factor = size * size * (5 + 0.007 * size)
    steps = int((products + factor) / n_targets / (0.7 * stored + 2 * (n + d) + 1000))
    return steps if steps >= _LEAST_TRIAL_STEPS else 0


def affords_scatter(n: int, d: int, sparse: bool) -> bool:
    """Whether a search among subsets of the columns should form the products of them all."""
    iterated = plan_least_squares(n, d, sparse) is LeastSquaresPlan.CONJUGATE_GRADIENTS
    return not iterated and d <= max(3 * n, _FEW_COLUMNS)
