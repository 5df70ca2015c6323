"""The principal axes of tall, wide and large data, through its mean or, if it is not centred, through the origin."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Csr, dense
from fastml._core.data.validation import Array
from fastml._core.estimator import ConvergenceWarning
from fastml._core.linalg.factor import are_null, factorise
from fastml._core.linalg.samples import Samples, SparseDeviations
from fastml._core.linalg.scatter import measure_scatter, row_products
from fastml._core.runtime.limits import memory_size, require_memory
from fastml._kernels.linalg.csr_algebra import PanelRoom, sparse_gram
from fastml.decomposition._iterated import DenseDeviations, iterate
from fastml.decomposition._lanczos import top_eigenvectors
from fastml.decomposition._plan import GRAM_BYTES_PER_ENTRY, effort_on_data, effort_on_gram, plan_pca, worth_iterating
from fastml.decomposition._trust import NULL, TRUSTED_FLOAT32, TRUSTED_FLOAT64, all_trusted, count_trusted, graded_svd

Count = Callable[[Array], int]  # from every axis's share of the variance, how many to keep


class Axes(NamedTuple):
    """The kept axes as rows. The sums of squares along them, and in all other directions, are in `unit` squared."""

    mean: Array
    axes: Array
    squares: Array
    rest: float
    unit: float


def principal_axes(samples: Samples, k: int | None, count: Count) -> Axes:
    """`k` is the number to keep, if it is known before the variances are."""
    n, d = samples.X.shape
    sparse = isinstance(samples.X, Csr)
    plan = plan_pca(n, d, k, sparse, samples.X.dtype == np.float32)
    if k and plan.iterate and (found := _iterated(samples, k)) is not None:
        return found
    if not plan.wide:
        return _tall(samples, k, count, plan.float32)
    samples = samples.in_safe_units(alike=True)
    return _wide_sparse(samples, k, count) if sparse else _wide(samples, k, count)


def signed(axes: Array) -> Array:
    """With each one's largest entry positive. Of entries that tie within rounding, the first decides."""
    sizes = np.abs(axes)
    largest = (sizes >= (1 - 1e-12) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return axes * np.sign(axes[np.arange(len(axes)), largest])[:, None]


def shares_of(squares: Array, total: float) -> Array:
    """Each sum of squares over the total, or zeros if the data is constant."""
    return squares / total if total else squares


def _greatest_rank(samples: Samples) -> int:
    """Centring takes one dimension from the rows."""
    n, d = samples.X.shape
    return min(n - samples.centred, d)


def _iterated(samples: Samples, k: int) -> Axes | None:
    """The axes without a Gram matrix; or None if the search stalls, and there is room for one."""
    X = samples.X
    size = min(X.shape)
    gram_fits = GRAM_BYTES_PER_ENTRY * size * size <= memory_size()
    effort = effort_on_data(size, len(X.data) if isinstance(X, Csr) else None, X.dtype == np.float32, gram_fits)
    samples = samples.in_safe_units(alike=True)
    Z = SparseDeviations(samples, PanelRoom()) if isinstance(X, Csr) else DenseDeviations(samples)
    axes, squares, rest, converged = iterate(Z, len(X), _greatest_rank(samples), k, effort)
    if not converged:
        if gram_fits:
            return None
        message = (
            "The search did not converge, as the leading singular values are very close. The axes are approximate."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    unit = float(samples.units[0])
    return Axes((Z.origin + Z.offset) * unit, axes, squares, rest, unit)


def _spectrum(matrix: Array, k: int | None, count: Count) -> tuple[Array, Array]:
    """The kept eigenvalues, falling, and their vectors as rows."""
    if k and (effort := effort_on_gram(len(matrix), k)) is not None:
        values, vectors, converged = top_eigenvectors(lambda rows: rows @ matrix, len(matrix), k, effort)
        if converged:
            return values, vectors
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values[::-1], 0)
    k = count(shares_of(values, values.sum()))
    return values[:k], vectors.T[::-1][:k]


def _rest(squares: Array, total: float, rank: int) -> float:
    return float(total - squares.sum()) if len(squares) < rank else 0.0


def _tall(samples: Samples, k: int | None, count: Count, float32: bool) -> Axes:
    scatter = measure_scatter(samples, float32=float32)
    units = scatter.samples.units
    mean = scatter.mean * units
    distinct_units = set(units.tolist())
    unit = max(distinct_units)
    shrink = units / unit
    matrix = scatter.matrix if len(distinct_units) == 1 else scatter.matrix * shrink * shrink[:, None]
    squares, axes = _spectrum(matrix, k, count)
    total = matrix.trace()
    d = len(matrix)
    rank = int(np.count_nonzero(matrix.diagonal()))  # the axes after these are constant columns
    if not all_trusted(squares, total, rank, TRUSTED_FLOAT32 if float32 else TRUSTED_FLOAT64):
        if float32:
            return _tall(samples, k, count, False)
        rank = count_trusted(squares)
        if not (len(axes) == d and matrix is scatter.matrix and are_null(scatter, axes[rank:].T)):
            root = factorise(scatter).root * shrink
            order = np.argsort(-matrix.diagonal(), kind="stable")
            triangle = np.zeros((d, d))
            triangle[: len(root)] = np.linalg.qr(root[:, order], mode="r")
            singular, sorted_axes = graded_svd(triangle)
            singular[len(root) :] = 0
            axes[:, order] = sorted_axes[: len(axes)]
            return _leading(mean, axes, singular, unit)
    squares[rank:] = 0
    return Axes(mean, axes, squares, _rest(squares, total, rank), unit)


def _leading(mean: Array, axes: Array, singular: Array, unit: float) -> Axes:
    """From the kept axes, and all the singular values."""
    squares = singular**2
    return Axes(mean, axes, squares[: len(axes)], float(squares[len(axes) :].sum()), unit)


def _wide(samples: Samples, k: int | None, count: Count) -> Axes:
    assert isinstance(samples.X, np.ndarray)
    Z, mean = samples.deviations(samples.X)
    unit = float(samples.units[0])
    products = row_products(Z)
    squares, scores = _spectrum(products, k, count)
    total = products.trace()
    rank = _greatest_rank(samples)
    if not all_trusted(squares, total, rank):
        axes, singular = _wide_svd(Z, len(squares), rank)
        return _leading(mean * unit, axes, singular, unit)
    axes = scores[:rank] @ Z / np.sqrt(squares[:rank, None])
    if len(squares) > rank:
        filler = np.eye(1, Z.shape[1], np.einsum("ij,ij->j", axes, axes).argmin())
        filler -= filler @ axes.T @ axes
        axes = np.vstack([axes, filler / np.linalg.norm(filler)])
    squares[rank:] = 0
    return Axes(mean * unit, axes, squares, _rest(squares, total, rank), unit)


def _wide_svd(Z: Array, k: int, rank: int) -> tuple[Array, Array]:
    """The k leading axes and all the singular values of rows of at most this rank, without their products."""
    lengths = np.linalg.norm(Z, axis=0)
    order = np.argsort(-lengths, kind="stable")
    basis, triangle = np.linalg.qr(Z[:, order].T)
    singular, turn = graded_svd(triangle.T)
    axes = (turn @ basis.T)[:, order.argsort()]
    singular[singular <= NULL * (np.abs(axes) @ lengths)] = 0
    singular[min(rank, np.count_nonzero(lengths)) :] = 0
    kept = np.argsort(-singular, kind="stable")
    return axes[kept[:k]], singular[kept]


def _wide_sparse(samples: Samples, k: int | None, count: Count) -> Axes:
    X = samples.X
    n, d = X.shape
    unit = float(samples.units[0])
    assert isinstance(X, Csr)
    require_memory(
        GRAM_BYTES_PER_ENTRY * n * n, f"The products of {n:,} rows", "Give a small whole number for n_components."
    )
    Z = SparseDeviations(samples)
    mean = (Z.origin + Z.offset) * unit
    total = Z.squares().sum()
    products = sparse_gram(Z.columns, Z.rows)
    if samples.centred:
        products -= products.mean(axis=0)
        products -= products.mean(axis=1, keepdims=True)
    rank = _greatest_rank(samples)
    squares, scores = _spectrum(products, k, count)
    kept = len(scores)
    require_memory(32.0 * d * kept, f"{kept:,} components of {d:,} features", "Lower n_components.")
    if not kept:
        return Axes(mean, np.empty((0, d)), squares, total, unit)
    if all_trusted(squares, total, rank):
        columns, singular, _ = np.linalg.svd(Z.transposed_times(scores.T), full_matrices=False)
        singular[rank:] = 0
        return Axes(mean, columns.T, singular**2, _rest(singular**2, total, rank), unit)
    if k is None and worth_iterating(min(n, d), kept, True) and (found := _iterated(samples, kept)) is not None:
        return found
    used = np.union1d(X.indices, np.arange(n))  # at least n columns, to give n axes
    require_memory(40.0 * n * len(used), f"The SVD of {n:,} x {len(used):,}", "Scale the columns alike.")
    narrow = dense(Csr(X.data, used.searchsorted(X.indices), X.indptr, (n, len(used))))
    axes = np.zeros((kept, d))
    axes[:, used], singular = _wide_svd(samples.deviations(narrow)[0], kept, rank)
    return _leading(mean, axes, singular, unit)
