"""Distances and similarities between rows, as in `sklearn.metrics.pairwise`.

`Y=None` means X itself. The result is float32 if both inputs are, and otherwise float64. Input must be finite.
SciPy's sparse matrices are taken, and never made dense, by the euclidean, cityblock and cosine metrics.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.validation import Array, as_matrix, as_real, refuse_infinity, require_finite
from fastml._core.geometry.matrices import allocate, as_nonnegative, call_matrix, fill_matrix, unless_known
from fastml._core.geometry.metric import PRODUCT, Metric, bind, bind_pair
from fastml._core.geometry.search import Search
from fastml._core.geometry.tiles import point_tile
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.arrays.extent import extent
from fastml._kernels.arrays.rows import Form, Rows
from fastml._kernels.distance import pairwise
from fastml._kernels.distance.metric_kernel import Formula, Step
from fastml.metrics._glossary import documented

__all__ = [
    "cosine_distances",
    "cosine_similarity",
    "euclidean_distances",
    "haversine_distances",
    "laplacian_kernel",
    "linear_kernel",
    "manhattan_distances",
    "paired_cosine_distances",
    "paired_distances",
    "paired_euclidean_distances",
    "paired_manhattan_distances",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "pairwise_distances_chunked",
    "rbf_kernel",
]

MetricLike = str | Callable[..., float]

_FEW_ROWS = 8
_DOT = Metric("dot product", PRODUCT)
_COSINE = Metric("cosine similarity", Formula(Step.PRODUCT, undefined=0.0), Form.UNIT)


def _two_matrices(X: ArrayLike, Y: ArrayLike | None) -> tuple[Any, Any]:
    A = as_any_matrix(X, "X")
    B = A if Y is None or Y is X else as_any_matrix(Y, "Y")
    if A.shape[1] != B.shape[1]:
        raise ValueError(
            f"Incompatible dimension for X and Y matrices: X has {A.shape[1]} columns and Y has {B.shape[1]}."
        )
    return A, B


def _result_type(A: Matrix, B: Matrix) -> np.dtype[Any]:
    return A.dtype if A.dtype == B.dtype == np.float32 else np.dtype(np.float64)


def _squared_if_asked(metric: Any, arguments: dict[str, Any]) -> Any:
    """Take scikit-learn's `squared` out of the arguments."""
    if metric in ("euclidean", "l2") and arguments.pop("squared", False):
        return "sqeuclidean"
    return metric


def _is_text(X: Any) -> bool:
    return isinstance(X, (list, tuple, np.ndarray)) and len(X) > 0 and isinstance(X[0], str)


def _matrix(metric: Metric, A: Matrix, B: Matrix, finite: bool = True, gamma: float = np.nan) -> Array:
    read = metric.finite_rows if finite else metric.rows
    out = allocate((len(A), len(B)), _result_type(A, B))
    rows = read(A, "X")
    columns = rows if B is A else read(B, "Y")
    return fill_matrix(metric, rows, columns, out, gamma)


def _zero_diagonal(block: Array, top: int = 0) -> None:
    """Set to 0 each row's distance to itself, in rows from `top` of a square matrix."""
    block.reshape(-1)[top :: block.shape[1] + 1] = 0


@documented
def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: MetricLike = "euclidean",
    *,
    n_jobs: int | None = None,
    ensure_all_finite: bool | str = True,
    verbose: bool = False,
    **kwds: Any,
) -> Array:
    """The distance from each row of X to each row of Y.

    The cosine distance to a zero row is 1. Without Y, a named metric has a zero diagonal.

    Parameters
    ----------
    {X, Y, metric}
        With "precomputed", X is checked and returned.
    {n_jobs}
    ensure_all_finite : bool or "allow-nan", default=True
        Whether to refuse NaN and infinity. "allow-nan" refuses only infinity.
    {verbose}
    **kwds
        The metric's own arguments.

    Returns
    -------
    {distances}

    Examples
    --------
    >>> from fastml.metrics import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]], metric="cityblock").tolist()
    [[0.0, 7.0], [7.0, 0.0]]
    """
    if metric == "precomputed":
        D = as_nonnegative(as_matrix(X, "X"), "X")
        wanted = len(D if Y is None else as_matrix(Y, "Y"))
        if D.shape[1] != wanted:
            raise ValueError(f"Precomputed distances X must have {wanted} columns; got shape {D.shape}.")
        return D
    if callable(metric) and _is_text(X):
        A, B = (np.asarray(side, dtype=object) for side in (X, X if Y is None else Y))
        return call_matrix(metric, A, B, kwds, allocate((len(A), len(B))))
    A, B = _two_matrices(X, Y)
    finite = ensure_all_finite is True
    if ensure_all_finite == "allow-nan":
        for side, name in ((A, "X"), (B, "Y")):
            if isinstance(side, np.ndarray):
                refuse_infinity(side, name)
    if callable(metric):
        metric = unless_known(metric)
    if callable(metric):
        A, B = as_matrix(X, "X"), as_matrix(X if Y is None else Y, "Y")
        if finite:
            require_finite(A, "X")
            require_finite(B, "Y")
        out = allocate((len(A), len(B)), _result_type(A, B))
        return call_matrix(metric, A.astype(out.dtype, copy=False), B.astype(out.dtype, copy=False), kwds, out)
    metric = _squared_if_asked(metric, kwds)
    with jobs(n_jobs), progress(verbose, "distances"):
        distances = _matrix(bind_pair(metric, kwds, A, B, zero_rows=True), A, B, finite)
    if B is A:
        _zero_diagonal(distances)
    return distances


