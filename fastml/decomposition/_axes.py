"""The principal axes of tall, wide and large sparse data."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastml._core.factor import are_null, factorise
from fastml._core.limits import require_memory
from fastml._core.samples import Samples, SparseDeviations
from fastml._core.scatter import measure_scatter, row_products
from fastml._core.sparse import Csr
from fastml._core.validation import Array
from fastml._kernels.csr_algebra import sparse_gram
from fastml.decomposition._lanczos import basis_size, top_eigenvectors

# Eigenvalues of a Gram matrix err by rounding times the greatest, so these are the least shares of it to trust.
_TRUSTED_SINGLE = 1e-3
_TRUSTED_DOUBLE = 1e-7
_FEW = 500  # rows of a Gram matrix, up to which finding every eigenvector is cheaper than iterating

Count = Callable[[Array], int]  # from every axis's share of the variance, how many to keep


class Axes(NamedTuple):
    """The kept axes as rows. The sums of squares along them, and in all, are in `unit` squared."""

    mean: Array
    axes: Array
    squares: Array
    total: float
    unit: float


def principal_axes(samples: Samples, k: int | None, count: Count) -> Axes:
    """`k` is the number to keep, if it is known before the variances are."""
    (n, d), sparse = samples.X.shape, isinstance(samples.X, Csr)
    if sparse and k and _worth_iterating(min(n, d), k):
        with suppress(np.linalg.LinAlgError):
            return _iterated(samples.in_safe_units(alike=True), k)
    if n < d:
        return (_wide_sparse if sparse else _wide)(samples.in_safe_units(alike=True), k, count)
    return _tall(samples, k, count, isinstance(samples.X, np.ndarray) and samples.X.dtype == np.float32 and k != d)


def _worth_iterating(size: int, k: int, few: int = _FEW) -> bool:
    return size > max(few, basis_size(k, k) + k)


def shares_of(squares: Array, total: float) -> Array:
    """Each sum of squares over the total, or zeros if the data is constant."""
    return squares / total if total else squares


def _spectrum(matrix: Array, k: int | None, count: Count) -> tuple[Array, Array]:
    """The kept eigenvalues, falling, and their vectors as rows."""
    if k and _worth_iterating(len(matrix), k, min(_FEW, 180 + 16 * k)):  # a product costs little once it is formed
        with suppress(np.linalg.LinAlgError):  # it may spend about as long as finding them all takes
            return top_eigenvectors(lambda rows: rows @ matrix, len(matrix), k, len(matrix) // 25)
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values[::-1], 0)
    k = count(shares_of(values, values.sum()))
    return values[:k], vectors.T[::-1][:k]


def _trusted(squares: Array, share: float) -> bool:
    return not len(squares) or bool(squares[-1] > share * squares[0])


def _tall(samples: Samples, k: int | None, count: Count, single: bool) -> Axes:
    scatter = measure_scatter(samples, single=single)
    units = scatter.samples.units
    mean, unit = scatter.mean * units, float(units.max())
    shrink = units / unit
    matrix = scatter.matrix if (shrink == 1).all() else scatter.matrix * shrink * shrink[:, None]
    squares, axes = _spectrum(matrix, k, count)
    varying = np.count_nonzero(matrix.diagonal())  # the axes after these are constant columns
    if not _trusted(squares[:varying], _TRUSTED_SINGLE if single else _TRUSTED_DOUBLE):
        if single:
            return _tall(samples, k, count, False)
        rank = np.count_nonzero(squares > _TRUSTED_DOUBLE * squares[0])
        if len(axes) == len(matrix) and matrix is scatter.matrix and are_null(scatter, axes[rank:].T):
            varying = rank
        else:
            root = factorise(scatter).root * shrink
            order = np.argsort(-matrix.diagonal(), kind="stable")  # a graded matrix keeps its small singular values
            _, singular, sorted_axes = np.linalg.svd(np.linalg.qr(root[:, order], mode="r"))
            axes[:, order] = sorted_axes[: len(axes)]
            squares = np.append(singular**2, np.zeros(len(matrix)))[: len(axes)]
    squares[varying:] = 0
    return Axes(mean, axes, squares, float(matrix.trace()), unit)


def _wide(samples: Samples, k: int | None, count: Count) -> Axes:
    assert isinstance(samples.X, np.ndarray)
    (Z, mean), unit = samples.deviations(samples.X), float(samples.units[0])
    products = row_products(Z)
    squares, scores = _spectrum(products, k, count)
    spanned = len(Z) - 1  # centring leaves the last axis with nothing
    if _trusted(squares[:spanned], _TRUSTED_DOUBLE):
        axes = scores[:spanned] @ Z / np.sqrt(squares[:spanned, None])
        if len(squares) > spanned:
            spare = np.eye(1, Z.shape[1], np.einsum("ij,ij->j", axes, axes).argmin())
            spare -= spare @ axes.T @ axes
            axes = np.vstack([axes, spare / np.linalg.norm(spare)])
    else:
        columns, singular, _ = np.linalg.svd(Z.T, full_matrices=False)
        axes, squares = columns.T[: len(squares)], singular[: len(squares)] ** 2
    squares[spanned:] = 0
    return Axes(mean * unit, axes, squares, float(products.trace()), unit)


def _sparse_axes(samples: Samples, Z: SparseDeviations, axes: Array, squares: Array) -> Axes:
    unit = float(samples.units[0])
    return Axes((Z.origin + Z.offset) * unit, axes, squares, float(Z.squares().sum()), unit)


def _from_scores(samples: Samples, Z: SparseDeviations, scores: Array) -> Axes:
    """The axes, from the left singular vectors."""
    d = samples.X.shape[1]
    require_memory(32.0 * d * len(scores), f"{len(scores):,} components of {d:,} features", "Lower n_components.")
    if not len(scores):
        return _sparse_axes(samples, Z, np.empty((0, d)), np.empty(0))
    columns, singular, _ = np.linalg.svd(Z.transposed_times(scores.T), full_matrices=False)
    return _sparse_axes(samples, Z, columns.T, singular**2)


def _wide_sparse(samples: Samples, k: int | None, count: Count) -> Axes:
    n = samples.X.shape[0]
    require_memory(40.0 * n * n, f"The products of {n:,} rows", "Give a small whole number for n_components.")
    Z = SparseDeviations(samples)
    products = sparse_gram(Z.columns, Z.rows)
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    return _from_scores(samples, Z, _spectrum(products, k, count)[1])


def _iterated(samples: Samples, k: int) -> Axes:
    (n, d), Z = samples.X.shape, SparseDeviations(samples)
    require_memory(16.0 * basis_size(k) * min(n, d), f"The search for {k:,} components", "Lower n_components.")
    restarts = min(n // 10, d // 10, 1000)  # after which the Gram matrix is the better hope
    if n < d:
        _, scores = top_eigenvectors(lambda rows: Z.times(Z.transposed_times(rows.T)).T, n, k, restarts)
        return _from_scores(samples, Z, scores)
    squares, axes = top_eigenvectors(lambda rows: Z.transposed_times(Z.times(rows.T)).T, d, k, restarts)
    return _sparse_axes(samples, Z, axes, squares)
