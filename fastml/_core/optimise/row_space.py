"""A start for Newton's method on data with far more columns than rows.

Under an L2 penalty the best coefficients are a combination of the rows: w = Z'a (Schölkopf, Herbrich and Smola, 2001,
"A generalized representer theorem"). With Z Z' = L L' and b = L'a, the scores Z w are L b, and |w| is |b|. So the rows
of L pose the same problem in as many columns as there are rows. Forming Z Z' squares the conditioning, and so its
optimum is only a start.
"""

from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.linalg.factor import by_cholesky
from fastml._core.linalg.samples import product
from fastml._core.linalg.scatter import row_products
from fastml._core.optimise import newton
from fastml._core.optimise.newton import Optimum
from fastml._core.optimise.objective import Objective, Penalty
from fastml._core.optimise.risk import EmpiricalRisk, Risk

_COLUMNS_TO_A_ROW = 2  # from which the smaller problem repays its making
_MOST_ROWS = 1500  # beyond them, Z Z' and its factor cost more than the steps that they save
_SHIFT = 1e-13  # of the trace of Z Z', so that dependent rows have a factor too


class RowSpace(NamedTuple):
    risk: EmpiricalRisk  # of the rows of L
    rows: Array  # Z
    half: Array  # the inverse of L'
    free: Array
    shift: float  # what was added to the diagonal of Z Z'

    def suits(self, penalty: Penalty) -> bool:
        """It must spare the intercept. Under a weak one, the shift would fit the rows by itself."""
        return not penalty.intercept and penalty.l2 > 100 * self.shift

    def minimise(self, penalty: Penalty, theta: Array, tolerance: float, max_iter: int) -> Optimum:
        """From a theta over the data's columns, to another."""
        start = np.vstack([product(self.half.T, product(self.rows, theta[:-1])), theta[-1]])
        found = newton.minimise(Objective(self.risk, penalty, self.free), start, tolerance, max_iter)
        coef = np.einsum("ik,ij->kj", product(self.half, found.theta[:-1]), self.rows).T
        return found._replace(theta=np.ascontiguousarray(np.vstack([coef, found.theta[-1]])))


def row_space_of(risk: Risk, free: Array) -> RowSpace | None:
    """That of the free columns, if it is worth making and their squares are in range."""
    if not isinstance(risk, EmpiricalRisk) or isinstance(risk.X, Csr):
        return None
    n = len(risk.X) if risk.weights is None else np.count_nonzero(risk.weights)
    if n > min(_MOST_ROWS, risk.X.shape[1] / _COLUMNS_TO_A_ROW):
        return None
    if risk.weights is not None:
        risk = risk.take(risk.weights.nonzero()[0])
    rows = np.subtract(np.asarray(risk.X), risk.origin, order="C")
    rows[:, ~free[:-1]] = 0
    products = row_products(rows)
    shift = _SHIFT * products.trace()
    products.flat[:: n + 1] += shift
    if not (factor := by_cholesky(products, np.inf)):
        return None
    L = np.ascontiguousarray(factor.root.T)
    smaller = EmpiricalRisk(L, risk.targets, risk.weights, risk.loss, risk.shape[1], np.zeros(n))
    return RowSpace(smaller, rows, factor.half, np.append(np.ones(n, bool), free[-1]), shift)