@documented
def pairwise_distances_chunked(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    reduce_func: Callable[[Array, int], Any] | None = None,
    metric: MetricLike = "euclidean",
    n_jobs: int | None = None,
    working_memory: float | None = None,
    ensure_all_finite: bool = True,
    **kwds: Any,
) -> Iterator[Any]:
    """`pairwise_distances`, a block of rows at a time, for a matrix that is too large to hold.

    Parameters
    ----------
    {X, Y}
    reduce_func : callable, default=None
        A function of a block and the number of its first row, whose result is yielded in place of the block.
    {metric, n_jobs}
    working_memory : float, default=None
        The size of a block, in MiB. None is 1024.
    ensure_all_finite : bool, default=True
        Whether to refuse NaN and infinity.
    **kwds
        The metric's own arguments.

    Yields
    ------
    block : ndarray of shape (n_rows, n_samples_Y), or what `reduce_func` returns

    Examples
    --------
    >>> from fastml.metrics import pairwise_distances_chunked
    >>> blocks = pairwise_distances_chunked([[0], [1], [5]], reduce_func=lambda block, top: block.max(axis=1))
    >>> [farthest.tolist() for farthest in blocks]
    [[5.0, 4.0, 5.0]]
    """
    if metric == "precomputed":
        A = B = pairwise_distances(X, Y, metric)
    else:
        A, B = _two_matrices(X, Y)
    if callable(metric):
        metric = unless_known(metric)
    metric = _squared_if_asked(metric, kwds)
    bound = None if callable(metric) or metric == "precomputed" else bind_pair(metric, kwds, A, B, zero_rows=True)
    mebibytes = 1024 if working_memory is None else as_real(working_memory, "working_memory", 0)
    height = max(1, int(min(mebibytes * 2**20 / (8 * len(B)), len(A))))
    for top in range(0, len(A), height):
        block = A[top : top + height]
        if bound is not None:
            with jobs(n_jobs):
                block = _matrix(bound, block, B, ensure_all_finite)
            if B is A:
                _zero_diagonal(block, top)
        elif callable(metric):
            block = as_matrix(X, "X")[top : top + height]
            block = pairwise_distances(
                block, X if Y is None else Y, metric, ensure_all_finite=ensure_all_finite, **kwds
            )
        yield block if reduce_func is None else reduce_func(block, top)


@documented
def pairwise_distances_argmin_min(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    axis: int = 1,
    metric: MetricLike = "euclidean",
    metric_kwargs: Mapping[str, Any] | None = None,
) -> tuple[Array, Array]:
    """For each row of X, the nearest row of Y and its distance, without the whole matrix of distances.

    Parameters
    ----------
    {X, Y.required, axis, metric, metric_kwargs}

    Returns
    -------
    {argmin}
    distances : ndarray of shape (n_samples_X,)
        The distance to it.

    Examples
    --------
    >>> from fastml.metrics import pairwise_distances_argmin_min
    >>> pairwise_distances_argmin_min([[1], [8]], [[0], [10]])
    (array([0, 1]), array([1., 2.]))
    """
    if axis not in (0, 1):
        raise ValueError(f"axis must be 0 or 1; got {axis!r}.")
    A, B = _two_matrices(X, Y)
    arguments = dict(metric_kwargs or {})
    metric = _squared_if_asked(metric, arguments)
    if axis == 1:
        distances, indices = Search(B, metric, arguments, "Y").nearest(A, 1, "X")
    else:
        distances, indices = Search(A, metric, arguments, "X").nearest(B, 1, "Y")
    return indices[:, 0], distances[:, 0]


@documented
def pairwise_distances_argmin(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    axis: int = 1,
    metric: MetricLike = "euclidean",
    metric_kwargs: Mapping[str, Any] | None = None,
) -> Array:
    """For each row of X, the nearest row of Y, without the whole matrix of distances.

    Parameters
    ----------
    {X, Y.required, axis, metric, metric_kwargs}

    Returns
    -------
    {argmin}

    Examples
    --------
    >>> from fastml.metrics import pairwise_distances_argmin
    >>> pairwise_distances_argmin([[1], [8]], [[0], [10]])
    array([0, 1])
    """
    return pairwise_distances_argmin_min(X, Y, axis=axis, metric=metric, metric_kwargs=metric_kwargs)[0]


