"""All the distances between two sets of points, or within one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array, as_matrix, plain_array
from fastml._core.geometry.matrices import (
    allocate,
    call_condensed,
    call_matrix,
    fill_condensed,
    fill_matrix,
    unless_known,
)
from fastml._core.geometry.metric import bind_pair
from fastml._core.runtime.progress import progress
from fastml.distance._glossary import documented


def _require_output(out: Array, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array; got {type(out).__name__}.")
    if out.shape != shape or out.dtype != np.float64 or not out.flags.carray:
        raise ValueError(
            f"out must be writable C-ordered float64 of shape {shape}; got {out.dtype} of shape {out.shape}."
        )


def _apart_from(X: Array, out: Array) -> Array:
    return X.copy() if np.may_share_memory(X, out) else X


def _any_rows(X: Any, name: str) -> Array:
    """A user's function may well compare text or objects."""
    rows = plain_array(X, name)
    return rows if rows.ndim == 2 else as_matrix(X, name)


@documented
def cdist(
    XA: ArrayLike,
    XB: ArrayLike,
    metric: str | Callable[..., float] = "euclidean",
    *,
    out: Array | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """The distance from each row of one matrix to each row of another.

    Parameters
    ----------
    XA : array-like of shape (m, n_features)
        The first points. NaN in a row gives NaN.
    XB : array-like of shape (n, n_features)
        The second points.
    {metric, out, verbose}
    **kwargs
        The metric's own arguments, such as ``p`` or ``w``. Left out, ``V`` and ``VI`` are estimated from all the
        points.

    Returns
    -------
    distances : ndarray of float64 of shape (m, n)

    Examples
    --------
    >>> from fastml.distance import cdist
    >>> cdist([[0, 0], [3, 4]], [[0, 0], [6, 8]]).tolist()
    [[0.0, 10.0], [5.0, 5.0]]
    """
    if callable(metric):
        metric = unless_known(metric)
    if callable(metric):
        A, B = _any_rows(XA, "XA"), _any_rows(XB, "XB")
    else:
        A, B = as_matrix(XA, "XA", allow_empty=True), as_matrix(XB, "XB", allow_empty=True)
    (m, d), (n, other_d) = A.shape, B.shape
    if d != other_d:
        raise ValueError(f"XA and XB must have the same number of columns; got {d} and {other_d}.")
    if out is None:
        out = allocate((m, n))
    else:
        _require_output(out, (m, n))
        A, B = _apart_from(A, out), _apart_from(B, out)
    if callable(metric):
        return call_matrix(metric, A, B, kwargs, out)
    # As in SciPy, V and VI are estimated from both sets even if they are the same. A view counts as a second one.
    bound = bind_pair(metric, kwargs, A, B[:] if B is A else B)
    rows = bound.rows(A, "XA")
    columns = rows if B is A else bound.rows(B, "XB")
    if not verbose:  # entering the context would show in a small call
        return fill_matrix(bound, rows, columns, out)
    with progress(verbose, "cdist"):
        return fill_matrix(bound, rows, columns, out)


@documented
def pdist(
    X: ArrayLike,
    metric: str | Callable[..., float] = "euclidean",
    *,
    out: Array | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """The distances between all the pairs of rows of a matrix, as a condensed vector.

    Parameters
    ----------
    X : array-like of shape (n, n_features)
        The points. NaN in a row gives NaN.
    {metric, out, verbose}
    **kwargs
        The metric's own arguments, such as ``p`` or ``w``. Left out, ``V`` and ``VI`` are estimated from the points.

    Returns
    -------
    distances : ndarray of float64 of shape (n * (n - 1) / 2,)
        The pairs go (0, 1), (0, 2), ..., (1, 2), ... `squareform` turns them into a matrix.

    Examples
    --------
    >>> from fastml.distance import pdist
    >>> pdist([[0, 0], [3, 4], [6, 8]], "cityblock").tolist()
    [7.0, 14.0, 7.0]
    """
    if callable(metric):
        metric = unless_known(metric)
    points = _any_rows(X, "X") if callable(metric) else as_matrix(X, "X", allow_empty=True)
    shape = (len(points) * (len(points) - 1) // 2,)
    if out is None:
        out = allocate(shape)
    else:
        _require_output(out, shape)
        points = _apart_from(points, out)
    if callable(metric):
        return call_condensed(metric, points, kwargs, out)
    bound = bind_pair(metric, kwargs, points, points)
    if not verbose:
        return fill_condensed(bound, bound.rows(points, "X"), out)
    with progress(verbose, "pdist"):
        return fill_condensed(bound, bound.rows(points, "X"), out)
