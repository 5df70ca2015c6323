"""The error of ridge regression on each row when it is fitted to the others, for many penalties at once.

With H the hat matrix and r the residuals, that error is r_i / (1 - H_ii).
See Allen (1974), "The relationship between variable selection and data augmentation and a method for prediction".

The eigenvectors of a Gram matrix G would serve every penalty, but a long column's rounding swamps the short ones.
So G + aI is first inverted as W W' for the least penalty a, which is accurate in any units. Then for a greater one

    (G + bI)⁻¹ = W (I + (b / a - 1) a W'W)⁻¹ W',

and the eigenvalues of a W'W, which lie in [0, 1], are needed only to within the rounding of 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, dense
from fastml._core.data.validation import Array
from fastml._core.linalg.factor import REFINABLE, by_cholesky, factorise
from fastml._core.linalg.samples import Samples, SparseDeviations, affine, dense_columns, transposed
from fastml._core.linalg.scatter import Scatter, Targets, column_products, measure_regression, row_products
from fastml._core.runtime.limits import require_memory
from fastml._kernels.base.pool import side_by_side
from fastml._kernels.linalg import csr_algebra
from fastml._kernels.linalg.deviations import transposed_product
from fastml._kernels.linalg.thin import dot
from fastml.linear_model._direct import Fit, by_dual

_HARMLESS = 2e6  # an amplification of rounding error that leaves 9 digits
_LEAST_SLACK = 1e-4  # 1 - H_ii, below which too many of its digits have cancelled
_SHIFT = 1e-10  # of a diagonal, which makes any rounded Gram matrix positive definite
_MOST_ROUNDS = 64  # of Cholesky QR, each of which takes about 5 digits off the condition number
_FACTORS_PER_SPECTRUM = 13  # so many Cholesky factors of a large matrix cost what its eigenvectors do
_ROWS_PER_FACTOR = 12  # and for a small one, the calls cost more than the arithmetic
_BLOCK_NUMBERS = 60_000  # in the working arrays of a block of rows, so that they stay in cache


class Errors(NamedTuple):
    """Of the rows that were left out, times the roots of their weights, in the units of `samples`."""

    samples: Samples
    squares: Array  # targets x penalties, summed over the rows
    each: Array | None  # rows x targets x penalties
    refit: Callable[[float], Fit | None] | None = None  # to all the rows under a penalty, if that has become cheap


def leave_one_out(samples: Samples, alphas: Array, keep_each: bool) -> Errors:
    """The errors for positive penalties, which rise."""
    (n, d), count = samples.X.shape, samples.Y.shape[1]
    wide = d + samples.centred >= n
    require_memory(
        24.0 * (n if keep_each or wide else d) * count * len(alphas) + 64.0 * min(n, d) ** 2,
        f"Leaving out each of {n:,} rows of {d:,} features",
        "Pass cv=5.",
    )
    alphas = alphas / samples.weight_unit
    least_unit = float(np.sqrt(alphas[0]))
    if not wide:
        return _tall(*measure_regression(samples, least_unit), alphas, keep_each)
    samples = samples.in_safe_units(alike=True, least=least_unit)
    rows = _WideRows(samples)
    each = rows.errors(alphas / samples.units[0] / samples.units[0])
    return Errors(samples, np.einsum("ijk,ijk->jk", each, each), each, rows.fit)


def _times(A: Matrix, B: Array) -> Array:
    return affine(A, np.zeros(len(B)), B, np.zeros(B.shape[1]), np.float64)


def _spectrum(half: Array, roots: Array | float, alphas: Array, whole: bool = True) -> tuple[Array, Array]:
    """`half` turned to the eigenvectors, and each one's shrinkage under as many of the penalties as it can serve.

    `roots` are those of the first penalty. If `half` is not `whole`, a direction that it lacks counts as 1.
    """
    if not half.size:
        return np.zeros((len(half), 1)), np.ones((1, len(alphas)))
    shares, vectors = np.linalg.eigh(column_products(half * roots))
    growth = alphas / alphas[0] - 1
    served = growth * (shares[-1] if whole else 1) <= _HARMLESS
    return _times(half, vectors), 1 / (1 + np.outer(np.maximum(shares, 0), growth[served]))


def _shrunk(projected: Array, shrinkage: Array) -> Array:
    """A column for each target and penalty."""
    return (projected[:, :, None] * shrinkage[:, None, :]).reshape(len(projected), -1)


def _tall(scatter: Scatter, targets: Targets, alphas: Array, keep_each: bool) -> Errors:
    samples = scatter.samples
    squares = np.empty((samples.Y.shape[1], len(alphas)))
    each = np.empty((len(samples.Y), *squares.shape)) if keep_each else None
    done = 0
    while done < len(alphas):
        band = _Band(scatter, targets, alphas[done:])
        served = slice(done, done + len(band.alphas))
        squares[:, served] = band.squares(None if each is None else each[:, :, served])
        done = served.stop
    return Errors(samples, squares, each)


class _Band:
    """The penalties that one factor of the columns' products serves."""

    def __init__(self, scatter: Scatter, targets: Targets, alphas: Array) -> None:
        self.scatter = scatter
        self.samples = samples = scatter.samples
        self.y_mean = targets.mean
        n, d = samples.X.shape
        height = max(d, 256, _BLOCK_NUMBERS // (d + len(targets.mean) * len(alphas)))
        self.blocks = [slice(start, start + height) for start in range(0, n, height)]
        roots = np.sqrt(alphas[0]) / samples.units[:d, None]
        factor = factorise(scatter, roots[:, 0] ** 2)
        half = factor.half
        if factor.amplification > _HARMLESS:  # Cholesky QR a second time wins back what the products lost
            products = sum(map(column_products, self.whitened_blocks(half)), column_products(half * roots))
            half = _times(half, _inverse_root(products)[0])
        self.half, self.shrinkage = _spectrum(half, roots, alphas, not factor.null.size)
        self.alphas = alphas[: self.shrinkage.shape[1]]
        self.coef = _shrunk(_times(self.half.T, targets.cross), self.shrinkage)

    def weigh(self, values: Array, rows: slice) -> Array:
        weights = self.samples.weights
        return values if weights is None else values * np.sqrt(weights[rows, None])

    def whitened(self, rows: slice, half: Array) -> Array:
        offset = -np.einsum("i,ij->j", self.scatter.offset, half)
        return self.weigh(affine(self.samples.X[rows], self.scatter.origin, half, offset, np.float64), rows)

    def whitened_blocks(self, half: Array) -> Iterator[Array]:
        return (self.whitened(rows, half) for rows in self.blocks)

    def squares(self, each: Array | None) -> Array:
        """The sums of the squared errors. The errors themselves go to `each`."""
        samples = self.samples
        total = samples.total

        def measure(rows: slice) -> tuple[Array, Array]:
            T = self.whitened(rows, self.half)
            errors = _times(T, self.coef).reshape(len(T), -1, len(self.alphas))
            np.subtract(self.weigh(samples.Y[rows] - self.y_mean, rows)[:, :, None], errors, out=errors)
            slack = _times(np.square(T, out=T), self.shrinkage)
            weights = 1 if samples.weights is None else samples.weights[rows, None]
            np.subtract(1 - samples.centred * weights / total, slack, out=slack)
            lone = np.flatnonzero(slack[:, 0] < _LEAST_SLACK)
            slack[lone] = np.inf
            errors /= slack[:, None, :]
            if each is not None:
                each[rows] = errors
            return np.einsum("ijk,ijk->jk", errors, errors), rows.start + lone

        nanoseconds = len(samples.Y) * (20 + 0.05 * (self.half.size + self.coef.size))
        sums, found = zip(*side_by_side(measure, self.blocks, nanoseconds), strict=True)
        squares = np.sum(sums, axis=0)
        if len(lone := np.concatenate(found)):
            live = samples.resolve(self.scatter.mean, self.scatter.matrix.diagonal())[0]
            errors = _lone_rows(samples, live, lone, self.alphas)
            squares += np.einsum("ijk,ijk->jk", errors, errors)
            if each is not None:
                each[lone] = errors
        return squares


def _lone_rows(samples: Samples, live: Array, lone: Array, alphas: Array) -> Array:
    """The errors of rows that the fit all but passes through, such as the only one of a category.

    A root of the other rows' scatter stands in for them, and their mean is the reference, so `_dual` has few rows.
    """
    n, d = samples.X.shape
    others = np.delete(np.arange(n), lone)
    weights = np.ones(n) if samples.weights is None else samples.weights
    rest = samples._replace(X=samples.X[others], Y=samples.Y[others], weights=weights[others])
    scatter, targets = measure_regression(rest, float(np.sqrt(alphas[0])))
    factor = factorise(scatter)
    x_scale, y_scale = np.split(scatter.samples.units / samples.units, [d])
    roots = np.sqrt(weights[lone, None])
    Z = (dense(samples.X[lone]) / x_scale - scatter.origin - scatter.offset) * roots
    Z[:, ~live] = 0
    Y = (samples.Y[lone] / y_scale - targets.mean) * roots
    Z, Y = np.vstack([Z, factor.root]), np.vstack([Y, factor.half.T @ targets.cross])
    shared = np.zeros((len(Z), int(samples.centred)))
    shared[: len(lone)] = roots / np.sqrt(rest.total)
    units = scatter.samples.units[:d]
    unit = units.max()
    Z *= units / unit
    return _dual(Z, _row_products(Z), Y * y_scale, shared, alphas / unit / unit)[: len(lone)]


class _WideRows:
    """Rows whose features share one unit, and their products.

    Measuring from one of the rows removes the intercept. The mean would spread a lone value over its whole column.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        X, Y, n = samples.X, samples.Y, len(samples.Y)
        roots = samples.weigh(np.ones((n, 1)))
        self.mean, self.noise, live, oddness = _survey(samples)
        self.reference = reference = int(((oddness + 1 / n) / roots[:, 0] ** 2).argmin())
        self.shared = roots[:, :0]
        if samples.centred:
            others = np.delete(np.arange(n), reference)
            origin = dense(X[[reference]])[0].astype(np.float64)
            if isinstance(X, Csr):
                X = Csr(*csr_algebra.subtract(X, origin), X.shape)[others]
            else:
                X = X.take(others, axis=0).astype(np.float64, copy=False)
                X -= origin
            Y, self.shared, roots = Y[others] - Y[reference], roots[others] / roots[reference], roots[others]
        as_it_is = samples.weights is None and live.all() and X.dtype == np.float64
        self.Z, self.Y = X if as_it_is else _scaled(X, roots, live), Y * roots
        self.products = _row_products(self.Z)

    def errors(self, alphas: Array) -> Array:
        each = _dual(self.Z, self.products, self.Y, self.shared, alphas)
        return np.insert(each[:-1], self.reference, each[-1], axis=0) if self.samples.centred else each

    def fit(self, alpha: float) -> Fit | None:
        """None if the products leave too few digits, or the penalty is lost in the columns' rounding."""
        samples = self.samples
        alpha = alpha / samples.weight_unit / samples.units[0] / samples.units[0]
        if isinstance(self.Z, Csr) or not dot(self.noise, self.noise) < alpha:
            return None
        if not (factor := by_cholesky(_damped(self.products, self.shared, alpha), REFINABLE)):
            return None
        coef = by_dual(self.Z, self.Y, factor, lambda dual: alpha * (dual + self.shared @ (self.shared.T @ dual)))
        return Fit(samples, coef, samples.deviations(samples.Y)[1] - self.mean @ coef, self.mean)


def _survey(samples: Samples) -> tuple[Array, Array, Array, Array]:
    """Each column's mean, its rounding and whether it varies; and the sum of each row's shares of their squares."""
    squared: Matrix
    if isinstance(samples.X, Csr):
        sparse = SparseDeviations(samples)
        mean, squares = sparse.origin + sparse.offset, sparse.squares()
        squared = replace(sparse.rows, data=sparse.rows.data**2)
    else:
        deviations, mean = samples.deviations(samples.X)
        squared = np.square(deviations, out=deviations)
        squares = deviations.sum(axis=0)
    live, noise = samples.resolve(mean, squares)
    return mean, noise * live, live, _times(squared, (live / np.where(live, squares, 1))[:, None])[:, 0]


def _scaled(X: Matrix, rows: Array, columns: Array) -> Matrix:
    """A copy, times a column of numbers for the rows and a vector for the columns."""
    if isinstance(X, Csr):
        return replace(X, data=X.data * rows[:, 0].repeat(np.diff(X.indptr)) * columns[X.indices])
    scaled = X * rows
    scaled *= columns
    return scaled


def _dual(Z: Matrix, products: Array, Y: Array, shared: Array, alphas: Array) -> Array:
    """The errors (C y)_i / C_ii for C = (Z Z' + alpha I)⁻¹, in which nothing is subtracted from 1.

    If the rows are measured from a reference, the column `shared` says how much of its noise each one has. So
    shared shared' joins I, and the reference's own error follows the others'. If not, `shared` has no columns.
    """
    each = np.empty((len(Y) + shared.shape[1], Y.shape[1], len(alphas)))
    done = 0
    while done < len(alphas):
        half = _dual_half(Z, products, shared, alphas[done])
        if len(alphas) - done <= min(_FACTORS_PER_SPECTRUM, len(half) // _ROWS_PER_FACTOR + 1):
            each[:, :, done] = _dual_errors(half, Y, shared)
            done += 1
            continue
        T = np.vstack([half, -np.einsum("ik,ij->kj", shared, half)]) * np.sqrt(alphas[done])
        T, shrinkage = _spectrum(T, 1.0, alphas[done:])
        dual = _times(T, _shrunk(_times(Y.T, T[: len(Y)]).T, shrinkage)).reshape(*each.shape[:2], -1)
        each[:, :, done : done + dual.shape[2]] = dual / _times(T * T, shrinkage)[:, None, :]
        done += dual.shape[2]
    return each


def _dual_errors(half: Array, Y: Array, shared: Array) -> Array:
    """Those under one penalty, for which C = half half'."""
    projected = _times(half.T, np.hstack([Y, shared]))
    targets, reference = np.hsplit(projected, [Y.shape[1]])
    dual = transposed_product(half.T, np.zeros(len(half)), np.ascontiguousarray(targets))
    own = -np.einsum("ik,ij->kj", reference, targets) / np.einsum("ik,ik->k", reference, reference)[:, None]
    return np.vstack([dual / np.einsum("ij,ij->i", half, half)[:, None], own])


def _damped(products: Array, shared: Array, alpha: float) -> Array:
    """products + alpha (I + shared shared')."""
    matrix = alpha * shared * shared.T if shared.size else np.zeros(products.shape)
    matrix += products
    matrix.flat[:: len(matrix) + 1] += alpha
    return matrix


def _row_products(Z: Matrix) -> Array:
    if isinstance(Z, Csr):
        return csr_algebra.sparse_gram(transposed(Z), Z)
    return row_products(Z)


def _dual_half(Z: Matrix, products: Array, shared: Array, alpha: float) -> Array:
    """W such that W W' inverts Z Z' + alpha (I + shared shared'), however the lengths of the columns differ.

    If their products will not do, the long columns are kept whole, and made orthonormal by repeated Cholesky QR.
    """
    n, d = Z.shape
    if factor := by_cholesky(_damped(products, shared, alpha), _HARMLESS):
        return factor.half
    squares = np.bincount(Z.indices, Z.data**2, d) if isinstance(Z, Csr) else np.einsum("ij,ij->j", Z, Z)
    long = squares > alpha * _HARMLESS / n
    require_memory(32.0 * n * (long.sum() + n), f"Leaving out each of {n:,} rows", "Pass cv=5, or larger alphas.")
    columns = dense_columns(Z, long) if isinstance(Z, Csr) else Z[:, long]
    root = np.linalg.cholesky(_row_products(_scaled(Z, np.ones((n, 1)), ~long)) + alpha * np.eye(n))
    stacked = np.vstack([columns.T, root.T, np.sqrt(alpha) * shared.T])
    half = _orthonormaliser(stacked)
    sizes = np.einsum("ij,ij->i", half, half)
    if sizes.min() * _HARMLESS < sizes.max():  # a small row of W is left by cancelling, unless it is eliminated last
        order = np.argsort(-sizes, kind="stable")
        half[order] = _orthonormaliser(stacked.take(order, axis=1))
    return half


def _orthonormaliser(stacked: Array) -> Array:
    """The triangular W for which the columns of `stacked` W are orthonormal.

    See Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa (2020), "Shifted Cholesky QR for computing the QR
    factorization of ill-conditioned matrices".
    """
    half = np.eye(stacked.shape[1])
    for _ in range(_MOST_ROUNDS):
        step, accurate = _inverse_root(column_products(stacked))
        half = _times(half, step)
        if accurate:
            break
        stacked = _times(stacked, step)
    return half


def _inverse_root(products: Array) -> tuple[Array, bool]:
    """The inverse of Cholesky's factor, and whether it is accurate. If not, it is that of a matrix nearby."""
    if factor := by_cholesky(products, _HARMLESS):
        return factor.half, True
    factor = by_cholesky(products + _SHIFT * np.diag(products.diagonal()), np.inf)
    assert factor
    return factor.half, False
