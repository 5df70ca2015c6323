"""The data's part of a linear model's objective: the weighted sum of a loss over the rows.

The unknowns are theta, of shape (d + 1, k): a column for each of a row's k scores, whose last entry is the score at
the `origin`. Measuring from a point among the data keeps a timestamp's digits. Z is [X - origin, 1].
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._core.linalg.samples import in_doubles, transposed
from fastml._kernels.linalg import csr_algebra
from fastml._kernels.linalg.gram import gram
from fastml._kernels.linear.dense_pass import DensePass
from fastml._kernels.linear.score_pass import ScorePass, SparsePass
from fastml._kernels.loss.losses import Loss

_CALL = 15_000  # nanoseconds of Python around a kernel
_SMALL = 1 << 24  # bytes of working arrays that are allowed however small the data is
_SLACK = 0.05  # the share by which a row's curvature may drift before a kept Hessian is corrected for it
_LEAST_UPDATED_COST = 5e5  # nanoseconds of a Gram matrix, below which an update saves nothing
_FEW = 61  # rows that choose the origin
_FAR = 100  # a sparse column is measured from an origin if it lies this many times its range from zero


class Costs(NamedTuple):
    """Rough nanoseconds on one core, which choose among methods, and the bytes of the data."""

    product: float  # of a gradient, or of a Hessian-vector product
    gram: float  # of one weighted Gram matrix
    n_bytes: int
    float32: bool = False  # whether a softmax's products and mean block are quicker in float32


class Risk(Protocol):
    """What Newton's method asks of the data. Second derivatives are those at the point last evaluated."""

    origin: Array
    shape: tuple[int, int]  # of theta
    costs: Costs

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def hessian_times(self, vector: Array, float32: bool = False) -> Array: ...

    def reach(self, step: Array) -> float:
        """The most that a step changes any score in which the loss is curved."""

    def hessian(self, nearly: bool = False) -> Array:
        """Over the flattened theta. With `nearly`, each row's curvature may be a few percent out."""

    def mean_block(self, float32: bool = False) -> Array:
        """The mean over the scores of the Hessian's diagonal blocks, (d + 1, d + 1)."""

    def diagonals(self) -> tuple[Array, Array]:
        """The last row and the diagonal of each score's block, both shaped like theta."""


def choose_origin(X: Matrix, weights: Array | None) -> Array:
    """A point near the rows. Sparse X keeps zero, except in columns that are full and far from it."""
    if not isinstance(X, Csr):
        rows = X[:: len(X) // _FEW + 1] if weights is None else X[_few_rows(weights)]
        return np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)  # a median, which no outlier drags away
    few = X[_few_rows(np.ones(len(X)) if weights is None else weights)]
    full = np.bincount(few.indices, minlength=X.shape[1]) == len(few)
    values = few.data[full[few.indices]].reshape(len(few), -1).astype(np.float64)
    origin = np.zeros(X.shape[1])
    origin[full] = np.where(np.abs(values[0]) > _FAR * np.ptp(values, axis=0), values[0], 0)
    return origin