@documented
def euclidean_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    Y_norm_squared: ArrayLike | None = None,
    squared: bool = False,
    X_norm_squared: ArrayLike | None = None,
) -> Array:
    """The Euclidean distance from each row of X to each row of Y.

    Parameters
    ----------
    {X, Y}
    Y_norm_squared : array-like, default=None
        Not used. Differences are taken before they are squared, which stays accurate far from the origin.
    squared : bool, default=False
        Whether to return the squares of the distances.
    X_norm_squared : array-like, default=None
        Not used either.

    Returns
    -------
    {distances}

    Examples
    --------
    >>> from fastml.metrics import euclidean_distances
    >>> euclidean_distances([[1e9, 1e9]], [[1e9 + 3, 1e9 + 4]]).tolist()
    [[5.0]]
    """
    return pairwise_distances(X, Y, "sqeuclidean" if squared else "euclidean")


@documented
def manhattan_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Array:
    """The sum of the absolute differences from each row of X to each row of Y.

    Parameters
    ----------
    {X, Y}

    Returns
    -------
    {distances}

    Examples
    --------
    >>> from fastml.metrics.pairwise import manhattan_distances
    >>> manhattan_distances([[1, 0]], [[3, 4], [0, 2]]).round(3).tolist()
    [[6.0, 3.0]]
    """
    return pairwise_distances(X, Y, "cityblock")


@documented
def cosine_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Array:
    """One minus `cosine_similarity`, computed so that it stays accurate at small angles.

    Parameters
    ----------
    {X, Y}

    Returns
    -------
    {distances}

    Examples
    --------
    >>> from fastml.metrics.pairwise import cosine_distances
    >>> cosine_distances([[1, 0]], [[3, 4], [0, 2]]).round(3).tolist()
    [[0.4, 1.0]]
    """
    return pairwise_distances(X, Y, "cosine")


@documented
def haversine_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Array:
    """The angles between places on a sphere, in radians. Times the sphere's radius, they are distances.

    Parameters
    ----------
    X : array-like of shape (n_samples_X, 2)
        The first places, as latitude and longitude in radians.
    Y : array-like of shape (n_samples_Y, 2), default=None
        The second places. None is X itself.

    Returns
    -------
    {distances}

    Examples
    --------
    >>> from fastml.metrics.pairwise import haversine_distances
    >>> haversine_distances([[0, 0]], [[0, 1.5], [0.5, 0]]).round(3).tolist()
    [[1.5, 0.5]]
    """
    return pairwise_distances(X, Y, "haversine")


def _products(metric: Metric, X: ArrayLike, Y: ArrayLike | None, dense_output: bool) -> Array:
    A, B = _two_matrices(X, Y)
    if not dense_output and isinstance(A, Csr) and isinstance(B, Csr):
        raise ValueError("dense_output=False is not supported. For a sparse result use X @ Y.T, or kneighbors_graph.")
    if metric is _DOT and min(len(A), len(B)) <= _FEW_ROWS and type(A) is type(B) is np.ndarray:
        # Reading the other side is most of the work, so it is read once. What is not finite shows in the products.
        products = fill_matrix(
            metric, Rows(A, scan=False), Rows(B, scan=False), allocate((len(A), len(B)), _result_type(A, B))
        )
        if extent(products)[1] < np.inf:
            return products
    return _matrix(metric, A, B)


@documented
def cosine_similarity(X: ArrayLike, Y: ArrayLike | None = None, dense_output: bool = True) -> Array:
    """The cosine of the angle between each row of X and each row of Y. It is 0 where either is zero.

    Parameters
    ----------
    {X, Y, dense_output}

    Returns
    -------
    {kernel}

    Examples
    --------
    >>> from fastml.metrics.pairwise import cosine_similarity
    >>> cosine_similarity([[1, 0]], [[3, 4], [0, 2]]).round(3).tolist()
    [[0.6, 0.0]]
    """
    return _products(_COSINE, X, Y, dense_output)


@documented
def linear_kernel(X: ArrayLike, Y: ArrayLike | None = None, dense_output: bool = True) -> Array:
    """The dot product of each row of X with each row of Y.

    Parameters
    ----------
    {X, Y, dense_output}

    Returns
    -------
    {kernel}

    Examples
    --------
    >>> from fastml.metrics.pairwise import linear_kernel
    >>> linear_kernel([[1, 0]], [[3, 4], [0, 2]]).round(3).tolist()
    [[3.0, 0.0]]
    """
    return _products(_DOT, X, Y, dense_output)


