"""The minimum of a quadratic plus the sum of l1 |w| + l2 w² / 2, where l1 and l2 are numbers or one for each w.

The quadratic w'Hw / 2 - c'w can be given by H and c. A coordinate with no penalty serves as an intercept.

>>> H, c = np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([5.0, 2.0])
>>> Solver(GramQuadratic(H, c), start=np.ones(2)).improve(l1=1.0, l2=0.0, share=1e-6).coef.round(9)
array([2., 0.])

Or it is half the weighted sum of (y - Xw - intercept)², for dense or sparse X. The intercept is free if the samples
are centred. In a proximal Newton step the weights are the curvatures, and y is the scores less gradient / curvature.

>>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0])
>>> samples = Samples.of(X, y, weights=np.array([4.0, 4.0, 4.0]), centred=True)
>>> design = column_design(samples)
>>> coef = Solver(design.quadratic()).solve(l1=4.0 / samples.weight_unit, l2=0.0, tol=1e-4).coef
>>> coef.round(9), round(float(design.intercept(coef)), 9)
(array([1.5]), 1.5)

`Samples` divides the weights by `weight_unit`, so the penalties are divided too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.linalg.samples import Samples, SparseDeviations, affine, rough_mean
from fastml._core.linalg.scatter import measure_regression
from fastml._kernels.arrays.reorder import row_major
from fastml._kernels.linalg.thin import dot
from fastml._kernels.linear.centre_columns import centre_columns
from fastml._kernels.linear.coordinate_descent import CoordinateDescent
from fastml._kernels.linear.quadratic import DenseQuadratic, GramQuadratic, Quadratic, SparseQuadratic

__all__ = ["Design", "ElasticNetSolution", "GramQuadratic", "Solver", "column_design", "gram_design"]

_MOST_EXACT = 2000  # coordinates in an exact solve, whose factor then takes 32 MB
_FLAT = 1e-9  # an eigenvalue of the correlations that leaves a Gram matrix too few digits
_UNRESOLVED = 1e-11  # of the columns' lengths: a shorter combination of them is rounding in any form


class ElasticNetSolution(NamedTuple):
    coef: Array
    gap: float  # the objective is at most this far above its minimum, if the quadratic is a sum of squares
    n_iter: int  # working sets
    converged: bool


class Solver:
    """Each call starts from where the last one ended, and the first from `start`. With `positive`, no w is negative."""

    def __init__(self, quadratic: Quadratic, start: Array | None = None, *, positive: bool = False) -> None:
        if start is not None:
            quadratic.start_at(start)
        self._quadratic = quadratic
        self._descent = CoordinateDescent(quadratic, positive, _MOST_EXACT)

    def solve(self, l1: float | Array, l2: float | Array, tol: float, max_iter: int = 1000) -> ElasticNetSolution:
        """For a sum of squares: the minimum, or if that is dear, a point whose gap is within `tol` of the objective."""
        return self._run(l1, l2, tol, max_iter, by_gap=True)

    def improve(self, l1: float | Array, l2: float | Array, share: float, max_iter: int = 100) -> ElasticNetSolution:
        """For any quadratic: descend until what the coordinates could gain, each alone, falls to `share` of itself."""
        return self._run(l1, l2, share, max_iter, by_gap=False)

    @property
    def met_dependence(self) -> bool:
        """Whether columns in use were dependent, as far as the quadratic can tell."""
        return self._descent.active.met_dependence

    def _run(
        self, l1: float | Array, l2: float | Array, tol: float, max_iter: int, *, by_gap: bool
    ) -> ElasticNetSolution:
        ones = np.ones(self._quadratic.size)
        outcome = self._descent.solve(l1 * ones, l2 * ones, tol, max_iter, by_gap)
        return ElasticNetSolution(self._quadratic.coef.copy(), *outcome)


class Design(NamedTuple):
    """Least squares on some samples, in their units. A constant column is left out."""

    samples: Samples
    x_mean: Array
    y_mean: Array
    make: Callable[[int], Quadratic]
    gram: Array | None = None

    def quadratic(self, target: int = 0) -> Quadratic:
        """Half the weighted sum of squared errors in one column of Y, at w = 0."""
        return self.make(target)

    def intercept(self, coef: Array, target: int = 0) -> float:
        return float(self.y_mean[target]) - dot(self.x_mean, coef)

    def hides_differences(self) -> bool:
        """Whether the Gram matrix takes columns for dependent that are not, such as two times a moment apart."""
        if self.gram is None:
            return False
        samples, squares = self.samples, self.gram.diagonal()
        scale = np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
        values, vectors = np.linalg.eigh(self.gram * scale * scale[:, None])
        flat = vectors[:, values < _FLAT] * scale[:, None]
        if not flat.size:
            return False
        combined = samples.deviations(affine(samples.X, self.x_mean, flat, np.zeros(flat.shape[1]), np.float64))[0]
        noise = np.abs(flat).T @ samples.resolve(self.x_mean, squares)[1]
        return bool((np.linalg.norm(combined, axis=0) > noise + _UNRESOLVED).any())


def gram_design(samples: Samples) -> Design:
    """One pass over the rows, after which their number costs nothing."""
    scatter, targets = measure_regression(samples)
    varies = _varies(scatter.samples, scatter.mean, scatter.matrix.diagonal())
    gram = scatter.matrix * (varies & varies[:, None])

    def make(target: int) -> Quadratic:
        return GramQuadratic(gram, targets.cross[:, target] * varies, targets.squares[target] / 2)

    return Design(scatter.samples, scatter.mean, targets.mean, make, gram)


def column_design(samples: Samples) -> Design:
    """One copy of X, by columns. The samples must be finite and in safe units. Sparse X stays sparse."""
    Y, y_mean = samples.deviations(samples.Y)
    if isinstance(samples.X, Csr):
        Z = SparseDeviations(samples)
        stored, offset, roots = Z.columns, Z.offset, Z.roots[:, 0]
        mean, squares = Z.origin + offset, Z.squares()
    else:
        columns, mean, squares = _dense_columns(samples)
    squares *= _varies(samples, mean, squares)

    def make(target: int) -> Quadratic:
        y = np.ascontiguousarray(Y[:, target])
        if isinstance(samples.X, Csr):
            return SparseQuadratic(stored, offset, roots, squares, y)
        return DenseQuadratic(columns, squares, y)

    return Design(samples, mean, y_mean, make)


def _varies(samples: Samples, mean: Array, squares: Array) -> Array:
    return samples.resolve(mean, squares)[0] if samples.centred else squares > 0


def _dense_columns(samples: Samples) -> tuple[Array, Array, Array]:
    """The weighed deviations, a row to a column of X; the means; and the sums of squares."""
    X, weights = samples.X, samples.weights
    assert not isinstance(X, Csr)
    n, d = X.shape
    weights = np.ones(n) if weights is None else weights
    origin, shares = np.zeros(d), np.zeros(n)
    if samples.centred:
        origin, shares = rough_mean(X, samples.weights), weights / samples.total
    columns = row_major(X.T) if X.dtype.kind == "f" else X.T.astype(np.float64, order="C")
    offset, squares = centre_columns(columns, origin, shares, np.sqrt(weights))
    return columns, origin + offset, squares
