"""The points of one linear machine in the coordinates that Newton's method works in, and their products.

Newton's method does not mind the columns' sizes, but would lose a small difference between two large ones, such as
the start and end of an event. So the points are turned to their principal axes.
"""

import numpy as np

from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.geometry.metric import PRODUCT
from fastml._core.linalg.samples import dense_columns, transposed
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.linalg import csr_algebra
from fastml._kernels.svm.row_sums import add_products, combine_rows

_BLOCK = 2048


class DenseDesign:
    """X (n, d) is overwritten by its coordinates."""

    def __init__(self, X: Array) -> None:
        self.axes = _principal_axes(X)
        self.column_sizes = np.zeros(X.shape[1])  # the greatest magnitude on each axis
        for first in range(0, len(X), _BLOCK):
            block = _products(X[first : first + _BLOCK], self.axes)
            X[first : first + _BLOCK] = block
            self.column_sizes = np.maximum(self.column_sizes, np.abs(block).max(axis=0))
        self.X = X
        self.rows = Rows(X)

    def fit(self, weights: Array, intercept: float) -> Array:
        """X weights + intercept."""
        values = np.full(len(self.X), intercept)
        add_products(self.rows, weights[None], values[:, None])
        return values

    def combine(self, factors: Array) -> Array:
        """The sum of factor times point."""
        return combine_rows(factors, self.X)

    def add_gram(self, points: Array, sigma: Array, total: Array) -> None:
        """Add sigma (x, 1)'(x, 1) for each of the listed points."""
        d = self.X.shape[1]
        for first in range(0, len(points), _BLOCK):
            some = points[first : first + _BLOCK]
            block = np.ones((d + 1, len(some)))
            block[:d] = self.X.take(some, axis=0).T
            block *= np.sqrt(sigma[some])
            total += _products(block, block)

    def of_features(self, weights: Array) -> Array:
        """The weights of the given features, from those of the axes."""
        return combine_rows(weights, self.axes)


class SparseDesign:
    """The same for float64 sparse points. Only the columns that are over half full are turned, among themselves."""

    def __init__(self, X: Csr) -> None:
        n, d = X.shape
        self.filled = 2 * np.bincount(X.indices, minlength=d) > n
        self.turned = None
        if self.filled.any():
            self.turned = DenseDesign(dense_columns(X, self.filled))
            X = _with_columns(X, self.filled, self.turned.X)
        self.X = X
        self.columns = transposed(X)
        self.column_sizes = np.zeros(d)
        np.maximum.at(self.column_sizes, X.indices, np.abs(X.data))

    def fit(self, weights: Array, intercept: float) -> Array:
        return csr_algebra.multiply(self.X, weights[:, None])[:, 0] + intercept

    def combine(self, factors: Array) -> Array:
        return csr_algebra.multiply(self.columns, factors[:, None])[:, 0]

    def add_gram(self, points: Array, sigma: Array, total: Array) -> None:
        if not len(points):
            return
        roots = np.sqrt(sigma[points])
        rows = self.X[points]
        rows.data[:] *= roots.repeat(np.diff(rows.indptr))
        columns = transposed(rows)
        sums = csr_algebra.multiply(columns, roots[:, None])[:, 0]
        total[:-1, :-1] += csr_algebra.sparse_gram(rows, columns)
        total[:-1, -1] += sums
        total[-1, :-1] += sums
        total[-1, -1] += np.square(roots).sum()

    def of_features(self, weights: Array) -> Array:
        weights = weights.copy()
        if self.turned is not None:
            weights[self.filled] = self.turned.of_features(weights[self.filled])
        return weights


def _with_columns(X: Csr, chosen: Array, values: Array) -> Csr:
    """X with the columns that a mask picks replaced by `values`."""
    cleared = Csr(np.where(chosen[X.indices], 0, X.data), X.indices, X.indptr, X.shape)
    data, indices, indptr = csr_algebra.subtract(cleared, chosen.astype(np.float64))  # a place in every row
    data[chosen[indices]] = values.ravel()
    return Csr(data, indices, indptr, X.shape)


def _products(A: Array, B: Array) -> Array:
    """A B', with the same bits on any number of threads."""
    out = np.empty((len(A), len(B)))
    rows = Rows(A)
    store_distances(PointTile(PRODUCT, rows, rows if B is A else Rows(B)), out, Layout.MATRIX)
    return out


def _principal_axes(X: Array) -> Array:
    """An orthonormal basis, by rows, in which a sample's columns are uncorrelated."""
    n, d = X.shape
    sample = X[:: n // (2 * d + 256) + 1]
    order = np.argsort(-np.abs(sample).max(axis=0), kind="stable")  # the largest first, or the SVD loses the small
    axes = np.linalg.svd(np.linalg.qr(sample[:, order], mode="r"))[2]
    return axes.take(order.argsort(), axis=1)