def _exponential_kernel(X: ArrayLike, Y: ArrayLike | None, metric: str, gamma: float | None) -> Array:
    A, B = _two_matrices(X, Y)
    rate = 1 / A.shape[1] if gamma is None else as_real(gamma, "gamma", 0)
    return _matrix(bind_pair(metric, {}, A, B), A, B, gamma=rate)


@documented
def rbf_kernel(X: ArrayLike, Y: ArrayLike | None = None, gamma: float | None = None) -> Array:
    """The Gaussian kernel, ``exp(-gamma * sum((x - y)**2))``, of each row of X with each row of Y.

    Parameters
    ----------
    {X, Y, gamma}

    Returns
    -------
    {kernel}

    Examples
    --------
    >>> from fastml.metrics.pairwise import rbf_kernel
    >>> rbf_kernel([[1, 0]], [[3, 4], [0, 2]], gamma=0.1).round(3).tolist()
    [[0.135, 0.607]]
    """
    return _exponential_kernel(X, Y, "sqeuclidean", gamma)


@documented
def laplacian_kernel(X: ArrayLike, Y: ArrayLike | None = None, gamma: float | None = None) -> Array:
    """The Laplacian kernel, ``exp(-gamma * sum(|x - y|))``, of each row of X with each row of Y.

    Parameters
    ----------
    {X, Y, gamma}

    Returns
    -------
    {kernel}

    Examples
    --------
    >>> from fastml.metrics.pairwise import laplacian_kernel
    >>> laplacian_kernel([[1, 0]], [[3, 4], [0, 2]], gamma=0.1).round(3).tolist()
    [[0.549, 0.741]]
    """
    return _exponential_kernel(X, Y, "cityblock", gamma)


@documented
def paired_distances(X: ArrayLike, Y: ArrayLike, *, metric: MetricLike = "euclidean", **kwds: Any) -> Array:
    """The distance from each row of X to the same row of Y, by any metric.

    Parameters
    ----------
    {X, Y.paired, metric}
    **kwds
        The metric's own arguments.

    Returns
    -------
    {distances.paired}

    Examples
    --------
    >>> from fastml.metrics.pairwise import paired_distances
    >>> paired_distances([[1, 0], [0, 1]], [[4, 4], [0, 2]], metric="chebyshev").round(3).tolist()
    [4.0, 1.0]
    """
    A, B = _two_matrices(X, Y)
    if len(A) != len(B):
        raise ValueError(f"X and Y must have the same shape; got {A.shape} and {B.shape}.")
    if callable(metric):
        return np.array(
            [metric(x, y, **kwds) for x, y in zip(as_matrix(X, "X"), as_matrix(Y, "Y"), strict=True)], dtype=np.float64
        )
    bound = bind(metric, kwds, A, B, zero_rows=True)
    tile = point_tile(bound.formula, bound.finite_rows(A, "X"), bound.finite_rows(B, "Y"))
    return pairwise.paired_distances(tile).astype(_result_type(A, B), copy=False)


@documented
def paired_euclidean_distances(X: ArrayLike, Y: ArrayLike) -> Array:
    """The Euclidean distance from each row of X to the same row of Y.

    Parameters
    ----------
    {X, Y.paired}

    Returns
    -------
    {distances.paired}

    Examples
    --------
    >>> from fastml.metrics.pairwise import paired_euclidean_distances
    >>> paired_euclidean_distances([[1, 0], [0, 1]], [[4, 4], [0, 2]]).round(3).tolist()
    [5.0, 1.0]
    """
    return paired_distances(X, Y)


@documented
def paired_manhattan_distances(X: ArrayLike, Y: ArrayLike) -> Array:
    """The Manhattan distance from each row of X to the same row of Y.

    Parameters
    ----------
    {X, Y.paired}

    Returns
    -------
    {distances.paired}

    Examples
    --------
    >>> from fastml.metrics.pairwise import paired_manhattan_distances
    >>> paired_manhattan_distances([[1, 0], [0, 1]], [[4, 4], [0, 2]]).round(3).tolist()
    [7.0, 1.0]
    """
    return paired_distances(X, Y, metric="cityblock")


@documented
def paired_cosine_distances(X: ArrayLike, Y: ArrayLike) -> Array:
    """The cosine distance from each row of X to the same row of Y.

    Parameters
    ----------
    {X, Y.paired}

    Returns
    -------
    {distances.paired}

    Examples
    --------
    >>> from fastml.metrics.pairwise import paired_cosine_distances
    >>> paired_cosine_distances([[1, 0], [0, 1]], [[4, 4], [0, 2]]).round(3).tolist()
    [0.293, 0.0]
    """
    return paired_distances(X, Y, metric="cosine")