def _few_rows(weights: Array) -> Array:
    present = weights.nonzero()[0]
    return present[:: len(present) // _FEW + 1]


class _KeptGram(NamedTuple):
    matrix: Array
    by_row: Array  # the curvatures that it sums
    least_diagonal: Array  # below which subtraction has cost it too many digits


def dense_gram_cost(n: int, d: int) -> float:
    return n * (d + 50.0) * d * 0.01 + 2.0 * n


def total(parts: Iterable[Any]) -> Any:
    """The sum, in order, of arrays or of pairs of them."""
    return functools.reduce(lambda a, b: tuple(map(np.add, a, b)) if isinstance(a, tuple) else a + b, parts)


def _over_parts(merge: Callable[[Iterable[Any]], Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A risk that keeps no curvatures answers by merging the answers of its parts."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def merged(risk: "EmpiricalRisk", *arguments: Any) -> Any:
            if risk.part_rows >= len(risk.targets):
                return method(risk, *arguments)
            return merge(method(part, *arguments) for part, _ in risk.evaluated_parts())

        return merged

    return decorate


class EmpiricalRisk:
    """A `Risk` of a matrix in memory. `targets` are float64; with k > 1 the loss is a softmax of class numbers.

    Where a softmax's probabilities would outgrow the data, they are worked out again, some rows at a time.
    """

    def __init__(self, X: Matrix, targets: Array, weights: Array | None, loss: Loss, k: int, origin: Array) -> None:
        n, d = X.shape
        self.X, self.targets, self.weights, self.loss, self.origin = X, targets, weights, loss, origin
        self.shape = (d + 1, k)
        self._kept: _KeptGram | None = None
        self.passes: ScorePass
        if isinstance(X, Csr):
            self._shifted = Csr(*csr_algebra.subtract(in_doubles(X), origin), X.shape) if origin.any() else X
            self.passes = SparsePass(self._shifted, k)
            stored = len(self._shifted.data)
            gram_cost, n_bytes = stored * (8 + 0.5 * stored / n) + 3.0 * d * d, X.data.nbytes + X.indices.nbytes
        else:
            self.passes = DensePass(X, origin, k)
            gram_cost, n_bytes = dense_gram_cost(n, d), X.nbytes
        float32 = k > 1 and not isinstance(X, Csr) and X.dtype == "f" and np.array_equal(origin, origin.astype("f"))
        self.costs = Costs(self.passes.cost + _CALL, gram_cost + _CALL, n_bytes, float32)
        row_bytes = 16 * k  # the probabilities, and one array like them
        whole = k == 1 or n * row_bytes <= max(_SMALL, n_bytes)
        self.part_rows = n if whole else max(1, _SMALL // 4 // row_bytes)
        self.curvatures = np.empty((k, n if whole else 0))  # as `ScorePass.gradient` leaves them

    def take(self, rows: Array | slice) -> "EmpiricalRisk":
        """The risk of these rows, about the same origin."""
        weights = None if self.weights is None else self.weights[rows]
        X = self.X[rows] if isinstance(self.X, Csr) or isinstance(rows, slice) else self.X.take(rows, 0)
        return EmpiricalRisk(X, self.targets[rows], weights, self.loss, self.shape[1], self.origin)

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        if self.part_rows >= len(self.targets):
            return self.passes.gradient(theta, self.loss, self.targets, self.weights, self.curvatures)
        self._theta = theta.copy()
        value, gradient = total(found for _, found in self.evaluated_parts())
        return float(value), gradient

    def evaluated_parts(self) -> Iterator[tuple["EmpiricalRisk", tuple[float, Array]]]:
        for start in range(0, len(self.targets), self.part_rows):
            part = self.take(slice(start, start + self.part_rows))
            yield part, part.evaluate(self._theta)

    @_over_parts(max)
    def reach(self, step: Array) -> float:
        return self.passes.reach(step, self.weights, self.curvatures)

    @_over_parts(total)
    def hessian_times(self, vector: Array, float32: bool = False) -> Array:
        if not float32:
            return self.passes.hessian_times(vector, self.weights, self.curvatures)
        unit = np.abs(vector).max() or 1.0  # keeps a short vector within the type's range
        return unit * self._float32_passes.hessian_times(vector / unit, self.weights, self.curvatures)

    @functools.cached_property
    def _float32_passes(self) -> ScorePass:
        return DensePass(np.asarray(self.X), self.origin, self.shape[1], True)

    @_over_parts(total)
    def hessian(self, nearly: bool = False) -> Array:
        """A softmax's Hessian is a Laplacian over the classes, in which the link of a and b is Z' diag(w p_a p_b) Z."""
        size, k = self.shape
        if k == 1:
            worth_updating = nearly and self.costs.gram > max(_LEAST_UPDATED_COST, 100 * len(self.targets))
            return self._updated_gram() if worth_updating else self._gram(self.curvatures[0])
        blocks = np.zeros((size, k, size, k))
        for a, b in combinations(range(k), 2):
            link = self._gram(self._weighted(self.curvatures[a] * self.curvatures[b]))
            blocks[:, a, :, a] += link
            blocks[:, b, :, b] += link
            blocks[:, a, :, b] = blocks[:, b, :, a] = -link
        return blocks.reshape(size * k, size * k)

    @_over_parts(total)
    def mean_block(self, float32: bool = False) -> Array:
        return self._gram(self._own_curvatures().mean(axis=0), float32)

    @_over_parts(total)
    def diagonals(self) -> tuple[Array, Array]:
        curvatures = self._own_curvatures()
        return self.passes.transposed_times(curvatures), self.passes.transposed_times(curvatures, True)

    def _updated_gram(self) -> Array:
        """Near the optimum few rows' curvatures still change, so the last Hessian is corrected for those alone."""
        now = self.curvatures[0]
        if (kept := self._kept) is not None:
            change = now - kept.by_row
            rows = (np.abs(change) > _SLACK * now).nonzero()[0]
            if len(rows) < len(now) // 6:
                for sign in (1, -1):
                    if len(some := rows[sign * change[rows] > 0]):
                        kept.matrix[:] += sign * self.take(some)._gram(sign * change[some])
                kept.by_row[rows] = now[rows]
                if (kept.matrix.diagonal() >= kept.least_diagonal).all():
                    return kept.matrix.copy()
        matrix = self._gram(now)
        self._kept = _KeptGram(matrix.copy(), now.copy(), 1e-5 * matrix.diagonal())
        return matrix

    def _weighted(self, by_row: Array) -> Array:
        return by_row if self.weights is None else by_row * self.weights

    def _own_curvatures(self) -> Array:
        """The weighted second derivative of each row's loss in each of its scores."""
        if self.shape[1] == 1:
            return self.curvatures
        own = 1 - self.curvatures
        own *= self.curvatures
        return own if self.weights is None else np.multiply(own, self.weights, out=own)

    def _gram(self, by_row: Array, float32: bool = False) -> Array:
        """Z' diag(by_row) Z."""
        if not isinstance(self.X, Csr):
            return gram(self.X, np.empty((len(by_row), 0)), self.origin, by_row, float32)
        # A Gram matrix takes more than two copies of the entries, so a large matrix goes in runs of rows.
        n_runs = 1 if self.costs.n_bytes <= _SMALL // 2 else 8
        cuts = np.linspace(0, len(by_row), n_runs + 1).astype(int)
        return total(_sparse_gram(self._shifted[a:b], by_row[a:b]) for a, b in pairwise(np.unique(cuts)))


def _sparse_gram(X: Csr, by_row: Array) -> Array:
    d = X.shape[1]
    columns = transposed(in_doubles(X))
    matrix = np.empty((d + 1, d + 1))
    weighted = replace(X, data=X.data * by_row.repeat(np.diff(X.indptr)))
    matrix[:d, :d] = csr_algebra.sparse_gram(weighted, columns)
    matrix[d] = matrix[:, d] = np.append(csr_algebra.multiply(columns, by_row[:, None]), by_row.sum())
    return matrix
